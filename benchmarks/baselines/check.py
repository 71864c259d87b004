"""Print the gap and cost of VFC and FCA on `adult_sex`, at the settings tabulated in docs/baselines.md."""

from functools import partial
from statistics import median

from benchmarks.baselines import fca, vfc
from benchmarks.evaluation import evaluate_labels
from benchmarks.tasks import load_task
from benchmarks.timing import add_rows_option, create_parser, print_table

N_SEEDS = 3
SETTINGS = {
    "VFC, `penalty=2.2`": partial(vfc.fit, penalty=2.2),
    "VFC, `penalty=20`": partial(vfc.fit, penalty=20),
    "VFC, `penalty=200`": partial(vfc.fit, penalty=200),
    "FCA, `epsilon=0`": partial(fca.fit, epsilon=0),
}


def measure_setting(task, fit):
    """Return the median gap and cost over N_SEEDS seeds, formatted as table cells."""
    runs = [evaluate_labels(task, fit(task.X, task.sensitive, task.n_clusters, seed=seed)) for seed in range(N_SEEDS)]
    return f"{median(run.gap for run in runs):.4f}", f"{median(run.cost for run in runs):.4f}"


def main():
    parser = create_parser("baselines.check", __doc__)
    add_rows_option(parser)
    task = load_task("adult_sex", parser.parse_args().rows)
    print_table(["setting", "gap", "cost"], ([name, *measure_setting(task, fit)] for name, fit in SETTINGS.items()))


if __name__ == "__main__":
    main()
