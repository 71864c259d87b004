"""The summary and the limitations of a report, as plain sentences. They state measurements and give no verdict."""

from covafc._audit.scope import Scope
from covafc._audit.summary import Status, StreamHistory
from covafc._audit.text import (
    describe_coverage,
    describe_exclusions,
    describe_history,
    describe_targets,
    format_row_fraction,
)
from covafc._fairness.targets import DEFAULT_BALANCE_ALLOWANCE_ROWS, Targets
from covafc._fairness.violations import describe_ratio
from covafc._inspection.tradeoff import DEFAULT_TARGETS
from covafc._report.schema import BurdenJson, CurveJson, LabelingJson, ReportJson
from covafc._report.text import (
    describe_curve_balance,
    describe_flags,
    describe_penalty,
    format_curve_target,
    join_names,
    read_drift,
    select_short_names,
)
from covafc._segmenter.drift import describe_drift
from covafc._utils.formatting import format_count, format_percent

_COST_SUBJECT = "The cost, or mean squared distance of a row to its center,"


def summarize_report(report: ReportJson) -> list[str]:
    """Return three items: the task, the result, and the cost or, for an audit, the significance test.

    A prediction has a fourth item, about drift.
    """
    if curve := report["curve"]:
        task = [_describe_curve_task(report, curve)]
        task += describe_curve_balance(curve["measure"], report["settings"].get("min_balance"))
        target_range, cost = _describe_curve_result(curve)
        return [" ".join(task), " ".join([target_range, *_describe_exclusions(report)]), cost]
    result, burden = report["result"], report["who_pays"]
    assert result is not None  # Only a trade-off has no labels.
    alpha = report["settings"].get("alpha")
    penalty = [describe_penalty(alpha)] if isinstance(alpha, int | float) else []
    drift = read_drift(report["drift"]) if report["drift"] else None
    outcome = [_describe_result(report, result), *penalty, *_describe_exclusions(report)]
    if stream := report["stream"]:
        outcome = [
            f"The target applies to the stream, which now has {format_count(stream['rows'], 'row')}.",
            describe_history(StreamHistory(stream["misses"], stream["max_violation"])),
            *([f"Over all of them, {_describe_disparity(report, stream['result'])}."] if report["attributes"] else []),
            *_describe_exclusions(report | {"scope": stream["scope"]}),
        ]
    return [
        _describe_task(report),
        " ".join(outcome),
        _describe_cost(report, burden) if burden else describe_flags(result["flagged"], result["tested"]),
        *([describe_drift(drift)] if report["kind"] == "predict" else []),
    ]


def describe_limitations(report: ReportJson) -> list[str]:
    """Return what the report does not cover. Each item starts with a topic and a period, which the page sets bold."""
    attributes, curve = report["attributes"], report["curve"]
    has_curve_balance = curve and any(describe_curve_balance(curve["measure"], report["settings"].get("min_balance")))
    if has_curve_balance or report["targets"]["balance_allowance"] is not None:
        composition = (
            f"The balance allows each count to be {DEFAULT_BALANCE_ALLOWANCE_ROWS} rows outside its range, so a "
            "cluster of a few rows may hold one group alone, and a small group may be absent from a cluster."
        )
    elif report["targets"]["min_balance"]:
        composition = "The balance bounds it only to whole rows, with one more row of margin where groups overlap."
    else:
        composition = (
            "A disparity or a gap is about how a group is spread, so a small cluster may hold one group alone."
        )
    subject = f"Only {join_names(attributes)}" if attributes else "No attribute"
    return [
        "New rows. The figures are of these rows only. Other rows, labeled one by one, may be spread less evenly.",
        f"Small groups. {_describe_small_group_limitation(report)}",
        f"The makeup of a small cluster. {composition}",
        f"Attributes not named. {subject} {'were' if len(attributes) > 1 else 'was'} examined. Other groups, and what "
        "is then done with each cluster, are outside these figures.",
    ]


