"""From converged duals to hard labels that are checked against the constraints: round, repair and count."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from covafc._backends.base import AffineTransform, Backend
from covafc._backends.block_matrix import DistanceBlockMatrix
from covafc._backends.soft_assignment import SoftAssigner
from covafc._fairness.constraints import Constraints
from covafc._fairness.violations import describe_violation
from covafc._solver.control_variate import OffsetSource, correct_to_totals
from covafc._solver.dual_newton import anneal_duals, solve_duals
from covafc._solver.local_search import LocalSearch
from covafc._solver.prediction import AssignmentModel
from covafc._solver.relaxation import Relaxation
from covafc._solver.repair import MAX_REPAIR_COST_RATIO, RepairProblem, repair_labels
from covafc._solver.rounding import (
    FreeRows,
    RoundingResult,
    round_assignments,
)
from covafc._solver.state import SolverState
from covafc._utils.arrays import argsort_codes
from covafc._utils.formatting import format_count
from covafc._utils.typing import BackendLabels, FloatArray
from covafc.exceptions import TargetNotReached

MAX_ROUNDING_PASSES = 4
MAX_PASSES_FOR_LOWER_COST = 3  # Later passes run only while no feasible labels have been found.
FREE_ROW_GROWTH_FACTOR = 2.5  # From one rounding pass to the next.
REOPTIMIZE_TOLERANCE_FACTOR = 8  # Up to this many fine tolerances, single moves are faster than new duals.
MIN_FREE_ROWS_PER_VIOLATION = 10  # With fewer free rows in a group for each row of violation, a repair is expensive.
OUTLIER_COST_RATIO = 20  # A squared distance above this multiple of the typical one is that of an outlier.
REHEATING_FACTOR = 4  # At the final temperature, the dual of the few free rows is not smooth enough for Newton steps.


@dataclass(frozen=True, eq=False)
class Labeling:
    """Labels for fixed centers. All values are in the original coordinates."""

    centers: FloatArray
    labels: BackendLabels
    duals: FloatArray
    temperature: float
    counts: FloatArray
    predicted_counts: FloatArray  # Of the labels that `predict` derives from `duals` and `temperature`.
    inertia: float
    lower_bound: float  # On the inertia of any feasible labels for the same centers.
    mean_offsets: FloatArray  # (n_clusters, n_features): from each center to the mean of its cluster.
    has_filled_cluster: bool  # Some center attracted fewer than the minimum number of rows.
    error: ValueError | None  # Why the labels are infeasible, if they are.


@dataclass(frozen=True, eq=False)
class _Candidate:
    """The outcome of one rounding pass. `labels` does not include the repair of the free rows yet."""

    labels: BackendLabels
    search: LocalSearch
    duals: FloatArray
    temperature: float
    lower_bound: float
    has_filled_cluster: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Labeler:
    backend: Backend
    transform: AffineTransform
    constraints: Constraints
    relaxation: Relaxation
    centers: FloatArray  # Read-only, in the original coordinates.
    min_cluster_rows: int
    is_required: bool  # No feasible labels are known yet, so expensive searches for them are justified.
    is_multistart: bool
    is_coreset_complete: bool  # The duals were solved on all rows, so a pass cannot correct them.
    seed: int

    def find_labels(self, state: SolverState) -> Labeling:
        """Return the best feasible labels found or, with `Labeling.error` set, the last infeasible ones.

        One pass usually suffices. If the free rows cannot cheaply compensate for the error of the fixed rows, they
        serve as a sample that corrects the duals, and the next pass selects more free rows.
        """
        row_counts, tightened = self.constraints.cell_statistics.row_counts, self.relaxation.tightened_constraints
        best: _Candidate | None = None
        for index in range(MAX_ROUNDING_PASSES):
            model, factor = self._get_assignment_model(state), FREE_ROW_GROWTH_FACTOR**index
            labels, rounding = round_assignments(
                self.backend, row_counts, model, free_row_factor=factor, seed=self.seed
            )
            _round_free_rows(rounding.free_rows, model)
            counts, capacities = rounding.compute_counts(), self._estimate_repair_capacities(rounding.free_rows)
            violations = tightened.compute_violations(tightened.compute_values(counts))
            is_last_pass = index == MAX_ROUNDING_PASSES - 1 or rounding.free_rows.is_exhaustive

            if is_last_pass or self.is_coreset_complete or (violations <= capacities).all():
                candidate = self._repair_labels(labels, rounding, state, violations, is_last_pass=is_last_pass)
                search = candidate.search
                if search.is_feasible(self.constraints) and (best is None or search.inertia < best.search.inertia):
                    best = candidate
                if best is None and is_last_pass:
                    return self._finalize_labels(candidate, self._create_error(search))
                is_cheap = (
                    search.compute_regret(self.constraints.compute_prices(candidate.duals))
                    <= MAX_REPAIR_COST_RATIO * search.inertia
                )
                if best is not None and (is_last_pass or is_cheap or index + 1 >= MAX_PASSES_FOR_LOWER_COST):
                    break
            if not self.is_coreset_complete:
                state = self._correct_duals(state, rounding.free_rows, counts, capacities / 4)
            del labels, rounding  # Free them before the next pass allocates larger ones.
        assert best is not None
        return self._finalize_labels(best, None)

    def _get_assignment_model(self, state: SolverState) -> AssignmentModel:
        squared_scale = self.transform.scale**2
        return AssignmentModel(self.centers, state.prices / squared_scale, state.temperature / squared_scale)

    def _estimate_repair_capacities(self, free_rows: FreeRows) -> FloatArray:
        """Return, for each constraint, the violation that the free rows can repair cheaply."""
        free_weights = np.bincount(free_rows.cells, free_rows.weights, self.constraints.n_cells)
        capacities = self.constraints.sum_over_groups(free_weights) / MIN_FREE_ROWS_PER_VIOLATION
        return np.maximum(capacities, REOPTIMIZE_TOLERANCE_FACTOR * self.relaxation.fine_tolerances)

    def _create_assigner(self, free_rows: FreeRows, weights: FloatArray) -> SoftAssigner:
        shape = self.constraints.n_cells, self.constraints.n_clusters
        order = argsort_codes(free_rows.cells, self.constraints.n_cells)
        matrix = DistanceBlockMatrix(free_rows.distances, order, self.transform)
        return SoftAssigner(matrix, free_rows.cells[order], weights[order], shape, is_reused=True)

    def _correct_duals(
        self, state: SolverState, free_rows: FreeRows, counts: FloatArray, tolerances: FloatArray
    ) -> SolverState:
        """Solve the duals for all rows, with the free rows as a sample and `counts` as its control variate."""
        sample = self._create_assigner(free_rows, free_rows.weights / free_rows.inclusion_probabilities)
        reheated = correct_to_totals(replace(state, temperature=state.temperature * REHEATING_FACTOR), sample, counts)
        return replace(solve_duals(reheated, tolerances)[0], source=state.source, temperature=state.temperature)

    def _reoptimize_free_rows(
        self, rounding: RoundingResult, state: SolverState, violations: FloatArray
    ) -> SolverState:
        """Solve the duals with the other rows fixed. If that lowers the violations, round the free rows again."""
        free_rows, tolerances = rounding.free_rows, self.relaxation.fine_tolerances
        if free_rows.is_exhaustive or (violations <= REOPTIMIZE_TOLERANCE_FACTOR * tolerances).all():
            return state
        source = OffsetSource(self._create_assigner(free_rows, free_rows.weights), rounding.fixed_counts)
        reheated = state.reevaluate_at(source=source, temperature=state.temperature * REHEATING_FACTOR)
        solved = anneal_duals(reheated, self.relaxation, (0.02, 0))
        if (solved.violations / tolerances).max() >= (violations / tolerances).max():
            return state
        _round_free_rows(free_rows, self._get_assignment_model(solved))
        return solved

    def _create_search(self, rounding: RoundingResult, state: SolverState) -> tuple[LocalSearch, float]:
        """Return a search on the objective, and the constant that has been subtracted from it.

        With price offsets, the objective includes them. It then excludes the part of an outlier's distance that no
        label avoids, because the repair's thresholds are fractions of the objective.
        """
        model, rows = self._get_assignment_model(state), rounding.free_rows
        if state.price_offsets is None:
            return LocalSearch(rounding, model, self.min_cluster_rows), 0.0
        squared_scale = self.transform.scale**2
        offsets, max_cost = state.price_offsets / squared_scale, OUTLIER_COST_RATIO * state.cost_scale / squared_scale
        free_excess = np.maximum(rows.distances.min(axis=1) - max_cost, 0)
        fixed_excess = max(rounding.fixed_inertia - float(max_cost * rounding.fixed_counts.sum()), 0.0)
        rounding = replace(
            rounding,
            fixed_inertia=rounding.fixed_inertia - fixed_excess + float((rounding.fixed_counts * offsets).sum()),
            free_rows=rows._replace(distances=rows.distances - free_excess[:, None] + offsets[rows.cells]),
        )
        search = LocalSearch(rounding, replace(model, prices=model.prices - offsets), self.min_cluster_rows)
        return search, fixed_excess + float((free_excess * rows.weights).sum())

    def _repair_labels(
        self,
        labels: BackendLabels,
        rounding: RoundingResult,
        state: SolverState,
        violations: FloatArray,
        *,
        is_last_pass: bool,
    ) -> _Candidate:
        duals = state.duals / self.transform.scale**2
        search, constant = self._create_search(rounding, self._reoptimize_free_rows(rounding, state, violations))
        lower_bound = max(rounding.min_score_sum - constant - float(self.constraints.compute_support(duals).sum()), 0.0)
        has_filled_cluster = bool(search.spare_rows.min() < 0)
        search.fill_small_clusters()
        problem = RepairProblem(
            constraints=self.constraints,
            lower_bound=lower_bound,
            is_last_pass=is_last_pass,
            is_required=self.is_required,
            is_multistart=self.is_multistart,
        )
        repair_labels(search, problem)
        return _Candidate(
            labels, search, duals, state.temperature / self.transform.scale**2, lower_bound, has_filled_cluster
        )

    def _finalize_labels(self, candidate: _Candidate, error: ValueError | None) -> Labeling:
        search, inertia = candidate.search, max(candidate.search.inertia, 0.0)
        is_tight = math.isclose(candidate.lower_bound, inertia, rel_tol=1e-12)  # The same sum, in two orders.
        counts, residuals = search.counts, search.rounding.compute_residuals(self.centers)
        sizes = counts.sum(axis=0)[:, None]
        return Labeling(
            centers=self.centers,
            labels=self.backend.update_labels(candidate.labels, search.rows.indices, search.rows.labels),
            duals=candidate.duals,
            temperature=candidate.temperature,
            counts=counts,
            predicted_counts=search.rounding.predicted_counts,
            inertia=inertia,
            lower_bound=inertia if is_tight else candidate.lower_bound,
            mean_offsets=np.divide(residuals, sizes, out=np.zeros_like(residuals), where=sizes > 0),
            has_filled_cluster=candidate.has_filled_cluster,
            error=error,
        )

    def _create_error(self, search: LocalSearch) -> ValueError:
        if search.spare_rows.min() < 0:
            n_rows = format_count(self.min_cluster_rows, "row")
            return ValueError(
                f"Too few rows have a weight above zero to give each of {len(self.centers)} clusters {n_rows}."
            )
        violation = describe_violation(self.constraints, search.counts)
        return TargetNotReached(
            f"The target was not reached: in the best labels found, {violation}. Loosen it, or use fewer clusters."
        )


def _round_free_rows(free_rows: FreeRows, model: AssignmentModel) -> None:
    free_rows.labels[:] = model.round_rows(free_rows.distances, free_rows.cells, free_rows.weights)
