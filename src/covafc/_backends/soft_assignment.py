"""The fused soft assignment pass: distances, softmax and sufficient statistics, over rows that are sorted by cell."""

from typing import NamedTuple

import numpy as np

from covafc._backends.base import SufficientStatistics
from covafc._backends.block_kernels import BLOCK_ROWS, BlockDistances, accumulate_feature_sums, prepare_distances
from covafc._backends.block_matrix import BlockMatrix
from covafc._utils import simd
from covafc._utils.jit import kernel, subkernel
from covafc._utils.simd import SIMD_WIDTH, Vector
from covafc._utils.typing import FloatArray, IntArray

SOFTMAX_CUTOFF = 12.0  # A cluster whose score exceeds the minimum by this many temperatures gets probability zero.
MIN_HESSIAN_VARIANCE = 1e-3  # A probability `a` with a smaller `a * (1 - a)` adds no Hessian edge.
# The number of Hessian edges is proportional to the rows, within these totals, for any number of cells and clusters.
HESSIAN_EDGES_PER_ROW = 16
MIN_HESSIAN_EDGES = 100_000
MAX_HESSIAN_EDGES = 2_000_000


class _SortedRows(NamedTuple):
    weights: FloatArray  # Padded with zeros.
    cell_ends: IntArray  # (n_cells,): the index after the last row of each cell.
    max_edges: IntArray  # (n_cells,)


class _SoftmaxWorkspace(NamedTuple):
    probabilities: FloatArray  # (n_clusters, PADDED_BLOCK_ROWS)
    weighted_probabilities: FloatArray  # A block table.
    fractional_masks: IntArray  # (n_clusters,): bit b is set if vector b of the run has a fractional probability.
    cell_hessian: FloatArray  # (n_clusters, n_clusters): the lower triangle holds edges; the diagonal marks clusters.


class _SoftmaxOutputs(NamedTuple):
    """The fields of `SufficientStatistics`. The kernel skips an output whose array is empty."""

    soft_minima: FloatArray
    counts: FloatArray
    feature_sums: FloatArray
    hessian_indices: IntArray
    hessian_values: FloatArray


class SoftAssigner:
    """Runs soft assignment passes over a block matrix whose rows are sorted by cell."""

    def __init__(
        self,
        matrix: BlockMatrix,
        cells: IntArray,
        weights: FloatArray | None,
        shape: tuple[int, int],
        *,
        is_reused: bool,
    ) -> None:
        """`shape` is (n_cells, n_clusters). `is_reused` means that several passes will run with the same centers."""
        n_cells, n_clusters = shape
        self.matrix = matrix
        self.distance_source = matrix.create_distance_source(n_clusters, is_reused=is_reused)
        cell_ends = np.searchsorted(cells, np.arange(n_cells, dtype=cells.dtype), side="right")
        max_edges = np.minimum(
            HESSIAN_EDGES_PER_ROW * np.diff(cell_ends, prepend=0) + MIN_HESSIAN_EDGES // n_cells,
            min(n_clusters * (n_clusters - 1) // 2, max(2 * n_clusters, MAX_HESSIAN_EDGES // n_cells)),
        )
        self._edge_capacity = int(max_edges.sum())
        self._rows = _SortedRows(matrix.pack_weights(weights), cell_ends, max_edges)
        self._workspace = _SoftmaxWorkspace(
            probabilities=matrix.allocate_table(n_clusters, 1)[0],
            weighted_probabilities=matrix.allocate_probabilities(n_clusters),
            fractional_masks=np.zeros(n_clusters, np.int64),
            cell_hessian=np.zeros((n_clusters, n_clusters)),
        )

    def compute_statistics(
        self, centers: FloatArray, prices: FloatArray, temperature: float, *, with_sums: bool, with_hessian: bool = True
    ) -> SufficientStatistics:
        """Run one pass. Cheap feature sums are computed even without `with_sums`, which often saves a second pass."""
        matrix, (n_cells, n_clusters) = self.matrix, prices.shape
        with_sums = with_sums or matrix.has_cheap_feature_sums
        edge_capacity = self._edge_capacity if with_hessian else 0
        outputs = _SoftmaxOutputs(
            soft_minima=np.zeros(n_cells),
            counts=np.zeros((n_cells, n_clusters)),
            feature_sums=matrix.allocate_kernel_sums(n_clusters) if with_sums else np.zeros((0, 0)),
            hessian_indices=np.empty((edge_capacity, 3), np.int32),
            hessian_values=np.empty(edge_capacity),
        )
        distances, workspace = self.distance_source.get_distances(centers), self._workspace
        n_edges = _assign_softly(distances, self._rows, prices.astype(matrix.dtype), temperature, workspace, outputs)
        sums = matrix.finish_feature_sums(outputs.feature_sums, workspace.weighted_probabilities) if with_sums else None
        indices, values = outputs.hessian_indices[:n_edges], outputs.hessian_values[:n_edges]
        return SufficientStatistics(outputs.soft_minima, outputs.counts, sums, indices, values)


@subkernel
def _approximate_negative_exp(x: Vector) -> Vector:
    """Return exp(-x), or 0 from SOFTMAX_CUTOFF: the Taylor series of exp(-x / 16), squared four times."""
    t = simd.minimum(x, SOFTMAX_CUTOFF) * (-1 / 16)
    e = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24))))
    e *= e
    e *= e
    e *= e
    return simd.select_less(x, SOFTMAX_CUTOFF, e * e, 0)


