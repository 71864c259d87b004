"""Check the PyTorch backend against the Numba backend, and time both.

A failed comparison is reported and the others still run; the exit status is then 1. Runs on Python 3.12 and later.
"""

import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np
import pandas as pd
import torch

from benchmarks.evaluation import evaluate_labels
from benchmarks.tasks import ATTRIBUTE_SHIFT, N_BLOBS, TASK_DEFINITIONS, Task, load_task
from benchmarks.timing import create_parser, describe_machine, parse_positive_int, print_table, time_call
from covafc import COVAFC, FairKMeans, PredictWarning

MAX_COST_RATIO = 1.005  # Largest accepted ratio of the cost on the device to the cost with Numba.
HEADER = ["fit", "tensor on the device, s", "NumPy and `device`, s", "Numba, s", "cost", "Numba's cost", "gap"]


@dataclass(frozen=True)
class Comparison:
    """One row of the table. The task is built on demand, so that a failure to load it affects only this row."""

    name: str
    build_task: Callable[[], Task]
    create_estimator: Callable[..., FairKMeans | COVAFC]
    n_seeds: int


def generate_task(n_rows: int, n_features: int, n_clusters: int, device: str) -> Task:
    """Sample the distribution of the task `blobs` on `device`, in float32 and without standardization."""
    torch.manual_seed(0)
    prevalences = torch.tensor(TASK_DEFINITIONS["blobs"].prevalences, device=device)
    indicators = (torch.rand(n_rows, len(prevalences), device=device) < prevalences).float()
    X = torch.randn(N_BLOBS, n_features, device=device)[torch.randint(N_BLOBS, (n_rows,), device=device)]
    X += indicators @ (ATTRIBUTE_SHIFT * torch.randn(len(prevalences), n_features, device=device))
    X += torch.randn(n_rows, n_features, device=device)
    sensitive = pd.DataFrame(indicators.numpy(force=True).astype(np.int8)).add_prefix("s")
    return Task(X.numpy(force=True), sensitive, n_clusters)


def time_fits(comparison: Comparison, task: Task, X: np.ndarray | torch.Tensor, **parameters: object):
    """Return the median seconds of a fit to `X`, and the labels of seed 0, which must equal those of a warm-up fit."""

    def time_fit(seed):
        estimator = comparison.create_estimator(task.n_clusters, random_state=seed, **parameters)
        return time_call(estimator.fit_predict, X, sensitive_features=task.sensitive)

    warm_up, *timings = map(time_fit, [0, *range(comparison.n_seeds)])
    if not np.array_equal(warm_up.result, timings[0].result):
        raise AssertionError(f"Two fits with random_state=0 to a {type(X).__name__} gave different labels.")
    return median(timing.seconds for timing in timings), warm_up.result


def compare_backends(comparison: Comparison, device: str) -> list[str]:
    """Time the three kinds of input, check the labels computed on the device, and return the cells of the row."""
    task = comparison.build_task()
    tensor_seconds, device_labels = time_fits(comparison, task, torch.tensor(task.X, device=device))
    upload_seconds, _ = time_fits(comparison, task, task.X, device=device)
    numba_seconds, numba_labels = time_fits(comparison, task, task.X)
    on_device, on_host = evaluate_labels(task, device_labels), evaluate_labels(task, numba_labels)
    if not on_device.cost <= MAX_COST_RATIO * on_host.cost:
        raise AssertionError(f"The cost is {on_device.cost}, expected at most {MAX_COST_RATIO} * {on_host.cost}.")
    has_guarantee = isinstance(comparison.create_estimator(), FairKMeans)
    if has_guarantee and not (on_device.budget_use <= 1 and on_device.n_clusters == task.n_clusters):
        raise AssertionError(f"Expected budget_use <= 1 and n_clusters={task.n_clusters}, got {on_device}.")
    return [
        *(f"{seconds:.3f}" for seconds in (tensor_seconds, upload_seconds, numba_seconds)),
        *(f"{value:.4f}" for value in (on_device.cost, on_host.cost, on_device.gap)),
    ]


def run_comparisons(comparisons: list[Comparison], device: str) -> int:
    """Print one row per comparison, and return the number of failures. Tracebacks go to standard error."""
    failures = []

    def generate_rows() -> Iterator[list[str]]:
        for comparison in comparisons:
            try:
                cells = compare_backends(comparison, device)
            except Exception as error:
                traceback.print_exc()
                failures.append(comparison.name)
                cells = [f"FAILED: {type(error).__name__}", *[""] * (len(HEADER) - 2)]
            yield [comparison.name, *cells]

    print_table(HEADER, generate_rows())
    return len(failures)


def main() -> int:
    parser = create_parser("gpu", __doc__)
    parser.add_argument("--device", default="cuda", help="PyTorch device (default: cuda)")
    parser.add_argument("--rows", type=parse_positive_int, default=10_000_000, help="rows of the generated task")
    parser.add_argument("--acs-rows", type=parse_positive_int, help="rows sampled from the task acs (default: all)")
    args = parser.parse_args()
    warnings.simplefilter("ignore", PredictWarning)
    device_name = torch.cuda.get_device_name(args.device) if args.device.startswith("cuda") else args.device
    print(f"{device_name}, PyTorch {torch.__version__}; {describe_machine()}")

    load_acs = partial(load_task, "acs", args.acs_rows)
    generate_large_task = partial(generate_task, args.rows, n_features=128, n_clusters=100, device=args.device)
    single_start = partial(FairKMeans, n_init=1)
    comparisons = [
        Comparison("`FairKMeans`, `acs`, `n_init=1`", load_acs, single_start, n_seeds=5),
        Comparison("`FairKMeans`, `acs`, default search", load_acs, FairKMeans, n_seeds=5),
        Comparison("`COVAFC`, `acs`", load_acs, COVAFC, n_seeds=3),
        Comparison(
            f"`FairKMeans`, {args.rows:,} x 128, K = 100, `n_init=1`", generate_large_task, single_start, n_seeds=3
        ),
    ]
    return 1 if run_comparisons(comparisons, args.device) else 0


if __name__ == "__main__":
    sys.exit(main())
