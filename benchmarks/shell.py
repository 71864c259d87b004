"""Time `covafc --help`, and compare `covafc cluster` with a pandas and scikit-learn script on the ACS table as CSV.

Each time is the wall-clock time of a whole process, including imports.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks.datasets import load_table
from benchmarks.tasks import TASK_DEFINITIONS
from benchmarks.timing import add_rows_option, add_seeds_option, create_parser, describe_machine, print_table, time_call

ACS = TASK_DEFINITIONS["acs"]
SCRIPT_TEMPLATE = """
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

table = pd.read_csv("acs.csv")
table["cluster"] = KMeans(10, random_state={seed}).fit_predict(scale({features}))
table.to_csv("out.csv", index=False)
"""


def build_commands(seed: int) -> dict[str, list[str]]:
    """Return the arguments of the Python interpreter for each row of the table."""
    cluster = ["-m", "covafc", "cluster", "acs.csv", "--sensitive", ",".join(ACS.sensitive), "--clusters", "10"]
    cluster += ["--out", "out.csv", "--seed", str(seed)]
    numeric_columns = f"table[{ACS.features}]"
    all_columns = f"pd.get_dummies(table.drop(columns={ACS.sensitive}))"
    return {
        "covafc --help": ["-m", "covafc", "--help"],
        "covafc cluster, 7 numeric columns": [*cluster, "--features", ",".join(ACS.features)],
        "script, 7 numeric columns": ["-c", SCRIPT_TEMPLATE.format(seed=seed, features=numeric_columns)],
        "covafc cluster, all columns": cluster,
        "script, all columns": ["-c", SCRIPT_TEMPLATE.format(seed=seed, features=all_columns)],
    }


def time_commands(seed: int, working_directory: str) -> dict[str, float]:
    """Run each command once, and return its seconds."""
    options = {"cwd": working_directory, "check": True, "stdout": subprocess.DEVNULL}
    return {
        name: time_call(subprocess.run, [sys.executable, *arguments], **options).seconds
        for name, arguments in build_commands(seed).items()
    }


def main() -> None:
    parser = create_parser("shell", __doc__)
    add_seeds_option(parser)
    add_rows_option(parser)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        pl.from_pandas(load_table(ACS.table)[: args.rows]).write_csv(Path(directory, "acs.csv"))
        time_commands(0, directory)  # The warm-up fills the Numba cache.
        runs = [time_commands(seed, directory) for seed in range(args.seeds)]
    print(f"Seconds over {args.seeds} seeds; {describe_machine()}")
    rows = [[name, *(f"{reduce(run[name] for run in runs):.2f}" for reduce in (median, min, max))] for name in runs[0]]
    print_table(["command", "median", "minimum", "maximum"], rows)


if __name__ == "__main__":
    main()