@subkernel
def _approximate_log(x: Vector) -> Vector:
    """Return log(x) for x from 1 to n_clusters: the series of 2 atanh((y - 1) / (y + 1)) at the eighth root y."""
    y = simd.sqrt(simd.sqrt(simd.sqrt(x)))
    z = (y - 1) / (y + 1)
    z2 = z * z
    return 16 * z * (1 + z2 * (1 / 3 + z2 * (1 / 5 + z2 * (1 / 7))))


@kernel
def _assign_softly(
    distances: BlockDistances,
    rows: _SortedRows,
    prices: FloatArray,
    temperature: float,
    workspace: _SoftmaxWorkspace,
    outputs: _SoftmaxOutputs,
) -> int:
    """Accumulate `outputs`, and return the number of Hessian edges."""
    table, cell_ends, n_clusters = distances.table, rows.cell_ends, prices.shape[1]
    probabilities, weighted, masks = (
        workspace.probabilities,
        workspace.weighted_probabilities,
        workspace.fractional_masks,
    )
    cell = n_edges = 0
    for block in range(len(distances.blocks)):
        offset = block * BLOCK_ROWS
        n_rows = min(BLOCK_ROWS, cell_ends[-1] - offset)
        buffer, weighted_buffer = prepare_distances(distances, block, n_rows), min(block, len(weighted) - 1)

        start = 0
        while start < n_rows:  # Each iteration processes a run of rows of the same cell.
            while cell_ends[cell] <= offset + start:
                cell += 1
            stop = min(cell_ends[cell] - offset, n_rows)
            soft_minimum = simd.broadcast(probabilities, 0)
            for k in range(n_clusters):
                masks[k] = 0
            for i in range(start, stop, SIMD_WIDTH):
                weight = simd.keep_first_lanes(simd.load(rows.weights, offset + i), stop - i)
                min_score = simd.broadcast(probabilities, np.inf)
                for k in range(n_clusters):
                    score = simd.load(table, (buffer, k, i)) + prices[cell, k]
                    min_score = simd.minimum(score, min_score)
                    simd.store(probabilities, (k, i), score)
                min_score = simd.select_less(0, weight, min_score, 0)  # Lanes after the run hold arbitrary values.
                normalizer = simd.broadcast(probabilities, 0)
                for k in range(n_clusters):
                    exponent = (simd.load(probabilities, (k, i)) - min_score) * (1 / temperature)
                    numerator = _approximate_negative_exp(simd.select_less(0, weight, exponent, 0))
                    simd.store(probabilities, (k, i), numerator)
                    normalizer += numerator
                soft_minimum += weight * (min_score - temperature * _approximate_log(normalizer))
                inverse = simd.select_less(0, weight, 1 / normalizer, 0)
                for k in range(n_clusters):
                    probability = simd.load(probabilities, (k, i)) * inverse
                    simd.store(probabilities, (k, i), probability)
                    simd.store(weighted, (weighted_buffer, k, i), probability * weight)
                    is_fractional = simd.any_less(MIN_HESSIAN_VARIANCE, probability * (1 - probability))
                    masks[k] |= is_fractional << (i - start) // SIMD_WIDTH
            outputs.soft_minima[cell] += simd.reduce_sum(soft_minimum)
            for k in range(n_clusters):
                count = simd.broadcast(probabilities, 0)
                for i in range(start, stop, SIMD_WIDTH):
                    count += simd.load(weighted, (weighted_buffer, k, i))
                outputs.counts[cell, k] += simd.reduce_sum(count)
            if len(outputs.hessian_indices):
                _accumulate_cell_hessian(workspace, weighted_buffer, start)
                if offset + stop == cell_ends[cell]:
                    n_edges = _flush_cell_hessian(workspace, cell, rows.max_edges[cell], outputs, n_edges)
            start = stop

        if len(outputs.feature_sums):
            accumulate_feature_sums(distances.blocks, block, n_rows, weighted, weighted_buffer, outputs.feature_sums)
    return n_edges


