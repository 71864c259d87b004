"""Comparison of a contingency table with targets and with random labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from covafc._audit.counting import build_contingency_table, check_attributes_given
from covafc._audit.formatting import MAX_PLOTTED_GROUPS, build_group_frame, format_audit_html, format_audit_text
from covafc._audit.null_distribution import NullDistribution
from covafc._audit.scope import Scope, compute_scope, find_informative_groups
from covafc._audit.summary import AuditSummary, Coverage, Status, StreamHistory
from covafc._fairness.constraint_builder import build_constraints
from covafc._fairness.constraints import FEASIBILITY_RTOL, Constraints
from covafc._fairness.contingency import ContingencyTable
from covafc._fairness.encoding import check_attributes_present
from covafc._fairness.targets import AutoTarget, Targets, compute_max_l1_imbalance
from covafc._fairness.violations import Skew, compute_balance_violations, describe_violation
from covafc._utils.typing import BoolArray, FloatArray, IntArray, Labels, Level, SampleWeight, SensitiveFeatures

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DISPARITY_ATOL = 1e-9  # A disparity that equals its critical value up to rounding error is not flagged.
MIN_BUDGET_FRACTION = 1e-9  # Of the total weight. It replaces a budget of zero as a divisor.


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The distribution of each group over the clusters, compared with targets and with random labels.

    `covafc.audit` returns it, and a fitted model has one as `audit_`. It prints as a summary. Results are computed on
    first access. Arrays over the groups have the row order of `to_frame`. With sample weights, sizes and budgets are
    sums of weights.

    Attributes
    ----------
    table : ContingencyTable
        The counts of each group in each cluster.
    clusters : tuple
        The label of each column of `table`.
    targets : Targets
        The targets that the labels are compared with.
    history : StreamHistory or None
        For the audit of an `OnlineAssigner`: `n_misses` and `max_violation` over all prefixes of the stream.

    Examples
    --------
    >>> result = audit([0, 0, 0, 1] * 10 + [0, 1, 1, 1] * 10, sensitive_features={"sex": ["F"] * 40 + ["M"] * 40})
    >>> result.to_frame()[["group", "size", "disparity", "status"]]
       group  size  disparity status
    0  sex=F    40       0.25   held
    1  sex=M    40       0.25   held
    """

    table: ContingencyTable
    clusters: tuple[Level, ...]
    targets: Targets
    history: StreamHistory | None = None

    @property
    def gap(self) -> float:
        """The largest gap of any group: its L1 imbalance divided by the total weight."""
        return float(self.table.gaps.max())

    @property
    def disparity(self) -> float:
        """The largest disparity of the groups for which the target is enforced, or NaN if there is none."""
        return np.nan if (group := self.find_worst_group()) is None else float(self.table.disparities[group])

    @property
    def worst_group(self) -> str | None:
        """The name of the group that attains `disparity`, or None if there is none."""
        return None if (group := self.find_worst_group()) is None else self.table.groups.get_name(group)

    @property
    def balance(self) -> float:
        """The minimum over groups and clusters of observed over proportional count and of its inverse, from 0 to 1."""
        return float(self.table.balances.min())

    @property
    def cluster_sizes(self) -> dict[Level, float]:
        """The size of each cluster, by label."""
        return dict(zip(self.clusters, self.table.cluster_sizes.tolist(), strict=True))

    @cached_property
    def meets_targets(self) -> bool:
        """Whether the labels satisfy all targets. It is False for targets that no labels can satisfy."""
        return self._constraints.is_satisfied(self.table.counts)

    @property
    def total_violation(self) -> float:
        """The sum of the violations of all constraints, as a fraction of the total weight."""
        violations = self._constraints.compute_violations(self._constraints.compute_values(self.table.counts))
        return float(violations.clip(min=0).sum() / self.table.total_weight)

    @property
    def can_judge(self) -> bool:
        """Whether two clusters are non-empty, and some group is large enough both to test and to enforce the target.

        Missing levels and attributes with one level do not count as groups.
        """
        if self.targets.requires_attributes and not self.scope.select_enforced(self.targets).requires_attributes:
            return False
        is_conclusive = self.null_distribution.is_tested & (self.statuses == Status.ENFORCED)
        is_conclusive &= find_informative_groups(self.table)
        return bool(is_conclusive.any() and np.count_nonzero(self.table.cluster_sizes) > 1)

    @cached_property
    def scope(self) -> Scope:
        """The targets that are enforced, the fraction of rows that they cover, and the reasons for the rest."""
        return self.compute_scope()

    @cached_property
    def null_distribution(self) -> NullDistribution:
        """The mean and the critical value of each group's disparity under random labels with the same cluster sizes."""
        return NullDistribution.from_table(self.table)

    @property
    def is_flagged(self) -> BoolArray:
        """Whether each group's disparity is significant, at a familywise error rate of 5%."""
        return self.table.disparities > self.null_distribution.critical_values + DISPARITY_ATOL

    @property
    def flagged(self) -> list[str]:
        """The names of the groups whose disparity is significant, by descending disparity."""
        groups = np.argsort(-self.table.disparities, kind="stable")
        return [self.table.groups.get_name(group) for group in groups[self.is_flagged[groups]]]

    @property
    def ranking(self) -> IntArray:
        """The group indices in four tiers, each by descending disparity.

        First are the groups that violate the balance or are both flagged and over budget. The other flagged groups
        follow, then the enforced groups, and then the rest.
        """
        is_violating = self.is_outside_balance | (self.is_flagged & self.is_over_budget)
        tiers = np.select([is_violating, self.is_flagged, self.statuses == Status.ENFORCED], [0, 1, 2], 3)
        return np.lexsort((-self.table.disparities, tiers))

    @cached_property
    def budgets(self) -> FloatArray:
        """The maximum L1 imbalance of each group, in rows. It is infinite without a disparity or gap target."""
        table = self.table
        max_row_weights = table.groups.reduce_max(table.cell_statistics.max_weights)
        min_budgets = self.targets.compute_min_budgets(max_row_weights, len(self.clusters))
        return self.targets.compute_budgets(table.group_sizes, min_budgets, table.total_weight)

    @property
    def is_over_budget(self) -> BoolArray:
        """Whether each group's L1 imbalance exceeds its budget."""
        return self.table.l1_imbalance > self.budgets + FEASIBILITY_RTOL * self.table.total_weight

    @property
    def is_outside_balance(self) -> BoolArray:
        """Whether each group's count in some cluster lies outside the range of `min_balance` and its allowance."""
        return self._balance_violations.any(axis=1)

    @property
    def budget_use(self) -> float:
        """The largest ratio of a group's L1 imbalance to its budget. A value above 1 is a violation."""
        return float(self._budget_uses.max())

    @property
    def enforced_budget_use(self) -> float:
        """The same ratio, among the groups for which the target is enforced."""
        return float(self._budget_uses.max(initial=0, where=self.statuses == Status.ENFORCED))

    @property
    def _budget_uses(self) -> FloatArray:
        return self.table.l1_imbalance / np.maximum(self.budgets, MIN_BUDGET_FRACTION * self.table.total_weight)

    @cached_property
    def statuses(self) -> NDArray[np.str_]:
        """The status of each group: "held", "on the floor" or "too small". See `to_frame`."""
        sizes, total_weight = self.table.group_sizes, self.table.total_weight
        has_min_budget = self.budgets > self.targets.compute_budgets(sizes, 0, total_weight)
        is_inviolable = compute_max_l1_imbalance(sizes, total_weight) <= self.budgets
        is_too_small = is_inviolable & (sizes < total_weight / 2) & self.targets.bounds_imbalance
        return np.select([is_too_small, has_min_budget], [Status.TOO_SMALL, Status.MIN_BUDGET], Status.ENFORCED)

    @property
    def coverage(self) -> dict[Status, Coverage]:
        """For each status, the number of groups that have it, and the fraction of rows whose cell has it."""
        table, coverage = self.table, {}
        for status in Status:
            has_status = self.statuses == status
            weight = table.group_sizes[has_status & table.groups.is_cell].sum()
            coverage[status] = Coverage(int(has_status.sum()), float(weight / table.total_weight))
        return coverage

    @cached_property
    def most_skewed(self) -> Skew:
        """The largest overrepresentation of any group in any cluster. Budgets do not bound it in a small cluster."""
        return max(self.compute_skews(), key=lambda skew: skew.cluster_fraction - skew.population_fraction)

    @cached_property
    def summary(self) -> AuditSummary:
        """The main results in one record, including the most violated constraint."""
        violation = None
        if not self.meets_targets:
            violation = describe_violation(self._constraints, self.table.counts, self.clusters)
        return AuditSummary(
            n_rows=int(self.table.cell_statistics.row_counts.sum()),
            n_clusters=len(self.clusters),
            n_groups=len(self.table.groups),
            targets=self.targets,
            meets_targets=self.meets_targets,
            violation=violation,
            n_over_budget=int(self.is_over_budget.sum()),
            n_outside_balance=int(self.is_outside_balance.sum()),
            balance_violation=self.find_balance_violation(),
            scope=self.scope,
            worst_group=self.worst_group,
            disparity=self.disparity,
            gap=self.gap,
            balance=self.balance,
            coverage=self.coverage,
            most_skewed=self.most_skewed,
        )

    def compute_skews(self, group_mask: BoolArray | bool = True) -> list[Skew]:
        """Find the most overrepresented group of each cluster.

        Parameters
        ----------
        group_mask : ndarray of bool of shape (n_groups,) or bool, default=True
            The groups to consider. True selects all.

        Returns
        -------
        skews : list of Skew
            For each cluster, the group whose fraction of the cluster most exceeds its fraction of all rows.
        """
        table = self.table
        excess_fractions = table.imbalance / np.where(table.cluster_sizes > 0, table.cluster_sizes, np.inf)
        groups = np.where(group_mask, excess_fractions.T, -np.inf).argmax(axis=1)
        return [Skew.from_table(table, groups[index], index, label) for index, label in enumerate(self.clusters)]

    def compute_scope(self, group_mask: BoolArray | bool = True) -> Scope:
        """Determine which targets are enforced, and for which rows.

        Parameters
        ----------
        group_mask : ndarray of bool of shape (n_groups,) or bool, default=True
            The groups whose disparity may be disclosed. True selects all.

        Returns
        -------
        scope : Scope
            The covered fraction of the rows, and the fraction that each limitation excludes.
        """
        return compute_scope(self.table, self._constraints, self.statuses == Status.ENFORCED, group_mask)

    def find_balance_violation(self, mask: BoolArray | bool = True) -> Skew | None:
        """Find the count that lies the most rows outside the range of `min_balance` and its allowance.

        Parameters
        ----------
        mask : ndarray of bool of shape (n_groups, n_clusters) or bool, default=True
            The counts to consider. True selects all.

        Returns
        -------
        violation : Skew or None
            The group, the cluster and the ratio, or None if all selected counts satisfy the balance.
        """
        violations = self._balance_violations * mask
        if not violations.any():
            return None
        group, cluster = divmod(int(violations.argmax()), len(self.clusters))
        return Skew.from_table(self.table, group, cluster, self.clusters[cluster])

    def compute_distributions(
        self, cluster_sets: Sequence[Sequence[int]] | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Compute the distribution of each group, and of the population, over the clusters.

        Parameters
        ----------
        cluster_sets : list of list of int, default=None
            The indices into `clusters` to merge into each column. By default, each cluster is a column.

        Returns
        -------
        group_distributions : ndarray of shape (n_groups, n_columns)
            The fraction of each group in each column. A group without weight has zeros.
        population_distribution : ndarray of shape (n_columns,)
            The fraction of all rows in each column.
        """
        counts = np.vstack([self.table.group_counts, self.table.cluster_sizes])
        if cluster_sets is not None:
            counts = np.column_stack([counts[:, indices].sum(axis=1) for indices in cluster_sets])
        sizes = counts.sum(axis=1, keepdims=True)
        distributions = np.divide(counts, sizes, out=np.zeros_like(counts), where=sizes > 0)
        return distributions[:-1], distributions[-1]

    def find_worst_group(self, group_mask: BoolArray | bool = True) -> int | None:
        """Find the group with the largest disparity among those for which the target is enforced.

        Parameters
        ----------
        group_mask : ndarray of bool of shape (n_groups,) or bool, default=True
            The groups to consider. True selects all.

        Returns
        -------
        group : int or None
            The index of the group, or None if the target is enforced for none of the selected groups.
        """
        candidates = np.flatnonzero((self.statuses == Status.ENFORCED) & group_mask)
        return int(candidates[self.table.disparities[candidates].argmax()]) if len(candidates) else None

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the results by group.

        Returns
        -------
        frame : pandas.DataFrame
            One row for each group, the marginals before the cells, with these columns:

            - `group`, `size`, `gap`, `disparity`: the name, the total weight and the two metrics.
            - `chance`: the mean disparity under random labels.
            - `limit`, `flagged`: the critical value of the disparity, and whether the group exceeds it.
            - `imbalance`, `budget`: the L1 imbalance and its allowed maximum, in rows.
            - `status`: "held" if the budget is that of the target, "on the floor" if it is raised to one row per
              cluster, and "too small" if no labels can exceed it.
            - `most_over`, `most_under`: the clusters in which the group's count is furthest above and below its
              proportional count.
            - `balance`: the minimum over the clusters of observed over proportional count and of its inverse.
            - `outside_balance`: whether the group violates `min_balance`, including its allowance.
        """
        return build_group_frame(self, np.arange(len(self.table.groups)))

    def plot(
        self,
        ax: Axes | None = None,
        *,
        kind: Literal["spread", "disparity"] = "spread",
        max_groups: int = MAX_PLOTTED_GROUPS,
    ) -> Axes:
        """Plot the first groups of `ranking`.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, a new figure is created.
        kind : {"spread", "disparity"}, default="spread"
            "spread" is a heatmap of each group's distribution over the clusters. "disparity" compares each group's
            disparity with its mean under random labels.
        max_groups : int, default=16
            The maximum number of groups to plot.

        Returns
        -------
        ax : matplotlib.axes.Axes
            The axes that were drawn on.

        Raises
        ------
        ValueError
            If `kind` is unknown.
        """
        from covafc._audit.plotting import plot_audit  # Defers the import of Matplotlib.

        return plot_audit(ax, self, kind=kind, max_groups=max_groups)

    @cached_property
    def _balance_violations(self) -> FloatArray:
        return compute_balance_violations(self._constraints, self.table.counts)

    @cached_property
    def _constraints(self) -> Constraints:
        return build_constraints(self.table.groups, self.table.cell_statistics, self.targets, len(self.clusters))

    def __repr__(self) -> str:
        return format_audit_text(self)

    def _repr_html_(self) -> str:
        return format_audit_html(self)


def audit(
    labels: Labels,
    *,
    sensitive_features: SensitiveFeatures,
    n_clusters: int | None = None,
    marginals: int = 1,
    sample_weight: SampleWeight | None = None,
    max_disparity: AutoTarget = "auto",
    max_gap: float | None = None,
    min_balance: AutoTarget = "auto",
    min_cluster_size: float | None = None,
    max_cluster_size: float | None = None,
) -> Audit:
    """Measure how evenly each group is distributed over the clusters of any method.

    Small groups have a large disparity by chance, so a group is flagged only if a permutation test is significant.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        The cluster of each row, as any hashable values. DBSCAN's -1 and missing values each count as one cluster.
    sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows
        The attributes, such as sex and race.
    n_clusters : int, default=None
        The number of clusters, if `labels` are cluster indices and some clusters may be empty, as after `rebalance`.
        It determines the minimum budget. By default, it is the number of distinct labels.
    marginals : int, default=1
        The groups are the combinations of all attributes, and the combinations of up to this many attributes.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row, such as a survey weight.
    max_disparity : float, "auto" or None, default="auto"
        The target on each group's disparity, as in `FairKMeans`. "auto" is 0.05 unless `max_gap` is set.
    max_gap : float, default=None
        The target on each group's gap.
    min_balance : float, "auto" or None, default="auto"
        The target on the composition of each cluster, as in `FairKMeans`. "auto" applies with a disparity target. At
        0.05, each count must be 0.8 to 1.25 times its proportional count, with an allowance of 5 rows.
    min_cluster_size, max_cluster_size : int or float, default=None
        The bounds on the size of a cluster. An integer is a row count, and a float is a fraction.

    Returns
    -------
    result : Audit
        The metrics of each group, and whether the targets are met.

    Raises
    ------
    ValueError
        If the inputs have different lengths, an attribute is continuous or all missing, or a target is out of range.

    Examples
    --------
    >>> result = audit([0] * 30 + [1] * 10 + [0] * 10 + [1] * 30, sensitive_features={"sex": ["F"] * 40 + ["M"] * 40})
    >>> result.disparity, result.worst_group, result.meets_targets
    (0.25, 'sex=F', False)
    >>> result.flagged
    ['sex=F', 'sex=M']
    """
    check_attributes_given(sensitive_features)
    targets = Targets.from_parameters(max_disparity, max_gap, min_balance, min_cluster_size, max_cluster_size)
    table, clusters = build_contingency_table(
        labels, sensitive_features, marginals=marginals, sample_weight=sample_weight, n_clusters=n_clusters
    )
    check_attributes_present(table.groups.cells)
    return Audit(table, clusters, targets)
