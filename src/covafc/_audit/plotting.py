"""The plots of notebooks and reports. Importing this module loads Matplotlib.

The palette is Okabe-Ito, and no information is encoded by color alone. Each `plot_` function draws on `ax`, or on a new
figure if `ax` is None, and returns the axes.
"""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from covafc._fairness.encoding import format_level

if TYPE_CHECKING:
    from covafc._audit.audit import Audit

BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
VERMILION = "#d55e00"
PURPLE = "#cc79a7"
SKY_BLUE = "#56b4e9"
GRAY = "#8a94a0"
TEXT_COLOR = "#1c2430"
GRID_COLOR = "#e3e7ec"
DIVERGING_COLORMAP = LinearSegmentedColormap.from_list("covafc_diverging", [BLUE, "#f7f7f7", VERMILION])

FONT_SIZE_POINTS = 8.5
LABEL_WIDTH_CHARS = 27
MAX_ANNOTATED_CLUSTERS = 12  # With more clusters, a heatmap cell is too narrow for its number.
MAX_CLUSTER_TICKS = 200
MAX_VECTOR_CELLS = 1500  # A larger heatmap is rasterized, to limit the size of an SVG file.
MIN_COLOR_LIMIT_FRACTION = 0.05  # Keeps negligible differences from saturating the colormap.


class _TextStyle(TypedDict):
    parse_math: bool
    usetex: bool
    fontsize: float


_LITERAL_TEXT = _TextStyle(parse_math=False, usetex=False, fontsize=FONT_SIZE_POINTS)  # `$` does not start mathtext.


def compute_figure_size(group_names: Sequence[str], n_clusters: int = 0) -> tuple[float, float]:
    """Return the width and height, in inches, of a plot with a row for each group and a column for each cluster."""
    n_lines = max((_wrap_label(name).count("\n") + 1 for name in group_names), default=1)
    return max(5.2, 2.2 + 0.17 * min(n_clusters, MAX_CLUSTER_TICKS)), 1.1 + len(group_names) * (0.1 + 0.13 * n_lines)


def compute_color_limit(distributions: ArrayLike, population: ArrayLike) -> float:
    """Return the difference from the population's fraction at which the colormap saturates."""
    return max(float(np.abs(np.subtract(distributions, population)).max()), MIN_COLOR_LIMIT_FRACTION)


def plot_audit(ax: Axes | None, audit: Audit, *, kind: str, max_groups: int) -> Axes:
    """Implement `Audit.plot`."""
    if kind not in ("spread", "disparity"):
        raise ValueError(f'kind must be "spread" or "disparity"; got {kind!r}.')
    groups = audit.ranking[:max_groups]
    group_names = [audit.table.groups.get_name(group) for group in groups]
    if kind == "spread":
        distributions, population = audit.compute_distributions()
        cluster_names = [format_level(cluster) for cluster in audit.clusters]
        return plot_distributions(ax, group_names, cluster_names, distributions[groups], population)
    return plot_disparities(
        ax,
        group_names,
        audit.table.disparities[groups],
        null_means=audit.null_distribution.means[groups],
        is_flagged=audit.is_flagged[groups],
        target=audit.targets.max_disparity,
    )


