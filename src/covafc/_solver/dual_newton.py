"""Maximization of the smoothed dual by damped proximal Newton steps on a working set, with the centers fixed."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covafc._solver.fista import maximize_quadratic_model
from covafc._solver.relaxation import Relaxation
from covafc._solver.state import SolverState
from covafc._utils.jit import kernel
from covafc._utils.typing import FloatArray, IntArray

MAX_ADDED_CONSTRAINTS = 60  # One step adds at most this many to the working set, or half its size if that is more.
MIN_DAMPING = 1e-12
MAX_DAMPING = 1e8
SMALL_CLUSTER_RATIO = 1 / 3  # Of the mean cluster size.
MIN_BALANCE_TOLERANCE_ROWS = 3
ANNEALING_FACTOR = 4  # The ratio of consecutive temperatures.
FINAL_SLACKNESS_RTOL = 5e-4  # `slackness_rtol` once the centers are final.
FINAL_MAX_STEPS = 10  # Newton steps at each temperature once the centers are final.


def solve_duals(
    state: SolverState,
    tolerances: FloatArray,
    *,
    slackness_rtol: float = FINAL_SLACKNESS_RTOL,
    max_steps: int = FINAL_MAX_STEPS,
    tolerance_factor: float = 1,
) -> tuple[SolverState, bool]:
    """Take Newton steps until the optimality conditions hold. Return the state, and whether they do.

    Each violation must be within its tolerance, and the complementary slackness residual within `slackness_rtol` of
    the cost. After the first step, both bounds are multiplied by `tolerance_factor`.
    """
    constraints = state.constraints
    if not len(constraints):
        return state, True
    support, tolerances = constraints.compute_support(state.duals), _scale_balance_tolerances(state, tolerances)
    for step in range(max_steps + 1):
        values = constraints.compute_values(state.statistics.counts)
        relative_violations = constraints.compute_violations(values) / tolerances
        if relative_violations.max() <= (factor := tolerance_factor if step else 1):
            slackness = np.maximum(support - np.einsum("rk,rk->r", state.duals, values), 0).sum()
            if slackness <= factor * slackness_rtol * constraints.total_weight * state.cost_scale:
                return state, True
        if step == max_steps:
            break

        working_set, duals = _select_working_set(state.duals, relative_violations), state.duals.copy()
        duals[working_set] = maximize_quadratic_model(state, working_set, values, tolerances / 10)
        trial, trial_support = state.reevaluate_at(duals=duals), constraints.compute_support(duals)
        smooth_gain, required_damping = _evaluate_step(state, trial)
        gain = smooth_gain - (trial_support - support).sum()
        is_accepted = gain > -1e-12 * constraints.total_weight * state.cost_scale
        damping = np.maximum(2 * required_damping, state.damping / (4 if is_accepted else 1))
        if is_accepted:
            state, support = trial, trial_support
        state = replace(state, damping=np.minimum(np.maximum(damping, MIN_DAMPING), MAX_DAMPING))
    return state, False


def anneal_duals(state: SolverState, relaxation: Relaxation, tolerance_fractions: tuple[float, ...]) -> SolverState:
    """Solve the duals to each fraction of the coarse tolerances in turn, lowering the temperature in between."""
    for stage, fraction in enumerate(tolerance_fractions):
        state = state.lower_temperature(ANNEALING_FACTOR) if stage else state
        state, _ = solve_duals(state, relaxation.interpolate_tolerances(fraction))
    return state


def _scale_balance_tolerances(state: SolverState, tolerances: FloatArray) -> FloatArray:
    """A balance bounds each cluster separately, so its tolerance shrinks with the size of the smallest cluster.

    Otherwise small clusters would be unconstrained until the rounding, and the search would favor such optima.
    """
    constraints, sizes = state.constraints, state.statistics.counts.sum(axis=0)
    factor = min(float(sizes.min() / (SMALL_CLUSTER_RATIO * sizes.mean())), 1.0)
    scaled = np.maximum(factor * tolerances, np.minimum(tolerances, MIN_BALANCE_TOLERANCE_ROWS))
    return np.where(constraints.is_balance, scaled, tolerances)


def _select_working_set(duals: FloatArray, relative_violations: FloatArray) -> IntArray:
    """Return the constraints with nonzero duals and the most violated of the others. Most never become active."""
    is_selected = duals.any(axis=1)
    candidates = np.flatnonzero(~is_selected & (relative_violations > 0))
    if len(candidates) > (max_added := max(MAX_ADDED_CONSTRAINTS, int(is_selected.sum()) // 2)):
        candidates = candidates[np.argsort(-relative_violations[candidates], kind="stable")[:max_added]]
    is_selected[candidates] = True
    return np.flatnonzero(is_selected)


class _DualPoint(NamedTuple):
    """The smooth part of the dual at one point, by cell, and its gradient."""

    soft_minima: FloatArray
    counts: FloatArray


def _evaluate_step(state: SolverState, trial: SolverState) -> tuple[float, FloatArray]:
    """Return the gain in the smooth part of the dual, and the damping that makes each cell's model exact."""
    before, after, price_change = state.statistics, trial.statistics, trial.prices - state.prices
    damping = np.zeros(len(state.damping))
    _subtract_quadratic_terms(price_change, before.hessian_indices, before.hessian_values, state.temperature, damping)
    points = _DualPoint(before.soft_minima, before.counts), _DualPoint(after.soft_minima, after.counts)
    gain = _compute_gain(price_change, *points, state.constraints.cell_statistics.sizes, state.cost_scale, damping)
    return gain, damping


@kernel
def _subtract_quadratic_terms(
    price_change: FloatArray, indices: IntArray, values: FloatArray, temperature: float, residuals: FloatArray
) -> None:
    """Subtract `change' H change / 2` from the residual of each cell, where H is given as an edge list."""
    for edge in range(len(indices)):
        cell = indices[edge, 0]
        difference = price_change[cell, indices[edge, 1]] - price_change[cell, indices[edge, 2]]
        residuals[cell] -= values[edge] * difference * difference / (2 * temperature)


@kernel
def _compute_gain(
    price_change: FloatArray,
    before: _DualPoint,
    after: _DualPoint,
    cell_sizes: FloatArray,
    cost_scale: float,
    damping: FloatArray,
) -> float:
    """Return the gain. On entry `damping` holds the models' quadratic terms, and on exit the required damping."""
    total_gain = 0.0
    for cell in range(len(price_change)):
        max_gain = min_gain = squared_norm = 0.0  # The dual is concave, so its slopes at the two ends bound the gain.
        for k in range(price_change.shape[1]):
            max_gain += before.counts[cell, k] * price_change[cell, k]
            min_gain += after.counts[cell, k] * price_change[cell, k]
            squared_norm += price_change[cell, k] * price_change[cell, k]
        gain = min(max(after.soft_minima[cell] - before.soft_minima[cell], min_gain), max_gain)
        if max_gain - min_gain < 1e-6 * (abs(before.soft_minima[cell]) + cell_sizes[cell] * cost_scale):
            gain = (max_gain + min_gain) / 2  # The difference of the soft minima is below the precision of float32.
        total_gain += gain
        damping_term = cell_sizes[cell] * squared_norm / (2 * cost_scale) + 1e-12 * cost_scale
        damping[cell] = (damping[cell] + max_gain - gain) / damping_term
    return total_gain
