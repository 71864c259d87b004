"""Measure the cost and time of `min_balance` and of bounds on the cluster sizes, without any other target."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

import numpy as np

from benchmarks.baselines import fra, vfc
from benchmarks.evaluation import evaluate_labels
from benchmarks.speed import benchmark_kmeans
from benchmarks.tasks import Task, load_task
from benchmarks.timing import (
    add_rows_option,
    add_seeds_option,
    add_tasks_option,
    benchmark_fair_kmeans,
    create_parser,
    describe_machine,
    print_table,
    time_call,
)
from covafc import PredictWarning

MIN_BALANCES = (0.5, 0.8)
BASELINE_BALANCE = 0.8
BASELINE_TASKS = ("adult_sex", "adult", "bank", "dutch")
VFC_PENALTIES = (3, 10, 30, 100, 300)
SIZE_BOUNDS = {"min_cluster_size": 0.05, "max_cluster_size": 0.15}


@dataclass(frozen=True)
class BaselineSummary:
    """Median wall-clock time, cost and balance of a baseline over several seeds."""

    seconds: float
    cost: float
    balance: float


def measure_balance_cost(task: Task, n_seeds: int) -> list[str]:
    """Return the cost and time without constraints, then the relative cost and the time for each of MIN_BALANCES."""
    unconstrained = benchmark_fair_kmeans(task, n_seeds, n_init=1, max_disparity=None)
    cells = [f"{unconstrained.cost:.5g}", f"{unconstrained.seconds:.3f}"]
    for min_balance in MIN_BALANCES:
        fit = benchmark_fair_kmeans(task, n_seeds, n_init=1, max_disparity=None, min_balance=min_balance)
        cells += [f"{fit.cost / unconstrained.cost - 1:+.1%}", f"{fit.seconds:.3f}"]
    return cells


def benchmark_baseline(fit: Callable[..., np.ndarray], task: Task, n_seeds: int, **parameters) -> BaselineSummary:
    timings = [
        time_call(fit, task.X, task.sensitive, task.n_clusters, seed=seed, **parameters) for seed in range(n_seeds)
    ]
    evaluations = [evaluate_labels(task, timing.result) for timing in timings]
    return BaselineSummary(
        seconds=median(timing.seconds for timing in timings),
        cost=median(evaluation.cost for evaluation in evaluations),
        balance=median(evaluation.balance for evaluation in evaluations),
    )


def tune_vfc(task: Task, n_seeds: int) -> BaselineSummary:
    """Benchmark VFC at the smallest penalty that reaches BASELINE_BALANCE, or else at the one with the best balance."""
    summaries = []
    for penalty in VFC_PENALTIES:
        summaries.append(benchmark_baseline(vfc.fit, task, n_seeds, penalty=penalty))
        if summaries[-1].balance >= BASELINE_BALANCE:
            break
    return max(summaries, key=lambda summary: summary.balance)


def compare_with_baselines(task: Task, n_seeds: int) -> list[str]:
    """Return the results of one start, the default search, FRA and VFC at BASELINE_BALANCE."""
    one_start, search = (
        benchmark_fair_kmeans(task, n_seeds, n_init=n_init, max_disparity=None, min_balance=BASELINE_BALANCE)
        for n_init in (1, "auto")
    )
    cells = [f"{fit.cost:.4f} in {fit.seconds:.3f} s" for fit in (one_start, search)]
    for baseline in (benchmark_baseline(fra.fit, task, n_seeds, delta=1 - BASELINE_BALANCE), tune_vfc(task, n_seeds)):
        time_ratio = baseline.seconds / one_start.seconds
        cells.append(f"{baseline.cost:.4f} at {baseline.balance:.2f}, {time_ratio:.0f} times as long")
    return cells


def measure_size_bounds(task: Task, n_seeds: int) -> Iterator[list[str]]:
    """Yield the cost and relative time of fits with SIZE_BOUNDS and no sensitive attributes."""
    kmeans = benchmark_kmeans(task, n_seeds, n_init=1)
    for n_init in (1, "auto"):
        fit = benchmark_fair_kmeans(Task(task.X, None), n_seeds, n_init=n_init, max_disparity=None, **SIZE_BOUNDS)
        yield [f"`n_init={n_init!r}`", f"{fit.cost:.4f}", f"{fit.seconds / kmeans.seconds:.1f}"]


def main() -> None:
    parser = create_parser("constraints", __doc__)
    add_tasks_option(parser)
    add_seeds_option(parser)
    add_rows_option(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore", PredictWarning)
    print(describe_machine())

    def generate_rows(measure_task, names):
        return ([f"`{name}`", *measure_task(load_task(name, args.rows), args.seeds)] for name in names)

    balance_columns = [f"`min_balance={value}`: {quantity}" for value in MIN_BALANCES for quantity in ("cost", "s")]
    print_table(
        ["task", "unconstrained cost", "unconstrained, s", *balance_columns],
        generate_rows(measure_balance_cost, args.tasks),
    )
    if baseline_tasks := [name for name in args.tasks if name in BASELINE_TASKS]:
        fair_columns = [f"`min_balance={BASELINE_BALANCE}`, one start", "default search"]
        print_table(
            ["task", *fair_columns, "FRA: cost at balance", "VFC: cost at balance"],
            generate_rows(compare_with_baselines, baseline_tasks),
        )
    if "adult" in args.tasks:
        print_table(
            ["`adult`, sizes from 5% to 15%", "cost", "times one start of `KMeans`"],
            measure_size_bounds(load_task("adult", args.rows), args.seeds),
        )


if __name__ == "__main__":
    main()
