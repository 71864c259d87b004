"""Plot styles and image output. Methods differ by marker as well as by color, from the Okabe-Ito palette."""

import math
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.paper.methods import METHODS

BLACK = "#000000"
BLUE = "#0072B2"
GRAY = "#888888"
GREEN = "#009E73"
ORANGE = "#E69F00"
PURPLE = "#CC79A7"
RED = "#D55E00"
SKY_BLUE = "#56B4E9"
# Color, marker and line style of each method.
STYLES = {
    "fairkmeans": (BLACK, "o", "-"),
    "published": (RED, "s", "-"),
    "per_group": (ORANGE, "D", "-"),
    "default": (PURPLE, "P", "-"),
    "worst_soft": (BLUE, "^", "-"),
    "simplex_hard": (SKY_BLUE, "v", ":"),
    "worst_hard": (GREEN, "<", ":"),
    "vfc": (BLUE, "^", "--"),
    "vfc_capped": (SKY_BLUE, "v", "--"),
    "fra": (GRAY, "<", "--"),
    "fcbc": (GRAY, "x", ":"),
    "fca": (BLUE, "*", ":"),
    "fairkm": (GREEN, ">", "--"),
}
N_PALETTE_COLORS = 128  # Indexed PNG files keep the repository small.


@dataclass(frozen=True)
class Plot:
    """A figure of the page, with the stem of its file name and its alternative text."""

    figure: Figure
    name: str
    description: str
    n_legend_columns: int = 5

    def save(self, output_directory: Path) -> str:
        """Add one legend for all panels, write the image under `output_directory`, and return its Markdown link."""
        handles_by_label = {}
        for ax in self.figure.axes:
            handles, labels = ax.get_legend_handles_labels()
            handles_by_label |= zip(labels, handles, strict=True)
        legend_options = {"loc": "outside lower center", "ncols": self.n_legend_columns, "frameon": False}
        self.figure.legend(handles_by_label.values(), handles_by_label, **legend_options)
        buffer = BytesIO()
        self.figure.savefig(buffer, format="png", dpi=90)
        image = Image.open(buffer).convert("RGB").quantize(N_PALETTE_COLORS, Image.Quantize.MAXCOVERAGE)
        relative_path = f"images/paper-{self.name}.png"
        image.save(output_directory / relative_path, optimize=True)
        return f"![{self.description}]({relative_path})"


def get_style(method: str) -> dict[str, str | float]:
    """Return the keyword arguments of `Axes.plot` for a key of METHODS."""
    color, marker, line_style = STYLES[method]
    return {"color": color, "marker": marker, "ls": line_style, "ms": 4, "lw": 1.1, "label": METHODS[method].title}


def create_panels(n_panels: int, n_columns: int = 3) -> tuple[Figure, list[Axes]]:
    n_rows = math.ceil(n_panels / n_columns)
    figure = Figure(figsize=(max(11, 3.3 * n_columns), 3.4 * n_rows + 0.6), layout="constrained")
    axes = [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(n_panels)]
    for ax in axes:
        ax.grid(color="#e8e8e8")
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes
