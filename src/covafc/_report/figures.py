"""The plots of a report, as inline SVG."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from covafc._audit import plotting
from covafc._report.schema import CurveJson, GroupBurdenJson, GroupJson, LabelingJson

CSS_PIXELS_PER_INCH = 96
RASTER_DOTS_PER_INCH = 150
CURVE_SIZE_INCHES = (5.2, 3.8)
MIN_SCALE_FACTOR = 0.66  # Below this, a plot scrolls horizontally, so that its text stays legible.
MAX_SCALE_FACTOR = 1.15

_SVG_STYLE = {
    "svg.fonttype": "none",  # Text elements are searchable, and the browser's fonts cover every script.
    "svg.hashsalt": "covafc",  # Makes the element IDs reproducible.
    "text.color": plotting.TEXT_COLOR,
    "font.family": "DejaVu Sans",
}
_FIGURE_TEMPLATE = Markup(
    '<figure role="img" aria-label="{}" style="--min-width: {:.0f}px; --max-width: {:.0f}px">{}</figure>'
)


def render_distributions(labelings: Sequence[LabelingJson], group_names: Sequence[str]) -> list[Markup]:
    """Render a heatmap of the same groups for each labeling, with a common color scale."""
    distributions = [[group["shares"] for group in _select_groups(labeling, group_names)] for labeling in labelings]
    populations = [labeling["everyone"] for labeling in labelings]
    color_limit = max(map(plotting.compute_color_limit, distributions, populations, strict=True))
    figures = []
    for labeling, fractions in zip(labelings, distributions, strict=True):
        cluster_names = [labels[0] if len(labels) == 1 else "pooled" for labels in labeling["clusters"]]
        plot = partial(
            plotting.plot_distributions,
            group_names=group_names,
            cluster_names=cluster_names,
            distributions=fractions,
            population=labeling["everyone"],
            color_limit=color_limit,
        )
        # Two additional rows leave space for the population and the color bar.
        size = plotting.compute_figure_size(["everyone", "", *group_names], len(cluster_names))
        figures.append(_render_svg(plot, size, "The share of each group in each cluster"))
    return figures


def render_disparities(groups: Sequence[GroupJson], baseline: LabelingJson | None, target: float | None) -> Markup:
    names = [group["name"] for group in groups]
    plot = partial(
        plotting.plot_disparities,
        group_names=names,
        disparities=[group["disparity"] for group in groups],
        null_means=np.array([group["chance"] for group in groups], float),
        is_flagged=[group["flagged"] for group in groups],
        target=target,
        baseline_disparities=[group["disparity"] for group in _select_groups(baseline, names)] if baseline else None,
    )
    description = "The disparity of the worst groups, beside that of random labels"
    return _render_svg(plot, plotting.compute_figure_size(names), description)


def render_burdens(groups: Sequence[GroupBurdenJson]) -> Markup:
    names = [group["name"] for group in groups]
    plot = partial(
        plotting.plot_burdens,
        group_names=names,
        moved_fractions=[group["moved"] for group in groups],
        cost_increases=np.array([group["rise"] for group in groups], float),
    )
    description = "For each group, the share of rows moved and the rise in cost"
    return _render_svg(plot, plotting.compute_figure_size(names), description)


def render_curves(curve: CurveJson, score: str) -> Markup:
    plot = partial(plotting.plot_curves, points=pd.DataFrame(curve["points"]), measure=curve["measure"], score=score)
    return _render_svg(plot, CURVE_SIZE_INCHES, f"The {score} against the {curve['measure']}")


def _select_groups(labeling: LabelingJson, names: Sequence[str]) -> list[GroupJson]:
    groups_by_name = {group["name"]: group for group in labeling["groups"]}
    return [groups_by_name[name] for name in names]


def _render_svg(plot: Callable[[Axes], Axes], size_inches: tuple[float, float], description: str) -> Markup:
    """Run `plot` on new axes, independently of the user's Matplotlib style, and return a figure element."""
    with style.context(["default", _SVG_STYLE]), warnings.catch_warnings():
        # The browser draws the text, so the coverage of Matplotlib's font is irrelevant.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure, buffer = Figure(size_inches, layout="constrained"), io.StringIO()
        plot(figure.add_subplot())
        empty_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(buffer, format="svg", dpi=RASTER_DOTS_PER_INCH, metadata=empty_metadata)
    document = buffer.getvalue()
    svg = document[document.index("<svg") :]
    # The pattern cannot match the user's text, in which Matplotlib has escaped every < and >.
    svg = re.sub(r"<text [^>]*>", lambda tag: tag[0].replace("'DejaVu Sans'", "system-ui, sans-serif"), svg)
    width = size_inches[0] * CSS_PIXELS_PER_INCH
    return _FIGURE_TEMPLATE.format(description, MIN_SCALE_FACTOR * width, MAX_SCALE_FACTOR * width, Markup(svg))
