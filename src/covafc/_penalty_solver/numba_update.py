"""The assignment update in Numba. Each SIMD lane is a row, and rows that cannot move are skipped.

A one-hot row stays unchanged while its cluster has the minimum distance plus price. That holds if its margin, the
distance to the nearest other center minus that to its own, exceeds the range of its cell's prices. The rows of a cell
are therefore sorted by margin whenever the centers change, and an update stops at the first vector that cannot move.
"""

from __future__ import annotations

from operator import methodcaller
from typing import NamedTuple

import numpy as np
from scipy import sparse

from covafc._backends.base import AffineTransform, get_chunk_weights
from covafc._backends.block_matrix import pack_rows
from covafc._backends.local import LocalBackend, LocalChunk
from covafc._penalty_solver.base import AssignmentTotals
from covafc._utils import simd
from covafc._utils.arrays import argsort_codes
from covafc._utils.jit import kernel, subkernel
from covafc._utils.parallel import map_parallel
from covafc._utils.simd import DOUBLE_SIMD_WIDTH, allocate_aligned
from covafc._utils.typing import FloatArray, IntArray

LANES = DOUBLE_SIMD_WIDTH


class _RowVectors(NamedTuple):
    """Rows that are sorted by cell and then by margin. Each cell is padded to whole vectors with weights of zero."""

    distances: FloatArray  # (n_vectors, n_clusters, LANES)
    assignments: FloatArray  # Likewise. The kernel updates them.
    weights: FloatArray  # (n_vectors, LANES)
    min_margins: FloatArray  # (n_vectors,): the kernel writes minus infinity for a vector that it has updated.
    cell_starts: IntArray  # (n_cells + 1,): the first vector of each cell.


class NumbaAssignments:
    """The chunks depend only on the data, so results do not depend on the number of threads."""

    def __init__(self, backend: LocalBackend, transform: AffineTransform, shape: tuple[int, int]) -> None:
        """`shape` is (n_cells, n_clusters)."""
        self.chunks = list(map_parallel(lambda chunk: _ChunkAssignments(chunk, transform, shape), backend.chunks))

    def set_centers(self, centers: FloatArray) -> None:
        list(map_parallel(methodcaller("set_centers", centers), self.chunks))

    def update_rows(self, prices: FloatArray, step_size: float) -> FloatArray:
        counts = map_parallel(methodcaller("update_rows", prices, step_size), self.chunks)
        return sum(counts, start=next(counts).copy())

    def compute_totals(self) -> AssignmentTotals:
        totals = map_parallel(_ChunkAssignments.compute_totals, self.chunks)
        return sum(totals, start=next(totals))

    def to_numpy(self) -> FloatArray:
        return np.vstack(list(map_parallel(_ChunkAssignments.to_numpy, self.chunks)))


