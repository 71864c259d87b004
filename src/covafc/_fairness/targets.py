"""The targets that the user sets, and their conversion to budgets and bounds in rows."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from typing import Literal

import numpy as np

from covafc._utils.messages import Message, Parameter
from covafc._utils.typing import FloatArray

DEFAULT_DISPARITY = 0.05
MAX_DEFAULT_BALANCE = 0.8
DEFAULT_BALANCE_ALLOWANCE_ROWS = 5  # Keeps the solver from chasing sampling noise in small counts.
STREAM_ALLOWANCE_ROWS = 2  # In a stream, a larger violation of any constraint is a miss.

type AutoTarget = float | Literal["auto"] | None


@dataclass(frozen=True)
class Targets:
    """The resolved targets. The first five fields are the public parameters, and None disables a target."""

    max_disparity: float | None = None
    max_gap: float | None = None
    min_balance: float | None = None
    min_cluster_size: float | None = None  # An integer is a row count, and a float is a fraction.
    max_cluster_size: float | None = None
    # The rows by which a count may lie outside the range of `min_balance`. None rounds the range outward instead.
    balance_allowance: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None or name == "balance_allowance":
                continue
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if name.endswith("size"):
                is_valid = is_number and value >= 0 and (value <= 1 or isinstance(value, Integral))
                expected = "an integer number of rows, or a fraction such as 0.05"
            else:
                is_valid = is_number and 0 <= value <= 1
                expected = "from 0 to 1, such as 0.05 for 5%, or None"
            if not is_valid:
                raise ValueError(Message(Parameter(name), f" must be {expected}; got {value!r}."))

    @classmethod
    def from_parameters(
        cls,
        max_disparity: AutoTarget = "auto",
        max_gap: float | None = None,
        min_balance: AutoTarget = "auto",
        min_cluster_size: float | None = None,
        max_cluster_size: float | None = None,
    ) -> Targets:
        """Resolve "auto": the default disparity unless `max_gap` is set, and the default balance with any disparity.

        A disparity does not constrain a cluster that holds less than that fraction of the rows, so the balance bounds
        the composition of every cluster. It loosens with the disparity.

        >>> [Targets.from_parameters(disparity).min_balance for disparity in (0.01, 0.05, 0.2, None)]
        [0.8, 0.8, 0.5, None]
        """
        if max_disparity == "auto":
            max_disparity = DEFAULT_DISPARITY if max_gap is None else None
        if min_balance != "auto":
            return cls(max_disparity, max_gap, min_balance, min_cluster_size, max_cluster_size)
        targets = cls(max_disparity, max_gap, None, min_cluster_size, max_cluster_size)
        if max_disparity is None:
            return targets
        balance = min(MAX_DEFAULT_BALANCE, 1 / (1 + 5 * float(max_disparity)))
        return replace(targets, min_balance=balance, balance_allowance=DEFAULT_BALANCE_ALLOWANCE_ROWS)

    def to_parameters(self) -> dict[str, AutoTarget]:
        """Return the public parameters that resolve to these targets."""
        parameters = asdict(self)
        return parameters if parameters.pop("balance_allowance") is None else parameters | {"min_balance": "auto"}

    def drop_row_count_bounds(self) -> Targets:
        """Return the targets without size bounds in rows, which describe only the training table."""
        return replace(
            self,
            min_cluster_size=None if isinstance(self.min_cluster_size, Integral) else self.min_cluster_size,
            max_cluster_size=None if isinstance(self.max_cluster_size, Integral) else self.max_cluster_size,
        )

    @property
    def bounds_imbalance(self) -> bool:
        return self.max_disparity is not None or self.max_gap is not None

    @property
    def bounds_sizes(self) -> bool:
        return self.min_cluster_size is not None or self.max_cluster_size is not None

    @property
    def requires_attributes(self) -> bool:
        return self.bounds_imbalance or bool(self.min_balance)

    @staticmethod
    def compute_min_budgets(max_row_weights: FloatArray, n_clusters: int) -> FloatArray:
        """Return one row for each cluster. Rows are indivisible, so `max_disparity` never demands less imbalance."""
        return n_clusters * max_row_weights

    def compute_budgets(
        self, group_sizes: FloatArray, min_budgets: FloatArray | float, total_weight: float
    ) -> FloatArray:
        """Return the maximum L1 imbalance of each group, in rows. It is infinite without a disparity or gap target."""
        budgets = np.full(len(group_sizes), np.inf)
        if self.max_disparity is not None:
            budgets = np.maximum(2 * self.max_disparity * group_sizes, min_budgets)
        if self.max_gap is not None:
            budgets = np.minimum(budgets, self.max_gap * total_weight)
        return budgets

    def get_balance_allowance(self, *, is_overlapping: bool) -> float:
        """Return the rows by which a count may lie outside the exact range of `min_balance`."""
        if self.balance_allowance is not None:
            return float(self.balance_allowance)
        # An integer count is at least floor(x) exactly when it exceeds x - 1, so rounding allows just under one row.
        return (2 if is_overlapping else 1) * (1 - 1e-7)

    def compute_size_bounds(self, total_weight: float, *, is_weighted: bool) -> tuple[float, float]:
        """Return the minimum and maximum size of a cluster, in rows."""
        bounds = []
        for name, default, round_inward in (
            ("min_cluster_size", 0.0, math.ceil),
            ("max_cluster_size", 1.0, math.floor),
        ):
            size = default if (value := getattr(self, name)) is None else value
            if isinstance(size, Integral) and is_weighted:
                problem = " is a row count, but with weights the size of a cluster is its total weight."
                raise ValueError(Message(Parameter(name, size), problem, " Pass a fraction instead, such as 0.05."))
            if not isinstance(size, Integral):
                size = size * total_weight if is_weighted else round_inward(round(size * total_weight, 6))
            bounds.append(float(size))
        return bounds[0], bounds[1]

    def check_size_feasibility(self, total_weight: float, n_clusters: int, *, is_weighted: bool) -> None:
        """Raise if no labels with `n_clusters` clusters can satisfy the size bounds."""
        min_size, max_size = self.compute_size_bounds(total_weight, is_weighted=is_weighted)
        if min_size * n_clusters > total_weight * (1 + 1e-12):
            name, size, relation, hint = "min_cluster_size", min_size, "requires at least", "Lower it, or use fewer"
        elif max_size * n_clusters < total_weight * (1 - 1e-12):
            name, size, relation, hint = "max_cluster_size", max_size, "holds at most", "Raise it, or use more"
        else:
            return
        if is_weighted:
            amount = f"{size * n_clusters / total_weight:.2%} of the total weight"
        else:
            amount = f"{size * n_clusters:,.0f} rows, but the data has {total_weight:,.0f}"
        bound, clusters = Parameter(name, getattr(self, name)), Parameter("n_clusters", n_clusters)
        raise ValueError(Message(bound, " is infeasible: ", clusters, f" {relation} {amount}. {hint} clusters."))


def compute_max_l1_imbalance(group_sizes: FloatArray, total_weight: float) -> FloatArray:
    """Return the L1 imbalance of groups that share no cluster with other rows. No labels exceed such a budget."""
    return 2 * group_sizes * (1 - group_sizes / total_weight)
