"""FairKM (Abraham, Deepak P and Sundaram, 2020): Hartigan's method on the inertia plus squared group imbalances."""

from typing import NamedTuple

import numpy as np
from numba import njit

from benchmarks.baselines.grouping import build_contingency_table, build_membership_matrices, encode_cells
from benchmarks.baselines.kmeans import compute_squared_distances, initialize_centers, update_centers

# The penalty weight increases gradually. At full weight, the first rows visited would move regardless of distance.
N_WARM_UP_PASSES = 60
MAX_PASSES = 200


class ClusterState(NamedTuple):
    """The arrays that `_reassign_rows` updates in place."""

    labels: np.ndarray
    centers: np.ndarray
    sizes: np.ndarray
    prices: np.ndarray  # `penalty_matrix @ counts`, half the gradient of the penalty, of shape (n_cells, n_clusters).


def fit(X, sensitive, n_clusters, *, penalty, seed=0, centres=None):
    """Return labels that no single reassignment improves. The paper's lambda is `penalty * (n / K)**2`."""
    centers = initialize_centers(X, n_clusters, seed) if centres is None else centres
    order = np.random.default_rng(seed).permutation(len(X))  # In a sorted table, one cell would always move first.
    X, cells = X[order], encode_cells(sensitive)[order]
    penalty_matrix = build_penalty_matrix(sensitive.iloc[order], cells)
    labels = compute_squared_distances(X, centers).argmin(axis=1)
    centers = update_centers(X, labels, centers)

    final_weight = penalty / n_clusters**2
    # At this weight, an imbalance of all rows costs about as much as the squared distance of one row.
    initial_weight = min(final_weight, X.var(axis=0).sum() / len(X))
    warm_up_weights = np.geomspace(initial_weight, final_weight, N_WARM_UP_PASSES) if initial_weight > 0 else []
    for weight in [*warm_up_weights, *[final_weight] * MAX_PASSES]:
        prices = penalty_matrix @ build_contingency_table(cells, labels, n_clusters)
        state = ClusterState(labels, centers, np.bincount(labels, minlength=n_clusters), prices)
        n_moves = _reassign_rows(X, cells, penalty_matrix, weight, state)
        if n_moves == 0 and weight == final_weight:
            break
    return labels[np.argsort(order)]


def build_penalty_matrix(sensitive, cells):
    """Return the (n_cells, n_cells) matrix C for which the penalty is the sum over clusters of `counts.T C counts`."""
    proportions = np.bincount(cells) / len(cells)
    memberships = build_membership_matrices(sensitive, cells, marginals=1)
    deviations = [membership - (membership @ proportions)[:, None] for membership in memberships]
    return sum(deviation.T @ deviation / len(deviation) for deviation in deviations)


@njit(cache=True, fastmath=True)
def _reassign_rows(X, cells, penalty_matrix, weight, state):
    """Move each row in turn to the cluster that minimizes the objective, and return the number of moves."""
    labels, centers, sizes, prices = state
    n_moves = 0
    for i in range(len(X)):
        cell, source = cells[i], labels[i]
        if sizes[source] == 1:
            continue
        target = source
        min_change = _compute_squared_distance(X, i, centers, source) * sizes[source] / (sizes[source] - 1)
        for k in range(len(centers)):
            change = _compute_squared_distance(X, i, centers, k) * sizes[k] / (sizes[k] + 1)
            change += 2 * weight * (prices[cell, k] - prices[cell, source] + penalty_matrix[cell, cell])
            if k != source and change < min_change:
                target, min_change = k, change
        if target != source:
            for k, size_change in ((source, -1), (target, 1)):
                sizes[k] += size_change
                centers[k] += size_change * (X[i] - centers[k]) / sizes[k]
                prices[:, k] += size_change * penalty_matrix[cell]
            labels[i] = target
            n_moves += 1
    return n_moves


@njit(cache=True, fastmath=True, inline="always")
def _compute_squared_distance(X, i, centers, k):
    total = 0.0
    for j in range(X.shape[1]):
        total += (X[i, j] - centers[k, j]) ** 2
    return total
