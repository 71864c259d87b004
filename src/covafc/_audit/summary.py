"""The facts about target status that the text, console and HTML outputs format."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from covafc._audit.scope import Scope
from covafc._fairness.targets import Targets
from covafc._fairness.violations import Skew


class Status(StrEnum):
    """Which bound applies to a group. The values appear in `Audit.to_frame` and in JSON reports."""

    ENFORCED = "held"  # The budget is that of the target.
    MIN_BUDGET = "on the floor"  # The budget is one row per cluster, because the target would require fractional rows.
    TOO_SMALL = "too small"  # No labels can exceed the budget.


class Coverage(NamedTuple):
    """The number of groups that have one status, and the fraction of the total weight whose cell has it."""

    n_groups: int
    row_fraction: float


class StreamHistory(NamedTuple):
    """How the targets held after each row of a stream.

    Attributes
    ----------
    n_misses : int
        The number of rows after which some constraint was violated by more than the allowance of two rows.
    max_violation : float
        The largest violation after any row, in rows. With weights, a row is the heaviest one so far.
    """

    n_misses: int
    max_violation: float


@dataclass(frozen=True, kw_only=True)
class AuditSummary:
    """The main results of an audit. It omits the significance test, which requires a simulation.

    Attributes
    ----------
    n_rows, n_clusters, n_groups : int
        The dimensions of the audit. `n_rows` ignores weights.
    targets : Targets
        The targets that the labels are compared with.
    meets_targets : bool
        Whether the labels satisfy all targets.
    violation : str or None
        A clause that describes the most violated constraint, or None if the targets are met.
    n_over_budget : int
        The number of groups that exceed their disparity or gap budget.
    n_outside_balance : int
        The number of groups that violate the balance in some cluster.
    balance_violation : Skew or None
        The group and the cluster that violate the balance by the most rows, or None if there is none.
    scope : Scope
        The targets that are enforced, and the rows that they cover.
    worst_group : str or None
        The group with the largest disparity among those for which the target is enforced.
    disparity : float
        The disparity of `worst_group`, or NaN if there is none.
    gap, balance : float
        The largest gap and the smallest balance of any group.
    coverage : dict of Status to Coverage
        The groups and rows with each status.
    most_skewed : Skew
        The largest overrepresentation of any group in any cluster.
    """

    n_rows: int
    n_clusters: int
    n_groups: int
    targets: Targets
    meets_targets: bool
    violation: str | None
    n_over_budget: int
    n_outside_balance: int
    balance_violation: Skew | None
    scope: Scope
    worst_group: str | None
    disparity: float
    gap: float
    balance: float
    coverage: dict[Status, Coverage]
    most_skewed: Skew
