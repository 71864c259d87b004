"""The assignment update in PyTorch. The assignments stay on the device, and only small tables are transferred."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from covafc._backends.base import AffineTransform
from covafc._backends.local import LocalBackend
from covafc._backends.torch_backend import (
    MAX_ONE_HOT_CELLS,
    accumulate_by_cell,
    compute_squared_distances,
    iterate_blocks,
)
from covafc._penalty_solver.base import AssignmentTotals
from covafc._utils.typing import FloatArray


class TorchAssignments:
    """All arithmetic is in float64, as in the PyTorch backend."""

    def __init__(self, backend: LocalBackend, transform: AffineTransform, shape: tuple[int, int]) -> None:
        """`shape` is (n_cells, n_clusters)."""
        self.copy_to_device = partial(torch.tensor, device=backend.X.device)
        self.X, self.origin, self.scale = backend.X, self.copy_to_device(transform.origin), transform.scale
        self.cells = self.copy_to_device(backend.cells).long()
        self.weights = self.copy_to_device(backend.gather_weights()[:, None])
        self.n_clusters = shape[1]
        self.assignments, self.distances = (self.origin.new_zeros(backend.shape[0], shape[1]) for _ in range(2))
        self.blocks = [block for block, _ in self._iterate_blocks()]

    def set_centers(self, centers: FloatArray) -> None:
        device_centers = self.copy_to_device(centers)
        for block, rows in self._iterate_blocks():
            self.distances[block] = compute_squared_distances(rows, device_centers)

    def update_rows(self, prices: FloatArray, step_size: float) -> FloatArray:
        device_prices = self.copy_to_device(prices)
        counts = torch.zeros_like(device_prices)
        for block in self.blocks:
            cells, assignments = self.cells[block], self.assignments[block]
            gradient = device_prices[cells].add_(self.distances[block])
            if step_size == np.inf:
                assignments.zero_().scatter_(1, gradient.argmin(1, keepdim=True), 1.0)
            else:
                _project_to_simplex(assignments.sub_(gradient, alpha=step_size))
            accumulate_by_cell(counts, cells, assignments * self.weights[block])
        return counts.cpu().numpy()

    def compute_totals(self) -> AssignmentTotals:
        inertia, feature_sums = self.origin.new_zeros(()), self.origin.new_zeros(self.n_clusters, len(self.origin))
        for block, rows in self._iterate_blocks():
            weighted_assignments = self.assignments[block] * self.weights[block]
            inertia += (self.distances[block] * weighted_assignments).sum()
            feature_sums.addmm_(weighted_assignments.T, rows)
        return AssignmentTotals(inertia.item(), feature_sums.cpu().numpy())

    def to_numpy(self) -> FloatArray:
        return self.assignments.cpu().numpy()

    def _iterate_blocks(self) -> Iterator[tuple[slice, torch.Tensor]]:
        return iterate_blocks(self.X, self.origin, self.scale, max(self.n_clusters, MAX_ONE_HOT_CELLS))


def _project_to_simplex(points: torch.Tensor) -> None:
    """Project each row in place. Sorting, unlike an iterative method, needs no synchronization with the host."""
    points -= points.amax(1, keepdim=True)
    ranks = torch.arange(1, points.shape[1] + 1, device=points.device)
    thresholds = points.sort(1, descending=True).values.cumsum_(1).sub_(1).div_(ranks)
    points.sub_(thresholds.amax(1, keepdim=True)).clamp_(min=0)
