"""Compare the time and cost of FairKMeans with scikit-learn's KMeans.

Both run in one process with the same threads, and each figure is a median over the seeds. A short comparison:

    python -m benchmarks.speed one_start --tasks adult acs --seeds 3
"""

import os
import subprocess
import sys
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from benchmarks.tasks import Task, load_task
from benchmarks.timing import (
    FitSummary,
    add_rows_option,
    add_seeds_option,
    add_tasks_option,
    benchmark_fair_kmeans,
    create_parser,
    describe_machine,
    print_table,
    time_call,
)
from covafc import FairKMeans, PredictWarning

TARGETS = {
    "default": {},
    "no balance": {"min_balance": None},
    "gap 0.01": {"max_gap": 0.01},
}
TARGET_COLUMNS = [f"{target}: {quantity}" for target in TARGETS for quantity in ("time", "cost")]
MANY_GROUP_TASKS = ["adult_sparse", "communities"]
N_PREDICT_REPEATS = 5
N_SINGLE_ROW_CALLS = 1000
FIRST_FIT_SCRIPT = """
import covafc, numpy
X = numpy.random.default_rng(0).random((5000, 4))
covafc.FairKMeans().fit(X, sensitive_features=X[:, 0] > 0.5)
"""


def benchmark_kmeans(task: Task, n_seeds: int, n_init: int) -> FitSummary:
    """Fit scikit-learn's `KMeans` to `task` once per seed."""
    timings = [
        time_call(KMeans(task.n_clusters, n_init=n_init, random_state=seed).fit, task.X) for seed in range(n_seeds)
    ]
    cost = median(timing.result.inertia_ for timing in timings) / len(task.X)
    return FitSummary(median(timing.seconds for timing in timings), cost)


def benchmark_targets(task: Task, n_seeds: int, n_init: int | str) -> list[FitSummary]:
    """Benchmark `FairKMeans` with each of TARGETS, after an untimed fit that loads the compiled kernels."""
    benchmark_fair_kmeans(task, 1, n_init=1)
    return [benchmark_fair_kmeans(task, n_seeds, n_init=n_init, **target) for target in TARGETS.values()]


def format_comparison(name: str, task: Task, kmeans: FitSummary, fair_fits: list[FitSummary]) -> list[str]:
    cells = [cell for fit in fair_fits for cell in (f"{fit.seconds / kmeans.seconds:.2f}", f"{fit.cost:.5g}")]
    return [f"`{name}`", f"{len(task.X):,}", f"{kmeans.seconds:.3f}", *cells]


def report_one_start(args: Namespace) -> None:
    """Compare one start of each estimator."""
    time_ratios = {}

    def measure_task(name):
        task = load_task(name, args.rows)
        kmeans, fair_fits = benchmark_kmeans(task, args.seeds, 1), benchmark_targets(task, args.seeds, 1)
        time_ratios[name] = [fit.seconds / kmeans.seconds for fit in fair_fits]
        return format_comparison(name, task, kmeans, fair_fits)

    print_table(["task", "rows", "`KMeans`, s", *TARGET_COLUMNS], map(measure_task, args.tasks))
    if args.plot:
        ratios = pd.DataFrame(time_ratios, index=list(TARGETS)).T
        plot_time_ratios(ratios.drop(MANY_GROUP_TASKS, errors="ignore"), args.plot)  # Those bars dwarf the others.


def report_default_search(args: Namespace) -> None:
    """Compare the default multistart search with ten starts of `KMeans`."""

    def measure_task(name):
        task = load_task(name, args.rows)
        kmeans, fair_fits = benchmark_kmeans(task, args.seeds, 10), benchmark_targets(task, args.seeds, "auto")
        slack_fit = benchmark_fair_kmeans(task, args.seeds, max_disparity=1, min_balance=None)
        return [*format_comparison(name, task, kmeans, fair_fits), f"{slack_fit.cost / kmeans.cost - 1:+.3%}"]

    header = ["task", "rows", "`KMeans(n_init=10)`, s", *TARGET_COLUMNS, "slack target: cost against `KMeans`"]
    print_table(header, map(measure_task, args.tasks))


def report_many_groups(args: Namespace) -> None:
    """Compare a fit with all sensitive attributes against a fit with the first attribute only."""

    def measure_task(name):
        task = load_task(name, args.rows)
        full_fits = benchmark_targets(task, args.seeds, 1)
        reduced_fits = benchmark_targets(Task(task.X, task.sensitive.iloc[:, :1]), args.seeds, 1)
        pairs = zip(full_fits, reduced_fits, strict=True)
        return [
            f"`{name}`",
            *(f"{full.seconds / reduced.seconds:.1f} ({full.seconds:.2f} s)" for full, reduced in pairs),
        ]

    header = ["task", *(f"{target}: times the fit with one attribute" for target in TARGETS)]
    print_table(header, (measure_task(name) for name in args.tasks if name in MANY_GROUP_TASKS))


