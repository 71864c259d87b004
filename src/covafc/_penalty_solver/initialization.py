"""The K-means solutions from which both optimizers start, and the coresets on which they run."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from covafc._backends.base import Backend
from covafc._fairness.contingency import CellStatistics
from covafc._penalty_solver.options import PenaltyOptions
from covafc._solver.coreset import Coreset
from covafc._solver.fit import MIN_ROWS_PER_CLUSTER, MULTISTART_ROWS
from covafc._solver.initialization import initialize_centers, sample_next_center
from covafc._solver.sampling import sample_coreset, subsample_coreset
from covafc._utils.typing import FloatArray

# Relative to the median squared norm. Well-separated clusters have a low cost, but need high prices to mix.
MIN_COST_SCALE_RATIO = 0.1
CORESET_ROWS = 40_000  # First-order steps take many passes, so it is smaller than that of the constrained solver.
MIN_CLUSTER_WEIGHT = 1e-3  # In rows.


@dataclass(frozen=True, eq=False, kw_only=True)
class Initialization:
    """All values are in the coresets' coordinates."""

    coreset: Coreset
    is_coreset_complete: bool  # Whether it is equivalent to all rows.
    small_coreset: Coreset
    starts: list[FloatArray]  # Centers, in ascending order of their K-means cost.
    cost_scale: float  # The scale of the squared distances, which makes the steps independent of the features' units.
    rng: np.random.Generator

    @classmethod
    def from_backend(cls, backend: Backend, statistics: CellStatistics, options: PenaltyOptions) -> Initialization:
        """Run K-means `n_init` times, or use the array `init` unchanged."""
        sample, is_complete = sample_coreset(backend, statistics, options.n_clusters, options.seed)
        n_rows = max(MULTISTART_ROWS, MIN_ROWS_PER_CLUSTER * options.n_clusters)
        rng, n_runs = np.random.default_rng(options.seed), options.n_init if isinstance(options.init, str) else 1
        coreset = subsample_coreset(sample, statistics, max(CORESET_ROWS, 200 * options.n_clusters), rng)
        is_complete = is_complete and coreset is sample
        while True:
            small_coreset = subsample_coreset(coreset, statistics, n_rows, rng)
            runs = [initialize_centers(small_coreset, options.init, rng) for _ in range(n_runs)]
            runs.sort(key=lambda run: run[1])
            if not coreset.requires_float64(*runs[0]):
                break
            coreset = coreset.to_float64()
        rows = small_coreset.rows
        median_squared_norm = float(np.quantile(rows.squared_norms, 0.5, weights=rows.weights, method="inverted_cdf"))
        return cls(
            coreset=coreset,
            is_coreset_complete=is_complete,
            small_coreset=small_coreset,
            starts=[centers for centers, _ in runs],
            cost_scale=max(runs[0][1], MIN_COST_SCALE_RATIO * median_squared_norm) or 1.0,
            rng=rng,
        )

    def compute_means(
        self, centers: FloatArray, feature_sums: FloatArray, sizes: FloatArray, *, relocate_empty: bool
    ) -> FloatArray:
        """Return the cluster means. An empty cluster keeps its center, or with `relocate_empty` gets a D^2 sample."""
        means = np.divide(feature_sums, sizes[:, None], out=centers.copy(), where=sizes[:, None] > MIN_CLUSTER_WEIGHT)
        if relocate_empty and sizes.min() <= MIN_CLUSTER_WEIGHT:
            min_distances = self.small_coreset.compute_distances(means).min(axis=0)
            means[sizes.argmin()] = sample_next_center(self.small_coreset, min_distances, 1, self.rng)[0]
        return means
