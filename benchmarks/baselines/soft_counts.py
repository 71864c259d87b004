"""The pass over the rows in VFC: sufficient statistics of a softmax assignment that is never stored."""

import numpy as np
from numba import njit

CHUNK_ROWS = 512  # The exponentials of one chunk fit in the L1 cache.


@njit(cache=True, fastmath=True, error_model="numpy")
def compute_soft_counts(distances, weights, cell_starts, inverse_temperature, offsets):
    """Return the (n_cells, n_clusters) counts and the inertia of `softmax(offsets[cell] - inverse_temperature * D)`.

    `distances` has shape (n_clusters, n_rows), so that the inner loops vectorize. Rows are sorted by cell, and cell c
    spans `cell_starts[c]:cell_starts[c + 1]`. All floating-point arguments are float32.
    """
    n_cells, n_clusters = offsets.shape
    counts, inertia = np.zeros(offsets.shape), 0.0
    scores = np.empty((n_clusters, CHUNK_ROWS), np.float32)  # First the logits, then their exponentials.
    max_logits, normalizers = np.empty(CHUNK_ROWS, np.float32), np.empty(CHUNK_ROWS, np.float32)
    for cell in range(n_cells):
        for start in range(cell_starts[cell], cell_starts[cell + 1], CHUNK_ROWS):
            n_rows = min(CHUNK_ROWS, cell_starts[cell + 1] - start)
            max_logits[:], normalizers[:] = -1e30, 0
            for k in range(n_clusters):
                cluster_distances, cluster_scores, offset = distances[k, start:], scores[k], offsets[cell, k]
                for i in range(n_rows):
                    cluster_scores[i] = offset - inverse_temperature * cluster_distances[i]
                    max_logits[i] = max(max_logits[i], cluster_scores[i])
            for k in range(n_clusters):
                cluster_scores = scores[k]
                for i in range(n_rows):
                    cluster_scores[i] = _approximate_exp(cluster_scores[i] - max_logits[i])
                    normalizers[i] += cluster_scores[i]
            chunk_weights = weights[start:]
            for i in range(n_rows):
                normalizers[i] = chunk_weights[i] / normalizers[i]
            for k in range(n_clusters):
                cluster_distances, cluster_scores = distances[k, start:], scores[k]
                chunk_count = chunk_inertia = np.float32(0)
                for i in range(n_rows):
                    chunk_count += cluster_scores[i] * normalizers[i]
                    chunk_inertia += cluster_scores[i] * normalizers[i] * cluster_distances[i]
                counts[cell, k] += chunk_count
                inertia += chunk_inertia
    return counts, inertia


@njit(cache=True, fastmath=True, inline="always")
def _approximate_exp(x):
    """Return exp(max(x, -32)) for x <= 0, by scaling and squaring a Taylor polynomial. `np.exp` does not vectorize."""
    y = max(x, np.float32(-32)) * np.float32(1 / 64)
    y = np.float32(1) + y * (np.float32(1) + y * (np.float32(1 / 2) + y * (np.float32(1 / 6) + y * np.float32(1 / 24))))
    for _ in range(6):
        y *= y
    return y
