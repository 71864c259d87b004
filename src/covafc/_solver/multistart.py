"""The search among local optima by restarts and center swaps. Optima differ by more than the constraints cost."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from covafc._fairness.constraints import Constraints
from covafc._solver.alternating import TEMPERATURE_RATIO, OptimizeResult, move_centers, optimize_centers
from covafc._solver.coreset import Coreset
from covafc._solver.initialization import MIN_TEMPERATURE, initialize_centers, sample_next_center
from covafc._solver.relaxation import Relaxation
from covafc._solver.state import SolverState
from covafc._utils.progress import ProgressCallback
from covafc._utils.typing import FloatArray

MAX_CANDIDATES = 3  # Optima that are reoptimized on the large coreset, because the small one may misrank them.
MAX_LOW_DIMENSION = 16  # With more features, distances concentrate, and swaps and tolerances are adjusted.


def create_initial_state(
    coreset: Coreset,
    constraints: Constraints,
    centers: FloatArray,
    cost: float,
    price_offsets: FloatArray | None = None,
) -> SolverState:
    """Return the state with zero duals at `centers`, whose unconstrained cost is `cost`."""
    temperature = TEMPERATURE_RATIO * cost if len(constraints) else MIN_TEMPERATURE
    return SolverState.from_centers(coreset, constraints, centers, temperature, cost, price_offsets)


@dataclass(frozen=True, eq=False, kw_only=True)
class MultistartSearch:
    coreset: Coreset
    relaxation: Relaxation
    init: str
    max_iter: int
    tol: float
    rng: np.random.Generator
    report_progress: ProgressCallback

    def find_candidates(self, first_state: SolverState, n_restarts: int, n_swaps: int) -> list[OptimizeResult]:
        """Return up to MAX_CANDIDATES distinct local optima, in ascending order of estimated cost."""
        first = self._optimize_centers(first_state)
        candidates, n_trials = [(estimate_fair_cost(first.state, self.coreset), first)], n_restarts + n_swaps
        for trial in range(n_trials):
            self.report_progress(f"Searching: start {trial + 2} of {n_trials + 1}")
            best = candidates[0][1].state
            result = self._optimize_centers(
                self._restart_centers(best) if trial < n_restarts else self._swap_center(best)
            )
            candidates.append((estimate_fair_cost(result.state, self.coreset), result))
            candidates = _drop_duplicate_optima(sorted(candidates, key=lambda candidate: candidate[0]))
        return [result for _, result in candidates]

    def _optimize_centers(self, state: SolverState) -> OptimizeResult:
        tolerances = self.relaxation.coarse_tolerances
        return optimize_centers(state, tolerances, max_iter=self.max_iter, tol=self.tol, rng=self.rng)

    def _restart_centers(self, best: SolverState) -> SolverState:
        centers, cost = initialize_centers(self.coreset, self.init, self.rng)
        return create_initial_state(self.coreset, best.constraints, centers, max(cost, 1e-3 * best.cost_scale))

    def _swap_center(self, state: SolverState) -> SolverState:
        """Move one of the centers with the lowest removal cost to a k-means++ draw."""
        rows, row_indices = self.coreset.rows, np.arange(len(self.coreset))
        distances = self.coreset.compute_distances(state.centers)
        scores = distances + state.prices.T.astype(distances.dtype).take(rows.cells, axis=1)
        labels = scores.argmin(axis=0)
        min_scores = scores[labels, row_indices]
        scores[labels, row_indices] = np.inf
        removal_costs = np.bincount(labels, rows.weights * (scores.min(axis=0) - min_scores), len(scores))
        cluster = np.argsort(removal_costs, kind="stable")[min(self.rng.geometric(0.35), len(removal_costs)) - 1]

        centers, duals, min_distances = state.centers.copy(), state.duals.copy(), distances.min(axis=0)
        if centers.shape[1] > MAX_LOW_DIMENSION:  # All rows are about equally far, so favor the costliest cluster.
            costs = np.bincount(labels, rows.weights * min_distances)
            min_distances = min_distances * ((costs / (costs.max() or 1)) ** 4)[labels].astype(min_distances.dtype)
        point = sample_next_center(self.coreset, min_distances, 2, self.rng)[0]
        nearest = np.square(centers - point).sum(axis=1).argmin()
        # In high dimensions a center on a row attracts no other row, so it moves only part of the way there.
        centers[cluster] = centers[nearest] + min(1, MAX_LOW_DIMENSION / len(point)) * (point - centers[nearest])
        duals[:, cluster] = duals[:, nearest]
        return move_centers(state, centers, duals)


def estimate_fair_cost(state: SolverState, coreset: Coreset) -> float:
    """Estimate the cost of the best feasible labels for `state.centers` from the dual at zero temperature.

    That lower bound is looser for softer assignments, so a term that grows with the impurity is added.
    """
    statistics = coreset.compute_statistics(
        state.centers, state.prices, MIN_TEMPERATURE, with_sums=False, with_hessian=False
    )
    support = state.constraints.compute_support(state.duals).sum()
    lower_bound = float(statistics.soft_minima.sum() - support) / state.constraints.total_weight
    return lower_bound + state.temperature * state.gini_impurity**2


def _drop_duplicate_optima(candidates: list[tuple[float, OptimizeResult]]) -> list[tuple[float, OptimizeResult]]:
    distinct: list[tuple[float, OptimizeResult]] = []
    for cost, result in candidates:
        if len(distinct) < MAX_CANDIDATES and not any(_is_same_optimum(result.state, o.state) for _, o in distinct):
            distinct.append((cost, result))
    return distinct


def _is_same_optimum(state: SolverState, other: SolverState) -> bool:
    """Return whether the centers of `state` are close to centers of `other`, on average over the rows."""
    sizes = state.statistics.counts.sum(axis=0)
    distances = [((other.centers - center) ** 2).sum(axis=1).min() for center in state.centers]
    return bool(np.average(distances, weights=sizes) < 0.03 * state.cost_scale)
