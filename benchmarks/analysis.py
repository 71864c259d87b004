"""Time a trade-off curve against one default fit, and an audit against Fairlearn's MetricFrame.

Times are CPU seconds of the process, measured after a warm-up run.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from fairlearn.metrics import MetricFrame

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
from covafc import FairKMeans, PredictWarning, audit, tradeoff

CURVE_TASKS = ("adult_sex", "adult", "bank", "dutch", "census_kdd", "acs")
N_CURVE_POINTS = 12


def time_curve(task: Task, seed: int) -> tuple[float, float, float, float]:
    """Return the CPU seconds of a default fit and of a curve, their ratio, and the curve's excess cost at 5%."""
    parameters = {"n_clusters": task.n_clusters, "marginals": task.marginals, "random_state": seed}
    fit = time_call(FairKMeans(**parameters).fit, task.X, sensitive_features=task.sensitive)
    curve = time_call(tradeoff, task.X, sensitive_features=task.sensitive, **parameters)
    assert len(curve.result.points) == N_CURVE_POINTS
    excess_cost = curve.result.model(0.05).inertia_ / fit.result.inertia_ - 1
    return fit.cpu_seconds, curve.cpu_seconds, curve.cpu_seconds / fit.cpu_seconds, excess_cost


def compute_audit_distributions(labels: np.ndarray, sensitive: pd.DataFrame) -> np.ndarray:
    """Run a complete audit, including the null distribution, and return each cell's distribution over the clusters."""
    result = audit(labels, sensitive_features=sensitive)
    result.to_frame()
    return result.compute_distributions()[0][result.table.groups.is_cell]


def compute_metric_frame_distributions(labels: np.ndarray, sensitive: pd.DataFrame) -> np.ndarray:
    """Return each cell's distribution over the clusters. Each marginal would require another `MetricFrame`."""

    def compute_fraction(cluster, y_true, y_pred):
        return np.mean(y_pred == cluster)

    metrics = {str(cluster): partial(compute_fraction, cluster) for cluster in np.unique(labels)}
    frame = MetricFrame(metrics=metrics, y_true=labels, y_pred=labels, sensitive_features=sensitive)
    return frame.by_group.dropna().to_numpy()


def time_audit(task: Task, labels: np.ndarray) -> tuple[float, float, float]:
    """Return the CPU seconds of `audit` and of `MetricFrame`, and their ratio, after checking that both agree."""
    covafc_run = time_call(compute_audit_distributions, labels, task.sensitive)
    fairlearn_run = time_call(compute_metric_frame_distributions, labels, task.sensitive)
    # The two libraries order the cells differently.
    np.testing.assert_allclose(sorted(covafc_run.result.tolist()), sorted(fairlearn_run.result.tolist()))
    return covafc_run.cpu_seconds, fairlearn_run.cpu_seconds, covafc_run.cpu_seconds / fairlearn_run.cpu_seconds


def measure_curve(name: str, n_rows: int | None, n_seeds: int) -> list[str]:
    task = load_task(name, n_rows)
    time_curve(task, seed=0)
    fit_seconds, curve_seconds, ratio, excess = np.median([time_curve(task, seed) for seed in range(n_seeds)], axis=0)
    return [f"`{name}`", f"{fit_seconds:.2f}", f"{curve_seconds:.2f}", f"{ratio:.1f}", f"{excess:+.2%}"]


def measure_audit(n_rows: int | None, n_repeats: int) -> list[str]:
    task = load_task("acs", n_rows)
    labels = FairKMeans(task.n_clusters, max_disparity=None, n_init=1, random_state=0).fit_predict(task.X)
    compute_audit_distributions(labels, task.sensitive)
    audit_seconds, fairlearn_seconds, ratio = np.median([time_audit(task, labels) for _ in range(n_repeats)], axis=0)
    return [f"{len(labels):,}", f"{audit_seconds:.3f}", f"{fairlearn_seconds:.2f}", f"{ratio:.3f}"]


def main() -> None:
    parser = create_parser("analysis", __doc__)
    add_tasks_option(parser, CURVE_TASKS)
    add_seeds_option(parser)
    add_rows_option(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore", PredictWarning)
    print(f"Medians of {args.seeds} runs; {describe_machine()}")
    print_table(
        ["task", "one fit, s", "curve, s", "ratio", "the curve's cost at 5%, over the fit's"],
        (measure_curve(name, args.rows, args.seeds) for name in args.tasks),
    )
    print_table(["rows of `acs`", "`audit`, s", "`MetricFrame`, s", "ratio"], [measure_audit(args.rows, args.seeds)])


if __name__ == "__main__":
    main()
