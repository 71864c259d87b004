"""Kernels on cache blocks of rows. Within a block the row index is innermost, so SIMD lanes are rows."""

from typing import NamedTuple

import numpy as np

from covafc._utils import simd
from covafc._utils.jit import feature_kernel, kernel, subkernel
from covafc._utils.simd import DOUBLE_SIMD_WIDTH, SIMD_WIDTH
from covafc._utils.typing import FloatArray, IntArray

BLOCK_ROWS = 15 * DOUBLE_SIMD_WIDTH  # An odd multiple, so that columns do not map to the same cache sets.
PADDED_BLOCK_ROWS = BLOCK_ROWS + 3 * SIMD_WIDTH  # Padded for a vector that starts at the last row.


class BlockDistances(NamedTuple):
    """What a kernel needs to obtain the squared distances of each block with `prepare_distances`."""

    blocks: FloatArray  # (n_blocks, n_features, BLOCK_ROWS)
    centers: FloatArray  # (n_clusters, n_features)
    table: FloatArray  # (n_buffers, n_clusters, PADDED_BLOCK_ROWS): a buffer for each block, or one that all reuse.
    is_precomputed: bool


@feature_kernel
def pack_blocks(X: FloatArray, indices: IntArray, origin: FloatArray, scale: float, blocks: FloatArray) -> None:
    """Write `(X[indices] - origin) * scale` to `blocks`."""
    for start in range(0, len(indices), SIMD_WIDTH):  # SIMD_WIDTH rows fill one cache line of each feature.
        block, offset = start // BLOCK_ROWS, np.uintp(start % BLOCK_ROWS)
        first, n_rows = np.uintp(start), np.uintp(min(SIMD_WIDTH, len(indices) - start))
        for upcoming in range(start + SIMD_WIDTH, min(start + 2 * SIMD_WIDTH, len(indices))):
            simd.prefetch_element(X, (indices[upcoming], 0))
            simd.prefetch_element(X, (indices[upcoming], X.shape[1] - 1))
        for feature in range(X.shape[1]):
            shift = origin[feature]
            for i in range(n_rows):
                blocks[block, feature, offset + i] = (X[np.uintp(indices[first + i]), feature] - shift) * scale


@subkernel
def _compute_block_distances(
    blocks: FloatArray, block: int, n_rows: int, centers: FloatArray, table: FloatArray, buffer: int
) -> None:
    """Write the squared distances of one block to `table[buffer]`.

    Differences are squared directly, because `|x|^2 - 2 x.c + |c|^2` suffers from catastrophic cancellation.
    """
    last = len(centers) - 1
    for i in range(0, n_rows, DOUBLE_SIMD_WIDTH):
        for k0 in range(0, len(centers), 4):  # Four centers share each load. The last one is repeated as padding.
            k1, k2, k3 = min(k0 + 1, last), min(k0 + 2, last), min(k0 + 3, last)
            sum0 = sum1 = sum2 = sum3 = simd.broadcast_double(blocks, 0)
            for feature in range(blocks.shape[1]):
                x = simd.load_double(blocks, (block, feature, i))
                d0, d1 = x - centers[k0, feature], x - centers[k1, feature]
                d2, d3 = x - centers[k2, feature], x - centers[k3, feature]
                sum0, sum1, sum2, sum3 = sum0 + d0 * d0, sum1 + d1 * d1, sum2 + d2 * d2, sum3 + d3 * d3
            simd.store(table, (buffer, k0, i), sum0)
            simd.store(table, (buffer, k1, i), sum1)
            simd.store(table, (buffer, k2, i), sum2)
            simd.store(table, (buffer, k3, i), sum3)


@kernel
def compute_all_distances(blocks: FloatArray, n_rows: int, centers: FloatArray, table: FloatArray) -> None:
    """Write the squared distances of every block to its own buffer in `table`."""
    for block in range(len(blocks)):
        _compute_block_distances(blocks, block, min(BLOCK_ROWS, n_rows - block * BLOCK_ROWS), centers, table, block)


@subkernel
def prepare_distances(distances: BlockDistances, block: int, n_rows: int) -> int:
    """Make the squared distances of `block` available, and return the index of their buffer in `distances.table`."""
    if distances.is_precomputed:
        return block
    _compute_block_distances(distances.blocks, block, n_rows, distances.centers, distances.table, 0)
    return 0


@subkernel
def accumulate_feature_sums(
    blocks: FloatArray, block: int, n_rows: int, probabilities: FloatArray, buffer: int, sums: FloatArray
) -> None:
    """Add `probabilities[buffer] @ rows` to `sums`, which is padded for tiles of 4 clusters by 2 features."""
    last_feature, last = blocks.shape[1] - 1, probabilities.shape[1] - 1
    for f0 in range(0, blocks.shape[1], 2):
        f1 = min(f0 + 1, last_feature)
        for k0 in range(0, probabilities.shape[1], 4):
            k1, k2, k3 = min(k0 + 1, last), min(k0 + 2, last), min(k0 + 3, last)
            x0 = x1 = x2 = x3 = y0 = y1 = y2 = y3 = simd.broadcast(blocks, 0)
            for i in range(0, n_rows, SIMD_WIDTH):
                x, y = simd.load(blocks, (block, f0, i)), simd.load(blocks, (block, f1, i))
                a0, a1 = simd.load(probabilities, (buffer, k0, i)), simd.load(probabilities, (buffer, k1, i))
                a2, a3 = simd.load(probabilities, (buffer, k2, i)), simd.load(probabilities, (buffer, k3, i))
                x0, x1, x2, x3 = x0 + a0 * x, x1 + a1 * x, x2 + a2 * x, x3 + a3 * x
                y0, y1, y2, y3 = y0 + a0 * y, y1 + a1 * y, y2 + a2 * y, y3 + a3 * y
            sums[k0, f0] += simd.reduce_sum(x0)
            sums[k0 + 1, f0] += simd.reduce_sum(x1)
            sums[k0 + 2, f0] += simd.reduce_sum(x2)
            sums[k0 + 3, f0] += simd.reduce_sum(x3)
            sums[k0, f0 + 1] += simd.reduce_sum(y0)
            sums[k0 + 1, f0 + 1] += simd.reduce_sum(y1)
            sums[k0 + 2, f0 + 1] += simd.reduce_sum(y2)
            sums[k0 + 3, f0 + 1] += simd.reduce_sum(y3)
