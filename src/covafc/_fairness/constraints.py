"""Every target as bounds on linear functions of the contingency table.

A constraint has a group and a proportion. Its value in a cluster is the group's count there, minus the proportion times
the cluster's size. Its duals, one for each cluster, contribute to the prices through the transpose of the same map.

| kind | proportion | bound on the values |
| --- | --- | --- |
| L1 imbalance | the group's fraction of the population | their L1 norm is at most the budget |
| lower balance | that fraction times `min_balance` | each is at least minus the allowance |
| upper balance | that fraction over `min_balance` | each is at most the allowance |
| size | -1, with no group | each is between the minimum and the maximum size |
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy import sparse

from covafc._fairness.contingency import CellStatistics
from covafc._fairness.groups import Groups
from covafc._fairness.targets import Targets
from covafc._utils.sparse import sum_member_rows
from covafc._utils.typing import BoolArray, FloatArray, IntArray

FEASIBILITY_RTOL = 1e-11  # Relative to the total weight: float64 summation error, with a wide margin.
NO_GROUP = -1  # The group index of the size constraint.


class ConstraintKind(IntEnum):
    L1_IMBALANCE = 0
    LOWER_BALANCE = 1
    UPPER_BALANCE = 2
    SIZE = 3


@dataclass(frozen=True, eq=False)
class Constraints:
    """The constraints that some labels could violate. Each array has shape (n_constraints,)."""

    targets: Targets
    groups: Groups
    cell_statistics: CellStatistics
    n_clusters: int
    membership: sparse.csr_array  # (n_constraints, n_cells), binary.
    kinds: IntArray
    group_indices: IntArray
    proportions: FloatArray
    budgets: FloatArray  # Zero unless the kind is L1_IMBALANCE.
    lower_bounds: FloatArray  # Zero if the kind is L1_IMBALANCE.
    upper_bounds: FloatArray  # Likewise.
    max_row_weights: FloatArray  # Of the constraint's group.
    violation_scales: FloatArray  # In rows: the magnitude against which a violation is large or small.

    def __len__(self) -> int:
        return len(self.kinds)

    @property
    def n_cells(self) -> int:
        return len(self.groups.cells)

    @cached_property
    def total_weight(self) -> float:
        return self.cell_statistics.total_weight

    @cached_property
    def light_row_weight(self) -> float:
        """The smallest positive `max_weights` of any cell, and at most the mean weight of 1."""
        max_weights = self.cell_statistics.max_weights
        return min(float(max_weights[max_weights > 0].min()), 1.0)

    @cached_property
    def is_l1(self) -> BoolArray:
        return self.kinds == ConstraintKind.L1_IMBALANCE

    @cached_property
    def is_balance(self) -> BoolArray:
        return (self.kinds == ConstraintKind.LOWER_BALANCE) | (self.kinds == ConstraintKind.UPPER_BALANCE)

    @cached_property
    def cell_membership(self) -> sparse.csr_array:
        """(n_cells, n_constraints): the transpose of `membership`."""
        return self.membership.T.tocsr()

    def sum_over_groups(self, cell_values: FloatArray) -> FloatArray:
        """Sum `cell_values` over each constraint's group, or over all cells for the size constraint."""
        return np.where(self.group_indices == NO_GROUP, cell_values.sum(), self.membership @ cell_values)

    def compute_values(self, counts: FloatArray) -> FloatArray:
        """Map counts (n_cells, n_clusters) to constraint values (n_constraints, n_clusters)."""
        return sum_member_rows(self.membership, counts) - self.proportions[:, None] * np.einsum("ck->k", counts)

    def compute_base_prices(self, duals: FloatArray) -> FloatArray:
        """Return the term of the prices, of shape (n_clusters,), that is common to all cells."""
        return -np.einsum("r,rk->k", self.proportions, duals)

    def compute_prices(self, duals: FloatArray) -> FloatArray:
        """Map duals (n_constraints, n_clusters) to prices (n_cells, n_clusters): the adjoint of `compute_values`."""
        return sum_member_rows(self.cell_membership, duals) + self.compute_base_prices(duals)

    def compute_violations(self, values: FloatArray) -> FloatArray:
        """Return the violation of each constraint in rows. It is zero or negative if the constraint is satisfied."""
        distances = compute_interval_distance(values, self.lower_bounds[:, None], self.upper_bounds[:, None])
        return distances.sum(axis=1) - self.budgets

    def is_satisfied(self, counts: FloatArray) -> bool:
        violations = self.compute_violations(self.compute_values(counts))
        return not (violations > FEASIBILITY_RTOL * self.total_weight).any()

    def compute_support(self, duals: FloatArray) -> FloatArray:
        """Return each constraint's support function: the maximum of `duals . values` over its feasible values."""
        bounds = np.where(duals > 0, self.upper_bounds[:, None], self.lower_bounds[:, None])
        return self.budgets * np.abs(duals).max(axis=1) + (bounds * duals).sum(axis=1)

    def limit_balance_allowance(self, allowance: FloatArray | float) -> Constraints:
        """Return constraints that let a count lie at most `allowance` rows outside the exact range of the balance."""
        is_lower, is_upper = self.kinds == ConstraintKind.LOWER_BALANCE, self.kinds == ConstraintKind.UPPER_BALANCE
        return replace(
            self,
            lower_bounds=np.where(is_lower, np.maximum(self.lower_bounds, -allowance), self.lower_bounds),
            upper_bounds=np.where(is_upper, np.minimum(self.upper_bounds, allowance), self.upper_bounds),
        )


def compute_interval_distance(values: FloatArray, lower: FloatArray | float, upper: FloatArray | float) -> FloatArray:
    """Return the elementwise distance from `values` to the interval from `lower` to `upper`."""
    return np.maximum(np.maximum(values - upper, lower - values), 0)