class _ChunkAssignments:
    def __init__(self, chunk: LocalChunk, transform: AffineTransform, shape: tuple[int, int]) -> None:
        (n_cells, n_clusters), n_rows, dtype = shape, len(chunk.cells), transform.dtype
        self.chunk, self.transform, self.weights = chunk, transform, get_chunk_weights(chunk)
        self.matrix = pack_rows(chunk.X, np.arange(n_rows), transform)
        row_counts = np.bincount(chunk.cells, minlength=n_cells)
        cell_starts = np.append(0, (-(-row_counts // LANES)).cumsum())
        n_vectors, padding = int(cell_starts[-1]), cell_starts[:-1] * LANES - (row_counts.cumsum() - row_counts)
        self.sorted_slots = np.arange(n_rows) + padding.repeat(row_counts)  # Slot s is lane s % LANES of its vector.
        self.slots = self.sorted_slots.copy()  # Of each row, in the chunk's order.
        self.vectors = _RowVectors(
            distances=allocate_aligned((n_vectors, n_clusters, LANES), dtype),
            assignments=allocate_aligned((n_vectors, n_clusters, LANES), dtype),
            weights=allocate_aligned((n_vectors, LANES), dtype),
            min_margins=np.empty(n_vectors),
            cell_starts=cell_starts,
        )
        self.workspace = allocate_aligned((2, n_clusters, LANES), dtype)
        self.counts = np.zeros(shape)

    def set_centers(self, centers: FloatArray) -> None:
        assignments, distances = self.to_numpy(), np.ascontiguousarray(self.matrix.compute_distances(centers))
        margins, cells = np.empty(len(assignments), distances.dtype), self.chunk.cells
        _compute_margins(assignments, distances, margins)
        order = margins.argsort()
        self.slots[order[argsort_codes(cells[order], len(self.counts))]] = self.sorted_slots
        self.vectors.min_margins.fill(np.inf)
        self.counts.fill(0)  # They are summed again, so that the errors of the updates do not accumulate.
        rows = _Rows(assignments, distances, margins, self.weights, cells, self.slots)
        _pack_rows(rows, self.vectors, self.counts)

    def update_rows(self, prices: FloatArray, step_size: float) -> FloatArray:
        _update_rows(self.vectors, prices.astype(self.transform.dtype, "C"), step_size, self.workspace, self.counts)
        return self.counts

    def compute_totals(self) -> AssignmentTotals:
        vectors, assignments = self.vectors, self.to_numpy()
        row_costs = np.einsum("vkl,vkl->vl", vectors.assignments, vectors.distances)
        weighted = sparse.csr_array(assignments * self.weights[:, None]).T  # Unlike BLAS, it uses no threads.
        sums = weighted @ self.chunk.X
        sums = sums.toarray() if sparse.issparse(sums) else sums
        feature_sums = (sums - np.outer(weighted.sum(axis=1), self.transform.origin)) * self.transform.scale
        return AssignmentTotals(float((row_costs * vectors.weights).sum(dtype=float)), feature_sums)

    def to_numpy(self) -> FloatArray:
        return self.vectors.assignments[self.slots // LANES, :, self.slots % LANES]


class _Rows(NamedTuple):
    """Rows in the chunk's order."""

    assignments: FloatArray  # (n_rows, n_clusters)
    distances: FloatArray  # (n_clusters, n_rows)
    margins: FloatArray
    weights: FloatArray
    cells: IntArray
    slots: IntArray


@kernel
def _compute_margins(assignments: FloatArray, distances: FloatArray, margins: FloatArray) -> None:
    """Write the margin of each one-hot row, and minus infinity for the others."""
    for row in range(len(margins)):
        own_distance = other_distance = np.inf
        for k in range(len(distances)):
            if assignments[row, k] == 1:
                own_distance = distances[k, row]
            else:
                other_distance = min(other_distance, distances[k, row])
        margins[row] = other_distance - own_distance if own_distance < np.inf else -np.inf


@kernel
def _pack_rows(rows: _Rows, vectors: _RowVectors, counts: FloatArray) -> None:
    """Copy each row to its slot, and add it to `counts`."""
    for row in range(len(rows.slots)):
        vector, lane = divmod(rows.slots[row], LANES)
        vectors.weights[vector, lane] = rows.weights[row]
        vectors.min_margins[vector] = min(vectors.min_margins[vector], rows.margins[row])
        for k in range(len(rows.distances)):
            vectors.distances[vector, k, lane] = rows.distances[k, row]
            vectors.assignments[vector, k, lane] = rows.assignments[row, k]
            counts[rows.cells[row], k] += rows.weights[row] * rows.assignments[row, k]


@kernel
def _update_rows(
    vectors: _RowVectors, prices: FloatArray, step_size: float, workspace: FloatArray, counts: FloatArray
) -> None:
    """Implement `Assignments.update_rows`, and add the changes to `counts`."""
    distances, assignments, weights, min_margins, cell_starts = vectors
    points, changes, n_clusters, is_hard = workspace[0], workspace[1], prices.shape[1], step_size == np.inf
    for cell in range(len(prices)):
        min_price, max_price = np.inf, -np.inf
        for k in range(n_clusters):
            min_price, max_price = min(min_price, prices[cell, k]), max(max_price, prices[cell, k])
            simd.store(changes, (k, 0), simd.broadcast_double(points, 0))
        for vector in range(cell_starts[cell], cell_starts[cell + 1]):
            if min_margins[vector] > max_price - min_price:
                break
            min_margins[vector] = -np.inf
            for k in range(n_clusters):
                gradient = simd.load_double(distances, (vector, k, 0)) + prices[cell, k]
                assignment = simd.load_double(assignments, (vector, k, 0))
                simd.store(points, (k, 0), 0 - gradient if is_hard else assignment - gradient * step_size)
            if is_hard:
                _project_to_vertex(points)
            else:
                _project_to_simplex(points)
            weight = simd.load_double(weights, (vector, 0))
            for k in range(n_clusters):
                assignment = simd.load_double(points, (k, 0))
                change = (assignment - simd.load_double(assignments, (vector, k, 0))) * weight
                simd.store(changes, (k, 0), simd.load_double(changes, (k, 0)) + change)
                simd.store(assignments, (vector, k, 0), assignment)
        for k in range(n_clusters):
            counts[cell, k] += simd.reduce_sum(simd.load_double(changes, (k, 0)))


@subkernel
def _project_to_simplex(points: FloatArray) -> None:
    """Replace one vector of rows `z` by `max(z - threshold, 0)`, with the threshold at which that sums to 1.

    Newton's method on the sum increases to the threshold and terminates, usually in two passes (Michelot, 1986).
    """
    maximum = simd.broadcast_double(points, -np.inf)
    for k in range(len(points)):
        maximum = simd.maximum(simd.load_double(points, (k, 0)), maximum)
    for k in range(len(points)):  # Without the shift, the 1 would be absorbed by the distances of an outlier.
        simd.store(points, (k, 0), simd.load_double(points, (k, 0)) - maximum)
    threshold = simd.broadcast_double(points, -1)
    while True:
        excess, support_size = simd.broadcast_double(points, -1), simd.broadcast_double(points, 0)
        for k in range(len(points)):
            point = simd.load_double(points, (k, 0))
            excess = simd.select_less(threshold, point, excess + point, excess)
            support_size = simd.select_less(threshold, point, support_size + 1, support_size)
        next_threshold = excess / support_size
        if not simd.any_less(threshold, next_threshold):
            break
        threshold = simd.maximum(next_threshold, threshold)
    for k in range(len(points)):
        simd.store(points, (k, 0), simd.maximum(simd.load_double(points, (k, 0)) - threshold, 0))


@subkernel
def _project_to_vertex(points: FloatArray) -> None:
    """Make one vector of rows one-hot, at the first maximum of each."""
    maximum, label = simd.broadcast_double(points, -np.inf), simd.broadcast_double(points, 0)
    for k in range(len(points)):
        label = simd.select_less(maximum, simd.load_double(points, (k, 0)), k, label)
        maximum = simd.maximum(simd.load_double(points, (k, 0)), maximum)
    for k in range(len(points)):
        simd.store(points, (k, 0), simd.select_less((label - k) * (label - k), 0.5, 1, 0))
