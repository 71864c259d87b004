"""A coreset: weighted rows that approximate the data, packed once for many soft assignment passes."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from covafc._backends.base import AffineTransform, SufficientStatistics, WeightedIndices
from covafc._backends.block_matrix import estimate_row_width, pack_rows
from covafc._backends.soft_assignment import SoftAssigner
from covafc._utils.arrays import argsort_codes
from covafc._utils.parallel import map_parallel
from covafc._utils.typing import FloatArray, HostMatrix, IntArray

# In units of rows * clusters * (features + 8): a few tenths of a millisecond, which amortizes waking a thread.
MIN_SHARD_OPERATIONS = 8_000_000
MAX_SHARDS = 16
MAX_FLOAT32_NORM_RATIO = 1e6  # Squared center norm over cost, above which float32 error nears the final temperature.


class Coreset:
    """The shards depend only on the data, so results do not depend on the number of threads."""

    def __init__(
        self,
        X: HostMatrix,
        rows: WeightedIndices,
        transform: AffineTransform,
        n_clusters: int,
        expansion_factors: FloatArray,
    ) -> None:
        """`expansion_factors` holds, for each cell, its rows in the data over its sampled rows before deduplication."""
        self.X, self.transform, self.expansion_factors = X, transform, expansion_factors
        self.n_cells, self.n_clusters = len(expansion_factors), n_clusters
        self.rows = rows[argsort_codes(rows.cells, self.n_cells)]
        self.total_weight = float(rows.weights.sum())
        n_operations = len(rows) * n_clusters * (estimate_row_width(X) + 8)
        min_operations = max(MIN_SHARD_OPERATIONS, 200 * self.n_cells * n_clusters)  # Each shard has its own counts.
        n_shards = min(n_operations // min_operations, MAX_SHARDS, len(rows)) // 2 * 2 or 1
        boundaries = [len(rows) * shard // n_shards for shard in range(n_shards + 1)]
        shard_rows = [self.rows[start:stop] for start, stop in pairwise(boundaries)]
        self.shards = list(map_parallel(self._create_shard, shard_rows))

    def _create_shard(self, rows: WeightedIndices) -> SoftAssigner:
        matrix = pack_rows(self.X, rows.indices, self.transform)
        return SoftAssigner(matrix, rows.cells, rows.weights, (self.n_cells, self.n_clusters), is_reused=True)

    def __len__(self) -> int:
        return len(self.rows)

    def compute_statistics(
        self, centers: FloatArray, prices: FloatArray, temperature: float, *, with_sums: bool, with_hessian: bool = True
    ) -> SufficientStatistics:
        def compute_shard(shard: SoftAssigner) -> SufficientStatistics:
            return shard.compute_statistics(
                centers, prices, temperature, with_sums=with_sums, with_hessian=with_hessian
            )

        # With cached distances and no sums, a small pass ends before another thread wakes.
        is_small = 8 * len(self) * len(centers) < MIN_SHARD_OPERATIONS
        is_serial = is_small and not with_sums and self.shards[0].distance_source.is_cached(centers)
        return SufficientStatistics.from_batches((map if is_serial else map_parallel)(compute_shard, self.shards))

    def compute_distances(self, points: FloatArray) -> FloatArray:
        """Return squared distances of shape (n_points, n_rows), in transformed coordinates."""
        return np.hstack(list(map_parallel(lambda shard: shard.matrix.compute_distances(points), self.shards)))

    def get_points(self, indices: IntArray) -> FloatArray:
        """Return the coreset rows at `indices` as dense, transformed points."""
        rows = self.X[self.rows.indices[indices]]
        return self.transform.transform(rows if isinstance(rows, np.ndarray) else rows.toarray())

    def requires_float64(self, centers: FloatArray, cost: float) -> bool:
        """Return whether `centers` are too far from the origin, relative to `cost`, for the current precision."""
        is_distant = np.square(centers).sum(axis=1).max() > MAX_FLOAT32_NORM_RATIO * cost
        return self.transform.dtype == np.float32 and bool(is_distant)

    def to_float64(self) -> Coreset:
        transform = replace(self.transform, dtype=np.float64)
        return Coreset(self.X, self.rows, transform, self.n_clusters, self.expansion_factors)
