"""The labels of `predict`: the minimum of distance plus price, with the copies of a nearly tied row split."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from covafc._backends.base import Backend, HardAssignments, RowChunk, get_chunk_weights
from covafc._backends.soft_assignment import SOFTMAX_CUTOFF
from covafc._fairness.contingency import count_rows
from covafc._fairness.encoding import factorize_rows
from covafc._solver.duplicates import find_first_copies
from covafc._solver.error_diffusion import StratifiedRows, round_by_error_diffusion
from covafc._utils.arrays import select_per_row
from covafc._utils.typing import BackendLabels, FloatArray, IntArray
from covafc._utils.validation import check_finite


@dataclass(frozen=True, eq=False)
class AssignmentModel:
    """The parameters of the soft assignments, in the original coordinates."""

    centers: FloatArray
    prices: FloatArray  # (n_cells, n_clusters)
    temperature: float

    def round_rows(self, distances: FloatArray, cells: IntArray, weights: FloatArray) -> IntArray:
        """Round the soft assignments of rows so that each cell keeps its soft counts."""
        return round_by_error_diffusion(StratifiedRows(distances, cells, cells, weights), self.prices, self.temperature)


@dataclass(frozen=True, eq=False)
class PredictionTotals:
    counts: FloatArray  # (n_cells, n_clusters)
    inertia: float

    @classmethod
    def from_batches(cls, batches: Iterable[PredictionTotals]) -> PredictionTotals:
        return reduce(lambda a, b: cls(a.counts + b.counts, a.inertia + b.inertia), batches)


def predict_labels(backend: Backend, model: AssignmentModel) -> BackendLabels:
    def label_chunk(chunk: RowChunk) -> tuple[IntArray, float]:
        return predict_chunk(chunk, model)[0], 0.0

    return backend.assign_labels(label_chunk, math.fsum)[0]


def predict_with_totals(backend: Backend, model: AssignmentModel) -> tuple[BackendLabels, PredictionTotals]:
    def label_chunk(chunk: RowChunk) -> tuple[IntArray, PredictionTotals]:
        (labels, scores), weights = predict_chunk(chunk, model), get_chunk_weights(chunk)
        inertia = float(((scores - model.prices[chunk.cells, labels]) * weights).sum())
        return labels, PredictionTotals(
            count_rows(chunk.cells, labels, weights, (len(model.prices), len(model.centers))), inertia
        )

    return backend.assign_labels(label_chunk, PredictionTotals.from_batches)


def split_ties(
    chunk: RowChunk, model: AssignmentModel, best: HardAssignments, weights: FloatArray | None = None
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the indices, labels and scores of the nearly tied rows that have a copy in the chunk.

    The copies of a row are apportioned by its soft assignment, and by `weights` if given. The first copy keeps the
    minimum score, as does a row without copies, so such labels do not depend on the other rows.
    """
    tied = np.flatnonzero(best.margins < SOFTMAX_CUTOFF * model.temperature)
    if len(tied) > 1:
        # Identical rows have identical results, which are cheaper to compare than wide or sparse features.
        keys = np.column_stack([best.labels[tied].astype(float), best.min_scores[tied], best.margins[tied]])
        first_copies = find_first_copies(keys, np.arange(len(tied)), chunk.cells[tied])
        if len(repeated := np.flatnonzero(np.bincount(first_copies)[first_copies] > 1)):
            indices, strata = tied[repeated], factorize_rows([first_copies[repeated]], len(repeated))[0]
            distances, cells = chunk.compute_distances(indices, model.centers), chunk.cells[indices]
            rows = StratifiedRows(
                distances, cells, strata, np.ones(len(indices)) if weights is None else weights[indices]
            )
            labels = round_by_error_diffusion(rows, model.prices, model.temperature)
            return indices, labels, select_per_row(distances, labels) + model.prices[cells, labels]
    return tied[:0], best.labels[:0], best.min_scores[:0]


def predict_chunk(chunk: RowChunk, model: AssignmentModel) -> tuple[IntArray, FloatArray]:
    """Return the label of each row, and its distance plus price."""
    best = chunk.find_best_clusters(model.centers, model.prices)
    check_finite(best.min_scores, chunk.start)
    indices, labels, scores = split_ties(chunk, model, best)
    best.labels[indices], best.min_scores[indices] = labels, scores
    return best.labels, best.min_scores
