"""Cost and fairness of a labeling. This module does not import covafc, so it is an independent check of covafc."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from benchmarks.tasks import Task


@dataclass(frozen=True)
class Evaluation:
    """Metrics of a labeling.

    The imbalance of a group is the L1 distance between its row counts per cluster and the counts that it would have if
    it were distributed like the population.

    Attributes
    ----------
    cost : float
        Mean squared distance from a row to the mean of its cluster.
    n_clusters : int
        Number of nonempty clusters.
    gap : float
        Largest imbalance of any group, divided by the number of rows.
    gaps_by_order : list of float
        The gap over the cells, then over the marginals of one attribute, of two attributes, and so on.
    summed_gap : float
        Sum of the imbalances of the cells, divided by the number of rows.
    budget_use : float
        Largest ratio of a group's imbalance to its disparity budget. The disparity target holds if it is at most 1.
    balance : float
        Smallest ratio of an observed count to its expected count, or of the inverse, over all groups and clusters.
    """

    cost: float
    n_clusters: int
    gap: float
    gaps_by_order: list[float]
    summed_gap: float
    budget_use: float
    balance: float


def evaluate_labels(task: Task, labels: np.ndarray, max_disparity: float = 0.05) -> Evaluation:
    """Compute the metrics of `labels`. A group's budget is `max(2 * max_disparity * group size, task.n_clusters)`."""
    n_rows = len(labels)
    columns = list(task.sensitive)
    subsets = [(0, columns)]
    subsets += [(order, subset) for order in range(1, task.marginals + 1) for subset in combinations(columns, order)]
    tables = [count_group_rows(labels, task.sensitive[list(subset)]) for _, subset in subsets]
    group_orders = np.repeat([order for order, _ in subsets], [len(table) for table in tables])

    observed = np.concatenate(tables)
    group_sizes, cluster_sizes = observed.sum(axis=1), tables[0].sum(axis=0)
    expected = group_sizes[:, None] * (cluster_sizes / n_rows)
    imbalances = np.abs(observed - expected).sum(axis=1)
    gaps = imbalances / n_rows
    return Evaluation(
        cost=compute_cost(task.X, labels),
        n_clusters=len(cluster_sizes),
        gap=float(gaps.max()),
        gaps_by_order=[float(gaps[group_orders == order].max()) for order in np.unique(group_orders)],
        summed_gap=float(gaps[group_orders == 0].sum()),
        budget_use=float(np.max(imbalances / (2 * max_disparity * group_sizes).clip(min=task.n_clusters))),
        balance=float(np.min(np.minimum(observed, expected) / np.maximum(observed, expected))),
    )


def count_group_rows(labels: np.ndarray, sensitive: pd.DataFrame) -> np.ndarray:
    """Count the rows in each combination of the columns and each nonempty cluster. A missing value is a level."""
    group_indices = sensitive.groupby(list(sensitive), dropna=False, observed=True).ngroup().to_numpy()
    cluster_indices, clusters = pd.factorize(np.asarray(labels), sort=True)
    counts = np.zeros((group_indices.max() + 1, len(clusters)), dtype=np.int64)
    np.add.at(counts, (group_indices, cluster_indices), 1)
    return counts


def compute_cost(X: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean squared distance from a row to the mean of its cluster, accumulated in float64."""
    inertia = 0.0
    for cluster in np.unique(labels):
        members = X[labels == cluster]
        inertia += np.square(members - members.mean(axis=0, dtype=np.float64)).sum()
    return float(inertia / len(X))
