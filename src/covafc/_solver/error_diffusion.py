"""Deterministic rounding of soft assignments, which preserves their counts within each stratum."""

from typing import NamedTuple

import numpy as np

from covafc._backends.soft_assignment import SOFTMAX_CUTOFF
from covafc._utils.jit import kernel
from covafc._utils.typing import FloatArray, IntArray


class StratifiedRows(NamedTuple):
    distances: FloatArray  # (n_rows, n_clusters)
    cells: IntArray
    strata: IntArray
    weights: FloatArray


def round_by_error_diffusion(rows: StratifiedRows, prices: FloatArray, temperature: float) -> IntArray:
    """Give each row, among its plausible clusters, the one whose count lags its stratum's soft count the most.

    The soft assignments are `softmax(-(distances + prices) / temperature)`. The first row of a stratum gets the
    arg max.
    """
    n_rows, n_clusters = rows.distances.shape
    labels, errors = np.zeros(n_rows, np.int32), np.zeros((rows.strata.max(initial=0) + 1, n_clusters))
    _diffuse_errors(rows, prices, temperature, errors, np.empty(n_clusters), labels)
    return labels


@kernel
def _diffuse_errors(
    rows: StratifiedRows,
    prices: FloatArray,
    temperature: float,
    errors: FloatArray,
    numerators: FloatArray,
    labels: IntArray,
) -> None:
    distances, cells, strata, weights = rows
    for row in range(len(distances)):
        cell, stratum, min_score, normalizer, max_error = cells[row], strata[row], np.inf, 0.0, -np.inf
        for k in range(len(numerators)):
            min_score = min(min_score, distances[row, k] + prices[cell, k])
        for k in range(len(numerators)):
            exponent = (distances[row, k] + prices[cell, k] - min_score) / temperature
            numerators[k] = np.exp(-exponent) if exponent < SOFTMAX_CUTOFF else 0.0
            normalizer += numerators[k]
        for k in range(len(numerators)):
            if numerators[k]:
                probability = numerators[k] / normalizer
                errors[stratum, k] += weights[row] * probability
                if errors[stratum, k] > max_error and probability * len(numerators) > 1e-3:
                    labels[row], max_error = k, errors[stratum, k]
        errors[stratum, labels[row]] -= weights[row]
