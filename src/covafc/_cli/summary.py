"""The tables and sentences that summarize a run on the console."""

from collections.abc import Iterator

from covafc._audit import text as target_text
from covafc._audit.audit import Audit
from covafc._audit.formatting import MAX_PRINTED_GROUPS
from covafc._audit.summary import AuditSummary
from covafc._cli.console import Console
from covafc._fairness.encoding import format_level
from covafc._fairness.targets import Targets
from covafc._preprocessing.preprocessor import Preprocessor
from covafc._report import text
from covafc._segmenter.drift import Drift, describe_drift
from covafc._solver.calibration import MAX_PREDICT_BUDGET_USE
from covafc._utils.formatting import format_count, format_percent
from covafc._utils.messages import Message, Parameter

MAX_DRIFT_GROUPS = 4


def format_metrics(audit: Audit) -> dict[str, str]:
    """Return the main metrics of an audit, by display name."""
    summary, table, metrics = audit.summary, audit.table, {}
    if table.groups.cells.attributes:
        has_groups = summary.scope.n_groups > 0
        metrics["Worst group"] = (
            (summary.worst_group or "all are too small to judge") if has_groups else "none to compare"
        )
        metrics["Its disparity"] = format_percent(summary.disparity if has_groups else None)
        metrics["Largest gap"] = f"{summary.gap:.4f}" if has_groups else "-"
        if summary.targets.min_balance and summary.targets.balance_allowance is None:
            metrics["Balance"] = f"{summary.balance:.2f}"
        if summary.targets.min_balance:
            metrics["Groups outside balance"] = f"{summary.n_outside_balance:,}"
        skew = summary.most_skewed
        metrics["Most skewed cluster"] = (
            f"{format_level(skew.cluster)}: {skew.cluster_fraction:.0%} {skew.group} "
            f"({skew.population_fraction:.0%} overall)"
        )
    metrics["Cluster sizes"] = " ".join(
        f"{size / table.total_weight:.1%}" if table.cell_statistics.is_weighted else f"{size:.0f}"
        for size in table.cluster_sizes
    )
    return metrics


def print_metrics(console: Console, audit: Audit, stream_audit: Audit | None = None) -> None:
    audits = {"This file": audit} | ({"All rows so far": stream_audit} if stream_audit else {})
    columns = list(map(format_metrics, audits.values()))
    console.print_table(["", *audits], ([name, *(column[name] for column in columns)] for name in columns[0]))


def print_drift(console: Console, drift: Drift | None) -> None:
    if drift and drift.is_tested:
        console.print_table(["Drift", "Training", "This file", ""], text.format_drift_rows(drift, MAX_DRIFT_GROUPS))
    console.print_lines(describe_drift(drift))


def print_treatments(console: Console, preprocessor: Preprocessor) -> None:
    columns = ((name, role, detail) for name, (role, detail) in preprocessor.treatments.items())
    console.print_table(text.TREATMENT_HEADERS, text.format_treatment_rows(columns))


def print_worst_groups(console: Console, audit: Audit) -> None:
    table, is_flagged, is_over_budget = audit.table, audit.is_flagged, audit.is_over_budget
    is_outside_balance = audit.is_outside_balance
    row_counts = table.groups.membership @ table.cell_statistics.row_counts
    rows = [
        [
            table.groups.get_name(group),
            f"{row_counts[group]:,.0f}",
            format_percent(table.disparities[group]),
            format_percent(audit.null_distribution.means[group]),
            text.format_group_notes(
                is_flagged[group], is_over_budget[group], is_outside_balance[group], audit.statuses[group]
            ),
        ]
        for group in audit.ranking[:MAX_PRINTED_GROUPS]
    ]
    console.print_table(["Worst groups", "Rows", "Disparity", "By chance", "Notes"], rows)


def describe_dimensions(summary: AuditSummary) -> str:
    rows, clusters = format_count(summary.n_rows, "row"), format_count(summary.n_clusters, "cluster")
    return f"{rows} in {clusters}, with {format_count(summary.n_groups, 'group')}."


def describe_guarantee(summary: AuditSummary) -> Iterator[str]:
    """Yield the enforced targets that a model's labels satisfy, and the rows that they cover."""
    yield from target_text.describe_guarantee("Checked on these labels", summary.targets, summary.scope)
    yield from target_text.describe_exclusions(summary.targets, summary.scope)


def describe_prediction_status(summary: AuditSummary) -> Iterator[str]:
    """Yield whether the labels of new rows satisfy the model's targets."""
    if summary.meets_targets:
        yield from describe_guarantee(summary)
        return
    yield from _describe_violations(summary)
    yield from target_text.describe_exclusions(summary.targets, summary.scope)
    yield Message(t"{Parameter('no_rebalance')} carries no guarantee. Omit it to meet the target for this file.")


def describe_predict_budget_use(predict_audit: Audit) -> Iterator[str]:
    """Yield the content of a `PredictWarning` in terms of the command line, if the fit emitted one."""
    if (budget_use := predict_audit.enforced_budget_use) > MAX_PREDICT_BUDGET_USE:
        yield (
            f"On these rows, covafc predict --no-rebalance would use {budget_use:.2f} times a group's budget. "
            "Without that option, it meets the target."
        )


def describe_stream_status(audit: Audit, n_new_misses: int) -> Iterator[str]:
    """Yield how the targets held over all rows of a stream, and in the last run."""
    summary, history = audit.summary, audit.history
    assert history is not None
    yield f"The stream has {format_count(summary.n_rows, 'row')}. {target_text.describe_history(history)}"
    if history.n_misses:
        yield f"Misses in this run: {n_new_misses:,}."
    if summary.meets_targets:
        yield from target_text.describe_guarantee("Checked on all rows so far", summary.targets, summary.scope)
    else:
        yield f"The targets of the stream: {target_text.describe_targets(summary.targets)}."
    yield from target_text.describe_exclusions(summary.targets, summary.scope)


def describe_audit_status(audit: Audit) -> Iterator[str]:
    """Yield the result of the significance test, and whether the labels satisfy the targets."""
    summary, scope = audit.summary, audit.scope
    yield text.describe_flags(int(audit.is_flagged.sum()), int(audit.null_distribution.is_tested.sum()))
    if not summary.meets_targets:
        yield from _describe_violations(summary, n_flagged=int((audit.is_over_budget & audit.is_flagged).sum()))
    elif audit.can_judge:
        yield from target_text.describe_guarantee("Within the target", summary.targets, scope)
    elif summary.targets != Targets():
        cause = "no group is large enough" if scope.n_groups else "there are no groups to compare"
        yield f"The target cannot be judged: {cause if summary.n_clusters > 1 else 'there is only one cluster'}."
    yield from target_text.describe_exclusions(summary.targets, scope)


def _describe_violations(summary: AuditSummary, n_flagged: int | None = None) -> Iterator[str]:
    """Yield the targets, and each kind of violation. `n_flagged` counts the significant budget violations."""
    yield f"Over the target: {target_text.describe_targets(summary.targets)}."
    if summary.n_over_budget:
        measure = "gap" if summary.targets.max_disparity is None else "disparity"
        flags = "" if n_flagged is None else f", {n_flagged:,} of them flagged"
        yield f"Over the {measure} target: {format_count(summary.n_over_budget, 'group')}{flags}."
    if summary.balance_violation:
        groups = format_count(summary.n_outside_balance, "group")
        yield f"Outside the balance: {groups}. At worst, {summary.balance_violation}."
    if not (summary.n_over_budget or summary.balance_violation):
        yield f"Outside the size bounds: {summary.violation}."
