"""Compare the other methods with a default FairKMeans whose `max_gap` is the gap of that fit."""

from benchmarks.paper.methods import METHODS
from benchmarks.paper.page import Section, format_paragraphs, format_table
from benchmarks.paper.runs import ROW_UPDATES, Result, Results, Run

HEADER = ["task", "method", "parameter", "clusters", "gap", "cost", "FairKMeans", "excess"]


def match_runs(results: Results) -> dict[Run, Run]:
    """Map each run of another method with seed 0 to the FairKMeans run with the same task, seed and gap."""
    return {
        run: Run("fairkmeans", run.task, result["gap"], run.seed, run.n_rows)
        for run, result in results.items()
        if run.method not in ("fairkmeans", ROW_UPDATES) and run.seed == 0
    }


def format_row(run: Run, result: Result, matched_cost: float) -> list[object]:
    """Format a run and the cost of its FairKMeans run, which is infinite if that did not reach the gap."""
    comparison = [f"{matched_cost:.4f}", f"{matched_cost / result['cost'] - 1:+.3%}"]
    return [
        run.task if run.n_rows is None else f"{run.task}, {run.n_rows:,} rows",
        METHODS[run.method].title + (", cells only" if run.cells_only else ""),
        f"{run.value:g}",
        result["n_clusters"],
        f"{result['gap']:.5f}",
        f"{result['cost']:.4f}",
        *(comparison if matched_cost < float("inf") else ["not reached", ""]),
    ]


def build_section(results: Results) -> Section:
    matched_costs = {run: results[matched_run]["cost"] for run, matched_run in match_runs(results).items()}
    cost_ratios = {run: cost / results[run]["cost"] for run, cost in matched_costs.items()}
    cheaper_runs = sorted((run for run, ratio in cost_ratios.items() if ratio > 1), key=cost_ratios.get, reverse=True)
    n_no_higher = len(matched_costs) - len(cheaper_runs)
    text = f"""
        For each of the {len(matched_costs)} fits of another method with seed 0 in the preceding experiments,
        `FairKMeans` ran with `max_gap` set to the gap of that fit. Its cost was no higher in {n_no_higher} cases."""
    if cheaper_runs:
        table = format_table(HEADER, (format_row(run, results[run], matched_costs[run]) for run in cheaper_runs))
        blocks = [format_paragraphs(f"{text} The table lists the others."), table]
    else:
        blocks = [format_paragraphs(text)]
    return Section("FairKMeans at the same gap", blocks)
