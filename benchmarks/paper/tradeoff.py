"""Cost against the gap, the summed gap and the balance, for both estimators and the five baselines."""

import numpy as np

from benchmarks.paper.methods import METHODS, OPTIMIZERS
from benchmarks.paper.page import Claim, Rating, Section, format_paragraphs, format_table
from benchmarks.paper.plots import Plot, create_panels, get_style
from benchmarks.paper.runs import SEEDS, Results, Run, compute_median, compute_quantiles, expand_seeds

type Curve = list[tuple[float, float]]  # The (gap, cost) at each parameter value.

ESTIMATORS = ("fairkmeans", *OPTIMIZERS)
COST_RTOL = 0.005  # Costs within this relative difference count as equal.
TABULATED_GAP = 0.01
COMMON_GRID = {
    "fairkmeans": (0.1, 0.04, 0.02, 0.01, 0.005, 0.002),
    "default": (0.1, 0.5, 1, 1.5, 2, 3, 4, 5, 7, 10, 30, 1000),
    "published": (1, 3, 6, 10),
    "vfc": (3, 10, 30, 100),
    "vfc_capped": (30, 100, 300),
    "fra": (0.5, 0.2, 0.05, 0),
    "fairkm": (0.1, 1, 10, 100),
}
PARAMETER_GRIDS = {
    "Adult-2": COMMON_GRID | {"fcbc": (1.02, 1.05, 1.08)},
    "Adult-3": COMMON_GRID | {"fcbc": (1.2, 1.25, 1.3)},
    "Adult-4": COMMON_GRID | {"fcbc": (1.25, 1.3, 1.35)},
    "Dutch-2": COMMON_GRID
    | {"default": (1, 3, 5, 10, 20, 30, 1000), "published": (3, 10, 20), "fcbc": (1.1, 1.2, 1.3)},
    "Bank-1": COMMON_GRID | {"fcbc": (1.03, 1.06, 1.1), "fca": (0.01, 0)},
    "CivilComments-3": COMMON_GRID
    | {"default": (1, 10, 15, 20, 30, 50, 1000), "published": (3, 10, 25), "fcbc": (1.1, 1.3, 1.5)},
    "Communities-18": {
        "fairkmeans": COMMON_GRID["fairkmeans"][:-2],
        "default": (10, 30, 100, 200, 400, 1000),
        "published": (30, 100, 350),
        "vfc_capped": (100, 1000),
        "fairkm": (10, 100, 1000, 10_000),
    },
}
SWEEPS = {
    (task, method): [Run(method, task, value) for value in values]
    for task, grid in PARAMETER_GRIDS.items()
    for method, values in grid.items()
}
RUNS = expand_seeds(*sweep for sweep in SWEEPS.values())


def compute_curve(results: Results, task: str, method: str) -> Curve:
    return [(compute_median(results, run, "gap"), compute_median(results, run, "cost")) for run in SWEEPS[task, method]]


def interpolate_cost(curve: Curve, max_gap: float) -> float:
    """Return the lowest cost with a gap of at most `max_gap` on any segment between two points, or else infinity."""
    costs = [cost for gap, cost in curve if gap <= max_gap]
    costs += [
        np.interp(max_gap, (left_gap, right_gap), (left_cost, right_cost))
        for left_gap, left_cost in curve
        for right_gap, right_cost in curve
        if left_gap <= max_gap < right_gap
    ]
    return min(costs, default=np.inf)


def compute_excess_costs(results: Results, method: str, task: str) -> np.ndarray:
    """Return the relative excess cost of `method` at the gap of each baseline point. It is infinite if not reached."""
    curve = compute_curve(results, task, method)
    points = [*compute_curve(results, task, name) for name in PARAMETER_GRIDS[task] if name not in ESTIMATORS]
    return np.array([interpolate_cost(curve, gap) / cost - 1 for gap, cost in points])


def rate_tradeoff(results: Results, method: str) -> Rating:
    excess_costs = np.concatenate([compute_excess_costs(results, method, task) for task in PARAMETER_GRIDS])
    is_matched = excess_costs <= COST_RTOL
    return Rating(
        is_matched.tolist(),
        f"matches {is_matched.sum()} of {len(is_matched)} baseline points within {COST_RTOL:.1%} in cost; "
        f"{np.isinf(excess_costs).sum()} have a gap that it did not reach",
    )


