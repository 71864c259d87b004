"""Phrases and table rows that the page and the console share. The readers are analysts, so the wording is plain."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from covafc._audit.summary import Status
from covafc._audit.text import describe_balance, format_exact_percent
from covafc._fairness.targets import DEFAULT_BALANCE_ALLOWANCE_ROWS, DEFAULT_DISPARITY, MAX_DEFAULT_BALANCE
from covafc._preprocessing.data import PreprocessedData
from covafc._preprocessing.feature_encoders import MAX_ROBUST_Z_SCORE
from covafc._preprocessing.preprocessor import Preprocessor
from covafc._preprocessing.treatments import ColumnRole
from covafc._report.schema import CurveJson, DriftJson, GroupBurdenJson, GroupJson
from covafc._segmenter.drift import Drift, DriftMeasure, rank_changes
from covafc._utils.formatting import format_count, format_percent, quote_value

TREATMENT_HEADERS = ["Role", "Columns", "Detail"]
CURVE_HEADERS = ["Clusters", "Target", "Cost", "Rise", "Disparity", "Gap", "Rows held", "Silhouette"]
MAX_GROUP_NAME_CHARACTERS = 80  # In a plot or a sentence.

_STATUS_PHRASES: dict[str, str] = {
    Status.ENFORCED: "held to the target",
    Status.MIN_BUDGET: "held only to whole rows",
    Status.TOO_SMALL: "too small to hold",
}


def format_treatment_rows(columns: Iterable[tuple[str, str, str]]) -> list[list[str]]:
    """Return the rows under `TREATMENT_HEADERS` for (name, role, detail) triples. Equal treatments share a row."""
    names_by_treatment = defaultdict(list)
    for name, role, detail in columns:
        names_by_treatment[role, detail].append(name)
    rows = [[role, ", ".join(names), detail] for (role, detail), names in names_by_treatment.items()]
    return sorted(rows, key=lambda row: list(ColumnRole).index(ColumnRole(row[0])))


def format_curve_rows(curve: CurveJson) -> list[list[str]]:
    """Return the rows under `CURVE_HEADERS`."""
    return [
        [
            str(point["n_clusters"]),
            format_curve_target(curve["measure"], point["target"]),
            f"{point['cost']:#.4g}",
            format_percent(point["cost_rise"]),
            format_percent(point["disparity"]),
            f"{point['gap']:.4f}",
            format_percent(point["held"]),
            "-" if point["silhouette"] is None else f"{point['silhouette']:.3f}",
        ]
        for point in curve["points"]
    ]


def format_drift_rows(drift: Drift, max_groups: int) -> list[list[str]]:
    """Return the name, both values and a note for the cost, each cluster, and the groups that changed most."""
    groups = rank_changes([measure for measure in drift.measures if measure.kind == "group"])[:max_groups]
    measures = [measure for measure in drift.measures if measure.kind != "group"] + groups
    return [[measure.name, *measure.format_values(), "drifted" * measure.drifted] for measure in measures]


def read_drift(record: DriftJson) -> Drift:
    return Drift(tuple(DriftMeasure(**item) for item in record["measures"]), record["tested"], record["needs_refit"])


def format_curve_target(measure: str, target: float | None) -> str:
    if target is None:
        return "none"
    return format_exact_percent(target) if measure == "disparity" else f"{target:g}"


def describe_adjustments(data: PreprocessedData, preprocessor: Preprocessor) -> Iterator[str]:
    """Yield a sentence for each kind of value that the fitted encoders could not represent exactly."""
    for description, counts in (
        ("Missing values, set to the fitted median", data.adjustments.n_imputed),
        ("Categories that are new, or were rare in the fit", data.adjustments.n_unknown),
        (f"Outliers, clipped to {MAX_ROBUST_Z_SCORE:g} standard deviations", data.adjustments.n_clipped),
    ):
        if counts:
            columns = ", ".join(f"{count:,} in {quote_value(name)}" for name, count in counts.items())
            yield f"{description}: {columns}."
    if preprocessor.weight_column and data.weights is None:
        yield f"The file has no weight column {quote_value(preprocessor.weight_column)}, so every row counts once."


def describe_curve_balance(measure: str, min_balance: object) -> Iterator[str]:
    """Yield a sentence about the default balance, if it varies with the targets of a curve."""
    if measure == "disparity" and min_balance == "auto":
        example = describe_balance(MAX_DEFAULT_BALANCE, DEFAULT_BALANCE_ALLOWANCE_ROWS)
        disparity = format_exact_percent(DEFAULT_DISPARITY)
        yield f"Each target includes a balance: at {disparity} or less, {example}. Looser targets allow a wider range."


def describe_penalty(alpha: float) -> str:
    return (
        f"The COVA-FC penalty (alpha {alpha:g}) carries no guarantee: these labels were measured, and not checked "
        "against a target."
    )


def describe_flags(n_flagged: int, n_tested: int) -> str:
    """State the result of the significance test."""
    if not n_tested:
        return "No group is large enough to tell its spread from chance."
    subject = f"{n_flagged:,} {'is' if n_flagged == 1 else 'are'}" if n_flagged else "none is"
    return f"Of {format_count(n_tested, 'group')} tested, {subject} more uneven than random labels would explain."


def format_group_notes(is_flagged: bool, is_over_target: bool, is_outside_balance: bool, status: str) -> str:
    notes = {
        "flagged": is_flagged,
        "over target": is_over_target,
        "outside balance": is_outside_balance,
        _STATUS_PHRASES[status]: status != Status.ENFORCED,
    }
    return ", ".join(note for note, is_applicable in notes.items() if is_applicable)


def select_short_names[Group: GroupJson | GroupBurdenJson](groups: Sequence[Group]) -> Sequence[Group]:
    """Drop the groups whose names are too long to tell apart, unless no group would remain."""
    return [group for group in groups if len(group["name"]) <= MAX_GROUP_NAME_CHARACTERS] or groups


def join_names(names: Sequence[str], limit: int = 4, conjunction: str = "and") -> str:
    """Format an enumeration of at most `limit` items.

    >>> join_names(["sex", "race", "age"]), join_names(list("abcdef"))
    ('sex, race and age', 'a, b, c and 3 more')
    """
    *leading, last = [*names[: limit - 1], f"{len(names) - limit + 1:,} more"] if len(names) > limit else names
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last
