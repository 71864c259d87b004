"""Maximization of the smoothed dual with the centers fixed, by the spectral projected gradient method."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from covafc._backends.base import SufficientStatistics
from covafc._fairness.contingency import count_rows
from covafc._penalty_solver.penalty import CovariancePenalty
from covafc._penalty_solver.projections import project_duals
from covafc._solver.state import StatisticsSource
from covafc._utils.arrays import freeze_array
from covafc._utils.typing import FloatArray

DAMPING = 0.3  # The assumed fraction of a cluster's rows that a price as large as its separation would move.
MIN_FRACTION = 1e-3  # Smaller groups and clusters are damped as if they had this fraction of the rows.
LINE_SEARCH_MEMORY = 5  # A step must improve on the worst of this many previous objectives.
PRECONDITIONER_INTERVAL = 5  # In steps.
FLOAT32_RTOL = 1e-6
MAX_STEP_GROWTH = 3
MIN_CURVATURE_FACTOR = 0.05


@dataclass(frozen=True, eq=False)
class Iterate:
    """A point, and the statistics of the assignments `softmax(-(distances + prices) / temperature)` there."""

    source: StatisticsSource
    centers: FloatArray  # Read-only, which lets `source` cache the distances.
    duals: FloatArray
    temperature: float
    statistics: SufficientStatistics
    curvature_factor: float = 2.0  # The curvature along the last step, over its diagonal estimate.

    @property
    def gini_impurity(self) -> float:
        """The mean of `1 - |a_i|^2` over the assignments `a_i`."""
        return 2 * float(self.statistics.hessian_values.sum() / self.statistics.counts.sum())


@dataclass(frozen=True, eq=False, kw_only=True)
class DualAscent:
    """All values are in the coreset's coordinates."""

    penalty: CovariancePenalty
    alpha: float
    cost_scale: float
    min_gap: float  # A smaller gap is not rewarded, which bounds the duals at any `alpha`.

    def create_iterate(self, source: StatisticsSource, centers: FloatArray, temperature: float) -> Iterate:
        """Return the iterate with zero duals."""
        centers, duals = freeze_array(centers), np.zeros((len(self.penalty.groups), len(centers)))
        prices = self.penalty.compute_prices(duals)
        statistics = source.compute_statistics(centers, prices, temperature, with_sums=False)
        return Iterate(source, centers, duals, temperature, statistics)

    def reevaluate_iterate(self, iterate: Iterate, *, with_sums: bool = False) -> Iterate:
        """Recompute the statistics, after another field was replaced."""
        centers, prices = freeze_array(iterate.centers), self.penalty.compute_prices(iterate.duals)
        statistics = iterate.source.compute_statistics(centers, prices, iterate.temperature, with_sums=with_sums)
        return replace(iterate, centers=centers, statistics=statistics)

    def solve_duals(self, iterate: Iterate, tolerance: float, max_steps: int) -> tuple[Iterate, bool]:
        """Take steps until each group's optimality residual is within `tolerance`, and report whether they converged.

        The line search is not monotone, so after `max_steps` the iterate with the smallest residual is returned.
        """
        covariances = self.penalty.compute_covariances(iterate.statistics.counts)
        diagonal, objectives = self._estimate_diagonal(iterate), [0.0]
        best, best_residual = iterate, np.inf
        for index in range(1, max_steps + 1):
            weights = iterate.curvature_factor * diagonal
            duals = project_duals(iterate.duals + covariances / weights, weights, self.alpha, self.min_gap)
            step = duals - iterate.duals
            if (residual := np.abs(weights * step).sum(axis=1).max()) <= tolerance:
                return iterate, True
            if residual < best_residual:
                best, best_residual = iterate, residual
            trial = self.reevaluate_iterate(replace(iterate, duals=duals))
            trial_covariances = self.penalty.compute_covariances(trial.statistics.counts)
            slopes = float((trial_covariances * step).sum()), float((covariances * step).sum())
            overshoot = (slopes[1] - slopes[0]) / float((weights * step * step).sum())
            objective = objectives[-1] + self._compute_gain(iterate, trial, slopes)
            if objective >= min(objectives[-LINE_SEARCH_MEMORY:]):
                iterate, covariances, growth = trial, trial_covariances, max(overshoot, 1 / MAX_STEP_GROWTH)
                objectives.append(objective)
            else:
                growth = max(overshoot, 2)
            iterate = replace(iterate, curvature_factor=max(iterate.curvature_factor * growth, MIN_CURVATURE_FACTOR))
            if index % PRECONDITIONER_INTERVAL == 0:
                diagonal = self._estimate_diagonal(iterate)
        return best, False

    def compute_objective(self, iterate: Iterate) -> float:
        """Return the smoothed dual objective. At optimal duals, it is the loss that the centers minimize."""
        return float(iterate.statistics.soft_minima.sum()) / self.penalty.total_weight - self._compute_support(iterate)

    def compute_loss(self, iterate: Iterate) -> float:
        """Return the paper's loss, less the temperature times the mean entropy of the assignments."""
        penalty, statistics = self.penalty, iterate.statistics
        free_energy = statistics.soft_minima.sum() - (penalty.compute_prices(iterate.duals) * statistics.counts).sum()
        return float(free_energy) / penalty.total_weight + self.alpha * penalty.compute_gap(statistics.counts)

    def _compute_support(self, iterate: Iterate) -> float:
        return self.min_gap * float(np.abs(iterate.duals).max(axis=1).sum())

    def _compute_gain(self, iterate: Iterate, trial: Iterate, slopes: tuple[float, float]) -> float:
        """Return the change in the objective. It is concave, so its `slopes` bound the error of float32 sums."""
        cell_changes = trial.statistics.soft_minima - iterate.statistics.soft_minima
        change = float(cell_changes.sum()) / self.penalty.total_weight
        if slopes[1] - slopes[0] < FLOAT32_RTOL * self.cost_scale:
            change = sum(slopes) / 2
        return min(max(change, slopes[0]), slopes[1]) - self._compute_support(trial) + self._compute_support(iterate)

    def _estimate_diagonal(self, iterate: Iterate) -> FloatArray:
        """Return the damped diagonal of the dual's Hessian: the Jacobi preconditioner."""
        statistics, shape = iterate.statistics, iterate.statistics.counts.shape
        cells, first, second = statistics.hessian_indices.T
        edge_values = statistics.hessian_values
        variances = count_rows(cells, first, edge_values, shape) + count_rows(cells, second, edge_values, shape)
        # A cluster of outliers is small and isolated. Its duals must grow far before any row moves.
        separations = cdist(iterate.centers, iterate.centers, "sqeuclidean") + np.diag(np.full(shape[1], np.inf))
        cluster_fractions = np.maximum(statistics.counts.sum(axis=0) / self.penalty.total_weight, MIN_FRACTION)
        densities = cluster_fractions / separations.min(axis=1).clip(self.cost_scale, 1e12 * self.cost_scale)
        fractions = self.penalty.group_fractions
        damping = DAMPING * np.outer(np.maximum(fractions * (1 - fractions), MIN_FRACTION), densities)
        return self.penalty.compute_curvatures(variances / iterate.temperature) + damping
