"""Compare the covariance surrogate (CR) of the soft assignments with the gap of the returned labels."""

from benchmarks.paper.methods import ONE_HOT_THRESHOLD, OPTIMIZERS
from benchmarks.paper.page import Claim, Rating, Section, format_paragraphs, format_table
from benchmarks.paper.plots import Plot, create_panels, get_style
from benchmarks.paper.runs import Result, Results, Run

TASK = "Adult-2"
ALPHAS = (0.1, 1, 3, 6, 10, 30, 1_000_000)
PLOTTED_METHODS = ("published", "per_group", "default")
PANEL_TITLES = {"soft_gap": "soft CR", "gap": "gap of the labels", "one_hot_fraction": "fraction of one-hot rows"}
RUNS = [Run(method, TASK, alpha) for method in PLOTTED_METHODS for alpha in ALPHAS]
MAX_GAP_RATIO = 1.25  # CR counts as tracking the gap if the gap is at most this multiple of it.
MIN_ONE_HOT_FRACTION = 0.9


def rate_gap_ratios(fits: list[Result]) -> Rating:
    ratios = [fit["gap"] / fit["soft_gap"] for fit in fits]
    evidence = f"the gap is {min(ratios):.2f} to {max(ratios):.2f} times CR"
    return Rating([ratio <= MAX_GAP_RATIO for ratio in ratios], evidence)


def rate_one_hot_fractions(fits: list[Result]) -> Rating:
    fractions = [fit["one_hot_fraction"] for fit in fits]
    evidence = f"{min(fractions):.1%} to {max(fractions):.1%} of the rows"
    return Rating([fraction >= MIN_ONE_HOT_FRACTION for fraction in fractions], evidence)


def check_claims(results: Results) -> list[Claim]:
    fits = {method: [results[Run(method, TASK, alpha)] for alpha in ALPHAS] for method in OPTIMIZERS}
    return [
        Claim("The soft CR tracks the gap of the labels", {method: rate_gap_ratios(fits[method]) for method in fits}),
        Claim(
            "The soft assignments end nearly one-hot", {method: rate_one_hot_fractions(fits[method]) for method in fits}
        ),
    ]


def plot_gaps(results: Results) -> Plot:
    figure, axes = create_panels(len(PANEL_TITLES))
    axes[0].sharey(axes[1])
    for ax, (metric, title) in zip(axes, PANEL_TITLES.items(), strict=True):
        for method in PLOTTED_METHODS:
            ax.plot(ALPHAS, [results[Run(method, TASK, alpha)][metric] for alpha in ALPHAS], **get_style(method))
        ax.set(title=title, xlabel="alpha", xscale="log")
    return Plot(figure, "softness", "Soft and hard gaps by alpha")


def build_section(results: Results) -> Section:
    max_alpha = results[Run("published", TASK, ALPHAS[-1])]["applied_alpha"]
    text = format_paragraphs(f"""
        For hard labels CR equals the gap, which the test suite verifies by brute force. The optimizer minimizes the CR
        of soft assignments, which can be much smaller. The plots show {TASK} with one seed; a row counts as one-hot if
        its largest assignment is at least {ONE_HOT_THRESHOLD}. The published step diverges at a large alpha, so
        `COVAFC` limits alpha to {max_alpha:.1f} here, and those curves are constant above it.""")
    fits = {alpha: results[Run("published", TASK, alpha)] for alpha in ALPHAS[:-1]}
    rows = [
        [f"{alpha:g}", f"{fit['soft_gap']:.4f}", f"{fit['gap']:.4f}", f"{fit['one_hot_fraction']:.1%}"]
        for alpha, fit in fits.items()
    ]
    table = format_table(["published, alpha", "soft CR", "gap of the labels", "one-hot rows"], rows)
    return Section("Soft and hard assignments", [text, plot_gaps(results), table], check_claims(results))
