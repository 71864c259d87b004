"""The solver's iterate: centers, duals, temperature, and the statistics of a soft assignment pass at that point."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from covafc._backends.base import SufficientStatistics
from covafc._fairness.constraints import Constraints
from covafc._utils.arrays import freeze_array
from covafc._utils.typing import FloatArray

INITIAL_DAMPING = 0.3


class StatisticsSource(Protocol):
    """Rows over which a soft assignment pass can run."""

    def compute_statistics(
        self, centers: FloatArray, prices: FloatArray, temperature: float, *, with_sums: bool
    ) -> SufficientStatistics: ...


@dataclass(frozen=True, eq=False)
class SolverState:
    """All values are in transformed coordinates."""

    source: StatisticsSource
    constraints: Constraints
    centers: FloatArray  # Read-only, which lets `source` cache the distances.
    duals: FloatArray  # (n_constraints, n_clusters)
    prices: FloatArray  # (n_cells, n_clusters)
    price_offsets: FloatArray | None  # The constant term of `prices`, which is thereby added to the objective.
    temperature: float
    cost_scale: float  # Tracks the cost. The temperature, the duals and the tolerances are relative to it.
    cost_scale_bounds: tuple[float, float]  # The lower bound keeps `cost_scale` positive where the cost is zero.
    damping: FloatArray  # (n_cells,): the Levenberg-Marquardt damping of the Newton steps.
    statistics: SufficientStatistics

    @classmethod
    def from_centers(
        cls,
        source: StatisticsSource,
        constraints: Constraints,
        centers: FloatArray,
        temperature: float,
        cost: float,
        price_offsets: FloatArray | None = None,
    ) -> SolverState:
        """Return the state with zero duals. `cost` is the unconstrained cost of `centers`."""
        centers = freeze_array(centers)
        prices = np.zeros((constraints.n_cells, len(centers))) if price_offsets is None else price_offsets
        return cls(
            source=source,
            constraints=constraints,
            centers=centers,
            duals=np.zeros((len(constraints), len(centers))),
            prices=prices,
            price_offsets=price_offsets,
            temperature=temperature,
            cost_scale=cost,
            cost_scale_bounds=(1e-4 * min(cost, 1), np.inf),
            damping=np.full(len(prices), INITIAL_DAMPING),
            statistics=source.compute_statistics(centers, prices, temperature, with_sums=False),
        )

    def reevaluate_at(
        self,
        *,
        source: StatisticsSource | None = None,
        centers: FloatArray | None = None,
        duals: FloatArray | None = None,
        temperature: float | None = None,
        cost_scale: float | None = None,
        with_sums: bool = False,
    ) -> SolverState:
        """Return the state with the given fields replaced, and with the prices and statistics that follow."""
        source = self.source if source is None else source
        centers = self.centers if centers is None else freeze_array(centers)
        prices = self.prices if duals is None else self._compute_prices(duals)
        temperature = self.temperature if temperature is None else temperature
        return SolverState(
            source=source,
            constraints=self.constraints,
            centers=centers,
            duals=self.duals if duals is None else duals,
            prices=prices,
            price_offsets=self.price_offsets,
            temperature=temperature,
            cost_scale=self.cost_scale if cost_scale is None else cost_scale,
            cost_scale_bounds=self.cost_scale_bounds,
            damping=self.damping,
            statistics=source.compute_statistics(centers, prices, temperature, with_sums=with_sums),
        )

    def _compute_prices(self, duals: FloatArray) -> FloatArray:
        prices = self.constraints.compute_prices(duals)
        return prices if self.price_offsets is None else prices + self.price_offsets

    def lower_temperature(self, factor: float) -> SolverState:
        return self.reevaluate_at(temperature=self.temperature / factor)

    @property
    def violations(self) -> FloatArray:
        """The violation of each constraint by the soft assignments, in rows."""
        return self.constraints.compute_violations(self.constraints.compute_values(self.statistics.counts))

    @property
    def dual_objective(self) -> float:
        """The smoothed dual objective per row. At optimal duals, it is the objective that the centers minimize."""
        support = self.constraints.compute_support(self.duals).sum()
        return float(self.statistics.soft_minima.sum() - support) / self.constraints.total_weight

    @property
    def cost(self) -> float:
        """An estimate of the mean squared distance, with the entropy approximated from the Gini impurity."""
        statistics, total_weight = self.statistics, self.constraints.total_weight
        free_energy = float(statistics.soft_minima.sum() - (self.prices * statistics.counts).sum()) / total_weight
        return free_energy - self.temperature * math.log1p(-min(self.gini_impurity, 0.999))

    @property
    def gini_impurity(self) -> float:
        """The mean of `1 - |a_i|^2` over the soft assignments `a_i`."""
        return 2 * float(self.statistics.hessian_values.sum()) / self.constraints.total_weight
