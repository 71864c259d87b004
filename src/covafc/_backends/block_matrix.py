"""Rows in the layout of the Numba kernels, and the two ways in which kernels obtain their distances."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np
from scipy import sparse

from covafc._backends.base import AffineTransform
from covafc._backends.block_kernels import (
    BLOCK_ROWS,
    PADDED_BLOCK_ROWS,
    BlockDistances,
    compute_all_distances,
    pack_blocks,
)
from covafc._utils.arrays import is_same_frozen_array
from covafc._utils.simd import DOUBLE_SIMD_WIDTH, allocate_aligned
from covafc._utils.sparse import compute_squared_row_norms
from covafc._utils.typing import FloatArray, HostMatrix, IntArray

MIN_WIDE_FEATURES = 24  # From this width, distances and feature sums dominate the time of a soft assignment pass.
SMALL_TABLE_BYTES = 16 << 20  # A distance table up to this size is always worth caching.


class BlockMatrix(ABC):
    """Rows in cache blocks. Kernels read features from `blocks`; a subclass that stores them elsewhere has none there.

    A block table has shape (n_buffers, n_clusters, PADDED_BLOCK_ROWS), and holds one value for each row and cluster.
    """

    def __init__(self, n_rows: int, n_block_features: int, dtype: type) -> None:
        self.n_rows, self.dtype, self.n_blocks = n_rows, dtype, -(-n_rows // BLOCK_ROWS)
        block_rows = min(BLOCK_ROWS, -(-n_rows // DOUBLE_SIMD_WIDTH) * DOUBLE_SIMD_WIDTH)
        self.blocks = allocate_aligned((self.n_blocks, n_block_features, block_rows), dtype)

    @abstractmethod
    def write_distances(self, centers: FloatArray, table: FloatArray) -> None:
        """Write the squared distances to `centers` into a block table with a buffer for each block."""

    @abstractmethod
    def finish_feature_sums(self, kernel_sums: FloatArray, probabilities: FloatArray) -> FloatArray | None:
        """Return `probabilities @ rows`, given what a kernel wrote to the two arrays, or None without features."""

    @property
    def has_cheap_feature_sums(self) -> bool:
        """Whether the sums add so little to a pass that it should always compute them."""
        return False

    def create_distance_source(self, n_clusters: int, *, is_reused: bool) -> DistanceSource:
        """`is_reused` means that several passes will run with the same centers."""
        return PrecomputedDistances(self, n_clusters)

    def allocate_table(self, n_clusters: int, n_buffers: int) -> FloatArray:
        return allocate_aligned((n_buffers, n_clusters, PADDED_BLOCK_ROWS), self.dtype)

    def allocate_probabilities(self, n_clusters: int) -> FloatArray:
        """Return the block table to which kernels write weighted assignment probabilities."""
        return self.allocate_table(n_clusters, 1)

    def allocate_kernel_sums(self, n_clusters: int) -> FloatArray:
        """Return the padded output array of `accumulate_feature_sums`."""
        return np.zeros((n_clusters + 3, self.blocks.shape[1] + 1))

    def pack_weights(self, weights: FloatArray | None) -> FloatArray:
        """Return the weights in the kernels' dtype, padded with zeros."""
        packed = allocate_aligned((self.n_rows + DOUBLE_SIMD_WIDTH,), self.dtype)
        packed[: self.n_rows] = 1 if weights is None else weights
        return packed

    def compute_distances(self, centers: FloatArray) -> FloatArray:
        """Return squared distances of shape (n_clusters, n_rows)."""
        table = self.allocate_table(len(centers), self.n_blocks)
        self.write_distances(centers, table)
        return self.unpack_table(table)

    def unpack_table(self, table: FloatArray) -> FloatArray:
        """Convert a block table to shape (n_clusters, n_rows)."""
        return table[:, :, :BLOCK_ROWS].transpose(1, 0, 2).reshape(table.shape[1], -1)[:, : self.n_rows]

    def _pack_table(self, values: FloatArray, table: FloatArray) -> None:
        """Write `values` of shape (n_rows, n_clusters) into a block table."""
        for buffer, start in zip(table, range(0, self.n_rows, BLOCK_ROWS), strict=True):
            buffer[:, : min(BLOCK_ROWS, self.n_rows - start)] = values[start : start + BLOCK_ROWS].T


class DenseBlockMatrix(BlockMatrix):
    def __init__(self, X: FloatArray, indices: IntArray, transform: AffineTransform) -> None:
        super().__init__(len(indices), X.shape[1], transform.dtype)
        pack_blocks(X, indices.astype(np.intp, copy=False), transform.origin, transform.scale, self.blocks)

    def write_distances(self, centers: FloatArray, table: FloatArray) -> None:
        compute_all_distances(self.blocks, self.n_rows, np.array(centers, self.dtype, order="C"), table)

    def finish_feature_sums(self, kernel_sums: FloatArray, probabilities: FloatArray) -> FloatArray:
        return kernel_sums[: probabilities.shape[1], :-1]

    @property
    def has_cheap_feature_sums(self) -> bool:
        return self.blocks.shape[1] < MIN_WIDE_FEATURES

    def create_distance_source(self, n_clusters: int, *, is_reused: bool) -> DistanceSource:
        n_features = self.blocks.shape[1]
        is_table_small = 2 * n_clusters <= n_features or 4 * n_clusters * self.n_rows <= SMALL_TABLE_BYTES
        if is_reused and n_features >= MIN_WIDE_FEATURES and is_table_small:
            return PrecomputedDistances(self, n_clusters)
        return FusedDistances(self, n_clusters)


