"""Measure the cost, the violations and the speed of `OnlineAssigner` on shuffled held-out halves.

Times are CPU times, so run it with one thread: OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from benchmarks.tasks import Task, load_task
from benchmarks.timing import (
    add_rows_option,
    add_seeds_option,
    add_tasks_option,
    create_parser,
    describe_machine,
    print_table,
    time_call,
)
from covafc import FairKMeans, OnlineAssigner, PredictWarning, Segmenter, audit

FIRST_SEED = 100  # The constants of the policy were tuned on adult and bank with the seeds 0 to 4.
N_REPEATS = 5
N_SINGLE_ROWS = 200  # In each repeat.
PEOPLE_PATH = Path(__file__).parents[1] / "examples" / "people.csv"


@dataclass(frozen=True)
class SplitResult:
    """The results of one split. `cost_increase` is relative to `rebalance`, and `max_violation` is in rows."""

    cost_increase: float
    max_violation: float
    training_budget_use: float
    held_out_budget_use: float


def fit_first_half(task: Task, seed: int) -> tuple[FairKMeans, Task]:
    """Shuffle the rows, and return a model of the first half, and the second half."""
    halves = np.array_split(np.random.default_rng(seed).permutation(len(task.X)), 2)
    training, held_out = (replace(task, X=task.X[rows], sensitive=task.sensitive.iloc[rows]) for rows in halves)
    model = FairKMeans(task.n_clusters, marginals=task.marginals, random_state=seed)
    return model.fit(training.X, sensitive_features=training.sensitive), held_out


def evaluate_split(task: Task, seed: int) -> SplitResult:
    model, stream = fit_first_half(task, seed)
    assigner = OnlineAssigner(model)
    online, offline, predicted = (
        method(stream.X, sensitive_features=stream.sensitive)
        for method in (assigner.assign_labels, model.rebalance, model.predict)
    )
    online_cost, offline_cost = (
        ((stream.X - model.cluster_centers_[labels]) ** 2).sum() for labels in (online, offline)
    )
    return SplitResult(
        cost_increase=online_cost / offline_cost - 1,
        max_violation=assigner.audit_.history.max_violation,
        training_budget_use=model.predict_audit_.enforced_budget_use,
        held_out_budget_use=audit(
            predicted, sensitive_features=stream.sensitive, marginals=task.marginals
        ).enforced_budget_use,
    )


def format_range(values: Sequence[float], spec: str) -> str:
    return f"{median(values):{spec}} ({min(values):{spec}} to {max(values):{spec}})"


def benchmark_task(name: str, n_rows: int | None, n_seeds: int) -> list[str]:
    task = load_task(name, n_rows)
    results = [evaluate_split(task, FIRST_SEED + index) for index in range(n_seeds)]
    return [
        name,
        f"{len(task.X) // 2:,}",
        format_range([result.cost_increase for result in results], "+.1%"),
        f"{max(result.max_violation for result in results):.2f}",
        format_range([result.training_budget_use for result in results], ".2f"),
        format_range([result.held_out_budget_use for result in results], ".2f"),
    ]


def time_single_rows(assign_row: Callable[[int], object]) -> float:
    """Return the median over the repeats of the CPU seconds per row. No row is assigned twice."""
    repeats = np.arange(N_REPEATS * N_SINGLE_ROWS).reshape(N_REPEATS, -1).tolist()
    return median(time_call(list, map(assign_row, indices)).cpu_seconds for indices in repeats) / N_SINGLE_ROWS


def benchmark_speed(n_rows: int | None) -> list[list[str]]:
    model, stream = fit_first_half(load_task("adult", n_rows), FIRST_SEED)
    X, levels = stream.X, stream.sensitive.to_numpy()
    batch_seconds = median(
        time_call(OnlineAssigner(model).assign_labels, X, sensitive_features=stream.sensitive).cpu_seconds
        for _ in range(N_REPEATS)
    )
    assigner = OnlineAssigner(model)
    row_seconds = time_single_rows(
        lambda i: assigner.assign_labels(X[i % len(X)], sensitive_features=levels[i % len(X)])
    )

    people, n_new_rows = pl.read_csv(PEOPLE_PATH), N_REPEATS * N_SINGLE_ROWS
    table_assigner = OnlineAssigner(Segmenter(6, sensitive=["sex", "race"]).fit(people[:-n_new_rows]))
    rows = people[-n_new_rows:].to_dicts()
    dict_seconds = time_single_rows(lambda i: table_assigner.assign_labels(rows[i]))
    return [
        [f"a batch of {len(X):,} rows of adult", f"{len(X) / batch_seconds:,.0f} rows per second"],
        ["one NumPy row of adult", f"{1000 * row_seconds:.2f} ms"],
        ["one dict of examples/people.csv, through a Segmenter", f"{1000 * dict_seconds:.2f} ms"],
    ]


def main() -> None:
    parser = create_parser("online", __doc__)
    add_tasks_option(parser, ("adult", "bank", "dutch", "acs"))
    add_rows_option(parser)
    add_seeds_option(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", PredictWarning)
    print(describe_machine())
    print_table(
        [
            "task",
            "stream rows",
            "online cost over rebalance",
            "largest prefix violation, rows",
            "budget use of predict, training",
            "budget use of predict, held out",
        ],
        (benchmark_task(name, arguments.rows, arguments.seeds) for name in arguments.tasks),
    )
    print_table(["call", "CPU time"], benchmark_speed(arguments.rows))


if __name__ == "__main__":
    main()
