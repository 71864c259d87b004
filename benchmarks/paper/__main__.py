"""Run the experiments of the COVA-FC paper on one thread, and regenerate docs/paper.md and its images."""

import warnings
from collections.abc import Iterable
from pathlib import Path

from rich.progress import MofNCompleteColumn, Progress
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from benchmarks.paper import ablation, alpha_sweep, embeddings, marginals, matched_gap, scaling, softness, tradeoff
from benchmarks.paper.page import write_page
from benchmarks.paper.runs import CACHE_GROUPS, Results, Run, clear_cache, get_result
from benchmarks.timing import add_rows_option, create_parser
from covafc import PredictWarning, SoftGapWarning

DOCS_DIRECTORY = Path(__file__).resolve().parents[2] / "docs"
EXPERIMENTS = (tradeoff, marginals, softness, ablation, scaling, embeddings)


def collect_results(runs: Iterable[Run], max_rows: int | None, description: str) -> Results:
    """Compute or load each distinct run, with a progress bar."""
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
        distinct_runs = progress.track(list(dict.fromkeys(runs)), description=description)
        return {run: get_result(run.limit_rows(max_rows)) for run in distinct_runs}


def main() -> None:
    parser = create_parser("paper", __doc__)
    parser.add_argument("--drop", nargs="+", default=[], choices=CACHE_GROUPS, help="delete these cached results first")
    parser.add_argument("--output-directory", type=Path, help="directory for paper.md and images/ (default: docs)")
    add_rows_option(parser)
    args = parser.parse_args()
    if args.rows and not args.output_directory:
        parser.error("--rows requires --output-directory, so that a reduced run does not overwrite docs/paper.md.")
    for cache_group in args.drop:
        clear_cache(cache_group)
    for category in (ConvergenceWarning, PredictWarning, SoftGapWarning):  # The page reports the affected metrics.
        warnings.simplefilter("ignore", category)
    with threadpool_limits(1):
        results = collect_results([*experiment.RUNS for experiment in EXPERIMENTS], args.rows, "Experiments")
        results |= collect_results(matched_gap.match_runs(results).values(), args.rows, "FairKMeans at each gap")
        sweep_results = collect_results(alpha_sweep.RUNS, args.rows, "The default at every alpha")
    sections = [experiment.build_section(results) for experiment in (*EXPERIMENTS, matched_gap)]
    sections.insert(0, alpha_sweep.build_section(sweep_results))
    print(f"Wrote {write_page(sections, args.output_directory or DOCS_DIRECTORY)}")


if __name__ == "__main__":
    main()
