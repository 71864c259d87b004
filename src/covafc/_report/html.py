"""Rendering of a report's JSON values as a self-contained HTML page."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from covafc._audit.summary import Status
from covafc._report import figures, text
from covafc._report.schema import GroupJson, ReportJson, ReportKind, SegmentJson
from covafc._utils.formatting import format_count, format_percent

# These limits apply only to the page. The JSON is complete.
MAX_PLOTTED_GROUPS = 12
MAX_LISTED_GROUPS = 500
MAX_LISTED_SKEWS = 6

MAX_POSITIONAL_NUMBER = 1e12  # A larger non-integer is written in scientific notation.
TITLES: dict[ReportKind, str] = {
    "cluster": "Clustering report",
    "predict": "Report on new rows",
    "audit": "Audit of clusters",
    "tradeoff": "What a tighter target costs",
}


def render_html(report: ReportJson) -> str:
    """Render the page. The templates receive the keys of `report` as variables."""
    environment = Environment(
        loader=PackageLoader("covafc._report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "add_break_points": _add_break_points,
        "format_count": format_count,
        "format_number": _format_number,
        "format_percent": format_percent,
        "join_names": text.join_names,
    }
    treatments = ((column["name"], column["role"], column["detail"]) for column in report["columns"])
    return environment.get_template("page.html").render(
        report,
        figures=figures,
        text=text,
        title=TITLES[report["kind"]],
        treatment_rows=text.format_treatment_rows(treatments),
        drift_rows=text.format_drift_rows(text.read_drift(drift), MAX_PLOTTED_GROUPS)
        if (drift := report["drift"])
        else [],
        ranked_groups=_rank_groups(report),
        skewed_segments=_select_skewed_segments(report["segments"]),
        max_plotted_groups=MAX_PLOTTED_GROUPS,
        max_listed_groups=MAX_LISTED_GROUPS,
    )


def _rank_groups(report: ReportJson) -> list[GroupJson]:
    """Order the groups for display. Only an audit lists flagged groups first: a fit leaves large groups flagged."""
    groups = report["result"]["groups"] if report["result"] else []
    if report["kind"] == "audit":
        return groups
    return sorted(
        groups,
        key=lambda group: (not group["outside_balance"], group["status"] != Status.ENFORCED, -group["disparity"]),
    )


def _select_skewed_segments(segments: list[SegmentJson]) -> list[SegmentJson]:
    """Return the clusters with the largest overrepresentation of a group, in decreasing order."""
    excesses = [
        (skew["share_of_cluster"] - skew["share_of_everyone"], segment)
        for segment in segments
        if (skew := segment["skew"])
    ]
    return [segment for _, segment in sorted(excesses, key=lambda pair: -pair[0])[:MAX_LISTED_SKEWS]]


def _add_break_points(group_name: str) -> Markup:
    """Let a narrow column break a name between an attribute and its level, instead of inside a word."""
    return Markup("=<wbr>").join(group_name.split("="))


def _format_number(value: float | None, digits: int = 3) -> str:
    """Format a number with at least `digits` significant digits, or an integer exactly.

    >>> _format_number(52340.2), _format_number(0.012345), _format_number(7)
    ('52,340', '0.0123', '7')
    """
    if value is None:
        return "-"
    if 10 ** (digits - 1) <= abs(value) < MAX_POSITIONAL_NUMBER or value % 1 == 0:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"
