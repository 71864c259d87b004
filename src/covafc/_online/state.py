"""The state of a stream, as an immutable value: a failed or interrupted call leaves the previous state intact."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.exceptions import NotFittedError

from covafc._audit.audit import Audit
from covafc._audit.summary import StreamHistory
from covafc._backends.dataset import Dataset
from covafc._backends.local import LocalBackend
from covafc._fairness.contingency import CellStatistics, ContingencyTable
from covafc._fairness.groups import Groups
from covafc._fairness.targets import Targets
from covafc._online.policy import ArrivingRows, assign_in_order
from covafc._online.records import ClusterState, GroupState, StreamTargets, StreamTotals
from covafc._online.registry import CellRegistry
from covafc._utils.parallel import map_parallel
from covafc._utils.simd import pad_to_simd_width
from covafc._utils.typing import FloatArray, IntArray
from covafc._utils.validation import check_finite


@dataclass(frozen=True, eq=False)
class StreamState:
    targets: Targets
    registry: CellRegistry
    groups: GroupState
    clusters: ClusterState
    totals: StreamTotals
    is_weighted: bool

    @classmethod
    def create_empty(cls, registry: CellRegistry, targets: Targets) -> Self:
        width = pad_to_simd_width(len(registry.price_table.base_prices))
        table, vector = np.zeros((0, width)), np.zeros(0)
        groups = GroupState(table, vector, vector, vector, vector, table, table, table)
        clusters = ClusterState(np.zeros(width), np.zeros(width))
        return cls(targets.drop_row_count_bounds(), registry, groups, clusters, StreamTotals(), False)

    def assign_rows(self, dataset: Dataset, weights: FloatArray | None, centers: FloatArray) -> tuple[Self, IntArray]:
        """Return the state after the rows of `dataset`, and their labels. `weights` are not normalized."""
        backend, keys = dataset.backend, self.registry.extract_keys(dataset.cells)
        assert isinstance(backend, LocalBackend)
        registry = self.registry.register_cells(keys)
        cells = np.array([registry.cell_indices[key] for key in keys], np.int32).take(backend.cells)
        groups = GroupState(*(_copy_with_length(array, registry.n_groups) for array in self.groups))
        clusters, totals, targets = (
            ClusterState(*map(np.ndarray.copy, self.clusters)),
            self.totals,
            self._convert_targets(),
        )
        row_weights = np.ones(len(cells)) if weights is None else np.array(weights)
        labels, scores = np.empty(len(cells), np.int32), np.empty(len(clusters.weights))
        all_distances = map_parallel(
            lambda chunk: chunk.compute_distances(np.arange(len(chunk.cells)), centers), backend.chunks
        )
        for chunk, distances in zip(backend.chunks, all_distances, strict=True):
            check_finite(distances[:, 0], chunk.start)
            rows = ArrivingRows(
                distances, cells[chunk.row_slice], row_weights[chunk.row_slice], labels[chunk.row_slice], scores
            )
            totals = StreamTotals(*assign_in_order(rows, registry.arrays, targets, groups, clusters, totals))
        return type(self)(
            self.targets, registry, groups, clusters, totals, self.is_weighted or weights is not None
        ), labels

    def create_audit(self) -> Audit:
        registry, groups, n_clusters = self.registry, self.groups, self.registry.arrays.prices.shape[1]
        if not groups.sizes.any():
            raise NotFittedError("There is nothing to audit: no row with a weight above zero has been assigned.")
        indices = registry.arrays.groups[:, -1]
        statistics = CellStatistics(
            row_counts=groups.row_counts[indices].astype(int),
            sizes=groups.sizes[indices],
            squared_weight_sums=groups.squared_weight_sums[indices],
            max_weights=groups.max_weights[indices],
            is_weighted=self.is_weighted,
        )
        all_groups = Groups.from_cells(registry.create_cells(list(registry.cell_indices)), registry.marginals)
        table = ContingencyTable(all_groups, statistics, groups.counts[indices, :n_clusters].clip(min=0))
        history = StreamHistory(self.totals.n_misses, self.totals.max_violation)
        return Audit(table, tuple(range(n_clusters)), self.targets, history)

    def _convert_targets(self) -> StreamTargets:
        targets, arrays = self.targets, self.registry.arrays
        min_balance = float(targets.min_balance or 0)
        return StreamTargets(
            n_clusters=arrays.prices.shape[1],
            max_disparity=np.inf if targets.max_disparity is None else float(targets.max_disparity),
            max_gap=np.inf if targets.max_gap is None else float(targets.max_gap),
            min_balance=min_balance,
            inverse_balance=1 / max(min_balance, 1e-100),
            balance_allowance=targets.get_balance_allowance(is_overlapping=arrays.groups.shape[1] > 2),
            bounds_sizes=targets.bounds_sizes,
            min_size_fraction=float(targets.min_cluster_size or 0),
            max_size_fraction=1.0 if targets.max_cluster_size is None else float(targets.max_cluster_size),
        )


def _copy_with_length(array: FloatArray, length: int) -> FloatArray:
    """Return a copy of `array` that is extended with zeros along the first axis."""
    if len(array) == length:
        return array.copy()
    result = np.zeros((length, *array.shape[1:]))
    result[: len(array)] = array
    return result
