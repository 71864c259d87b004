"""Ablation of the paper's two relaxations: soft assignments, and group weights on the simplex."""

from benchmarks.paper.page import Claim, Rating, Section, format_paragraphs, format_table
from benchmarks.paper.plots import Plot, create_panels, get_style
from benchmarks.paper.runs import Results, Run, compute_median, expand_seeds

TASK = "Adult-2"
ALPHAS = (1, 3, 10)
VARIANTS = {
    "published": "weights v, soft (COVA-FC)",
    "per_group": "weights v, soft, per-group signs",
    "worst_soft": "worst group, soft",
    "simplex_hard": "weights v, hard",
    "worst_hard": "worst group, hard",
}
TABLE_ROWS = VARIANTS | {"default": "the default optimizer"}
RUNS = expand_seeds(Run(method, TASK, alpha) for method in TABLE_ROWS for alpha in ALPHAS)


def compute_cost_and_gap(results: Results, method: str, alpha: float) -> list[float]:
    return [compute_median(results, Run(method, TASK, alpha), metric) for metric in ("cost", "gap")]


def check_lower_loss(results: Results, statement: str, ablated_method: str) -> Claim:
    """Check at each alpha that the published method has a lower `cost + alpha * gap` than `ablated_method`."""
    checks, comparisons = [], []
    for alpha in ALPHAS:
        metrics = (compute_cost_and_gap(results, method, alpha) for method in ("published", ablated_method))
        published_loss, ablated_loss = (cost + alpha * gap for cost, gap in metrics)
        checks.append(published_loss < ablated_loss)
        comparisons.append(f"{published_loss:.3f} against {ablated_loss:.3f} at alpha {alpha}")
    return Claim(statement, {"published": Rating(checks, f"loss of the labels {'; '.join(comparisons)}")})


def plot_loss_curves(results: Results) -> Plot:
    figure, axes = create_panels(len(ALPHAS))
    for ax, alpha in zip(axes, ALPHAS, strict=True):
        for method, title in VARIANTS.items():
            losses = results[Run(method, TASK, alpha)]["losses"]
            style = get_style(method) | {"label": title, "markevery": [0, 9, -1], "lw": 0.7, "ls": "-"}
            ax.plot(range(1, len(losses) + 1), losses, **style)
        ax.set(title=f"alpha {alpha}", xlabel="iteration", ylabel="loss")
    return Plot(figure, "ablation", "Loss curves of the variants", n_legend_columns=3)


def build_section(results: Results) -> Section:
    text = format_paragraphs("""
        The table has the median cost and gap of the labels on Adult-2; the loss curves are from one seed. The hard
        variants are an interpretation of the paper: they reassign all rows simultaneously and return the best iterate,
        which may be the K-means initialization. The weights v lose to the worst group because of the shared signs:
        alternating updates of `beta` and `v` stall in a local maximum, and per-group signs remove the difference.""")
    rows = [
        [title, *("{:.3f}, {:.4f}".format(*compute_cost_and_gap(results, method, alpha)) for alpha in ALPHAS)]
        for method, title in TABLE_ROWS.items()
    ]
    table = format_table(["variant", *(f"alpha {alpha}" for alpha in ALPHAS)], rows)
    claims = [
        check_lower_loss(results, "Soft assignments outperform hard ones", "simplex_hard"),
        check_lower_loss(results, "Weights v outperform the worst group", "worst_soft"),
    ]
    return Section("Ablation", [text, table, plot_loss_curves(results)], claims)
