"""A complete solve on three scales: a small coreset for the search, a large one, and a few passes over all rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from covafc._backends.base import Backend
from covafc._backends.block_matrix import estimate_row_width
from covafc._fairness.constraints import Constraints
from covafc._solver.alternating import MAX_GINI_IMPURITY, OptimizeResult, optimize_centers, solve_duals_adaptively
from covafc._solver.calibration import calibrate_duals
from covafc._solver.control_variate import correct_with_full_pass
from covafc._solver.coreset import Coreset
from covafc._solver.dual_newton import ANNEALING_FACTOR, anneal_duals
from covafc._solver.hard_lloyd import move_centers_to_means
from covafc._solver.initialization import initialize_centers
from covafc._solver.labeling import OUTLIER_COST_RATIO, Labeler, Labeling
from covafc._solver.multistart import MAX_LOW_DIMENSION, MultistartSearch, create_initial_state, estimate_fair_cost
from covafc._solver.prediction import AssignmentModel, predict_with_totals
from covafc._solver.relaxation import Relaxation
from covafc._solver.sampling import sample_coreset, subsample_coreset
from covafc._solver.state import SolverState
from covafc._utils.arrays import freeze_array, select_per_row
from covafc._utils.progress import ProgressCallback, log_progress
from covafc._utils.typing import BackendLabels, FloatArray

SINGLE_START_ROWS = 4000  # The size of the small coreset.
MULTISTART_ROWS = 8000  # Ranking local optima takes more rows than finding one.
MIN_ROWS_PER_CLUSTER = 60
AUTO_RESTARTS = 4
AUTO_SWAPS = 10
ROWS_PER_CENTER_COORDINATE = 8  # For each iteration under one control variate. More iterations would fit its noise.
REFINEMENT_TOLERANCE_FRACTION = 0.4  # Of the coarse tolerances.


@dataclass(frozen=True, eq=False, kw_only=True)
class SolverOptions:
    """The parameters of `FairKMeans` that control the solver."""

    init: str | FloatArray = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 100
    tol: float = 1e-4
    min_cluster_rows: int = 1
    price_offsets: FloatArray | None = None  # (n_cells, n_clusters): added to the squared distances.
    seed: int
    report_progress: ProgressCallback = log_progress

    @property
    def n_restarts(self) -> int:
        if not isinstance(self.init, str):
            return 0
        return AUTO_RESTARTS if isinstance(self.n_init, str) else self.n_init - 1

    @property
    def n_swaps(self) -> int:
        return AUTO_SWAPS if isinstance(self.init, str) and isinstance(self.n_init, str) else 0

    @property
    def is_multistart(self) -> bool:
        return self.n_restarts + self.n_swaps > 0


@dataclass(frozen=True, eq=False)
class Solution:
    """All values are in the original coordinates."""

    labeling: Labeling
    n_iter: int
    converged: bool


def solve_clustering(backend: Backend, constraints: Constraints, options: SolverOptions) -> Solution:
    """Return centers, duals and feasible labels. The weights of the rows must have a mean of 1."""
    return _Solver(backend, constraints, options).solve_clustering()


def rebalance_labels(
    backend: Backend, constraints: Constraints, model: AssignmentModel, seed: int, report_progress: ProgressCallback
) -> BackendLabels:
    """Return the labels of `predict` if they are feasible, and otherwise minimize distance plus `model.prices`."""
    labels, totals = predict_with_totals(backend, model)
    if constraints.is_satisfied(totals.counts):
        return labels
    # Center the prices of each cell, so that the objective of the predicted labels equals their inertia.
    mean_prices = (model.prices * totals.counts).sum(axis=1) / np.maximum(constraints.cell_statistics.sizes, 1e-300)
    offsets = model.prices - mean_prices[:, None]
    options = SolverOptions(
        init=model.centers, min_cluster_rows=0, price_offsets=offsets, seed=seed, report_progress=report_progress
    )
    return _Solver(backend, constraints, options).solve_fixed_centers(model.centers).labels


class _Solver:
    """The stages of one solve, which share a coreset and a random generator."""

    def __init__(self, backend: Backend, constraints: Constraints, options: SolverOptions) -> None:
        self.backend, self.constraints, self.options = backend, constraints, options
        self.relaxation = Relaxation.from_constraints(constraints)
        self.rng = np.random.default_rng(options.seed)
        options.report_progress(f"Sampling {backend.shape[0]:,} rows")
        self.coreset, self.is_coreset_complete = sample_coreset(
            backend,
            constraints.cell_statistics,
            constraints.n_clusters,
            options.seed,
            is_multistart=options.is_multistart,
        )
        self.coreset_relaxation = self.relaxation.scale_to_sample(self.coreset.expansion_factors)
        self.refinement_tolerances = self.coreset_relaxation.interpolate_tolerances(REFINEMENT_TOLERANCE_FRACTION)

    def solve_clustering(self) -> Solution:
        options, candidates = self.options, self._find_candidates()
        options.report_progress("Optimizing the centers")
        states = (candidate.state.reevaluate_at(source=self.coreset) for candidate in candidates)
        if self.is_coreset_complete and not options.is_multistart:  # Nothing to select or correct: one stage suffices.
            best = self._optimize_centers(_lower_temperature(next(states)), self.refinement_tolerances)
            state = best.state
        else:
            results = [self._optimize_centers(state, self.coreset_relaxation.coarse_tolerances) for state in states]
            best = results[0] if len(results) == 1 else min(results, key=self._estimate_fair_cost)
            state = self._refine_centers(best.state)
        state = self._anneal_duals(state)
        centers = self.coreset.transform.inverse_transform(state.centers)
        labeling = move_centers_to_means(state, self._find_feasible_labels(state, centers), self._relabel_rows)
        labeling = calibrate_duals(self.backend, self.constraints, labeling)
        return Solution(labeling, max(best.n_iter, candidates[0].n_iter), best.converged)

    def solve_fixed_centers(self, centers: FloatArray) -> Labeling:
        state = self._find_candidates()[0].state.reevaluate_at(source=self.coreset)
        if self.is_coreset_complete:
            state = _lower_temperature(state)
        else:
            state = solve_duals_adaptively(state, self.coreset_relaxation.coarse_tolerances)
            state = correct_with_full_pass(_lower_temperature(state), self.coreset, self.backend)
        state = self._anneal_duals(solve_duals_adaptively(state, self.refinement_tolerances))
        return self._find_feasible_labels(state, centers)

    def _initialize_state(self) -> tuple[Coreset, SolverState]:
        """Return the small coreset and the first state on it. Switch to float64 if the centers require it."""
        n_clusters, n_rows = self.constraints.n_clusters, SINGLE_START_ROWS
        if self.options.is_multistart:
            n_rows = max(MULTISTART_ROWS, 2 * n_clusters * estimate_row_width(self.coreset.X))
        n_rows = max(n_rows, MIN_ROWS_PER_CLUSTER * n_clusters)
        small_coreset = subsample_coreset(self.coreset, self.constraints.cell_statistics, n_rows, self.rng)
        centers, cost = initialize_centers(small_coreset, self.options.init, self.rng)
        if self.coreset.requires_float64(centers, cost):
            self.coreset = self.coreset.to_float64()
            return self._initialize_state()
        if cost <= 1e-24 * np.square(centers).sum(axis=1).max():  # The temperature needs a scale at zero cost too.
            cost = 1e-3
        constraints, offsets = self.relaxation.tightened_constraints, self.options.price_offsets
        if offsets is None:
            return small_coreset, create_initial_state(small_coreset, constraints, centers, cost)
        # No center can move to an outlier of a new batch, so its distance must not set the temperature.
        offsets = offsets * self.coreset.transform.scale**2
        cost = _estimate_winsorized_cost(small_coreset, centers, offsets) or cost
        state = create_initial_state(small_coreset, constraints, centers, cost, offsets)
        return small_coreset, replace(state, cost_scale_bounds=(cost, cost))

    def _find_candidates(self) -> list[OptimizeResult]:
        """Return the best local optima on the small coreset."""
        options, (small_coreset, state) = self.options, self._initialize_state()
        relaxation = self.relaxation.scale_to_sample(small_coreset.expansion_factors)
        if not isinstance(options.init, str):  # A high temperature and a small coreset would degrade given centers.
            state = solve_duals_adaptively(state, relaxation.coarse_tolerances)
            return [OptimizeResult(state.lower_temperature(ANNEALING_FACTOR), n_iter=0, converged=True)]
        # In high dimensions most of the cost is noise that no clustering lowers, so optima differ by less.
        tol_factor = min(1, MAX_LOW_DIMENSION / state.centers.shape[1]) ** 0.5 if options.is_multistart else 1
        search = MultistartSearch(
            coreset=small_coreset,
            relaxation=relaxation,
            init=options.init,
            max_iter=options.max_iter,
            tol=3 * options.tol * tol_factor,
            rng=self.rng,
            report_progress=options.report_progress,
        )
        return search.find_candidates(state, options.n_restarts, options.n_swaps)

    def _optimize_centers(self, state: SolverState, tolerances: FloatArray) -> OptimizeResult:
        return optimize_centers(state, tolerances, max_iter=self.options.max_iter, tol=self.options.tol, rng=self.rng)

    def _estimate_fair_cost(self, result: OptimizeResult) -> float:
        return estimate_fair_cost(result.state, self.coreset)

    def _refine_centers(self, state: SolverState) -> SolverState:
        """Optimize again at a lower temperature, with a control variate if the coreset is a sample."""
        max_iter, tol = self.options.max_iter, self.options.tol
        if not self.is_coreset_complete:
            max_iter = min(max_iter, len(self.coreset) // (ROWS_PER_CENTER_COORDINATE * state.centers.size) + 1)
        for stage_tol in (tol / 3, tol / 30) if self.options.is_multistart else (tol,):
            state = _lower_temperature(state)
            if not self.is_coreset_complete:
                state = correct_with_full_pass(state, self.coreset, self.backend)
            state = optimize_centers(state, self.refinement_tolerances, max_iter=max_iter, tol=stage_tol).state
        return state

    @property
    def _annealing_fractions(self) -> tuple[float, ...]:
        """The tolerance fraction of each final temperature. A multistart solve has annealed once more before."""
        return (0.1,) if self.options.is_multistart else (0.4, 0.1)

    def _anneal_duals(self, state: SolverState) -> SolverState:
        if not len(self.constraints):
            return state
        self.options.report_progress("Solving the final prices")
        return anneal_duals(
            state.lower_temperature(ANNEALING_FACTOR), self.coreset_relaxation, self._annealing_fractions
        )

    def _relabel_rows(self, state: SolverState, centers: FloatArray) -> tuple[SolverState, Labeling]:
        """Solve the duals and label the rows again for `centers`, starting from the annealed `state`."""
        temperature = state.temperature * ANNEALING_FACTOR ** len(self._annealing_fractions)
        state = state.reevaluate_at(centers=self.coreset.transform.transform(centers), temperature=temperature)
        state = self._anneal_duals(solve_duals_adaptively(state, self.refinement_tolerances))
        return state, self._find_labels(state, centers, is_required=False)

    def _find_feasible_labels(self, state: SolverState, centers: FloatArray) -> Labeling:
        labeling = self._find_labels(state, centers, is_required=True)
        if labeling.error:
            raise labeling.error
        return labeling

    def _find_labels(self, state: SolverState, centers: FloatArray, *, is_required: bool) -> Labeling:
        self.options.report_progress("Labeling and checking")
        labeler = Labeler(
            backend=self.backend,
            transform=self.coreset.transform,
            constraints=self.constraints,
            relaxation=self.relaxation,
            centers=freeze_array(centers),
            min_cluster_rows=self.options.min_cluster_rows,
            is_required=is_required,
            is_multistart=self.options.is_multistart,
            is_coreset_complete=self.is_coreset_complete,
            seed=self.options.seed,
        )
        return labeler.find_labels(state)


def _estimate_winsorized_cost(coreset: Coreset, centers: FloatArray, prices: FloatArray) -> float:
    """Return the mean distance to the center with the minimum score, with each distance capped."""
    distances, weights = coreset.compute_distances(centers).T, coreset.rows.weights
    distances = select_per_row(distances, (distances + prices[coreset.rows.cells]).argmin(axis=1))
    median = np.quantile(distances, 0.5, weights=weights, method="inverted_cdf")
    return float(np.average(np.minimum(distances, OUTLIER_COST_RATIO * median), weights=weights))


def _lower_temperature(state: SolverState) -> SolverState:
    """A state with a high impurity has been annealed already, to keep its centers apart, so its factor is smaller."""
    return state.lower_temperature(2 if state.gini_impurity > MAX_GINI_IMPURITY / 3 else ANNEALING_FACTOR)