class SparseBlockMatrix(BlockMatrix):
    """CSR rows. They stay sparse, so `transform.origin` must be zero."""

    def __init__(self, X: sparse.csr_array, indices: IntArray, transform: AffineTransform) -> None:
        super().__init__(len(indices), 0, transform.dtype)
        self.matrix = X[indices].astype(float, copy=False) * transform.scale
        self.matrix.sum_duplicates()
        # A column that is stored in every row, such as a timestamp, is centered to avoid cancellation.
        is_full = np.bincount(self.matrix.indices, minlength=X.shape[1]) == max(self.n_rows, 1)
        self.shift = np.nan_to_num(self.matrix[:1].sum(axis=0), posinf=0, neginf=0) * is_full
        self.matrix.data -= self.shift[self.matrix.indices]
        self.squared_norms = compute_squared_row_norms(self.matrix)[:, None]

    def write_distances(self, centers: FloatArray, table: FloatArray) -> None:
        centers = centers - self.shift
        with np.errstate(invalid="ignore"):  # The caller reports non-finite values with their row index.
            distances = self.squared_norms - 2 * (self.matrix @ centers.T) + np.einsum("kf,kf->k", centers, centers)
        self._pack_table(np.maximum(distances, 0), table)

    def finish_feature_sums(self, kernel_sums: FloatArray, probabilities: FloatArray) -> FloatArray:
        unpacked = self.unpack_table(probabilities)
        return unpacked @ self.matrix + unpacked.sum(axis=1, dtype=float)[:, None] * self.shift

    def allocate_probabilities(self, n_clusters: int) -> FloatArray:
        return self.allocate_table(n_clusters, self.n_blocks)


class DistanceBlockMatrix(BlockMatrix):
    """Rows that are represented only by their squared distances to fixed centers."""

    def __init__(self, distances: FloatArray, indices: IntArray, transform: AffineTransform) -> None:
        super().__init__(len(indices), 0, transform.dtype)
        self.distances: FloatArray = np.empty((len(indices), distances.shape[1]), self.dtype)
        np.multiply(distances[indices], transform.scale**2, out=self.distances)

    def write_distances(self, centers: FloatArray, table: FloatArray) -> None:
        self._pack_table(self.distances, table)

    def finish_feature_sums(self, kernel_sums: FloatArray, probabilities: FloatArray) -> None:
        return None


def pack_rows(X: HostMatrix, indices: IntArray, transform: AffineTransform) -> BlockMatrix:
    """Return the transformed rows `X[indices]` in the kernels' layout."""
    return (SparseBlockMatrix if sparse.issparse(X) else DenseBlockMatrix)(X, indices, transform)


def estimate_row_width(X: HostMatrix) -> int:
    """Return the number of dense features that take as long to process as one row of `X`."""
    return X.shape[1] if isinstance(X, np.ndarray) else 8 * X.nnz // X.shape[0] + 16


class DistanceSource(Protocol):
    def get_distances(self, centers: FloatArray) -> BlockDistances:
        """Return the kernel argument that provides the squared distances to `centers`."""

    def is_cached(self, centers: FloatArray) -> bool:
        """Return whether a pass with `centers` would compute no distance."""


class FusedDistances:
    """The kernel computes the distances of each block just before it uses them."""

    def __init__(self, matrix: DenseBlockMatrix, n_clusters: int) -> None:
        self.matrix, self.table = matrix, matrix.allocate_table(n_clusters, 1)

    def get_distances(self, centers: FloatArray) -> BlockDistances:
        return BlockDistances(self.matrix.blocks, centers.astype(self.matrix.dtype, "C"), self.table, False)

    def is_cached(self, centers: FloatArray) -> bool:
        return False


class PrecomputedDistances:
    """All distances are computed before the kernel runs, and are reused while the read-only centers are the same."""

    def __init__(self, matrix: BlockMatrix, n_clusters: int) -> None:
        table = matrix.allocate_table(n_clusters, matrix.n_blocks)
        self.matrix = matrix
        self._distances = BlockDistances(matrix.blocks, np.empty((n_clusters, 0), matrix.dtype), table, True)
        self._centers: FloatArray | None = None

    def get_distances(self, centers: FloatArray) -> BlockDistances:
        if not self.is_cached(centers):
            self.matrix.write_distances(centers, self._distances.table)
            self._centers = centers
        return self._distances

    def is_cached(self, centers: FloatArray) -> bool:
        return is_same_frozen_array(centers, self._centers)
