"""Timing, command-line options and Markdown output for all benchmark commands."""

import argparse
import platform
import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from threadpoolctl import threadpool_info

from benchmarks.evaluation import compute_cost
from benchmarks.tasks import TASK_DEFINITIONS, Task
from covafc import FairKMeans

# OpenMP threads busy-wait after a scikit-learn call, and would slow down the next measurement.
COOLDOWN_SECONDS = 0.02


@dataclass(frozen=True)
class Timing[Result]:
    """The return value of a call, its wall-clock time, and the CPU time of all threads of this process."""

    result: Result
    seconds: float
    cpu_seconds: float


@dataclass(frozen=True)
class FitSummary:
    """Median wall-clock time and median cost of a fit over several seeds."""

    seconds: float
    cost: float


def time_call[Result](function: Callable[..., Result], /, *args: object, **kwargs: object) -> Timing[Result]:
    """Call `function(*args, **kwargs)` once, and time it."""
    time.sleep(COOLDOWN_SECONDS)
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    result = function(*args, **kwargs)
    return Timing(result, time.perf_counter() - wall_start, time.process_time() - cpu_start)


def benchmark_fair_kmeans(task: Task, n_seeds: int, **parameters: object) -> FitSummary:
    """Fit `FairKMeans(**parameters)` to `task` once per seed."""
    models = [
        FairKMeans(task.n_clusters, marginals=task.marginals, random_state=seed, **parameters)
        for seed in range(n_seeds)
    ]
    seconds = median(time_call(model.fit, task.X, sensitive_features=task.sensitive).seconds for model in models)
    return FitSummary(seconds, median(compute_cost(task.X, model.labels_) for model in models))


def get_processor_name() -> str:
    """Return the CPU model from /proc/cpuinfo, or from `platform` on systems that do not list it there."""
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return match[1] if match else platform.processor()


def describe_machine() -> str:
    """Return the CPU model, the number of OpenMP threads and the Python version."""
    n_threads = min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp")
    return f"{get_processor_name()}, {n_threads} threads, Python {platform.python_version()}"


def format_table_row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table, flushing each row as soon as `rows` yields it."""
    print("", format_table_row(header), format_table_row(["---"] * len(header)), sep="\n", flush=True)
    for row in rows:
        print(format_table_row(row), flush=True)


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def create_parser(module: str, description: str) -> argparse.ArgumentParser:
    """Create the parser of `python -m benchmarks.<module>`."""
    return argparse.ArgumentParser(
        prog=f"python -m benchmarks.{module}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def add_rows_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=parse_positive_int, metavar="N", help="use at most N rows of each input")


def add_seeds_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=parse_positive_int, default=5, metavar="N", help="number of seeds (default: 5)")


def add_tasks_option(parser: argparse.ArgumentParser, default: Sequence[str] = tuple(TASK_DEFINITIONS)) -> None:
    help_text = f"tasks to run (default: {', '.join(default)})"
    parser.add_argument("--tasks", nargs="+", choices=TASK_DEFINITIONS, default=default, metavar="TASK", help=help_text)