def _describe_task(report: ReportJson) -> str:
    rows, clusters = format_count(report["rows"], "row"), format_count(len(report["segments"]), "cluster")
    targets = _read_stated_targets(report)
    target_text = describe_targets(targets)
    if report["kind"] == "cluster":
        if not report["attributes"]:
            purpose = ""
        elif targets.bounds_imbalance:
            purpose = f" over which the {_name_groups(report)} are spread alike"
        else:
            purpose = f" and to measure the {_name_groups(report)}"
        return f"The task was to split {rows} into {clusters}{purpose}{f': {target_text}' if target_text else ''}."
    comparison = f", against the target: {target_text}" if target_text else ""
    if report["kind"] == "predict":
        return f"{rows} were assigned to the {clusters} of an earlier fit and measured{comparison}."
    subject = f"the {_name_groups(report)}" if report["attributes"] else "the rows"
    return f"This audit measures how {subject} are spread over {clusters} of {rows}{comparison}."


def _describe_result(report: ReportJson, result: LabelingJson) -> str:
    targets = _read_stated_targets(report)
    clauses = [_describe_disparity(report, result)] if report["attributes"] else []
    if targets.max_gap is not None:
        clauses.append(f"the largest gap is {result['gap']:.3g}")
    if targets.min_balance and targets.balance_allowance is None:
        is_within_rounding = not result["outside_balance"] and result["balance"] < targets.min_balance
        suffix = ", short only by whole rows" if is_within_rounding else ""
        clauses.append(f"the balance is {result['balance']:.2f}{suffix}")
    if result["outside_balance"]:
        clauses.insert(0, _describe_balance_violation(result))
    if targets.bounds_sizes or not clauses:
        fractions = [segment["share"] for segment in report["segments"]]
        smallest, largest = format_percent(min(fractions)), format_percent(max(fractions))
        size_range = smallest if smallest == largest else f"from {smallest} to {largest}"
        clauses.append(f"each cluster holds {size_range} of everyone")
    sentence = "; ".join(clauses)
    if not result["meets_targets"]:
        return f"These labels are outside the target: {sentence}."
    if _read_targets(report).requires_attributes and not targets.requires_attributes:
        return f"No target on the groups could be enforced, so the check covers 0% of rows: {sentence}."
    if targets == Targets() or (report["kind"] == "audit" and not result["can_judge"]):
        return f"{sentence[0].upper()}{sentence[1:]}."
    return f"These labels are within the target{describe_coverage(targets, _read_scope(report))}: {sentence}."


def _describe_balance_violation(result: LabelingJson) -> str:
    prefix = f"the balance is violated for {format_count(result['outside_balance'], 'group')}"
    if (violation := result["balance_violation"]) is None:
        return f"{prefix}, in groups or clusters whose breakdown is withheld"
    description = describe_ratio(
        violation["cluster"],
        violation["group"],
        violation["ratio"],
        violation["share_of_cluster"],
        violation["share_of_everyone"],
    )
    return f"{prefix}, and {description}"


def _describe_disparity(report: ReportJson, result: LabelingJson) -> str:
    """Return a clause about the worst group for which the target is enforced."""
    if not report["scope"]["groups"]:
        return "there are no groups to compare"
    if result["disparity"] is None:
        return "no group is large enough to be held to a disparity"
    baseline = report["plain"]
    comparison = f" (worst under plain K-means: {format_percent(baseline['disparity'])})" if baseline else ""
    return (
        f"in the worst group that is large enough to judge ({result['worst_group']}), "
        f"{format_percent(result['disparity'])} would have to change cluster for it to be spread like everyone"
        f"{comparison}"
    )


def _describe_exclusions(report: ReportJson) -> list[str]:
    return list(describe_exclusions(_read_targets(report), _read_scope(report)))


def _describe_cost(report: ReportJson, burden: BurdenJson) -> str:
    group_clause = ""
    if top_group := next((group for group in select_short_names(burden["groups"]) if group["rise"]), None):
        has_small_groups = report["hidden"] is not None and report["hidden"]["small_groups"] > 0
        qualifier = "of the groups shown, " if has_small_groups or top_group is not burden["groups"][0] else ""
        group_clause = (
            f", and {qualifier}{top_group['name']} gives up the most, with {top_group['moved']:.0%} of it moved"
        )
    if (increase := report["cost_rise"]) is not None:
        change = f"{format_percent(abs(increase))} {'higher' if increase >= 0 else 'lower'}"
        return f"{_COST_SUBJECT} is {change} than with plain K-means{group_clause}."
    cost_clause = "" if burden["rise"] is None else f", which adds {format_percent(burden['rise'])} to the cost"
    return f"{format_percent(burden['moved'])} of rows are not with their nearest center{cost_clause}{group_clause}."


