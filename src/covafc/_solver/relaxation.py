"""The continuous relaxation: constraints that are tightened to leave a margin for rounding, and their tolerances."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from covafc._fairness.constraints import ConstraintKind, Constraints
from covafc._utils.typing import FloatArray

# For each cluster after the second. A margin with two clusters would deny a single outlier its own cluster.
ROUNDING_MARGIN_ROWS = 0.25
BALANCE_MARGIN_ROWS = 1.0  # Of the allowance of the default balance.


@dataclass(frozen=True, eq=False)
class Relaxation:
    tightened_constraints: Constraints
    coarse_tolerances: FloatArray  # The accepted violation in rows while the centers move.
    fine_tolerances: FloatArray  # The accepted violation in rows before rounding.

    @classmethod
    def from_constraints(cls, constraints: Constraints) -> Relaxation:
        n_clusters, max_row_weights = constraints.n_clusters, np.maximum(constraints.max_row_weights, 1e-9)
        row_weights = np.minimum(max_row_weights, 2)  # The weights have a mean of 1.
        margins = np.minimum(ROUNDING_MARGIN_ROWS * (n_clusters - 2) * row_weights, constraints.budgets / 2)
        tightened = constraints.limit_balance_allowance(_compute_soft_allowance(constraints, max_row_weights))
        return cls(
            tightened_constraints=replace(tightened, budgets=constraints.budgets - np.maximum(margins, 0)),
            coarse_tolerances=np.maximum(0.05 * constraints.violation_scales, n_clusters * row_weights / 2),
            fine_tolerances=n_clusters * row_weights / 8,
        )

    def scale_to_sample(self, expansion_factors: FloatArray) -> Relaxation:
        """Widen the tolerances to the weight of a sampled row. A more accurate solution would fit sampling noise."""
        constraints = self.tightened_constraints
        sizes = constraints.cell_statistics.sizes
        sampled_sizes = constraints.sum_over_groups(sizes / expansion_factors.clip(1))
        fine_tolerances = self.fine_tolerances * constraints.sum_over_groups(sizes) / sampled_sizes
        return Relaxation(constraints, np.maximum(self.coarse_tolerances, 4 * fine_tolerances), fine_tolerances)

    def interpolate_tolerances(self, fraction: float) -> FloatArray:
        """Return `fraction` of the coarse tolerances, but at least the fine tolerances."""
        return np.maximum(fraction * self.coarse_tolerances, self.fine_tolerances)


def _compute_soft_allowance(constraints: Constraints, max_row_weights: FloatArray) -> FloatArray:
    """Return the rows by which a soft count may lie outside the exact range of a balance constraint."""
    is_lower, is_size = constraints.kinds == ConstraintKind.LOWER_BALANCE, constraints.kinds == ConstraintKind.SIZE
    statistics = constraints.cell_statistics
    if constraints.targets.balance_allowance is not None:
        return (constraints.targets.balance_allowance - BALANCE_MARGIN_ROWS) * max_row_weights
    if not statistics.is_weighted and (constraints.lower_bounds == constraints.upper_bounds)[is_size].any():
        # With a fixed cluster size, the integer to which each end of the range rounds is known.
        ends = np.round(constraints.proportions * constraints.lower_bounds[is_size], 9)
        return np.where(is_lower, ends - np.floor(ends), np.ceil(ends) - ends) + 0.01
    # A group with fewer rows than clusters needs no fractional assignment, so a narrow range would only add cost.
    is_tiny = constraints.membership @ statistics.sizes < constraints.n_clusters * max_row_weights
    allowance = np.where(is_lower, -constraints.lower_bounds, constraints.upper_bounds)
    return np.where(is_tiny, 0.95 * allowance, np.maximum(allowance - max_row_weights, 0) / 2 + 0.3 * max_row_weights)