def format_comparison(excess_costs: np.ndarray) -> list[str]:
    """Format the number of baseline points whose gap is reached, and the largest excess cost among them."""
    reached = excess_costs[np.isfinite(excess_costs)]
    return [f"{len(reached)} of {len(excess_costs)}", f"{reached.max():+.2%}" if len(reached) else ""]


def plot_curves(results: Results, metric: str, axis_label: str, axis_scale: str) -> Plot:
    """Plot the median cost against the median of `metric`, with error bars for the range over the seeds."""
    figure, axes = create_panels(len(PARAMETER_GRIDS), n_columns=4)
    for ax, (task, grid) in zip(axes, PARAMETER_GRIDS.items(), strict=True):
        for method in grid:
            (x_min, x, x_max), (y_min, y, y_max) = (
                np.transpose([compute_quantiles(results, run, name) for run in SWEEPS[task, method]])
                for name in (metric, "cost")
            )
            with np.errstate(invalid="ignore"):  # A run that did not reach its target has an infinite cost.
                error_bars = {"xerr": [x - x_min, x_max - x], "yerr": [y - y_min, y_max - y], "elinewidth": 0.5}
            ax.errorbar(x, y, **error_bars, **get_style(method), zorder=3 if method in ESTIMATORS else 2)
        ax.set(title=task, xlabel=axis_label, ylabel="cost", xscale=axis_scale)
        ax.tick_params(which="minor", labelbottom=False)  # They overlap on a short logarithmic axis.
    return Plot(figure, metric.replace("_", "-"), f"Cost against {axis_label}")


def format_cost(results: Results, task: str, method: str) -> str:
    """Format the cost at TABULATED_GAP. The cell is empty if the method does not run on the task."""
    if method not in PARAMETER_GRIDS[task]:
        return ""
    cost = interpolate_cost(compute_curve(results, task, method), TABULATED_GAP)
    return f"{cost:.3f}" if cost < np.inf else "not reached"


def build_section(results: Results) -> Section:
    rows = [
        [METHODS[method].title, *(format_cost(results, task, method) for task in PARAMETER_GRIDS)]
        for method in PARAMETER_GRIDS["Bank-1"]
    ]
    comparisons = [
        [task, *[*format_comparison(compute_excess_costs(results, method, task)) for method in OPTIMIZERS]]
        for task in PARAMETER_GRIDS
    ]
    comparison_header = [f"{method}: {column}" for method in OPTIMIZERS for column in ("reached", "excess")]
    blocks = [
        format_paragraphs(f"""
            Points are medians of {len(SEEDS)} seeds, and error bars show their range. Lines connect the parameter
            values of a method in order; the lower left is best. FCA requires two groups, so it runs only on Bank-1. The
            uncapped VFC, FRA and FCBC are not run on Communities-18: with its 1,179 cells, single fits of VFC and FRA
            were too slow."""),
        plot_curves(results, "gap", "gap", "log"),
        format_paragraphs(f"""
            The cost at a gap of {TABULATED_GAP}, interpolated linearly between parameter values. The gap of a penalty
            method can jump as its parameter grows, so no single fit need attain an interpolated point."""),
        format_table(["method", *PARAMETER_GRIDS], rows),
        format_paragraphs("""
            The next table compares each optimizer with every parameter value of every baseline: how many of their gaps
            it reaches, and its largest excess cost at those gaps. A negative excess means that it is always
            cheaper."""),
        format_table(["task", *comparison_header], comparisons),
        format_paragraphs("""
            The gaps that the default does not reach are near exact parity: it does not reward a gap below 0.001, and
            ends at about twice that. The published schedule stops earlier, because its assignments oscillate in
            proportion to alpha."""),
        format_paragraphs("""
            The next plots show the same fits by the gap summed over the cells, and by Balance, for which higher is
            better. Neither estimator targets these metrics here; `FairKMeans` has `min_balance` for that. Balance is 0
            if any cell is absent from any cluster."""),
        plot_curves(results, "summed_gap", "summed gap", "log"),
        plot_curves(results, "balance", "Balance", "linear"),
    ]
    statement = "COVA-FC trades cost against the gap at least as well as the baselines"
    claim = Claim(statement, {method: rate_tradeoff(results, method) for method in OPTIMIZERS})
    return Section("Cost against fairness", blocks, [claim])
