"""An audit as a data frame, as text and as HTML."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from covafc._audit.text import describe_exclusions, describe_guarantee, describe_history, describe_targets
from covafc._fairness.encoding import format_level
from covafc._utils.formatting import format_count
from covafc._utils.typing import IntArray

if TYPE_CHECKING:
    from covafc._audit.audit import Audit

MAX_PRINTED_GROUPS = 10
MAX_PLOTTED_GROUPS = 16
PRINTED_DECIMALS = {"size": 1, "gap": 4, "disparity": 4, "chance": 4, "imbalance": 1, "budget": 1, "balance": 2}


def build_group_frame(audit: Audit, groups: IntArray) -> pd.DataFrame:
    """Return the rows of `Audit.to_frame` for the group indices `groups`."""
    table = audit.table
    sizes, imbalance = table.group_sizes[groups], table.imbalance[groups]
    return pd.DataFrame(
        {
            "group": [table.groups.get_name(group) for group in groups],
            "size": sizes if table.cell_statistics.is_weighted else sizes.astype(int),
            "gap": table.gaps[groups],
            "disparity": table.disparities[groups],
            "chance": audit.null_distribution.means[groups],
            "limit": audit.null_distribution.critical_values[groups],
            "flagged": audit.is_flagged[groups],
            "imbalance": table.l1_imbalance[groups],
            "budget": audit.budgets[groups],
            "status": audit.statuses[groups],
            "most_over": [audit.clusters[index] for index in imbalance.argmax(axis=1)],
            "most_under": [audit.clusters[index] for index in imbalance.argmin(axis=1)],
            "balance": table.balances[groups],
            "outside_balance": audit.is_outside_balance[groups],
        }
    )


def format_audit_text(audit: Audit) -> str:
    return "\n".join([*_format_header_lines(audit), _build_printed_frame(audit).to_string(index=False)])


def format_audit_html(audit: Audit) -> str:
    """Return an HTML fragment. Its classes stop notebooks from rendering a `$` in a level as mathematics."""
    header = "<br>".join(map(escape, _format_header_lines(audit)))
    table = _build_printed_frame(audit).to_html(index=False)
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{header}</p>{table}</div>'


def _build_printed_frame(audit: Audit) -> pd.DataFrame:
    return build_group_frame(audit, audit.ranking[:MAX_PRINTED_GROUPS]).drop(columns="limit").round(PRINTED_DECIMALS)


def _format_header_lines(audit: Audit) -> list[str]:
    summary, skew = audit.summary, audit.most_skewed
    clusters = format_count(summary.n_clusters, "cluster")
    lines = [
        f"Audit of {format_count(summary.n_rows, 'row')}, {clusters} and {format_count(summary.n_groups, 'group')}"
    ]
    if not (targets := describe_targets(summary.targets)):
        lines.append("Targets: none")
    elif summary.meets_targets:
        lines += describe_guarantee("Targets met", summary.targets, summary.scope)
    else:
        lines += [f"Targets not met: {targets}.", f"Largest violation: {summary.violation}"]
    if summary.balance_violation and str(summary.balance_violation) != summary.violation:
        lines.append(f"Largest balance violation: {summary.balance_violation}")
    is_enforced = summary.targets.bounds_sizes or summary.scope.select_enforced(summary.targets).requires_attributes
    if audit.history is not None and (is_enforced or audit.history.n_misses):
        lines.append(describe_history(audit.history))
    lines += describe_exclusions(summary.targets, summary.scope)
    lines += [
        f"Disparity: {summary.disparity:.4f} ({summary.worst_group or 'no group is large enough for the target'})",
        f"Gap: {summary.gap:.4f}",
        f"Flagged as beyond chance: {audit.is_flagged.sum():,} of {audit.null_distribution.is_tested.sum():,} tested",
        f"Most skewed cluster: {format_level(skew.cluster)} is {skew.cluster_fraction:.0%} {skew.group}, "
        f"against {skew.population_fraction:.0%} of all rows",
    ]
    if summary.n_groups > MAX_PRINTED_GROUPS:
        lines.append(f"The {MAX_PRINTED_GROUPS} worst groups; to_frame() lists all:")
    return lines
