"""The Numba backend: dense or sparse rows in host memory."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from covafc._backends.base import AffineTransform, HardAssignments, RowChunk, SufficientStatistics, WeightedIndices
from covafc._backends.block_kernels import BLOCK_ROWS, BlockDistances, prepare_distances
from covafc._backends.block_matrix import BlockMatrix, DistanceBlockMatrix, estimate_row_width, pack_rows
from covafc._backends.local import LocalBackend, LocalChunk
from covafc._backends.residuals import sum_residuals
from covafc._backends.soft_assignment import SoftAssigner
from covafc._utils import simd
from covafc._utils.arrays import argsort_codes, is_same_frozen_array
from covafc._utils.jit import feature_kernel, kernel
from covafc._utils.simd import SIMD_WIDTH
from covafc._utils.sparse import compute_squared_row_norms
from covafc._utils.typing import FloatArray, HostMatrix, IntArray

# A chunk fits in the CPU cache, and is large enough that Python's overhead is a small part of its time.
MAX_CHUNK_ROWS = 128 * BLOCK_ROWS
MAX_CHUNK_VALUES = 1 << 20


class NumbaChunk(LocalChunk):
    _cached_centers: FloatArray | None = None
    _cached_distances: FloatArray

    def compute_squared_norms(self, transform: AffineTransform) -> FloatArray:
        if sparse.issparse(X := self.X):
            return compute_squared_row_norms(X.astype(float) * transform.scale)
        squared_norms = np.empty(len(X))
        _compute_squared_norms(X, transform.origin, transform.scale, squared_norms)
        return squared_norms

    def compute_statistics(
        self, transform: AffineTransform, centers: FloatArray, prices: FloatArray, temperature: float
    ) -> SufficientStatistics:
        order = argsort_codes(self.cells, len(prices))
        matrix, weights = pack_rows(self.X, order, transform), None if self.weights is None else self.weights[order]
        assigner = SoftAssigner(matrix, self.cells[order], weights, (len(prices), len(centers)), is_reused=False)
        return assigner.compute_statistics(centers, prices, temperature, with_sums=True, with_hessian=False)

    def find_best_clusters(self, centers: FloatArray, prices: FloatArray) -> HardAssignments:
        matrix = self._pack_float64(np.arange(len(self.cells)), centers)
        distances = matrix.create_distance_source(len(centers), is_reused=False).get_distances(centers)
        labels, min_scores, margins = outputs = np.empty((3, matrix.n_rows + SIMD_WIDTH))
        _find_best_clusters(distances, self.cells.astype(np.uint32), prices, labels, min_scores, margins)
        labels, min_scores, margins = outputs[:, : matrix.n_rows]
        return HardAssignments(labels.astype(np.int32), min_scores, margins)

    def compute_distances(self, indices: IntArray, centers: FloatArray) -> FloatArray:
        return np.ascontiguousarray(self._pack_float64(indices, centers).compute_distances(centers).T)

    def sum_residuals(self, labels: IntArray, weights: FloatArray, centers: FloatArray) -> FloatArray:
        return sum_residuals(self.X, labels, weights, centers)

    def take_rows(self, indices: IntArray) -> HostMatrix:
        return self.matrix[self.row_slice.start + indices]

    def _pack_float64(self, indices: IntArray, centers: FloatArray) -> BlockMatrix:
        """Pack rows without a transform. Wide rows cache their distances, which are small relative to the features."""
        identity = AffineTransform(np.zeros(self.matrix.shape[1]))
        if estimate_row_width(self.matrix) < 8 * len(centers):
            return pack_rows(self.X, indices, identity)
        if not is_same_frozen_array(centers, self._cached_centers):
            all_rows = pack_rows(self.X, np.arange(len(self.cells)), identity)
            self._cached_centers, self._cached_distances = centers, all_rows.compute_distances(centers).T
        return DistanceBlockMatrix(self._cached_distances, indices, identity)


class NumbaBackend(LocalBackend):
    def __init__(
        self, X: HostMatrix, cells: IntArray, weights: FloatArray | None, n_cells: int, start: int = 0
    ) -> None:
        # Each chunk returns dense feature sums and a table of cells, so it needs enough rows to amortize both.
        if isinstance(X, np.ndarray):
            chunk_rows = max(MAX_CHUNK_VALUES // X.shape[1], 2 * BLOCK_ROWS)
        else:
            chunk_rows = 8 * X.shape[1] * X.shape[0] // (X.nnz + 1) + 16 * BLOCK_ROWS
        chunk_rows = max(min(chunk_rows, MAX_CHUNK_ROWS), 8 * n_cells)
        super().__init__(X, cells, weights, create_chunk=NumbaChunk, chunk_rows=chunk_rows, start=start)

    def take_rows(self, indices: IntArray) -> HostMatrix:
        return self.X[indices]

    def sample_rows(self, select: Callable[[RowChunk], WeightedIndices]) -> tuple[HostMatrix, WeightedIndices]:
        return self.X, self.select_rows(select)  # `X` is on the host already, so no copy is needed.


@feature_kernel
def _compute_squared_norms(X: FloatArray, origin: FloatArray, scale: float, squared_norms: FloatArray) -> None:
    # SIMD loads need contiguous features, which the rows of a column-major X do not have.
    n_vectorized = X.shape[1] // SIMD_WIDTH * SIMD_WIDTH if X.strides[1] == X.itemsize else 0
    for row in range(len(X)):
        vector_sum, scalar_sum = simd.broadcast(squared_norms, 0), 0.0
        for feature in range(0, n_vectorized, SIMD_WIDTH):
            offsets = (simd.load(origin, feature) - simd.load(X, (row, feature))) * scale
            vector_sum += offsets * offsets
        for feature in range(np.uintp(n_vectorized), np.uintp(X.shape[1])):
            offset = (X[row, feature] - origin[feature]) * scale
            scalar_sum += offset * offset
        squared_norms[row] = scalar_sum + simd.reduce_sum(vector_sum) if n_vectorized else scalar_sum


@kernel
def _find_best_clusters(
    distances: BlockDistances,
    cells: IntArray,
    prices: FloatArray,
    labels: FloatArray,
    min_scores: FloatArray,
    margins: FloatArray,
) -> None:
    """Write the fields of `HardAssignments` to the last three, padded arguments. Overwrites `distances.table`."""
    scores, n_clusters = distances.table, prices.shape[1]
    for block in range(len(distances.blocks)):
        offset = block * BLOCK_ROWS
        n_rows = min(BLOCK_ROWS, len(cells) - offset)
        buffer = prepare_distances(distances, block, n_rows)
        for i in range(np.uintp(n_rows)):
            cell = cells[np.uintp(offset) + i]
            for k in range(n_clusters):
                scores[buffer, k, i] += prices[cell, k]
        for i in range(0, n_rows, SIMD_WIDTH):
            label = simd.broadcast(scores, 0)
            min_score = second_score = simd.broadcast(scores, np.inf)
            for k in range(n_clusters):
                score = simd.load(scores, (buffer, k, i))
                label = simd.select_less(score, min_score, k, label)
                second_score = simd.minimum(second_score, simd.maximum(score, min_score))
                min_score = simd.minimum(score, min_score)
            simd.store(labels, offset + i, label)
            simd.store(min_scores, offset + i, min_score)
            simd.store(margins, offset + i, second_score - min_score)
