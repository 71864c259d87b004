"""The default optimizer: the duals accumulate the covariances, and each assignment is a function of the duals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import attrgetter, methodcaller

import numpy as np

from covafc._backends.base import SufficientStatistics
from covafc._backends.local import LocalBackend
from covafc._penalty_solver.dual_ascent import DualAscent, Iterate
from covafc._penalty_solver.initialization import Initialization
from covafc._penalty_solver.labeling import (
    assign_rows,
    compute_label_distances,
    compute_label_means,
    fill_empty_clusters,
)
from covafc._penalty_solver.options import PenaltyOptions, Solution
from covafc._solver.control_variate import OffsetSource
from covafc._solver.hard_lloyd import MEAN_INERTIA_RTOL
from covafc._solver.initialization import MIN_TEMPERATURE
from covafc._solver.rounding import AssignmentModel
from covafc._utils.arrays import freeze_array
from covafc._utils.typing import FloatArray

TEMPERATURE_RATIO = 0.1  # The first temperature, as a fraction of the cost scale.
MAX_GINI_IMPURITY = 0.25  # Above this, centers merge in high dimensions, where distances concentrate.
ANNEALING_FACTOR = 3
OVER_RELAXATION_FACTOR = 1.5  # Lloyd's steps undershoot.
MAX_DUAL_STEPS = 60  # Before each update of the centers.
MAX_FINAL_DUAL_STEPS = 400
MAX_CANDIDATES = 3  # Optima that are reoptimized on the large coreset, because the small one may misrank them.
RELOCATION_ITERATIONS = 10  # An empty cluster is relocated in this many iterations at the start of a search.
MAX_CHANGED_FRACTION = 0.003  # Of the distinct rows: those on which `predict` may differ from the labels.
MAX_LABELING_ITER = 10
MAX_FINAL_CORRECTIONS = 4
MAX_CORRECTED_GAP = 0.003  # The coreset estimates a change of the counts up to this gap accurately enough.
MAX_ITER_NO_IMPROVEMENT = 5  # Inexact duals make the centers oscillate.


@dataclass(frozen=True)
class Stage:
    """The stopping criteria at one temperature."""

    gap_tolerance: float
    center_rtol: float  # The decrease of the cost by an update of the centers, relative to the cost scale.


SEARCH_STAGE = Stage(5e-3, 3e-4)
SELECTION_STAGE = Stage(1.5e-3, 3e-5)
REFINEMENT_STAGES = Stage(5e-4, 5e-6), Stage(3e-4, 3e-6)


@dataclass(frozen=True, eq=False)
class _Run:
    """The last iterate that descends from one start, and the loss before each update of its centers."""

    iterate: Iterate
    losses: list[float]
    objective: float = np.inf  # Ranks the runs.


@dataclass(frozen=True, eq=False)
class AveragingOptimizer:
    backend: LocalBackend
    ascent: DualAscent
    initialization: Initialization
    options: PenaltyOptions

    def minimize_loss(self) -> Solution:
        """Optimize each start on the small coreset, and the best on the large one at decreasing temperatures."""
        runs = sorted(map(self._search_from, self.initialization.starts), key=attrgetter("objective"))
        runs = [self._refine_run(run, SELECTION_STAGE, is_corrected=False) for run in runs[:MAX_CANDIDATES]]
        run = min(runs, key=attrgetter("objective"))
        for stage in REFINEMENT_STAGES:
            run = self._refine_run(run, stage, is_corrected=True)
        return self._label_rows(run)

    def solve_fixed_centers(self, centers: FloatArray) -> FloatArray:
        """Return the optimal duals for `centers` on the large coreset."""
        temperature = TEMPERATURE_RATIO * self.ascent.cost_scale
        iterate = self.ascent.create_iterate(self.initialization.coreset, centers, temperature)
        for stage in (SELECTION_STAGE, *REFINEMENT_STAGES):
            iterate = replace(iterate, temperature=iterate.temperature / ANNEALING_FACTOR)
            iterate = self.ascent.reevaluate_iterate(iterate)
            iterate, _ = self.ascent.solve_duals(iterate, stage.gap_tolerance, MAX_DUAL_STEPS)
        return iterate.duals

    def _label_rows(self, run: _Run) -> Solution:
        """Round to labels, and return centers that are their means and with which `predict` reproduces them.

        The exact means can reassign many rows between nearby centers. The centers that gave the labels then replace
        them if they cost nearly the same, and otherwise the labeling is repeated at the means.
        """
        iterate, transform = run.iterate, self.initialization.coreset.transform
        for _ in range(MAX_LABELING_ITER):
            iterate = self._solve_on_all_rows(iterate)
            prices, squared_scale = self.ascent.penalty.compute_prices(iterate.duals), transform.scale**2
            centers = freeze_array(transform.inverse_transform(iterate.centers))
            model = AssignmentModel(centers, prices / squared_scale, iterate.temperature / squared_scale)
            assignments, labels = assign_rows(self.backend, model)
            fill_empty_clusters(self.backend, labels, centers)
            means = compute_label_means(self.backend, labels, centers)
            solution = Solution(
                alpha=self.ascent.alpha,
                centers=means,
                duals=iterate.duals,
                temperature=model.temperature,
                assignments=assignments,
                labels=labels,
                losses=run.losses,
            )
            if self._estimate_changed_fraction(centers, means, prices) <= MAX_CHANGED_FRACTION:
                break
            weights = self.backend.gather_weights()
            excess = np.square(means - centers).sum(axis=1)[labels] @ weights
            if excess <= MEAN_INERTIA_RTOL * (compute_label_distances(self.backend, means, labels) @ weights):
                return replace(solution, centers=centers.copy())
            iterate = self.ascent.reevaluate_iterate(replace(iterate, centers=transform.transform(means)))
        return solution

    def _solve_on_all_rows(self, iterate: Iterate) -> Iterate:
        """Solve the duals, and correct the coreset again while the previous correction was inaccurate."""
        for _ in range(MAX_FINAL_CORRECTIONS):
            corrected = self._correct_with_full_pass(iterate)
            iterate, _ = self.ascent.solve_duals(corrected, REFINEMENT_STAGES[-1].gap_tolerance, MAX_FINAL_DUAL_STEPS)
            count_changes = iterate.statistics.counts - corrected.statistics.counts
            if self.ascent.penalty.compute_gap(count_changes) <= MAX_CORRECTED_GAP:
                break
        return iterate

    def _estimate_changed_fraction(self, centers: FloatArray, new_centers: FloatArray, prices: FloatArray) -> float:
        """Return the fraction of the coreset's rows, which are distinct, whose best cluster changes."""
        coreset = self.initialization.coreset
        before, after = (
            (coreset.compute_distances(coreset.transform.transform(points)) + prices[coreset.rows.cells].T).argmin(0)
            for points in (centers, new_centers)
        )
        return float((before != after).mean())

    def _search_from(self, centers: FloatArray) -> _Run:
        temperature = TEMPERATURE_RATIO * self.ascent.cost_scale
        iterate = self.ascent.create_iterate(self.initialization.small_coreset, centers, temperature)
        return self._optimize_centers(_Run(iterate, []), SEARCH_STAGE)

    def _refine_run(self, run: _Run, stage: Stage, *, is_corrected: bool) -> _Run:
        """Continue on the large coreset at the next lower temperature."""
        temperature = run.iterate.temperature / ANNEALING_FACTOR
        iterate = replace(run.iterate, source=self.initialization.coreset, temperature=temperature)
        iterate = self.ascent.reevaluate_iterate(iterate)
        iterate = self._correct_with_full_pass(iterate) if is_corrected else iterate
        return self._optimize_centers(_Run(iterate, run.losses), stage)

    def _correct_with_full_pass(self, iterate: Iterate) -> Iterate:
        """Return `iterate` on the large coreset, with a control variate that reproduces the totals of all rows."""
        if self.initialization.is_coreset_complete:
            return iterate
        coreset, prices = self.initialization.coreset, self.ascent.penalty.compute_prices(iterate.duals)
        compute = methodcaller("compute_statistics", coreset.transform, iterate.centers, prices, iterate.temperature)
        exact = self.backend.map_reduce(compute, SufficientStatistics.from_batches)
        estimate = coreset.compute_statistics(iterate.centers, prices, iterate.temperature, with_sums=True)
        assert exact.feature_sums is not None and estimate.feature_sums is not None
        source = OffsetSource(coreset, exact.counts - estimate.counts, exact.feature_sums - estimate.feature_sums)
        statistics = source.shift_statistics(estimate, prices, exact.counts, exact.feature_sums)
        return replace(iterate, source=source, statistics=statistics)

    def _optimize_centers(self, run: _Run, stage: Stage) -> _Run:
        """Alternate between solving the duals and moving the centers toward their means."""
        ascent, iterate, losses, is_search = self.ascent, run.iterate, list(run.losses), stage is SEARCH_STAGE
        tolerance, best_objective, n_stalled, n_unsolved = stage.center_rtol * ascent.cost_scale, np.inf, 0, 0
        for index in range(self.options.max_iter):
            iterate, is_solved = ascent.solve_duals(iterate, stage.gap_tolerance, MAX_DUAL_STEPS)
            losses.append(ascent.compute_loss(iterate))
            if is_search and self._is_too_soft(iterate):
                iterate = ascent.reevaluate_iterate(replace(iterate, temperature=iterate.temperature / 2))
                best_objective = np.inf
                continue
            if not is_solved:  # The objective is then too low to compare with later ones.
                best_objective, n_unsolved = np.inf, n_unsolved + 1
            elif (objective := ascent.compute_objective(iterate)) < best_objective - tolerance:
                best_objective, n_stalled = objective, 0
            else:
                n_stalled += 1
            if max(n_stalled, n_unsolved) > MAX_ITER_NO_IMPROVEMENT:
                break
            can_relocate = is_search and index < RELOCATION_ITERATIONS
            steps, decrease = self._compute_center_steps(iterate, relocate_empty=can_relocate)
            factor = OVER_RELAXATION_FACTOR if is_solved and decrease > tolerance and not can_relocate else 1
            iterate = ascent.reevaluate_iterate(replace(iterate, centers=iterate.centers + factor * steps))
            if decrease <= tolerance:
                break
        gap = ascent.penalty.compute_gap(iterate.statistics.counts)
        self.options.report_progress(f"Iteration {len(losses)}: soft gap {gap:.4f}")
        hard = ascent.reevaluate_iterate(replace(iterate, temperature=MIN_TEMPERATURE))
        return _Run(iterate, losses, ascent.compute_objective(hard))

    def _compute_center_steps(self, iterate: Iterate, *, relocate_empty: bool) -> tuple[FloatArray, float]:
        """Return the offsets from the centers to their means, and the decrease of the cost by that update."""
        if iterate.statistics.feature_sums is None:
            iterate = self.ascent.reevaluate_iterate(iterate, with_sums=True)
        sums, sizes = iterate.statistics.feature_sums, iterate.statistics.counts.sum(axis=0)
        assert sums is not None
        means = self.initialization.compute_means(iterate.centers, sums, sizes, relocate_empty=relocate_empty)
        steps = means - iterate.centers
        return steps, float(np.einsum("k,kf,kf->", sizes.clip(1), steps, steps)) / self.ascent.penalty.total_weight

    def _is_too_soft(self, iterate: Iterate) -> bool:
        min_temperature = TEMPERATURE_RATIO * self.ascent.cost_scale / iterate.centers.shape[1]
        return iterate.gini_impurity > MAX_GINI_IMPURITY and iterate.temperature > min_temperature
