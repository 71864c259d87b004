"""Fit time as a function of the number of rows, on ACS."""

from benchmarks.paper.methods import METHODS, OPTIMIZERS
from benchmarks.paper.page import Claim, Rating, Section, format_paragraphs, format_table
from benchmarks.paper.plots import GREEN, Plot, create_panels, get_style
from benchmarks.paper.runs import ROW_UPDATES, Result, Results, Run
from benchmarks.timing import get_processor_name

ROW_COUNTS = (10_000, 100_000, None)
PARAMETER_VALUES = {"fairkmeans": 0.01, "published": 20, "default": 20, "vfc": 100}
FIT_RUNS = {
    method: [Run(method, "acs", value, n_rows=n_rows, is_timed=True) for n_rows in ROW_COUNTS]
    for method, value in PARAMETER_VALUES.items()
}
UPDATE_RUNS = [Run(ROW_UPDATES, "acs", n_rows=n_rows) for n_rows in ROW_COUNTS]
RUNS = [*runs for runs in FIT_RUNS.values()] + UPDATE_RUNS
CLAIMED_SPEEDUP = 3.2
MAX_GAP_RATIO = 1.25  # A speedup counts only at a gap of at most this multiple of the gap of VFC.
MAX_TIME_PER_ROW_RATIO = 1.5  # Time counts as linear if the time per row grows by at most this factor.


def rate_speedup(fit: Result, vfc: Result) -> Rating:
    speedup = vfc["cpu_seconds"] / fit["cpu_seconds"]
    return Rating(
        [speedup >= CLAIMED_SPEEDUP and fit["gap"] <= MAX_GAP_RATIO * vfc["gap"]],
        f"{speedup:.1f} times on a CPU, at a gap of {fit['gap']:.4f} against {vfc['gap']:.4f}",
    )


def rate_linearity(fits: list[Result]) -> Rating:
    microseconds_per_row = [1e6 * fit["cpu_seconds"] / fit["n_rows"] for fit in fits]
    return Rating(
        [max(microseconds_per_row[1:]) <= MAX_TIME_PER_ROW_RATIO * microseconds_per_row[0]],
        f"{', '.join(f'{value:.1f}' for value in microseconds_per_row)} µs per row, by increasing size",
    )


def check_claims(fits: dict[str, list[Result]], updates: list[Result]) -> list[Claim]:
    speedups = [update["sequential"] / update["vectorized"] for update in updates]
    update_rating = Rating(
        [speedup > 1 for speedup in speedups], f"{min(speedups):.1f} to {max(speedups):.1f} times as fast"
    )
    return [
        Claim(
            f"COVA-FC is {CLAIMED_SPEEDUP} times as fast as VFC on ACS",
            {method: rate_speedup(fits[method][-1], fits["vfc"][-1]) for method in OPTIMIZERS},
        ),
        Claim(
            "Time grows at most linearly with the rows", {method: rate_linearity(fits[method]) for method in OPTIMIZERS}
        ),
        Claim("A vectorized row update is faster than a loop over the rows", {"published": update_rating}),
    ]


def plot_times(fits: dict[str, list[Result]], updates: list[Result]) -> Plot:
    row_counts = [update["n_rows"] for update in updates]
    figure, (fit_ax, update_ax) = create_panels(2, n_columns=2)
    for method, results in fits.items():
        fit_ax.plot(row_counts, [result["cpu_seconds"] for result in results], **get_style(method))
    for name, label, line_format in (("sequential", "row by row", "x:"), ("vectorized", "many rows at once", "+-")):
        update_ax.plot(row_counts, [update[name] for update in updates], line_format, color=GREEN, label=label)
    for ax, title in ((fit_ax, "a whole fit"), (update_ax, "one update of all rows")):
        ax.set(title=title, xlabel="rows", ylabel="seconds", xscale="log", yscale="log")
    return Plot(figure, "time", "Time against rows", n_legend_columns=3)


def build_section(results: Results) -> Section:
    fits = {method: [results[run] for run in runs] for method, runs in FIT_RUNS.items()}
    updates = [results[run] for run in UPDATE_RUNS]
    text = format_paragraphs(f"""
        CPU seconds, not wall time, of one fit on `acs`, including its K-means initialization, on one thread of a
        machine that ran other jobs ({get_processor_name()}). The gap
        and cost are those on all rows. Both row updates in the plot are compiled: the loop over single rows uses
        float64, and the vectorized update uses SIMD instructions on float32, here without skipping rows. The
        published schedule makes 3,000 passes over the rows, whereas the default works mostly on a sample.""")
    rows = [
        [
            f"{METHODS[method].title}, {METHODS[method].parameter} {PARAMETER_VALUES[method]:g}",
            *(f"{result['cpu_seconds']:.2f} s" for result in method_results),
            f"{method_results[-1]['gap']:.4f}",
            f"{method_results[-1]['cost']:.3f}",
        ]
        for method, method_results in fits.items()
    ]
    table = format_table(["method", *(f"{update['n_rows']:,} rows" for update in updates), "gap", "cost"], rows)
    return Section("Time", [text, table, plot_times(fits, updates)], check_claims(fits, updates))
