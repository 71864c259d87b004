"""Single-row moves, with incremental updates of the constraint values and of a weighted penalty."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covafc._fairness.constraints import FEASIBILITY_RTOL, Constraints
from covafc._solver.rounding import FreeRows
from covafc._utils.jit import kernel, subkernel
from covafc._utils.typing import BoolArray, FloatArray, IntArray

NO_CONSTRAINT = -1
VIOLATION_PENALTY_OFFSET = 0.1  # In rows. Without it, no move would violate anything to remove a tiny violation.
MAX_PENALTY_WEIGHT = 1e4


class CandidateMoves(NamedTuple):
    rows: IntArray  # Indices into the free rows.
    clusters: IntArray  # The destination of each.


class ConstraintState(NamedTuple):
    """The constraints under the current labels. `apply_moves` updates `values` and `violations` in place."""

    cell_indptr: IntArray  # With `cell_constraints`, the CSR form of `Constraints.cell_membership`.
    cell_constraints: IntArray
    coefficients: FloatArray  # (n_constraints,): the value that a row of weight 1 outside the group contributes.
    lower_bounds: FloatArray
    upper_bounds: FloatArray
    is_l1: BoolArray
    values: FloatArray  # (n_clusters, n_constraints)
    penalty_weights: FloatArray  # (n_clusters, n_constraints)
    violations: FloatArray  # (n_constraints,)


def create_constraint_state(
    constraints: Constraints, counts: FloatArray, *, allow_boundary: bool = False
) -> ConstraintState:
    """Unless `allow_boundary`, budgets shrink slightly, so that no recount in floating point lands above them."""
    epsilon = FEASIBILITY_RTOL * constraints.total_weight / 2
    budgets = np.maximum(constraints.budgets + (epsilon if allow_boundary else -epsilon), epsilon)
    values = constraints.compute_values(counts)
    return ConstraintState(
        cell_indptr=constraints.cell_membership.indptr,
        cell_constraints=constraints.cell_membership.indices,
        coefficients=-constraints.proportions,
        lower_bounds=constraints.lower_bounds,
        upper_bounds=constraints.upper_bounds,
        is_l1=constraints.is_l1,
        values=np.ascontiguousarray(values.T),
        penalty_weights=np.ones(values.shape[::-1]),
        violations=replace(constraints, budgets=budgets).compute_violations(values),
    )


def double_penalty_weights(state: ConstraintState, constraint: int) -> None:
    """Double the weights of `constraint` in the clusters that violate it, or in all if it bounds an L1 norm."""
    values, weights = state.values[:, constraint], state.penalty_weights
    is_violated = (values < state.lower_bounds[constraint]) | (values > state.upper_bounds[constraint])
    weights[is_violated | state.is_l1[constraint], constraint] *= 2
    if weights[:, constraint].max() > MAX_PENALTY_WEIGHT:
        np.sqrt(weights, out=weights)


@subkernel
def _compute_penalty(violation: float) -> float:
    return violation + VIOLATION_PENALTY_OFFSET if violation > 0 else 0.0


@subkernel
def _evaluate_move(state: ConstraintState, r: int, old: int, new: int, weight: float) -> tuple[float, float]:
    """Return the violation of constraint `r` after a row moves from `old` to `new`, and the change in its penalty."""
    shift, lower, upper = weight * state.coefficients[r], state.lower_bounds[r], state.upper_bounds[r]
    source, target, weights = state.values[old, r], state.values[new, r], state.penalty_weights
    source_before = max(source - upper, lower - source, 0.0)
    source_after = max(source - shift - upper, lower - source + shift, 0.0)
    target_before = max(target - upper, lower - target, 0.0)
    target_after = max(target + shift - upper, lower - target - shift, 0.0)
    violation = state.violations[r] + (source_after - source_before) + (target_after - target_before)
    l1_change = weights[old, r] * (_compute_penalty(violation) - _compute_penalty(state.violations[r]))
    interval_change = weights[old, r] * (_compute_penalty(source_after) - _compute_penalty(source_before))
    interval_change += weights[new, r] * (_compute_penalty(target_after) - _compute_penalty(target_before))
    return violation, l1_change if state.is_l1[r] else interval_change


@kernel
def apply_moves(
    moves: CandidateMoves, constraint: int, rows: FreeRows, spare_rows: IntArray, state: ConstraintState
) -> int:
    """Apply, in order, the moves that help `constraint` and lower the total penalty, until it is satisfied.

    With `NO_CONSTRAINT`, apply those that lower the inertia and do not raise the penalty. `spare_rows` holds the
    number of rows that each cluster may lose. Return the number of moves applied.
    """
    is_descent, n_applied = constraint == NO_CONSTRAINT, 0
    for move in range(len(moves.rows)):
        row, new = moves.rows[move], moves.clusters[move]
        cell, old, weight = rows.cells[row], rows.labels[row], rows.weights[row]
        if old == new or spare_rows[old] <= 0:
            continue
        if is_descent and rows.distances[row, new] >= rows.distances[row, old]:
            continue
        entries = range(state.cell_indptr[cell], state.cell_indptr[cell + 1])
        for entry in entries:  # Until the end of this iteration, the coefficients are those of this row.
            state.coefficients[state.cell_constraints[entry]] += 1
        penalty_change = 0.0
        if is_descent:  # Most such moves violate a constraint on one of the row's groups, so those are checked first.
            for entry in entries:
                penalty_change += _evaluate_move(state, state.cell_constraints[entry], old, new, weight)[1]
            is_accepted = penalty_change <= 0
        else:
            is_accepted = _evaluate_move(state, constraint, old, new, weight)[1] < -1e-9
        if is_accepted:
            for r in range(len(state.violations)):
                penalty_change += _evaluate_move(state, r, old, new, weight)[1]
            is_accepted = penalty_change <= 0 if is_descent else penalty_change < -1e-9
        if is_accepted:
            for r in range(len(state.violations)):
                state.violations[r] = _evaluate_move(state, r, old, new, weight)[0]
                state.values[old, r] -= weight * state.coefficients[r]
                state.values[new, r] += weight * state.coefficients[r]
            spare_rows[old] -= 1
            spare_rows[new] += 1
            rows.labels[row] = new
            n_applied += 1
        for entry in entries:
            state.coefficients[state.cell_constraints[entry]] -= 1
        if not is_descent and state.violations[constraint] <= 0:
            break
    return n_applied
