"""The contingency table of cells by clusters, and the fairness metrics that follow from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from covafc._fairness.groups import Groups
from covafc._utils.messages import Message, Parameter
from covafc._utils.typing import FloatArray, IntArray

MAX_TABLE_ENTRIES = 50_000_000  # Groups times clusters.


def count_rows(row_cells: IntArray, labels: IntArray, weights: FloatArray | None, shape: tuple[int, int]) -> FloatArray:
    """Return the total weight of each cell in each cluster. `shape` is (n_cells, n_clusters).

    >>> count_rows(np.array([0, 0, 1]), np.array([0, 1, 1]), None, (2, 3)).tolist()
    [[1.0, 1.0, 0.0], [0.0, 1.0, 0.0]]
    """
    keys = np.multiply(row_cells, shape[1], dtype=np.intp)
    keys += labels
    return np.bincount(keys, weights, shape[0] * shape[1]).reshape(shape).astype(float, copy=False)


def check_table_size(n_groups: int, n_clusters: int) -> None:
    if n_groups * n_clusters > MAX_TABLE_ENTRIES:
        problem = f"{n_groups:,} groups times {n_clusters:,} clusters exceeds the limit of {MAX_TABLE_ENTRIES:,}."
        raise ValueError(Message(problem, " Use fewer clusters or attributes, or lower ", Parameter("marginals"), "."))


@dataclass(frozen=True, eq=False)
class CellStatistics:
    """Statistics of the sample weights in each cell. Every array has shape (n_cells,)."""

    row_counts: IntArray
    sizes: FloatArray  # Sums of weights.
    squared_weight_sums: FloatArray
    max_weights: FloatArray
    is_weighted: bool

    @classmethod
    def from_rows(cls, row_cells: IntArray, weights: FloatArray | None, n_cells: int) -> CellStatistics:
        row_counts = np.bincount(row_cells, minlength=n_cells)
        if weights is None:
            return cls(row_counts, row_counts.astype(float), row_counts.astype(float), np.ones(n_cells), False)
        max_weights = np.zeros(n_cells)
        np.maximum.at(max_weights, row_cells, weights)
        sizes, squared_sums = (np.bincount(row_cells, w, n_cells).astype(float) for w in (weights, weights**2))
        return cls(row_counts, sizes, squared_sums, max_weights, True)

    @classmethod
    def from_batches(cls, batches: Sequence[CellStatistics]) -> CellStatistics:
        return cls(
            row_counts=np.sum([batch.row_counts for batch in batches], axis=0),
            sizes=np.sum([batch.sizes for batch in batches], axis=0),
            squared_weight_sums=np.sum([batch.squared_weight_sums for batch in batches], axis=0),
            max_weights=np.array([batch.max_weights for batch in batches]).max(axis=0),
            is_weighted=batches[0].is_weighted,
        )

    @cached_property
    def total_weight(self) -> float:
        return float(self.sizes.sum())

    def scale_weights(self, factor: float) -> CellStatistics:
        return replace(
            self,
            sizes=self.sizes * factor,
            squared_weight_sums=self.squared_weight_sums * factor**2,
            max_weights=self.max_weights * factor,
        )


@dataclass(frozen=True, eq=False)
class ContingencyTable:
    """The distribution of each group over the clusters. With weights, every size and count is a sum of weights."""

    groups: Groups
    cell_statistics: CellStatistics
    counts: FloatArray  # (n_cells, n_clusters)

    @property
    def total_weight(self) -> float:
        return self.cell_statistics.total_weight

    @cached_property
    def group_sizes(self) -> FloatArray:
        """(n_groups,)"""
        return self.groups.membership @ self.cell_statistics.sizes

    @cached_property
    def cluster_sizes(self) -> FloatArray:
        """(n_clusters,)"""
        return self.counts.sum(axis=0)

    @cached_property
    def group_counts(self) -> FloatArray:
        """(n_groups, n_clusters)"""
        return self.groups.membership @ self.counts

    @cached_property
    def expected_counts(self) -> FloatArray:
        """(n_groups, n_clusters): the counts if group and cluster were independent."""
        return np.outer(self.group_sizes, self.cluster_sizes / self.total_weight)

    @cached_property
    def imbalance(self) -> FloatArray:
        """(n_groups, n_clusters): observed minus expected counts."""
        return self.group_counts - self.expected_counts

    @cached_property
    def l1_imbalance(self) -> FloatArray:
        """(n_groups,): the L1 norm of each group's imbalance, which a budget bounds."""
        return self._scaled_l1_imbalance / self.total_weight

    @cached_property
    def _scaled_l1_imbalance(self) -> FloatArray:
        """Times the total weight, which is exact for integer counts. A metric exactly on its target compares equal."""
        return np.abs(self.group_counts * self.total_weight - np.outer(self.group_sizes, self.cluster_sizes)).sum(
            axis=1
        )

    @property
    def gaps(self) -> FloatArray:
        """(n_groups,): the paper's metric, which weights each group by its size."""
        return self._scaled_l1_imbalance / self.total_weight**2

    @property
    def disparities(self) -> FloatArray:
        """(n_groups,): the total variation distance between each group's cluster distribution and the population's."""
        sizes = self.group_sizes
        return np.divide(
            self._scaled_l1_imbalance, 2 * sizes * self.total_weight, out=np.zeros(len(sizes)), where=sizes > 0
        )

    @property
    def balances(self) -> FloatArray:
        """(n_groups,): the minimum over the clusters of observed over expected count and of its inverse."""
        smaller = np.minimum(self.group_counts, self.expected_counts)
        larger = np.maximum(self.group_counts, self.expected_counts)
        return np.divide(smaller, larger, out=np.ones_like(smaller), where=larger > 0).min(axis=1)
