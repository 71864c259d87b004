"""The published schedule: projected gradient steps on the assignments, each after an update of `beta` and `v`."""

from __future__ import annotations

import numpy as np

from covafc._backends.base import AffineTransform
from covafc._backends.local import LocalBackend
from covafc._backends.numba_backend import NumbaBackend
from covafc._penalty_solver.base import Assignments
from covafc._penalty_solver.initialization import Initialization
from covafc._penalty_solver.labeling import compute_label_means, fill_empty_clusters
from covafc._penalty_solver.numba_update import NumbaAssignments
from covafc._penalty_solver.options import PenaltyOptions, PublishedSchedule, Solution
from covafc._penalty_solver.penalty import CovariancePenalty
from covafc._penalty_solver.projections import project_to_simplex
from covafc._solver.initialization import run_lloyd
from covafc._utils.typing import FloatArray

MAX_PRICE_STEP = 0.05  # The limit of lambda times the inner step. Above it, the sign flips keep cells fractional.
# A shorter step admits a larger lambda only up to this multiple of the mean squared norm, which suffices to mix two
# separated clusters. With still shorter steps, the arg max would stay at the K-means labels.
MAX_ALPHA_NORM_RATIO = 4
CANCELLATION_RTOL = 1e-4  # Relative to the worst group's covariances; well above the error of float32 counts.
PROGRESS_INTERVAL_ITERATIONS = 10


class PublishedOptimizer:
    """All values are in the coreset's coordinates."""

    def __init__(
        self,
        backend: LocalBackend,
        penalty: CovariancePenalty,
        initialization: Initialization,
        options: PenaltyOptions,
        schedule: PublishedSchedule,
    ) -> None:
        self.backend, coreset = backend, initialization.coreset
        self.penalty, self.initialization, self.options, self.schedule = penalty, initialization, options, schedule
        self.assignments = _create_assignments(backend, coreset.transform, (coreset.n_cells, coreset.n_clusters))
        self.alpha = options.alpha * coreset.transform.scale**2
        self.step_size = schedule.step_size / schedule.n_inner_steps / initialization.cost_scale
        if not schedule.is_hard and self.alpha * self.step_size > MAX_PRICE_STEP:
            mean_squared_norm = float(np.average(coreset.rows.squared_norms, weights=coreset.rows.weights))
            max_alpha = max(MAX_PRICE_STEP / self.step_size, MAX_ALPHA_NORM_RATIO * mean_squared_norm)
            self.alpha = min(self.alpha, max_alpha)
            self.step_size = MAX_PRICE_STEP / self.alpha
        self.group_weights = np.full(len(penalty.groups), 1 / len(penalty.groups))

    def minimize_loss(self) -> Solution:
        """Start from the best K-means solution. With hard assignments, return the iterate with the minimum loss."""
        initialization, max_iter, centers = self.initialization, self.options.max_iter, self.initialization.starts[0]
        if isinstance(self.options.init, str):
            centers, _ = run_lloyd(initialization.coreset, centers)
        prices: FloatArray = np.zeros((initialization.coreset.n_cells, len(centers)))
        counts = self._assign_to_best_clusters(centers, prices)
        totals, losses = self.assignments.compute_totals(), []
        best = self._compute_loss(totals.inertia, counts), centers, prices
        for index in range(max_iter):
            sums, sizes = totals.feature_sums, counts.sum(axis=0)
            centers = initialization.compute_means(centers, sums, sizes, relocate_empty=index < max_iter / 2)
            if self.schedule.is_hard:
                prices = self._update_prices(counts)
                counts = self._assign_to_best_clusters(centers, prices)
            else:
                counts = self._take_inner_steps(centers, counts)
            totals = self.assignments.compute_totals()
            losses.append(self._compute_loss(totals.inertia, counts))
            best = min(best, (losses[-1], centers, prices), key=lambda candidate: candidate[0])
            if (index + 1) % PROGRESS_INTERVAL_ITERATIONS == 0:
                gap = self.penalty.compute_gap(counts)
                self.options.report_progress(f"Iteration {index + 1} of {max_iter}: soft gap {gap:.4f}")
        if self.schedule.is_hard:
            _, centers, prices = best
            self._assign_to_best_clusters(centers, prices)
        assignments = self.assignments.to_numpy()
        labels = assignments.argmax(axis=1).astype(np.int32)
        centers = initialization.coreset.transform.inverse_transform(centers)
        fill_empty_clusters(self.backend, labels, centers)
        means = compute_label_means(self.backend, labels, centers)
        return Solution(
            alpha=self.alpha,
            centers=means,
            duals=None,
            temperature=0.0,
            assignments=assignments,
            labels=labels,
            losses=losses,
        )

    def _assign_to_best_clusters(self, centers: FloatArray, prices: FloatArray) -> FloatArray:
        self.assignments.set_centers(centers)
        return self.assignments.update_rows(prices, np.inf)

    def _take_inner_steps(self, centers: FloatArray, counts: FloatArray) -> FloatArray:
        """Run the assignment steps of one iteration, and return the new counts."""
        self.assignments.set_centers(centers)
        for _ in range(self.schedule.n_inner_steps):
            counts = self.assignments.update_rows(self._update_prices(counts), self.step_size)
        return counts

    def _update_prices(self, counts: FloatArray) -> FloatArray:
        """Set `beta` to the signs of the covariances, take an ascent step on `v`, and return the resulting prices."""
        covariances, weight_step_size = self.penalty.compute_covariances(counts), self.schedule.weight_step_size
        worst = np.abs(covariances).sum(axis=1).argmax()
        if weight_step_size == np.inf:
            self.group_weights = (np.arange(len(covariances)) == worst).astype(float)
        signs = np.sign(covariances if self.schedule.has_group_signs else self._mix_covariances(covariances, worst))
        if weight_step_size < np.inf:
            gradient = (signs * covariances).sum(axis=1)
            self.group_weights = project_to_simplex(self.group_weights + weight_step_size * gradient)
        return self.penalty.compute_prices(self.alpha * self.group_weights[:, None] * signs)

    def _mix_covariances(self, covariances: FloatArray, worst: np.intp) -> FloatArray:
        mixture = np.einsum("m,mk->k", self.group_weights, covariances)
        # Under uniform weights, as at the start, the groups cancel. Any signs are then optimal, but zeros would stall.
        is_canceled = np.abs(mixture).max() <= CANCELLATION_RTOL * np.abs(covariances[worst]).max()
        return covariances[worst] if is_canceled else mixture

    def _compute_loss(self, inertia: float, counts: FloatArray) -> float:
        return inertia / self.penalty.total_weight + self.alpha * self.penalty.compute_gap(counts)


def _create_assignments(backend: LocalBackend, transform: AffineTransform, shape: tuple[int, int]) -> Assignments:
    if isinstance(backend, NumbaBackend):
        return NumbaAssignments(backend, transform, shape)
    from covafc._penalty_solver.torch_update import TorchAssignments  # PyTorch is an optional dependency.

    return TorchAssignments(backend, transform, shape)
