"""Execute and evaluate single fits. Results are cached on disk, so that an interrupted reproduction resumes."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from dataclasses import asdict, astuple, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks import datasets
from benchmarks.baselines.kmeans import initialize_centers
from benchmarks.evaluation import evaluate_labels
from benchmarks.paper.methods import METHODS
from benchmarks.paper.row_update import time_row_updates
from benchmarks.paper.tasks import get_source, load_task
from benchmarks.tasks import Task
from benchmarks.timing import time_call
from covafc import TargetNotReached

SEEDS = range(3)
N_WARM_UP_ROWS = 2000
ROW_UPDATES = "updates"  # A value of `Run.method` that times one row update instead of a fit.
CACHE_GROUPS = sorted({method.cache_group for method in METHODS.values()} | {ROW_UPDATES})


@dataclass(frozen=True)
class Run:
    """The specification of one fit, and the key of its cached result."""

    method: str  # A key of METHODS, or ROW_UPDATES.
    task: str
    value: float = 0  # Value of the method's fairness parameter.
    seed: int = 0
    n_rows: int | None = None  # Size of a sample of the task's rows; None uses all rows.
    cells_only: bool = False  # Fit without the marginals; the evaluation still includes them.
    is_timed: bool = False  # Warm up first, and include the K-means initialization in the time.

    @property
    def cache_path(self) -> Path:
        """The result's file. Its name includes the data source, because a download can differ from a local table."""
        cache_group = ROW_UPDATES if self.method == ROW_UPDATES else METHODS[self.method].cache_group
        source_digest = hashlib.sha256(str(get_source(self.task)).encode()).hexdigest()[:8]
        return get_cache_directory(cache_group) / f"{'-'.join(map(str, astuple(self)))}-{source_digest}.json"

    def limit_rows(self, max_rows: int | None) -> Self:
        return self if max_rows is None else replace(self, n_rows=min(self.n_rows or max_rows, max_rows))


type Result = dict[str, float | list[float]]
type Results = dict[Run, Result]


def get_cache_directory(cache_group: str) -> Path:
    return datasets.CACHE_DIRECTORY / "paper" / cache_group


def get_result(run: Run) -> Result:
    """Return the metrics of `run` from the cache, executing it first if necessary."""
    path = run.cache_path
    if not path.exists():
        result = _execute_run(run)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(".tmp")
        temporary_path.write_text(json.dumps(result))
        temporary_path.replace(path)
    return json.loads(path.read_text())


def clear_cache(cache_group: str) -> None:
    if (directory := get_cache_directory(cache_group)).exists():
        shutil.rmtree(directory)


def expand_seeds(runs: Iterable[Run]) -> list[Run]:
    """Repeat each run for all SEEDS."""
    return [replace(run, seed=seed) for run in runs for seed in SEEDS]


def compute_quantiles(results: Results, run: Run, metric: str) -> np.ndarray:
    """Return the minimum, median and maximum of `metric` over the seeds of `run`."""
    values = [results[seeded_run][metric] for seeded_run in expand_seeds([run])]
    return np.quantile(values, [0, 0.5, 1], axis=0, method="lower")


def compute_median(results: Results, run: Run, metric: str) -> np.ndarray:
    return compute_quantiles(results, run, metric)[1]


@cache
def _load_task(name: str, n_rows: int | None) -> Task:
    return load_task(name) if n_rows is None else _load_task(name, None).sample_rows(n_rows)


@cache
def _get_shared_centers(name: str, n_rows: int | None, seed: int) -> np.ndarray:
    """Return the K-means centers that all untimed baselines start from."""
    task = _load_task(name, n_rows)
    return initialize_centers(task.X, task.n_clusters, seed)


def _execute_run(run: Run) -> Result:
    task = _load_task(run.task, run.n_rows)
    if run.method == ROW_UPDATES:
        return {"n_rows": len(task.X), **time_row_updates(task)}

    def fit_task(training_task):
        if run.is_timed:
            get_centers = partial(initialize_centers, training_task.X, training_task.n_clusters, run.seed)
        else:
            get_centers = partial(_get_shared_centers, run.task, run.n_rows, run.seed)
        return METHODS[run.method].fit(training_task, run.value, run.seed, get_centers)

    if run.is_timed:
        fit_task(task.sample_rows(N_WARM_UP_ROWS))
    try:
        timing = time_call(fit_task, replace(task, marginals=0) if run.cells_only else task)
    except TargetNotReached:
        missing_metrics = dict.fromkeys(("cpu_seconds", "gap", "summed_gap", "balance"), np.nan)
        return {"cost": np.inf, "gaps_by_order": [np.nan] * (task.marginals + 1), **missing_metrics}
    labels, compute_method_metrics = timing.result
    metrics = asdict(evaluate_labels(task, labels)) | compute_method_metrics()
    return {"n_rows": len(task.X), "cpu_seconds": timing.cpu_seconds, **metrics}
