"""Rounding of soft assignments to labels, in one pass that also selects the free rows for the repair."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from covafc._backends.base import Backend, RowChunk, get_chunk_weights
from covafc._backends.residuals import sum_residuals
from covafc._backends.soft_assignment import SOFTMAX_CUTOFF
from covafc._fairness.contingency import count_rows
from covafc._solver.prediction import AssignmentModel, split_ties
from covafc._utils.arrays import select_per_row
from covafc._utils.jit import kernel
from covafc._utils.typing import BackendLabels, FloatArray, HostMatrix, IntArray
from covafc._utils.validation import check_finite

UNIFORM_FREE_ROWS = 4000  # Sampled equally from all cells, so that every kind of move is available.
LOW_MARGIN_FRACTION = 0.02  # Of all rows, within the next two bounds: those that are the cheapest to reassign.
MIN_LOW_MARGIN_ROWS = 3000
MAX_LOW_MARGIN_ROWS = 100_000
MAX_FREE_DISTANCES = 2_000_000  # Free rows times clusters, in the first pass.


class FreeRows(NamedTuple):
    """The rows that the repair may reassign. Only `labels` is modified."""

    indices: IntArray
    cells: IntArray
    weights: FloatArray
    inclusion_probabilities: FloatArray
    labels: IntArray
    distances: FloatArray  # (n_free_rows, n_clusters)

    @property
    def is_exhaustive(self) -> bool:
        """Whether every row was certain to be free, so that another pass would select the same rows."""
        return bool((self.inclusion_probabilities == 1).all())


@dataclass(frozen=True, eq=False)
class RoundingResult:
    """Totals over the fixed rows, totals over all rows, and the free rows."""

    fixed_counts: FloatArray  # (n_cells, n_clusters)
    fixed_row_counts: IntArray  # (n_clusters,): rows with positive weight.
    fixed_inertia: float
    fixed_residuals: FloatArray  # (n_clusters, n_features): weighted sums of row minus center.
    predicted_counts: FloatArray  # Of all rows, with the labels of `predict`.
    min_score_sum: float  # Of all rows.
    free_rows: FreeRows
    free_features: HostMatrix

    def compute_counts(self) -> FloatArray:
        """Return the counts of all rows, with the current labels of the free rows."""
        rows = self.free_rows
        return self.fixed_counts + count_rows(rows.cells, rows.labels, rows.weights, self.fixed_counts.shape)

    def compute_residuals(self, centers: FloatArray) -> FloatArray:
        """Return the residual sums of all rows, with the current labels of the free rows."""
        rows = self.free_rows
        return self.fixed_residuals + sum_residuals(self.free_features, rows.labels, rows.weights, centers)

    @classmethod
    def from_batches(cls, batches: Iterable[RoundingResult]) -> RoundingResult:
        iterator = iter(batches)
        first = next(iterator)
        totals = {field.name: getattr(first, field.name) for field in fields(cls) if not field.name.startswith("free_")}
        free_rows, features = [first.free_rows], [first.free_features]
        for batch in iterator:
            totals = {name: total + getattr(batch, name) for name, total in totals.items()}
            free_rows.append(batch.free_rows)
            features.append(batch.free_features)
        return cls(
            **totals,
            free_rows=FreeRows(*map(np.concatenate, zip(*free_rows, strict=True))),
            free_features=sparse.vstack(features, "csr") if sparse.issparse(features[0]) else np.vstack(features),
        )


class _InclusionModel(NamedTuple):
    """A row is free with probability `uniform + low_margin * scale * threshold / max(margin, threshold)`."""

    uniform_rates: FloatArray  # (n_cells,)
    low_margin_rates: FloatArray  # (n_cells,)
    low_margin_scale: float
    margin_threshold: float


class _ChunkRows(NamedTuple):
    cells: IntArray
    weights: FloatArray
    labels: IntArray
    min_scores: FloatArray
    margins: FloatArray
    random_values: FloatArray  # Uniform on [0, 1).


class _Classification(NamedTuple):
    statuses: IntArray
    inclusion_probabilities: FloatArray
    fixed_counts: FloatArray
    fixed_row_counts: IntArray
    predicted_counts: FloatArray


class _RowStatus(IntEnum):
    ONE_HOT = 0  # Keeps the cluster with its minimum score.
    FRACTIONAL = 1  # Is rounded within its chunk.
    FREE = 2


def round_assignments(
    backend: Backend, cell_row_counts: IntArray, model: AssignmentModel, *, free_row_factor: float, seed: int
) -> tuple[BackendLabels, RoundingResult]:
    """Label all rows, and select `free_row_factor` times the default number of free rows, which are not yet rounded."""
    n_rows, (n_cells, n_clusters) = backend.shape[0], model.prices.shape
    max_free_rows = MAX_FREE_DISTANCES / n_clusters
    n_uniform_per_cell = max(UNIFORM_FREE_ROWS / n_cells, min(6 * n_clusters, max_free_rows / n_cells))
    n_low_margin = min(np.clip(LOW_MARGIN_FRACTION * n_rows, MIN_LOW_MARGIN_ROWS, MAX_LOW_MARGIN_ROWS), max_free_rows)
    # The rounding error of a cell grows with the square root of its size, and so does its number of low-margin rows.
    root_counts = np.sqrt(cell_row_counts)
    round_chunk = partial(
        _round_chunk,
        model=model,
        uniform_rates=free_row_factor * n_uniform_per_cell / cell_row_counts,
        low_margin_rates=n_rows / root_counts.sum() / root_counts,
        low_margin_fraction=min(free_row_factor * n_low_margin / n_rows, 1),
        seed=seed,
    )
    return backend.assign_labels(round_chunk, RoundingResult.from_batches)


def _round_chunk(
    chunk: RowChunk,
    *,
    model: AssignmentModel,
    uniform_rates: FloatArray,
    low_margin_rates: FloatArray,
    low_margin_fraction: float,
    seed: int,
) -> tuple[IntArray, RoundingResult]:
    best, prices = chunk.find_best_clusters(model.centers, model.prices), model.prices
    check_finite(best.min_scores, chunk.start)
    cells, weights, labels, n_rows = chunk.cells, get_chunk_weights(chunk), best.labels, len(chunk.cells)
    one_hot_margin = SOFTMAX_CUTOFF * model.temperature
    margins = np.sort(best.margins[:: n_rows // 2000 + 1])
    quantile = min(float(margins[int(low_margin_fraction / 4 * (len(margins) - 1))]), 1e200)  # Infinite if K = 1.
    threshold = max(quantile, one_hot_margin)
    scale = low_margin_fraction / np.mean(threshold / np.maximum(margins, threshold)).clip(1e-9)

    random_values = np.random.default_rng([seed, chunk.start, 1]).random(n_rows, np.float32)
    result = _Classification(
        statuses=np.empty(n_rows, np.int8),
        inclusion_probabilities=np.empty(n_rows),
        fixed_counts=np.zeros(prices.shape),
        fixed_row_counts=np.zeros(prices.shape[1], np.int64),
        predicted_counts=np.zeros(prices.shape),
    )
    rows = _ChunkRows(cells, weights, labels, best.min_scores, best.margins, random_values)
    inclusion = _InclusionModel(uniform_rates, low_margin_rates, scale, threshold)
    min_score_sum, inertia = _classify_rows(rows, prices, one_hot_margin, inclusion, result)

    tied, tied_labels, _ = split_ties(chunk, model, best)
    np.subtract.at(result.predicted_counts, (cells[tied], labels[tied]), weights[tied])
    np.add.at(result.predicted_counts, (cells[tied], tied_labels), weights[tied])

    counts, row_counts = result.fixed_counts, result.fixed_row_counts
    if len(fractional := np.flatnonzero(result.statuses == _RowStatus.FRACTIONAL.value)):
        distances = chunk.compute_distances(fractional, model.centers)
        labels[fractional] = rounded = model.round_rows(distances, cells[fractional], weights[fractional])
        counts += count_rows(cells[fractional], rounded, weights[fractional], prices.shape)
        row_counts += np.bincount(rounded, minlength=len(row_counts))
        inertia += float((weights[fractional] * select_per_row(distances, rounded)).sum())
    free = np.flatnonzero(result.statuses == _RowStatus.FREE.value)
    free_rows = FreeRows(
        indices=free + chunk.start,
        cells=cells[free],
        weights=weights[free],
        inclusion_probabilities=result.inclusion_probabilities[free],
        labels=labels[free],
        distances=chunk.compute_distances(free, model.centers),
    )
    fixed_weights = weights.copy()
    fixed_weights[free] = 0
    return labels, RoundingResult(
        fixed_counts=counts,
        fixed_row_counts=row_counts,
        fixed_inertia=inertia,
        fixed_residuals=chunk.sum_residuals(labels, fixed_weights, model.centers),
        predicted_counts=result.predicted_counts,
        min_score_sum=min_score_sum,
        free_rows=free_rows,
        free_features=chunk.take_rows(free),
    )


@kernel
def _classify_rows(
    rows: _ChunkRows, prices: FloatArray, one_hot_margin: float, inclusion: _InclusionModel, result: _Classification
) -> tuple[float, float]:
    """Fill `result`, counting only one-hot rows as fixed. Return the sum of the minimum scores and their inertia."""
    min_score_sum = inertia = 0.0
    scale, threshold = inclusion.low_margin_scale, inclusion.margin_threshold
    for row in range(len(rows.labels)):
        cell, label, weight = np.uintp(rows.cells[row]), np.uintp(rows.labels[row]), rows.weights[row]
        min_score_sum += weight * rows.min_scores[row]
        result.predicted_counts[cell, label] += weight
        low_margin_rate = inclusion.low_margin_rates[cell] * scale * threshold / max(rows.margins[row], threshold)
        probability = min(inclusion.uniform_rates[cell] + low_margin_rate, 1.0)
        result.inclusion_probabilities[row] = probability
        if weight > 0 and rows.random_values[row] < probability:
            result.statuses[row] = _RowStatus.FREE.value
        elif weight > 0 and rows.margins[row] < one_hot_margin:
            result.statuses[row] = _RowStatus.FRACTIONAL.value
        else:
            result.statuses[row] = _RowStatus.ONE_HOT.value
            result.fixed_counts[cell, label] += weight
            result.fixed_row_counts[label] += weight > 0
            inertia += weight * (rows.min_scores[row] - prices[cell, label])
    return min_score_sum, inertia
