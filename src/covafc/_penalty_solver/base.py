"""The interface between the published schedule and the soft assignments of all rows, which each backend stores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from covafc._utils.typing import FloatArray


@dataclass(frozen=True, eq=False)
class AssignmentTotals:
    """Weighted sums over the assignments."""

    inertia: float  # With respect to the current centers.
    feature_sums: FloatArray  # (n_clusters, n_features)

    def __add__(self, other: AssignmentTotals) -> AssignmentTotals:
        return AssignmentTotals(self.inertia + other.inertia, self.feature_sums + other.feature_sums)


class Assignments(Protocol):
    """One point of the probability simplex for each row. The first update must have an infinite `step_size`."""

    def set_centers(self, centers: FloatArray) -> None:
        """Compute the distances that the following updates use."""

    def update_rows(self, prices: FloatArray, step_size: float) -> FloatArray:
        """Replace each row's `a` by the simplex projection of `a - step_size * (distances + prices)`.

        An infinite `step_size` gives one-hot rows. Return the new counts, of shape (n_cells, n_clusters).
        """

    def compute_totals(self) -> AssignmentTotals: ...

    def to_numpy(self) -> FloatArray:
        """Return the assignments, of shape (n_rows, n_clusters)."""
