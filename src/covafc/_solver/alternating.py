"""Alternating optimization: solve the duals, move the centers toward their means, and repeat."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from covafc._solver.dual_newton import solve_duals
from covafc._solver.state import SolverState
from covafc._utils.typing import BoolArray, FloatArray, IntArray

TEMPERATURE_RATIO = 0.1  # The initial temperature, as a fraction of the cost.
COST_GROWTH_FACTOR = 1.3  # The temperature is rescaled when the cost has grown by this factor, or has halved.
MAX_GINI_IMPURITY = 0.3  # Above this, centers merge in high dimensions, where distances concentrate.
MAX_NEWTON_STEPS = 48  # Before each update of the centers.
NEWTON_STEPS_PER_TEMPERATURE = 8
SLACKNESS_RTOL = 1e-3
INEXACT_TOLERANCE_FACTOR = 3  # Suffices after one Newton step, because the next iteration takes another.
MAX_RELOCATIONS = 4  # Of empty or merged clusters. The repair fills a cluster that keeps emptying.
MAX_ITER_NO_IMPROVEMENT = 4  # Inexact duals make the centers oscillate, so `tol` alone may never stop the loop.
OVER_RELAXATION_FACTOR = 1.6  # Lloyd's steps undershoot, and any factor below 2 still lowers the cost.
MAX_SIZE_GROWTH_FACTOR = 1.3
MAX_OBJECTIVE_DROP_RATIO = 0.02
DUAL_REDUCTIONS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1)  # The fractions that successive trials remove.


@dataclass(frozen=True, eq=False)
class OptimizeResult:
    state: SolverState
    n_iter: int
    converged: bool


def optimize_centers(
    state: SolverState, tolerances: FloatArray, *, max_iter: int, tol: float, rng: np.random.Generator | None = None
) -> OptimizeResult:
    """Iterate until an update would lower the cost by less than the fraction `tol`.

    With `rng`, empty and merged clusters are relocated.
    """
    objectives: list[float] = []
    n_relocations_left = MAX_RELOCATIONS if rng is not None else 0
    for n_iter in range(1, max_iter + 1):
        previous_temperature = state.temperature
        state = solve_duals_adaptively(state, tolerances)  # Center updates on unconverged duals diverge.
        is_comparable = state.temperature == previous_temperature
        objectives = [*(objectives[-MAX_ITER_NO_IMPROVEMENT:] if is_comparable else []), state.dual_objective]
        if state.statistics.feature_sums is None:
            state = state.reevaluate_at(with_sums=True)
        sums, sizes = state.statistics.feature_sums, state.statistics.counts.sum(axis=0)
        assert sums is not None
        means = np.divide(sums, sizes[:, None], out=state.centers.copy(), where=sizes[:, None] > 1e-6)
        steps = means - state.centers
        decrease = np.einsum("k,kf,kf->", sizes, steps, steps) / (state.constraints.total_weight * state.cost_scale)
        converged = decrease <= tol or _has_stalled(objectives, tol, state.cost_scale)

        is_unused = sizes < 0.1 * state.constraints.light_row_weight
        if converged and n_relocations_left:
            is_unused |= _find_merged_centers(means, state.cost_scale)
        if rng is not None and n_relocations_left and n_iter < max_iter and is_unused.any():
            state = _relocate_clusters(state, means, np.where(is_unused, 0, sizes), np.flatnonzero(is_unused), rng)
            n_relocations_left, objectives = n_relocations_left - 1, []
        elif converged:
            return OptimizeResult(
                solve_duals_adaptively(move_centers(state, means, state.duals), tolerances), n_iter, True
            )
        else:
            factor = OVER_RELAXATION_FACTOR if 1 < n_iter < max_iter else 1
            state = move_centers(state, state.centers + factor * steps, state.duals)
    return OptimizeResult(solve_duals_adaptively(state, tolerances), max_iter, False)


def move_centers(state: SolverState, centers: FloatArray, duals: FloatArray) -> SolverState:
    """Return the state at `centers`, with `duals` as a warm start that is scaled down where it overshoots.

    To balance a cluster of outliers, its prices nearly cancel its distance to the other rows. If its center moves
    toward them, it attracts all of them, and Newton steps recover slowly. A line search on its duals is much faster.
    """
    moved = state.reevaluate_at(centers=centers, duals=duals)
    max_sizes = MAX_SIZE_GROWTH_FACTOR * state.statistics.counts.sum(axis=0)
    for reduction in DUAL_REDUCTIONS:
        is_overshot = (moved.statistics.counts.sum(axis=0) > max_sizes) & moved.duals.any(axis=0)
        if (
            not is_overshot.any()
            or state.dual_objective - moved.dual_objective < MAX_OBJECTIVE_DROP_RATIO * state.cost_scale
        ):
            break
        trial = moved.reevaluate_at(duals=moved.duals * (1 - reduction * is_overshot))
        if trial.dual_objective <= moved.dual_objective:
            break
        moved = trial
    return moved


def solve_duals_adaptively(state: SolverState, tolerances: FloatArray) -> SolverState:
    """Solve the duals, and keep the temperature proportional to the resulting cost.

    A temperature that is too low needs many short Newton steps, and one that is too high merges centers.
    """
    min_temperature_ratio = 0.15 / state.centers.shape[1]
    for _ in range(MAX_NEWTON_STEPS // NEWTON_STEPS_PER_TEMPERATURE):
        state, converged = solve_duals(
            state,
            tolerances,
            slackness_rtol=SLACKNESS_RTOL,
            max_steps=NEWTON_STEPS_PER_TEMPERATURE,
            tolerance_factor=INEXACT_TOLERANCE_FACTOR,
        )
        min_cost, max_cost = state.cost_scale_bounds
        cost = min(max(state.cost, state.cost_scale / 30, min_cost), max_cost)
        can_anneal = state.temperature > min_temperature_ratio * state.cost_scale
        if cost > COST_GROWTH_FACTOR * state.cost_scale or (converged and cost < state.cost_scale / 2):
            state = state.reevaluate_at(temperature=state.temperature * cost / state.cost_scale, cost_scale=cost)
        elif converged and can_anneal and state.gini_impurity > MAX_GINI_IMPURITY:
            state = state.lower_temperature(2)
        elif converged:
            break
    return state


def _has_stalled(objectives: list[float], tol: float, cost_scale: float) -> bool:
    if len(objectives) <= MAX_ITER_NO_IMPROVEMENT:
        return False
    return objectives[0] - min(objectives[1:]) < MAX_ITER_NO_IMPROVEMENT * tol * cost_scale


def _find_merged_centers(centers: FloatArray, cost_scale: float) -> BoolArray:
    """Mark centers that coincide with an earlier one. They split their rows equally, so no update separates them."""
    return np.tril(cdist(centers, centers, "sqeuclidean") < 1e-3 * cost_scale, -1).any(axis=1)


def _relocate_clusters(
    state: SolverState, centers: FloatArray, sizes: FloatArray, clusters: IntArray, rng: np.random.Generator
) -> SolverState:
    """Make each of `clusters` a perturbed copy of the largest cluster. Modifies `centers` and `sizes`."""
    duals = state.duals.copy()
    noise_scale = 0.3 * np.sqrt(state.cost_scale / centers.shape[1])
    for cluster in clusters:
        largest = sizes.argmax()
        centers[cluster] = centers[largest] + noise_scale * rng.normal(size=centers.shape[1])
        duals[:, cluster] = duals[:, largest]
        sizes[cluster] = sizes[largest] = sizes[largest] / 2
    return state.reevaluate_at(centers=centers, duals=duals)