def report_other_figures(args: Namespace) -> None:
    """Measure thread scaling and prediction on the task `blobs`, and the compilation time."""
    task = load_task("blobs", args.rows)
    rows = [*measure_thread_scaling(task, args.seeds), *measure_prediction(task), *measure_compilation()]
    print_table(["measurement", "result"], rows)


def measure_thread_scaling(task: Task, n_seeds: int) -> Iterator[tuple[str, str]]:
    with threadpool_limits(1):
        serial_fits = benchmark_targets(task, n_seeds, 1)
    with threadpool_limits(2):
        parallel_fits = benchmark_targets(task, n_seeds, 1)
    for target, serial, parallel in zip(TARGETS, serial_fits, parallel_fits, strict=True):
        yield f"2 threads against 1 on `blobs`, {target}", f"{serial.seconds / parallel.seconds:.2f} times faster"


def measure_prediction(task: Task) -> Iterator[tuple[str, str]]:
    def measure_milliseconds(function):
        return 1e3 * median(time_call(function).seconds for _ in range(N_PREDICT_REPEATS))

    X, sensitive = task.X, task.sensitive.map(["no", "yes"].__getitem__).astype("str")
    model = FairKMeans(task.n_clusters, n_init=1, random_state=0).fit(X, sensitive_features=sensitive)
    kmeans = KMeans(task.n_clusters, n_init=1, random_state=0).fit(X)
    fair_ms = measure_milliseconds(lambda: model.predict(X, sensitive_features=sensitive))
    kmeans_ms = measure_milliseconds(lambda: kmeans.predict(X))
    factorize_ms = measure_milliseconds(lambda: [pd.factorize(sensitive[column]) for column in sensitive])
    yield (
        f"`predict`, {len(X):,} rows, attributes as text",
        f"{fair_ms:.0f} ms; `KMeans.predict` takes {kmeans_ms:.0f} ms, and `pandas.factorize` {factorize_ms:.0f} ms",
    )
    row, levels = X[:1], sensitive[:1].to_numpy()
    total_ms = measure_milliseconds(
        lambda: [model.predict(row, sensitive_features=levels) for _ in range(N_SINGLE_ROW_CALLS)]
    )
    yield "`predict`, one NumPy row", f"{total_ms / N_SINGLE_ROW_CALLS:.2f} ms"


def measure_compilation() -> Iterator[tuple[str, str]]:
    """Time a small fit in a new process, first with an empty Numba cache and then with a filled one."""
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        for description in ("first fit after installing", "the same in a later process"):
            timing = time_call(subprocess.run, [sys.executable, "-c", FIRST_FIT_SCRIPT], env=environment, check=True)
            yield f"{description}, with imports", f"{timing.seconds:.1f} s"


def plot_time_ratios(ratios: pd.DataFrame, path: Path) -> None:
    """Save a bar chart of `ratios`, which has one row per task and one column per target."""
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    ax, positions = figure.subplots(), np.arange(len(ratios))
    for offset, color, target in zip((-0.28, 0, 0.28), ("#0072B2", "#56B4E9", "#E69F00"), ratios, strict=True):
        bars = ax.barh(positions + offset, ratios[target], 0.27, color=color, label=target)
        ax.bar_label(bars, fmt=" %.2f", fontsize=8)
    ax.axvline(1, color="0.3", linewidth=1, zorder=0)
    ax.set(yticks=positions, yticklabels=ratios.index, xlabel="time of a fair fit, in fits of KMeans (one start each)")
    ax.invert_yaxis()
    ax.margins(x=0.08)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


SECTIONS = {
    "one_start": report_one_start,
    "default_search": report_default_search,
    "many_groups": report_many_groups,
    "other_figures": report_other_figures,
}


def main() -> None:
    parser = create_parser("speed", __doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="sections to run (default: all)")
    add_tasks_option(parser)
    add_seeds_option(parser)
    add_rows_option(parser)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save the time ratios of one_start as an image")
    args = parser.parse_args()
    warnings.simplefilter("ignore", PredictWarning)
    print(describe_machine())
    for section in args.sections or SECTIONS:
        SECTIONS[section](args)


if __name__ == "__main__":
    main()
