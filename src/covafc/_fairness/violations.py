"""Violated constraints, in the user's terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covafc._fairness.constraints import FEASIBILITY_RTOL, ConstraintKind, Constraints, compute_interval_distance
from covafc._fairness.contingency import ContingencyTable
from covafc._fairness.encoding import format_level
from covafc._utils.typing import FloatArray, Level


@dataclass(frozen=True)
class Skew:
    """The representation of a group in a cluster.

    Attributes
    ----------
    cluster : hashable
        The label of the cluster.
    group : str
        The name of the group.
    cluster_fraction : float
        The fraction of the cluster that belongs to the group.
    population_fraction : float
        The fraction of all rows that belongs to the group.
    """

    cluster: Level
    group: str
    cluster_fraction: float
    population_fraction: float

    @classmethod
    def from_table(cls, table: ContingencyTable, group: int, cluster: int, label: Level) -> Skew:
        """Read one entry of `table`. An empty cluster has the composition of the population."""
        population_fraction = float(table.group_sizes[group] / table.total_weight)
        size = table.cluster_sizes[cluster]
        cluster_fraction = float(table.group_counts[group, cluster] / size) if size > 0 else population_fraction
        return cls(label, table.groups.get_name(group), cluster_fraction, population_fraction)

    @property
    def ratio(self) -> float:
        """The observed count divided by the proportional count, which `min_balance` bounds."""
        return self.cluster_fraction / self.population_fraction

    def __str__(self) -> str:
        label = format_level(self.cluster)
        return describe_ratio(label, self.group, self.ratio, self.cluster_fraction, self.population_fraction)


def describe_ratio(cluster: str, group: str, ratio: float, cluster_fraction: float, population_fraction: float) -> str:
    """Return a clause about the representation of `group` in `cluster`. The values may be rounded separately."""
    return (
        f"cluster {cluster} holds {ratio:.3g} times its proportional count of the group {group} "
        f"({cluster_fraction:.1%} of the cluster, {population_fraction:.1%} of all rows)"
    )


def describe_violation(constraints: Constraints, counts: FloatArray, clusters: Sequence[Level] | None = None) -> str:
    """Name the constraint that `counts` violate most, with the value reached.

    `clusters` holds the label of each column of `counts`. By default, a cluster is named by its index.
    """
    all_values, total_weight = constraints.compute_values(counts), constraints.total_weight
    worst = int(constraints.compute_violations(all_values).argmax())
    values, lower, upper = all_values[worst], constraints.lower_bounds[worst], constraints.upper_bounds[worst]
    cluster = int(compute_interval_distance(values, lower, upper).argmax())
    label = cluster if clusters is None else clusters[cluster]
    if constraints.kinds[worst] == ConstraintKind.SIZE:
        size, minimum, maximum = (f"{size / total_weight:.4%}" for size in (values[cluster], lower, upper))
        return f"cluster {format_level(label)} holds {size} of the data, outside the range from {minimum} to {maximum}"
    table, group = (
        ContingencyTable(constraints.groups, constraints.cell_statistics, counts),
        constraints.group_indices[worst],
    )
    if constraints.is_balance[worst]:
        return str(Skew.from_table(table, group, cluster, label))
    reached, allowed = (
        f"a gap of {imbalance / total_weight:.4g} (a disparity of {imbalance / (2 * table.group_sizes[group]):.4g})"
        for imbalance in (np.abs(values).sum(), constraints.budgets[worst])
    )
    return f"the group {table.groups.get_name(group)} has {reached}, and the target allows {allowed}"


def compute_balance_violations(constraints: Constraints, counts: FloatArray) -> FloatArray:
    """Return the rows by which each count lies outside the balance and its allowance, as (n_groups, n_clusters)."""
    distances = compute_interval_distance(
        constraints.compute_values(counts), constraints.lower_bounds[:, None], constraints.upper_bounds[:, None]
    )
    is_violated = constraints.is_balance & (distances.sum(axis=1) > FEASIBILITY_RTOL * constraints.total_weight)
    violations = np.zeros((len(constraints.groups), constraints.n_clusters))
    if not is_violated.any():
        return violations
    np.add.at(violations, constraints.group_indices[is_violated], distances[is_violated])
    return violations[constraints.groups.find_representatives()]
