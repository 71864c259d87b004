"""A control variate that corrects the statistics of a sample with those of one pass over all rows.

The sampling error changes little while the centers and prices move little. Adding it back lets many cheap passes over
the sample replace as many passes over all rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import methodcaller

import numpy as np

from covafc._backends.base import Backend, SufficientStatistics
from covafc._solver.coreset import Coreset
from covafc._solver.state import SolverState, StatisticsSource
from covafc._utils.typing import FloatArray


@dataclass(frozen=True, eq=False)
class OffsetSource:
    """A sample whose counts and feature sums are shifted by constant offsets."""

    sample: StatisticsSource
    count_offsets: FloatArray
    sum_offsets: FloatArray | None = None  # Not needed while the centers are fixed.

    def compute_statistics(
        self, centers: FloatArray, prices: FloatArray, temperature: float, *, with_sums: bool
    ) -> SufficientStatistics:
        statistics = self.sample.compute_statistics(centers, prices, temperature, with_sums=with_sums)
        counts, sums = statistics.counts + self.count_offsets, statistics.feature_sums
        if sums is not None and self.sum_offsets is not None:
            # If the offset cancels most of a small cluster, its mean is a ratio of two errors: shrink it to the center.
            sizes, sample_sizes = counts.sum(axis=0)[:, None], statistics.counts.sum(axis=0)[:, None]
            confidence = np.clip(sizes / np.maximum(0.9 * sample_sizes, 1e-300), 0, 1)
            sums = confidence * (sums + self.sum_offsets) + (1 - confidence) * sizes * centers
        return self.shift_statistics(statistics, prices, counts, sums)

    def shift_statistics(
        self, statistics: SufficientStatistics, prices: FloatArray, counts: FloatArray, sums: FloatArray | None
    ) -> SufficientStatistics:
        """Replace the counts and sums, and add the linear term whose gradient in the prices is `count_offsets`."""
        soft_minima = statistics.soft_minima + np.einsum("ck,ck->c", self.count_offsets, prices)
        return replace(statistics, soft_minima=soft_minima, counts=counts, feature_sums=sums)


def correct_with_full_pass(state: SolverState, coreset: Coreset, backend: Backend) -> SolverState:
    """Return `state` on a source that reproduces the counts and feature sums of all rows."""
    compute = methodcaller("compute_statistics", coreset.transform, state.centers, state.prices, state.temperature)
    exact = backend.map_reduce(compute, SufficientStatistics.from_batches)
    return correct_to_totals(state, coreset, exact.counts, exact.feature_sums)


def correct_to_totals(
    state: SolverState, sample: StatisticsSource, counts: FloatArray, feature_sums: FloatArray | None = None
) -> SolverState:
    """Return `state` on `sample`, with the offsets that make it reproduce `counts` and `feature_sums`."""
    estimate = sample.compute_statistics(
        state.centers, state.prices, state.temperature, with_sums=feature_sums is not None
    )
    sum_offsets = (
        None if feature_sums is None or estimate.feature_sums is None else feature_sums - estimate.feature_sums
    )
    source = OffsetSource(sample, counts - estimate.counts, sum_offsets)
    return replace(
        state, source=source, statistics=source.shift_statistics(estimate, state.prices, counts, feature_sums)
    )
