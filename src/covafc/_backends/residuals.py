"""Sums of residuals by cluster. Divided by the cluster sizes, they are the offsets from the centers to the means."""

import numpy as np
from scipy import sparse

from covafc._utils import simd
from covafc._utils.jit import feature_kernel
from covafc._utils.simd import SIMD_WIDTH
from covafc._utils.typing import FloatArray, HostMatrix, IntArray


def sum_residuals(X: HostMatrix, labels: IntArray, weights: FloatArray, centers: FloatArray) -> FloatArray:
    """Return the weighted sum of `x - center` over the rows of each cluster, in float64."""
    if not isinstance(X, np.ndarray):
        assignments = sparse.csr_array((weights, (labels, np.arange(len(labels)))), shape=(len(centers), len(labels)))
        return (assignments @ X).toarray() - assignments.sum(axis=1)[:, None] * centers
    n_clusters, n_features = centers.shape
    padded_centers, sums = simd.allocate_aligned((2, n_clusters, simd.pad_to_simd_width(n_features)), np.float64)
    padded_centers[:, :n_features] = centers
    # A SIMD load reads past the end of a row, so it needs contiguous rows and cannot be used on the last few.
    n_vectorized = max(len(X) - SIMD_WIDTH, 0) if X.flags.c_contiguous else 0
    _sum_dense_residuals(X, labels, weights, padded_centers, n_vectorized, sums)
    return sums[:, :n_features]


@feature_kernel
def _sum_dense_residuals(
    X: FloatArray, labels: IntArray, weights: FloatArray, centers: FloatArray, n_vectorized: int, sums: FloatArray
) -> None:
    for row in range(n_vectorized):
        for feature in range(0, X.shape[1], SIMD_WIDTH):
            index = (labels[row], feature)
            negative_residual = simd.load(centers, index) - simd.load(X, (row, feature))
            simd.store(sums, index, simd.load(sums, index) - negative_residual * weights[row])
    for row in range(n_vectorized, len(X)):
        label, weight = np.uintp(labels[row]), weights[row]
        for column in range(np.uintp(X.shape[1])):
            sums[label, column] += weight * (X[row, column] - centers[label, column])
