"""Embeddings of texts and images."""

from benchmarks.paper.methods import METHODS, OPTIMIZERS
from benchmarks.paper.page import Claim, Rating, Section, format_paragraphs, format_table
from benchmarks.paper.runs import Results, Run
from benchmarks.paper.tasks import EMBEDDING_TASKS, is_available

PARAMETER_VALUES = {"kmeans": 0, "published": 1, "default": 1, "fairkmeans": 0.01}
TASKS = list(filter(is_available, EMBEDDING_TASKS))
RUNS = [Run(method, task, value) for task in TASKS for method, value in PARAMETER_VALUES.items()]
MIN_GAP_REDUCTION = 5  # Ratio of the gap of K-means to that of COVAFC.
MAX_EXCESS_COST = 0.1
SOURCES = [
    [
        "HateXplain",
        "posts (Mathew et al., 2021), embedded by all-MiniLM-L6-v2",
        "the race, religion, gender and orientation that its annotators marked as targets",
        "`hatexplain_embeddings.npy` and `hatexplain_attributes.parquet` in the data directory",
    ],
    [
        "CelebA",
        "faces (Liu et al., 2015), embedded by ResNet-18; for non-commercial research only",
        "four binary attributes, 16 cells",
        "`COVAFC_CELEBA`: a directory with `list_attr_celeba.txt` and any subset of `img_align_celeba/`; needs `timm`",
    ],
    [
        "CivilComments-text",
        "comments (Borkan et al.) that mention one level of each attribute, embedded by all-MiniLM-L6-v2",
        "gender, religion, race",
        "`COVAFC_CIVIL_COMMENTS`: a CSV file with `comment_text` and the identity columns; needs "
        "`sentence-transformers`",
    ],
]


def rate_gap_reduction(results: Results, method: str) -> Rating:
    checks, comparisons = [], []
    for task in TASKS:
        kmeans, fit = (results[Run(name, task, PARAMETER_VALUES[name])] for name in ("kmeans", method))
        gap_reduction, excess_cost = kmeans["gap"] / fit["gap"], fit["cost"] / kmeans["cost"] - 1
        checks.append(gap_reduction >= MIN_GAP_REDUCTION and excess_cost <= MAX_EXCESS_COST)
        comparisons.append(f"{task} {gap_reduction:.0f} times for {excess_cost:.1%}")
    return Rating(checks, "; ".join(comparisons))


def build_section(results: Results) -> Section:
    text = "One seed, on embeddings of unit length. These tasks have no download, and run only if their input exists."
    if missing_tasks := [task for task in EMBEDDING_TASKS if task not in TASKS]:
        text += f" Not run for this page: {', '.join(missing_tasks)}."
    blocks = [format_paragraphs(text), format_table(["task", "rows", "attributes", "input"], SOURCES)]
    if not TASKS:
        return Section("Embeddings", blocks)
    rows = []
    for run in RUNS:
        method, result = METHODS[run.method], results[run]
        title = f"{method.title}, {method.parameter} {run.value:g}" if method.parameter else method.title
        rows.append([f"{run.task}, {result['n_rows']:,} rows", title, f"{result['gap']:.4f}", f"{result['cost']:.4f}"])
    claim = Claim(
        f"On embeddings the gap falls at least {MIN_GAP_REDUCTION} times, for at most {MAX_EXCESS_COST:.0%} more cost",
        {method: rate_gap_reduction(results, method) for method in OPTIMIZERS},
    )
    return Section("Embeddings", [*blocks, format_table(["task", "method", "gap", "cost"], rows)], [claim])
