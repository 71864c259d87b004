"""The covariance penalty `lambda * max over v and beta of sum_m v_m <beta_m, R_m> / n`, and its gradient as prices.

The duals are `Y_m = lambda * v_m * beta_m`. They range over the ball `sum_m max_k |Y_mk| <= lambda`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from covafc._fairness.contingency import CellStatistics
from covafc._fairness.groups import Groups
from covafc._fairness.price_table import PriceTable
from covafc._utils.sparse import sum_member_rows
from covafc._utils.typing import FloatArray


@dataclass(frozen=True, eq=False)
class CovariancePenalty:
    groups: Groups
    cell_statistics: CellStatistics

    @cached_property
    def total_weight(self) -> float:
        return self.cell_statistics.total_weight

    @cached_property
    def group_fractions(self) -> FloatArray:
        return self.groups.membership @ self.cell_statistics.sizes / self.total_weight

    @cached_property
    def _cell_membership(self) -> sparse.csr_array:
        return self.groups.membership.T.tocsr()

    def compute_covariances(self, counts: FloatArray) -> FloatArray:
        """Return the covariances of the group and cluster indicators, which equal the imbalance over n."""
        expected_counts = self.group_fractions[:, None] * np.einsum("ck->k", counts)
        return (sum_member_rows(self.groups.membership, counts) - expected_counts) / self.total_weight

    def compute_gap(self, counts: FloatArray) -> float:
        """Return the paper's CR."""
        return float(np.abs(self.compute_covariances(counts)).sum(axis=1).max())

    def compute_prices(self, duals: FloatArray) -> FloatArray:
        """Return n times the penalty's gradient at a row of each cell."""
        return sum_member_rows(self._cell_membership, duals) - np.einsum("m,mk->k", self.group_fractions, duals)

    def compute_curvatures(self, cell_curvatures: FloatArray) -> FloatArray:
        """Map the diagonal of a Hessian in the prices to the diagonal of that Hessian in the duals, over n."""
        inside, fractions = sum_member_rows(self.groups.membership, cell_curvatures), self.group_fractions[:, None]
        outside = np.maximum(cell_curvatures.sum(axis=0) - inside, 0)
        return ((1 - fractions) ** 2 * inside + fractions**2 * outside) / self.total_weight

    def create_price_table(self, duals: FloatArray, temperature: float) -> PriceTable:
        is_active = duals.any(axis=1)
        base_prices = -self.group_fractions @ duals
        return PriceTable(
            self.groups.cells, self.groups.patterns[is_active], duals[is_active], base_prices, temperature
        )
