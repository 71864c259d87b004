"""Compare fits that constrain only the cells with fits that also constrain the marginals."""

from dataclasses import replace

from benchmarks.paper.methods import METHODS, OPTIMIZERS
from benchmarks.paper.page import Claim, Rating, Section, format_paragraphs, format_table
from benchmarks.paper.runs import Results, Run

ALPHAS = {"Communities-pairs": 350, "Adult-4": 10, "Dutch-2": 20, "CivilComments-3": 25}
MAX_GAP = 0.01
GAP_COLUMNS = ["SP", "MP(1)", "MP(2)"]
MARGINAL_RUNS = [
    *(*(Run(method, task, alpha) for method in OPTIMIZERS), Run("fairkmeans", task, MAX_GAP))
    for task, alpha in ALPHAS.items()
]
RUNS = [replace(run, cells_only=cells_only) for run in MARGINAL_RUNS for cells_only in (True, False)]


def get_metric_pair(results: Results, run: Run, metric: str) -> list:
    """Return `metric` without the marginals, and with them."""
    return [results[replace(run, cells_only=cells_only)][metric] for cells_only in (True, False)]


def rate_marginal_gaps(results: Results, method: str) -> Rating:
    """Check on each task that the marginals lower MP(1)."""
    gap_pairs = {
        task: [gaps[1] for gaps in get_metric_pair(results, Run(method, task, alpha), "gaps_by_order")]
        for task, alpha in ALPHAS.items()
    }
    changes = "; ".join(f"{task} {before:.3f} → {after:.3f}" for task, (before, after) in gap_pairs.items())
    return Rating([after < before for before, after in gap_pairs.values()], f"MP(1) on {changes}")


def build_section(results: Results) -> Section:
    rows = []
    for run in MARGINAL_RUNS:
        method = METHODS[run.method]
        gap_pairs = list(zip(*get_metric_pair(results, run, "gaps_by_order"), strict=True))
        gap_cells = [f"{before:.4f} → {after:.4f}" for before, after in gap_pairs]
        gap_cells += [""] * (len(GAP_COLUMNS) - len(gap_cells))
        costs = " → ".join(f"{cost:.3f}" for cost in get_metric_pair(results, run, "cost"))
        rows.append([run.task, f"{method.title}, {method.parameter} {run.value:g}", costs, *gap_cells])
    claim = Claim(
        "Fair cells leave the marginals unfair, and penalizing the marginals reduces their gap",
        {method: rate_marginal_gaps(results, method) for method in OPTIMIZERS},
    )
    text = format_paragraphs("""
        Each entry is a fit to the cells only → a fit to the cells and marginals, with one seed. SP is the
        gap over the cells, and MP(r) the gap over the marginals of r attributes. Communities-pairs is Communities-18
        with the marginals of all pairs of attributes.""")
    return Section("Marginals", [text, format_table(["task", "method", "cost", *GAP_COLUMNS], rows)], [claim])
