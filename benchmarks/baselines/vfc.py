"""VFC (Ziko, Yuan, Granger and Ben Ayed, 2021): soft K-means plus a KL divergence penalty per cluster.

After t multiplicative updates, `log A = offsets[cell] - (1 + t / L) D` up to a constant per row, where A holds the soft
assignments and D the squared distances. Only the (n_cells, n_clusters) table `offsets` is stored.
"""

import numpy as np

from benchmarks.baselines.grouping import deduplicate_rows, encode_cells
from benchmarks.baselines.kmeans import compute_inertia, compute_squared_distances, initialize_centers, update_centers
from benchmarks.baselines.soft_counts import compute_soft_counts

MAX_OUTER_ITER = 100
OUTER_RTOL = 1e-4
MAX_INNER_ITER = 10_000
MIN_INNER_ITER = 50  # The objective has a plateau while the offset of a distant cluster is still growing.
INNER_RTOL = 1e-5


def fit(X, sensitive, n_clusters, *, penalty, seed=0, centres=None, lipschitz=None, capped=False):
    """Alternate assignment and center updates, and return the labels with the lowest objective.

    The paper's lambda is `penalty * n / K`, and its L is `lipschitz`. With `capped=True`, each step is clipped instead
    of damped, which weakens the penalty on small clusters and so changes the paper's objective.
    """
    centers = initialize_centers(X, n_clusters, seed) if centres is None else centres
    lipschitz = max(2, penalty / 4) if lipschitz is None else lipschitz  # Stable for a cluster of average size.
    penalty_weight = penalty * len(X) / n_clusters
    cells = encode_cells(sensitive)
    distinct_indices, weights, inverse = deduplicate_rows(X, cells)
    X, cells = X[distinct_indices], cells[distinct_indices]

    previous_objective = best_objective = np.inf
    for _ in range(MAX_OUTER_ITER):
        distances = compute_squared_distances(centers, X).astype(np.float32)
        labels, divergence = _optimize_assignments(distances, weights, cells, penalty_weight, lipschitz, capped)
        centers = update_centers(X, labels, centers, weights)
        objective = compute_inertia(X, labels, centers, weights) + divergence
        if objective < best_objective:
            best_objective, best_labels = objective, labels
        if abs(objective - previous_objective) <= OUTER_RTOL * objective:
            break
        previous_objective = objective
    return best_labels[inverse]


def _optimize_assignments(distances, weights, cells, penalty_weight, lipschitz, capped):
    """Iterate from `softmax(-D)` until both terms converge. Return the labels and the weighted KL divergence."""
    proportions = np.bincount(cells, weights)[:, None] / weights.sum()
    cell_starts = np.searchsorted(cells, np.arange(len(proportions) + 1))
    weights = weights.astype(np.float32)
    offsets, step = np.zeros((2, len(proportions), len(distances)))
    previous_inertia = previous_divergence = np.inf
    for iteration in range(MAX_INNER_ITER):
        inverse_temperature = np.float32(1 + iteration / lipschitz)
        counts, inertia = compute_soft_counts(
            distances, weights, cell_starts, inverse_temperature, offsets.astype(np.float32)
        )
        sizes = counts.sum(axis=0)
        log_ratios = np.log(proportions * sizes / counts)
        divergence = penalty_weight * (proportions * log_ratios).sum()
        change = abs(inertia - previous_inertia) + abs(divergence - previous_divergence)
        if iteration >= MIN_INNER_ITER and change <= INNER_RTOL * inertia:
            break
        previous_inertia, previous_divergence = inertia, divergence

        # The published step is unbounded where a cell is absent from a cluster, and overshoots where stiffness > 1.
        stiffness = penalty_weight / lipschitz * proportions / counts
        published_step = stiffness - penalty_weight / lipschitz / sizes
        if capped:
            step = np.clip(published_step, -abs(log_ratios), abs(log_ratios))
        else:
            step += (published_step - step) / np.maximum(stiffness, 1)
        offsets += step
        offsets -= offsets.max(axis=1, keepdims=True)  # Softmax is shift invariant; this preserves float32 precision.
    return (offsets[cells] - inverse_temperature * distances.T).argmax(axis=1), divergence
