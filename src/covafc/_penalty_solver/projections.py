"""Projections onto the feasible sets of the group weights and of the duals."""

import numpy as np

from covafc._utils.jit import kernel, subkernel
from covafc._utils.typing import FloatArray


def project_to_simplex(point: FloatArray) -> FloatArray:
    """Return the nearest point with non-negative entries that sum to 1.

    >>> project_to_simplex(np.array([1.0, 0.5, -3.0])).tolist()
    [0.75, 0.25, 0.0]
    """
    thresholds = (np.sort(point)[::-1].cumsum() - 1) / np.arange(1, len(point) + 1)
    return np.maximum(point - thresholds.max(), 0)


def project_duals(points: FloatArray, weights: FloatArray, radius: float, min_shrinkage: float) -> FloatArray:
    """Minimize `sum(weights * (Y - points)**2) / 2 + min_shrinkage * norm(Y)` subject to `norm(Y) <= radius`.

    `norm(Y)` is the sum of the rows' maximum norms. The solution clips each row at the threshold whose weighted excess
    equals a common shrinkage. The sum of the thresholds is convex and piecewise linear in the shrinkage, so Newton's
    method increases to the root and terminates.

    >>> project_duals(np.array([[3.0, -2.0], [0.5, 0.0]]), np.ones((2, 2)), 1.0, 0.0).tolist()
    [[1.0, -1.0], [0.0, 0.0]]
    """
    thresholds = np.empty(len(points))
    _find_thresholds(np.abs(points), weights, float(radius), float(min_shrinkage), thresholds)
    return np.clip(points, -thresholds[:, None], thresholds[:, None])


@kernel
def _find_thresholds(
    magnitudes: FloatArray, weights: FloatArray, radius: float, shrinkage: float, thresholds: FloatArray
) -> None:
    thresholds[:] = np.inf
    while True:
        total = slope = 0.0
        for row in range(len(thresholds)):
            if thresholds[row] > 0:  # The thresholds only decrease.
                thresholds[row], clipped_weight = _find_row_threshold(magnitudes[row], weights[row], shrinkage)
                if thresholds[row] > 0:
                    total, slope = total + thresholds[row], slope + 1 / clipped_weight
        if total <= radius:
            return
        next_shrinkage = shrinkage + (total - radius) / slope
        if not next_shrinkage > shrinkage:  # The remaining excess is rounding error.
            for row in range(len(thresholds)):
                thresholds[row] *= radius / total
            return
        shrinkage = next_shrinkage


@subkernel
def _find_row_threshold(magnitudes: FloatArray, weights: FloatArray, shrinkage: float) -> tuple[float, float]:
    """Return the threshold, by Michelot's algorithm, and the total weight of the entries above it."""
    threshold = clipped_weight = 0.0
    while True:
        weighted_sum = total_weight = 0.0
        for k in range(len(magnitudes)):
            if magnitudes[k] > threshold:
                weighted_sum, total_weight = weighted_sum + weights[k] * magnitudes[k], total_weight + weights[k]
        if total_weight == 0 or not (weighted_sum - shrinkage) / total_weight > threshold:
            return threshold, clipped_weight
        threshold, clipped_weight = (weighted_sum - shrinkage) / total_weight, total_weight
