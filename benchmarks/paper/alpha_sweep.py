"""The default optimizer over seven orders of magnitude of alpha, on every task with at least 10,000 rows."""

import numpy as np

from benchmarks.paper.page import Section, format_paragraphs, format_table
from benchmarks.paper.runs import Results, Run
from benchmarks.paper.tasks import is_available
from benchmarks.tasks import TASK_DEFINITIONS

ALPHAS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 1_000_000)
TASKS = [
    *("Adult-2", "Adult-3", "Adult-4", "Dutch-2", "Bank-1"),
    *filter(is_available, ["HateXplain"]),
    *(name for name in TASK_DEFINITIONS if name != "communities"),
]
RUNS = [Run("default", task, alpha) for task in TASKS for alpha in ALPHAS]
HEADER = ["task", "first gap", "last gap", "largest rise", "`predict` agrees", "excess of `inertia_`"]


def compute_largest_rise(gaps: list[float]) -> float:
    """Return the most by which a gap exceeds an earlier one."""
    return float((gaps - np.minimum.accumulate(gaps)).max())


def format_row(results: Results, task: str) -> list[str]:
    fits = [results[Run("default", task, alpha)] for alpha in ALPHAS]
    gaps = [fit["gap"] for fit in fits]
    return [
        task,
        *(f"{value:.4f}" for value in (gaps[0], gaps[-1], compute_largest_rise(gaps))),
        f"{min(fit['predict_agreement'] for fit in fits):.2%}",
        f"{max(abs(fit['reported_cost'] / fit['cost'] - 1) for fit in fits):.3%}",
    ]


def build_section(results: Results) -> Section:
    text = format_paragraphs(f"""
        One seed, at {len(ALPHAS)} values of alpha from {ALPHAS[0]} to {ALPHAS[-1]:,}. The rise is the most by which a
        gap exceeds that at a smaller alpha. The last two columns are the worst over alpha: the fraction of the rows
        without a duplicate on which `predict` equals `labels_`, and `inertia_` relative to the means of `labels_`.""")
    table = format_table(HEADER, (format_row(results, task) for task in TASKS))
    return Section("The default at every alpha", [text, table])