def _describe_curve_task(report: ReportJson, curve: CurveJson) -> str:
    cluster_counts = list(dict.fromkeys(str(point["n_clusters"]) for point in curve["points"]))
    fixed_targets = describe_targets(_read_targets(report))
    return (
        f"The task was to show what it costs to spread the {_name_groups(report)} ever more alike, when "
        f"{format_count(report['rows'], 'row')} are split into {join_names(cluster_counts, conjunction='or')} clusters"
        f"{f', always with {fixed_targets}' if fixed_targets else ''}."
    )


def _describe_curve_result(curve: CurveJson) -> list[str]:
    """Return two sentences about the first curve: its range, and its cost at the default and the tightest target."""
    measure, n_clusters = curve["measure"], curve["points"][0]["n_clusters"]
    start, *points = (point for point in curve["points"] if point["n_clusters"] == n_clusters)
    qualifier = f"{n_clusters} clusters and " if len(points) + 1 < len(curve["points"]) else ""
    start_value = format_percent(start["disparity"]) if measure == "disparity" else f"{start['gap']:.3g}"
    start_clause = f"With {qualifier}no target on the {measure}, the largest is {start_value}"
    if not points:
        return [f"{start_clause}.", f"None of the {format_count(len(curve['missed']), 'target')} was reached."]
    tightest_target = points[-1]["target"]
    increases = [
        f"{format_percent(point['cost_rise'] or 0)} at {format_curve_target(measure, point['target'])}"
        for point in points
        if point["target"] in (DEFAULT_TARGETS[measure], tightest_target)
    ]
    return [
        f"{start_clause}, and the tightest target reached is {format_curve_target(measure, tightest_target)}, which "
        f"covers {format_row_fraction(points[-1]['held'] or 0)} of rows.",
        f"{_COST_SUBJECT} rises by {' and by '.join(increases)}.",
    ]


def _describe_small_group_limitation(report: ReportJson) -> str:
    result, curve, targets = report["result"], report["curve"], report["targets"]
    if targets["max_gap"] is not None or (curve and curve["measure"] == "gap"):
        return "A gap weighs each group by its size, so a small group may be very uneven and still be within it."
    if result and targets["max_disparity"] is None:
        return "No target bounds how a group is spread, and a group of a few rows cannot be told from chance."
    sentence = "A group is always allowed to be off by one row for each cluster, since rows cannot be split."
    if result and (n_unenforced := _count_unenforced_groups(result)):
        groups = format_count(n_unenforced, "group")
        return f"{sentence} Here that sets the bound for {groups}, whose disparity may be far over the target."
    return sentence


def _read_targets(report: ReportJson) -> Targets:
    return Targets(**report["targets"])


def _read_stated_targets(report: ReportJson) -> Targets:
    """Return the targets that the summary names. Labels that satisfy them are credited only with the enforced ones."""
    targets, result = _read_targets(report), report["result"]
    return _read_scope(report).select_enforced(targets) if result and result["meets_targets"] else targets


def _read_scope(report: ReportJson) -> Scope:
    scope = report["scope"]
    return Scope(
        n_groups=scope["groups"],
        n_enforced_groups=scope["enforced_groups"],
        is_balance_enforced=scope["balance_enforced"],
        covered_fraction=scope["share_covered"],
        small_group_fraction=scope["share_in_small_groups"],
        small_group_disparity=scope["small_group_disparity"],
        small_cluster_fraction=scope["share_in_small_clusters"],
        missing_fraction=scope["share_missing"],
        constant_attributes=tuple(scope["constant_attributes"]),
    )


def _count_unenforced_groups(result: LabelingJson) -> int:
    return sum(coverage["groups"] for status, coverage in result["coverage"].items() if status != Status.ENFORCED)


def _name_groups(report: ReportJson) -> str:
    return f"groups by {join_names(report['attributes'])}"
