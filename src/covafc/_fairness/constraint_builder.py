"""Conversion of targets to constraints."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

from covafc._fairness.constraints import FEASIBILITY_RTOL, NO_GROUP, ConstraintKind, Constraints
from covafc._fairness.contingency import CellStatistics
from covafc._fairness.groups import Groups
from covafc._fairness.targets import Targets, compute_max_l1_imbalance
from covafc._utils.typing import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class _DistinctGroups:
    """The groups with positive weight, without those that have the same cells as an earlier group."""

    indices: IntArray
    sizes: FloatArray
    max_row_weights: FloatArray
    total_weight: float


@dataclass(frozen=True, eq=False, kw_only=True)
class _ConstraintBlock:
    """Candidate constraints of one kind. The fields are those of `Constraints`; a scalar applies to all candidates."""

    is_violable: BoolArray  # Only the candidates that some labels could violate are kept.
    kinds: ConstraintKind
    group_indices: IntArray | int
    proportions: FloatArray | float
    budgets: FloatArray | float = 0.0
    lower_bounds: FloatArray | float = 0.0
    upper_bounds: FloatArray | float = 0.0
    max_row_weights: FloatArray | float
    violation_scales: FloatArray | float

    def select_violable(self, field_name: str) -> np.ndarray:
        return np.full(len(self.is_violable), getattr(self, field_name))[self.is_violable]


def build_constraints(groups: Groups, statistics: CellStatistics, targets: Targets, n_clusters: int) -> Constraints:
    """Return the constraints that are equivalent to `targets`. They may be infeasible."""
    indices = np.unique(groups.find_representatives())
    sizes = groups.membership @ statistics.sizes
    indices = indices[sizes[indices] > 0]
    max_row_weights = groups.reduce_max(statistics.max_weights)
    distinct = _DistinctGroups(indices, sizes[indices], max_row_weights[indices], statistics.total_weight)
    blocks = [
        *_build_l1_blocks(distinct, targets, n_clusters),
        *_build_balance_blocks(distinct, targets, is_overlapping=groups.is_overlapping),
        *_build_size_blocks(distinct, targets, is_weighted=statistics.is_weighted),
    ]
    columns = {}
    for name in (field.name for field in fields(_ConstraintBlock) if field.name != "is_violable"):
        empty = np.empty(0, int if name in ("kinds", "group_indices") else float)
        columns[name] = np.concatenate([empty, *(block.select_violable(name) for block in blocks)])
    group_indices = columns["group_indices"]
    membership = groups.membership[group_indices[group_indices != NO_GROUP]]
    membership.resize((len(group_indices), len(groups.cells)))  # The size constraint is last, and its row is empty.
    return Constraints(targets, groups, statistics, n_clusters, membership, **columns)


def _build_l1_blocks(groups: _DistinctGroups, targets: Targets, n_clusters: int) -> Iterator[_ConstraintBlock]:
    if not targets.bounds_imbalance:
        return
    min_budgets = targets.compute_min_budgets(groups.max_row_weights, n_clusters)
    budgets = targets.compute_budgets(groups.sizes, min_budgets, groups.total_weight)
    yield _ConstraintBlock(
        is_violable=compute_max_l1_imbalance(groups.sizes, groups.total_weight) > budgets,
        kinds=ConstraintKind.L1_IMBALANCE,
        group_indices=groups.indices,
        proportions=groups.sizes / groups.total_weight,
        budgets=budgets,
        max_row_weights=groups.max_row_weights,
        violation_scales=budgets,
    )


def _build_balance_blocks(
    groups: _DistinctGroups, targets: Targets, *, is_overlapping: bool
) -> Iterator[_ConstraintBlock]:
    if not (balance := targets.min_balance):
        return
    total_weight, fractions = groups.total_weight, groups.sizes / groups.total_weight
    allowance = targets.get_balance_allowance(is_overlapping=is_overlapping) * groups.max_row_weights
    if targets.balance_allowance is None:  # The next integer must stay infeasible under the tolerance of the check.
        allowance -= 2 * FEASIBILITY_RTOL * total_weight
    violation_scales = max(1 - balance, 0.05) * groups.sizes / 2
    lower_proportions, upper_proportions = fractions * balance, fractions / balance
    yield _ConstraintBlock(
        is_violable=lower_proportions * (total_weight - groups.sizes) > allowance,
        kinds=ConstraintKind.LOWER_BALANCE,
        group_indices=groups.indices,
        proportions=lower_proportions,
        lower_bounds=-allowance,
        upper_bounds=2 * total_weight,  # Never active, but finite, so that the support function is finite.
        max_row_weights=groups.max_row_weights,
        violation_scales=violation_scales,
    )
    yield _ConstraintBlock(
        is_violable=groups.sizes * (1 - upper_proportions) > allowance,
        kinds=ConstraintKind.UPPER_BALANCE,
        group_indices=groups.indices,
        proportions=upper_proportions,
        lower_bounds=-2 * total_weight,
        upper_bounds=allowance,
        max_row_weights=groups.max_row_weights,
        violation_scales=violation_scales,
    )


def _build_size_blocks(groups: _DistinctGroups, targets: Targets, *, is_weighted: bool) -> Iterator[_ConstraintBlock]:
    if not targets.bounds_sizes:
        return
    min_size, max_size = targets.compute_size_bounds(groups.total_weight, is_weighted=is_weighted)
    yield _ConstraintBlock(
        is_violable=np.ones(1, bool),
        kinds=ConstraintKind.SIZE,
        group_indices=NO_GROUP,
        proportions=-1.0,
        lower_bounds=min_size,
        upper_bounds=max_size,
        max_row_weights=float(groups.max_row_weights.max()),
        violation_scales=groups.total_weight / 20,
    )
