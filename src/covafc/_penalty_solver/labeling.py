"""From soft assignments to labels, and to the means and the inertia of those labels."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import softmax

from covafc._backends.base import RowChunk, get_chunk_weights
from covafc._backends.local import LocalBackend, LocalChunk
from covafc._backends.soft_assignment import SOFTMAX_CUTOFF
from covafc._solver.prediction import AssignmentModel, split_ties
from covafc._utils.arrays import select_per_row
from covafc._utils.parallel import map_parallel
from covafc._utils.typing import FloatArray, IntArray


def assign_rows(backend: LocalBackend, model: AssignmentModel) -> tuple[FloatArray, IntArray]:
    """Return the softmax assignments and their arg max, except that identical rows in a cell are split in proportion.

    Without the split, no prices could make a table of a few distinct rows fair.
    """
    assignments = np.zeros((backend.shape[0], len(model.centers)))

    def assign_chunk(chunk: RowChunk) -> tuple[IntArray, float]:
        best = chunk.find_best_clusters(model.centers, model.prices)
        assignments[chunk.start + np.arange(len(best.labels)), best.labels] = 1
        fractional = np.flatnonzero(best.margins < SOFTMAX_CUTOFF * model.temperature)
        scores = chunk.compute_distances(fractional, model.centers) + model.prices[chunk.cells[fractional]]
        assignments[chunk.start + fractional] = softmax(-scores / model.temperature, axis=1)
        indices, labels, _ = split_ties(chunk, model, best, chunk.weights)
        best.labels[indices] = labels
        return best.labels, 0.0

    return assignments, backend.assign_labels(assign_chunk, math.fsum)[0]


def fill_empty_clusters(backend: LocalBackend, labels: IntArray, centers: FloatArray) -> None:
    """Give each empty cluster the nearest row of a cluster with several. Modifies `labels`."""
    has_weight = backend.gather_weights() > 0
    while not (row_counts := np.bincount(labels[has_weight], minlength=len(centers))).all():
        candidates, empty = np.flatnonzero(has_weight & (row_counts[labels] > 1)), row_counts.argmin()
        if not len(candidates):
            raise ValueError(
                f"Only {row_counts.sum()} rows have a weight above zero: too few for {len(centers)} clusters."
            )
        distances = compute_label_distances(backend, centers[[empty]], np.zeros_like(labels))
        labels[candidates[distances[candidates].argmin()]] = empty


def compute_label_means(backend: LocalBackend, labels: IntArray, centers: FloatArray) -> FloatArray:
    """Return the weighted mean of each cluster, as an offset from `centers`. No cluster may be empty."""

    def sum_chunk(chunk: LocalChunk) -> FloatArray:
        return chunk.sum_residuals(labels[chunk.row_slice], get_chunk_weights(chunk), centers)

    sizes = np.bincount(labels, backend.gather_weights(), len(centers))
    return centers + np.sum(list(map_parallel(sum_chunk, backend.chunks)), axis=0) / sizes[:, None]


def compute_label_distances(backend: LocalBackend, centers: FloatArray, labels: IntArray) -> FloatArray:
    """Return the squared distance from each row to the center of its label, in float64."""

    def compute_chunk(chunk: RowChunk) -> FloatArray:
        indices = np.arange(len(chunk.cells))
        return select_per_row(chunk.compute_distances(indices, centers), labels[chunk.start + indices])

    return backend.map_reduce(compute_chunk, lambda batches: np.concatenate(list(batches)))