def plot_distributions(
    ax: Axes | None,
    group_names: Sequence[str],
    cluster_names: Sequence[str],
    distributions: ArrayLike,
    population: ArrayLike,
    color_limit: float | None = None,
) -> Axes:
    """Draw a heatmap of each group's fraction in each cluster, colored by its difference from the population's."""
    color_limit = color_limit or compute_color_limit(distributions, population)
    fractions, n_clusters = np.asarray(distributions), len(cluster_names)
    if is_annotated := n_clusters <= MAX_ANNOTATED_CLUSTERS:
        group_names, fractions = ["everyone", *group_names], np.vstack([np.asarray(population), fractions])
    ax = _prepare_group_axes(ax, group_names, n_clusters)
    differences = fractions - np.asarray(population)
    mesh = ax.pcolormesh(
        np.arange(n_clusters),
        np.arange(len(group_names)),
        100 * differences,
        cmap=DIVERGING_COLORMAP,
        clim=(-100 * color_limit, 100 * color_limit),
        edgecolor="white",
        linewidth=0.5,
        rasterized=fractions.size > MAX_VECTOR_CELLS,
    )
    if is_annotated:
        for (row, column), fraction in np.ndenumerate(fractions):
            color = "white" if abs(differences[row, column]) > 0.8 * color_limit else TEXT_COLOR
            text = f"{100 * fraction:.0f}"
            ax.text(column, row, text, ha="center", va="center", color=color, fontsize=FONT_SIZE_POINTS - 1)

    ticks = range(0, n_clusters, 1 + n_clusters // MAX_CLUSTER_TICKS)
    tick_labels = [_wrap_label(cluster_names[tick], width=14, max_lines=1) for tick in ticks]
    ax.set_xticks(ticks, tick_labels, rotation=90 if max(map(len, tick_labels)) > 2 else 0, **_LITERAL_TEXT)
    ax.tick_params(axis="x", labeltop=True, labelbottom=False)
    ax.set_xlabel("Cluster, and the % of the group in it" if is_annotated else "Cluster", **_LITERAL_TEXT)
    ax.xaxis.set_label_position("top")

    colorbar = ax.figure.colorbar(mesh, ax=ax, location="bottom", aspect=35 * max(n_clusters / 18, 1), pad=0.02)
    colorbar.set_label("Percentage points below or above everyone", **_LITERAL_TEXT)
    colorbar.ax.tick_params(labelsize=FONT_SIZE_POINTS, length=0)
    colorbar.ax.spines[:].set_visible(False)
    return ax


def plot_disparities(
    ax: Axes | None,
    group_names: Sequence[str],
    disparities: ArrayLike,
    *,
    null_means: ArrayLike,
    is_flagged: ArrayLike,
    target: float | None = None,
    baseline_disparities: ArrayLike | None = None,
) -> Axes:
    """Draw each group's disparity, its mean under random labels, and optionally that of unconstrained K-means."""
    ax, rows = _prepare_group_axes(ax, group_names), np.arange(len(group_names))
    values, flag_mask = np.asarray(disparities, float), np.asarray(is_flagged, bool)
    ax.barh(rows, np.asarray(null_means), 0.6, color=GRID_COLOR, label="Random labels")
    if baseline_disparities is not None:
        baseline = np.asarray(baseline_disparities)
        ax.hlines(rows, values, baseline, color=GRAY, linewidth=0.8)
        ax.plot(baseline, rows, "o", color=GRAY, markerfacecolor="white", label="Plain K-means", clip_on=False)
    for mask, marker, color, label in (
        (~flag_mask, "o", BLUE, "Within chance"),
        (flag_mask, "D", VERMILION, "Flagged"),
    ):
        if mask.any():
            ax.plot(values[mask], rows[mask], marker, color=color, label=label, markersize=5.5, clip_on=False)
    if target is not None:
        ax.axvline(target, color=TEXT_COLOR, linestyle="--", linewidth=0.9, label="Target")
    _format_percent_axis(ax, "Disparity")
    _add_legend(ax, n_columns=3)
    return ax


def plot_burdens(
    ax: Axes | None, group_names: Sequence[str], *, moved_fractions: ArrayLike, cost_increases: ArrayLike
) -> Axes:
    """Draw two bars for each group: its relative cost increase, and the fraction not with the nearest center."""
    ax, rows = _prepare_group_axes(ax, group_names), np.arange(len(group_names))
    ax.barh(rows - 0.18, np.asarray(cost_increases, float), 0.36, color=BLUE, label="Rise in cost")
    ax.barh(rows + 0.18, np.asarray(moved_fractions, float), 0.36, color=ORANGE, label="Rows moved")
    _format_percent_axis(ax, "Relative to the nearest center")
    _add_legend(ax, n_columns=2)
    return ax


def plot_curves(ax: Axes | None, points: pd.DataFrame, measure: str, score: str) -> Axes:
    """Draw the column `score` of `points` against the column `measure`, with a line for each number of clusters."""
    ax = _prepare_axes(ax, (6, 4))
    styles = zip(cycle([BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY_BLUE]), cycle("osD^vP*"))
    for (n_clusters, curve), (color, marker) in zip(points.groupby("n_clusters"), styles, strict=False):
        x, y = curve[[measure, score]].to_numpy(float).T
        ax.plot(x, y, color=color, marker=marker, markersize=4.5, linewidth=1.3, label=f"{n_clusters} clusters")
        ax.plot(x[0], y[0], color=color, marker=marker, markersize=8, markerfacecolor="white")
    ax.set_ylabel(score.capitalize(), **_LITERAL_TEXT)
    ax.grid(axis="y", color=GRID_COLOR)
    _format_percent_axis(ax, f"Largest {measure} of any group (hollow: no target)")
    _add_legend(ax, n_columns=4)
    return ax


def _prepare_axes(ax: Axes | None, figure_size: tuple[float, float]) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # Reports pass their own axes, so they never load a GUI backend.

        ax = pyplot.figure(figsize=figure_size, layout="constrained").add_subplot()
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0, labelsize=FONT_SIZE_POINTS)
    ax.set_axisbelow(True)
    return ax


def _prepare_group_axes(ax: Axes | None, group_names: Sequence[str], n_clusters: int = 0) -> Axes:
    """Return axes with a labeled row for each group, the first at the top."""
    ax = _prepare_axes(ax, compute_figure_size(group_names, n_clusters))
    ax.set_yticks(range(len(group_names)), [_wrap_label(name) for name in group_names], linespacing=1, **_LITERAL_TEXT)
    ax.set_ylim(len(group_names) - 0.5, -0.5)
    return ax


def _format_percent_axis(ax: Axes, label: str) -> None:
    upper_limit = max(ax.get_xlim()[1], 0.002)
    ax.set_xlabel(label, **_LITERAL_TEXT)
    ax.set_xlim(0, upper_limit)
    ax.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0 if upper_limit > 0.03 else 2))
    ax.grid(axis="x", color=GRID_COLOR)


def _add_legend(ax: Axes, n_columns: int) -> None:
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=n_columns,
        frameon=False,
        fontsize=FONT_SIZE_POINTS,
        columnspacing=1,
        handlelength=1.3,
        handletextpad=0.4,
        borderaxespad=0.2,
    )


def _wrap_label(label: str, width: int = LABEL_WIDTH_CHARS, max_lines: int = 3) -> str:
    """Wrap and truncate `label`. A long word is elided in the middle, because its end is the level."""
    printable = "".join(character if character.isprintable() else " " for character in label)
    lines = textwrap.wrap(printable, width, break_on_hyphens=False, break_long_words=False)
    lines = [line if len(line) <= width + 3 else f"{line[: width // 2]}…{line[-width // 2 :]}" for line in lines]
    return "\n".join(lines[:max_lines]) + ("…" if len(lines) > max_lines else "")