@subkernel
def _accumulate_cell_hessian(workspace: _SoftmaxWorkspace, buffer: int, start: int) -> None:
    """Add `sum_i w_i a_ik a_ij` of one run to `cell_hessian[k, j]` for j < k, skipping vectors of one-hot rows."""
    probabilities, weighted, masks, hessian = workspace
    for k in range(len(masks)):
        if not masks[k]:
            continue
        hessian[k, k] = 1
        for j in range(k):
            mask = masks[k] & masks[j]
            if mask:
                product = simd.broadcast(probabilities, 0)
                while mask:
                    i = start + SIMD_WIDTH * simd.count_trailing_zeros(mask)
                    product += simd.load(weighted, (buffer, k, i)) * simd.load(probabilities, (j, i))
                    mask &= mask - 1
                hessian[k, j] += simd.reduce_sum(product)


@subkernel
def _flush_cell_hessian(
    workspace: _SoftmaxWorkspace, cell: int, max_edges: int, outputs: _SoftmaxOutputs, n_edges: int
) -> int:
    """Move `cell_hessian` into at most `max_edges` edges, and return the new total number of edges.

    Entries below a threshold are sparsified by error diffusion, which preserves their sum.
    """
    hessian, clusters = workspace.cell_hessian, workspace.fractional_masks  # The masks are reused as an index list.
    n_marked = n_nonzero = 0
    total = 0.0
    for k in range(len(hessian)):
        if hessian[k, k]:
            hessian[k, k] = 0
            for j in range(n_marked):
                n_nonzero += hessian[k, clusters[j]] > 0
                total += hessian[k, clusters[j]]
            clusters[n_marked] = k
            n_marked += 1
    threshold = total / max_edges if n_nonzero > max_edges else 1e-12
    residual, edge_limit, indices = 0.0, n_edges + max_edges, outputs.hessian_indices
    for i in range(n_marked):
        for j in range(i):
            value = hessian[clusters[i], clusters[j]]
            hessian[clusters[i], clusters[j]] = 0
            if value < threshold:
                residual += value
                value = threshold if residual >= threshold else 0.0
                residual -= value
            if value and n_edges < edge_limit:
                indices[n_edges, 0], indices[n_edges, 1], indices[n_edges, 2] = cell, clusters[i], clusters[j]
                outputs.hessian_values[n_edges] = value
                n_edges += 1
    return n_edges
