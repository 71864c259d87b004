"""Assemble the Markdown page from paragraphs, tables, plots and claims."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.paper.methods import OPTIMIZERS
from benchmarks.paper.plots import Plot
from benchmarks.timing import format_table_row

LINE_WIDTH = 120

INTRODUCTION = """
`python -m benchmarks.paper` generates this page from the experiments of Lee, Jeong, Kim, Lee and Kim,
*COVAriance-Induced Fairness Gap Penalty for Subgroup-Fair Clustering* (arXiv 2607.18119). Results are cached in
`benchmarks/.cache`, so an interrupted run resumes; `--drop fairkmeans` reruns one method, and `--rows N` with
`--output-directory` limits each task to N rows. [COVAFC](covafc.md) describes the optimizers and the metrics, and
[Baselines](baselines.md) the other methods.

The implementation is based on a detailed review of the paper, without its code or all of its settings, so each verdict
applies to this implementation only. Each claim is rated for the published schedule,
`COVAFC(averaging=False, signs="shared")`, and for the default optimizer, which is not in the paper. A claim is *held in
part* if it holds at some of the tested settings. The thresholds are not from the paper. Costs and gaps are computed
from hard labels by an evaluator that does not import covafc, with each center at the mean of its cluster.
"""

DATA_TEXT = """
The tables are those that the paper's authors preprocessed for an earlier project, DRSFC (`subgroup-clustering/main` on
GitHub, MIT license); that the paper uses the same preprocessing is an inference. The features are standardized, K is
10, and the number in a task's name counts its attributes. The tables are read from `paper/` in the
[data directory](benchmarks.md#data), or else downloaded from that repository. The figures were measured on local
copies, in which Dutch was rebuilt from the authors' recipe; the download has not been run. Lowercase task names are
those of [Benchmarks](benchmarks.md).
"""
DATA_ROWS = [
    [
        "Adult-2, -3, -4",
        "32,561",
        5,
        "the first two to four of sex, White, age 40 or over, married",
        "Becker and Kohavi",
    ],
    ["Dutch-2", "60,420", 9, "sex, age code over 8", "Statistics Netherlands"],
    ["Bank-1", "41,108", 6, "married", "Moro, Cortez and Rita"],
    ["CivilComments-3", "3,408", "11, numeric metadata", "gender, religion, race", "Borkan et al."],
    ["Communities-18", "1,993", 105, "18 columns, split at the median", "Redmond"],
]
DEVIATIONS = [
    ["ACS", "1.66 million rows", "1.40 million rows in the prepared table; see [Data](benchmarks.md#data)"],
    ["text embeddings", "CivilComments", "HateXplain, and Civil Comments if you supply it"],
    [
        "CelebA",
        "four attributes, not known to us",
        "`Male`, `Young`, `Smiling` and `Eyeglasses`, on the images supplied",
    ],
    ["timing", "a GPU", "CPU time on one thread"],
]


@dataclass(frozen=True)
class Rating:
    """The outcome of a claim's check at each tested setting, for one optimizer."""

    checks: list[bool]
    evidence: str

    @property
    def verdict(self) -> str:
        if all(self.checks):
            return "held"
        return "held in part" if any(self.checks) else "did not hold"


@dataclass(frozen=True)
class Claim:
    """A claim of the paper, rated for each of OPTIMIZERS to which it applies."""

    statement: str
    ratings: dict[str, Rating]

    def format_row(self) -> list[str]:
        ratings = map(self.ratings.get, OPTIMIZERS)
        return [self.statement, *(f"**{r.verdict}**: {r.evidence}" if r else "does not apply" for r in ratings)]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[str | Plot]
    claims: list[Claim] = field(default_factory=list)


def format_paragraphs(text: str) -> str:
    """Rewrap each paragraph of `text` to LINE_WIDTH."""
    paragraphs = (" ".join(paragraph.split()) for paragraph in text.strip().split("\n\n"))
    return "\n\n".join(textwrap.fill(paragraph, LINE_WIDTH, break_on_hyphens=False) for paragraph in paragraphs)


def format_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(map(format_table_row, [header, ["---"] * len(header), *rows]))


def write_page(sections: list[Section], output_directory: Path) -> Path:
    """Write paper.md and its images, and return the path of the page."""
    claims = [*section.claims for section in sections]
    summary = Section("Claims", [format_table(["claim", *OPTIMIZERS], map(Claim.format_row, claims))])
    data_table = format_table(["task", "rows", "features", "attributes", "credit"], DATA_ROWS)
    data = Section("Data", [format_paragraphs(DATA_TEXT), data_table])
    deviations = Section("Deviations from the paper", [format_table(["item", "paper", "this page"], DEVIATIONS)])
    (output_directory / "images").mkdir(parents=True, exist_ok=True)
    blocks = ["# The paper, reproduced", format_paragraphs(INTRODUCTION)]
    for section in [summary, data, *sections, deviations]:
        blocks.append(f"## {section.title}")
        blocks += [block.save(output_directory) if isinstance(block, Plot) else block for block in section.blocks]
    path = output_directory / "paper.md"
    path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    return path
