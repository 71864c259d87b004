"""Construction of coresets by importance sampling, stratified by cell.

Small cells are kept complete. In the others, half of a row's inclusion probability is uniform and half is proportional
to its squared norm, because outliers attract centers.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from covafc._backends.base import AffineTransform, Backend, RowChunk, WeightedIndices
from covafc._backends.block_matrix import estimate_row_width
from covafc._fairness.contingency import CellStatistics
from covafc._solver.coreset import Coreset
from covafc._solver.duplicates import merge_duplicate_rows
from covafc._utils.sparse import compute_squared_row_norms
from covafc._utils.typing import FloatArray, HostMatrix, IntArray
from covafc._utils.validation import check_finite

SAMPLING_INTERVAL_ROWS = 10  # The coreset has one in this many rows, within the next two bounds.
MIN_CORESET_ROWS = 120_000
MAX_CORESET_ROWS = 400_000
MAX_CORESET_VALUES = 4e6  # Wide rows get a smaller coreset, which stays in the CPU cache.
MULTISTART_VALUES_FACTOR = 8  # Ranking local optima needs a larger coreset than finding one.
CELL_ROWS_PER_CLUSTER = 600  # With fewer, the sampling noise in a small group's counts is as large as its budget.
MIN_EXPECTED_CELL_ROWS = 30  # Makes the probability of missing a cell negligible.
MAX_SAMPLED_FRACTION = 0.6  # Above this fraction of the rows, sampling saves too little, and all rows are kept.
MIN_DUPLICATION_FACTOR = 8  # A sample that deduplication shrinks by this factor is replaced by all rows.


def estimate_transform(probe: HostMatrix) -> tuple[AffineTransform, float]:
    """Return a transform under which the median row norm is about 1, and the mean squared norm under it.

    The origin is the coordinate-wise median, because a single outlier would move the mean away from all other rows.
    """
    if isinstance(probe, np.ndarray):
        origin = np.sort(probe, axis=0)[len(probe) // 2].astype(float)
        origin[~np.isfinite(origin)] = 0
        with np.errstate(all="ignore"):  # The first pass reports non-finite values.
            offsets = probe - origin
            squared_norms = np.einsum("if,if->i", offsets, offsets)
    else:
        origin, squared_norms = np.zeros(probe.shape[1]), compute_squared_row_norms(probe)
    positive = np.sort(squared_norms[(squared_norms > 0) & (squared_norms < np.inf)])
    if not len(positive):
        return AffineTransform(origin, 1.0, np.float32), 1.0
    scale = 2.0 ** -int(np.log2(positive[len(positive) // 2]) / 2)  # Scaling by a power of two is exact.
    return AffineTransform(origin, scale, np.float32), float(positive.sum() / len(squared_norms) * scale**2)


def sample_coreset(
    backend: Backend, statistics: CellStatistics, n_clusters: int, seed: int, *, is_multistart: bool = False
) -> tuple[Coreset, bool]:
    """Return the coreset on which the duals are solved, and whether it is complete: equivalent to all rows."""
    probe, n_rows, n_cells = backend.get_probe_rows(), backend.shape[0], len(statistics.sizes)
    transform, mean_squared_norm = estimate_transform(probe)
    width = estimate_row_width(probe)
    max_rows = (MULTISTART_VALUES_FACTOR if is_multistart else 1) * MAX_CORESET_VALUES / width
    n_sampled = np.clip(n_rows / SAMPLING_INTERVAL_ROWS, MIN_CORESET_ROWS, MAX_CORESET_ROWS)
    n_sampled = max(min(n_sampled, max_rows), 200 * n_clusters)
    min_cell_rows = min(CELL_ROWS_PER_CLUSTER * n_clusters, 10 * MAX_CORESET_VALUES / width / n_cells)
    min_cell_rows = max(min_cell_rows, MIN_EXPECTED_CELL_ROWS)
    rates = _compute_sampling_rates(statistics.row_counts, statistics.sizes, n_sampled, min_cell_rows)

    sample_chunk = partial(_sample_chunk, transform=transform, mean_squared_norm=mean_squared_norm, seed=seed)
    X, sampled = backend.sample_rows(partial(sample_chunk, rates=rates))
    rows = merge_duplicate_rows(X, _calibrate_weights(sampled, statistics.sizes))
    is_discrete = len(rows) < len(sampled) / MIN_DUPLICATION_FACTOR
    if is_discrete and np.isfinite(rates).any() and n_rows * width <= 4 * MAX_CORESET_VALUES:
        # The duals of discrete data depend on the exact multiplicities, and all rows deduplicate to few more.
        rates = np.full(n_cells, np.inf)
        X, sampled = backend.sample_rows(partial(sample_chunk, rates=rates))
        rows = merge_duplicate_rows(X, sampled)
    if not 1e-20 < rows.squared_norms.max() < 1e20 and rows.squared_norms.any():  # Outside the range of float32.
        transform = replace(transform, dtype=np.float64)
    expansion_factors = statistics.row_counts / np.maximum(np.bincount(sampled.cells, minlength=n_cells), 1)
    return Coreset(X, rows, transform, n_clusters, expansion_factors), bool(np.isinf(rates).all())


def subsample_coreset(coreset: Coreset, statistics: CellStatistics, n_rows: int, rng: np.random.Generator) -> Coreset:
    """Return a coreset of about `n_rows` rows, or `coreset` itself if it is not much larger."""
    rows, row_counts = coreset.rows, np.bincount(coreset.rows.cells, minlength=coreset.n_cells)
    min_cell_rows = max(4 * coreset.n_clusters, MIN_EXPECTED_CELL_ROWS)
    rates = _compute_sampling_rates(row_counts, statistics.sizes, n_rows, min_cell_rows)
    if np.isinf(rates).all():
        return coreset
    mean_squared_norm = float(np.average(rows.squared_norms, weights=rows.weights)) or 1.0
    selected, weights = _sample_poisson(rows.cells, rows.weights, rows.squared_norms, rates, mean_squared_norm, rng)
    rows = _calibrate_weights(replace(rows[selected], weights=weights), statistics.sizes)
    sampled_counts = np.maximum(np.bincount(rows.cells, minlength=coreset.n_cells), 1)
    expansion_factors = coreset.expansion_factors * row_counts / sampled_counts
    return Coreset(coreset.X, rows, coreset.transform, coreset.n_clusters, expansion_factors)


def _compute_sampling_rates(
    row_counts: IntArray, sizes: FloatArray, n_sampled: float, min_cell_rows: float
) -> FloatArray:
    """Return each cell's inclusion probability per unit of weight. It is infinite if the cell is kept complete."""
    quotas = np.minimum(np.maximum(n_sampled * sizes / sizes.sum(), min_cell_rows), row_counts)
    is_sampled = (quotas < row_counts) & (sizes > 0) & (quotas.sum() < MAX_SAMPLED_FRACTION * row_counts.sum())
    return np.divide(quotas, sizes, out=np.full(len(row_counts), np.inf), where=is_sampled)


def _sample_chunk(
    chunk: RowChunk, *, transform: AffineTransform, rates: FloatArray, mean_squared_norm: float, seed: int
) -> WeightedIndices:
    squared_norms = chunk.compute_squared_norms(transform)
    check_finite(squared_norms, chunk.start)
    rng = np.random.default_rng([seed, chunk.start])
    selected, weights = _sample_poisson(chunk.cells, chunk.weights, squared_norms, rates, mean_squared_norm, rng)
    return WeightedIndices(selected, chunk.cells[selected], weights, squared_norms[selected])


def _sample_poisson(
    cells: IntArray,
    weights: FloatArray | None,
    squared_norms: FloatArray,
    rates: FloatArray,
    mean_squared_norm: float,
    rng: np.random.Generator,
) -> tuple[IntArray, FloatArray]:
    """Include each row independently. Return the selected indices and their inverse-probability weights."""
    probabilities = squared_norms * (0.5 / mean_squared_norm)
    probabilities += 0.5
    probabilities *= rates.take(cells)
    if weights is not None:
        probabilities = np.multiply(probabilities, weights, out=np.zeros(len(cells)), where=weights > 0)
    selected = np.flatnonzero(rng.random(len(cells)) < probabilities)
    return selected, (1 if weights is None else weights[selected]) / np.minimum(probabilities[selected], 1)


def _calibrate_weights(rows: WeightedIndices, cell_sizes: FloatArray) -> WeightedIndices:
    """Rescale the weights so that each cell has exactly its true size (post-stratification)."""
    sampled_sizes = np.bincount(rows.cells, rows.weights, len(cell_sizes))
    factors = cell_sizes / np.where(sampled_sizes > 0, sampled_sizes, 1)
    return replace(rows, weights=rows.weights * factors[rows.cells])
