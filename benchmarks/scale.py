"""Measure time, memory and network traffic with Dask, on data generated in a temporary directory.

overhead  10 million rows: Dask collections against a NumPy array, and dask-ml if it is installed
memory    100 million rows of Parquet, from Python and from the command line; needs 22 GB of disk space
traffic   10 million rows: the bytes that the workers of a local cluster send to the client
"""

import multiprocessing
import resource
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client
from distributed.protocol import serialize_bytes

from benchmarks.timing import create_parser, describe_machine, parse_positive_int, print_table, time_call
from covafc import FairKMeans, PredictWarning
from covafc._cli import main as run_cli

FEATURES = [f"x{index}" for index in range(10)]
ATTRIBUTES = ["sex", "race"]
N_CLUSTERS = 10
N_SEEDS = 3
ROWS_PER_FILE = 1_000_000
N_WARM_UP_ROWS = 200_000


def generate_partition(index: int) -> pd.DataFrame:
    """Generate overlapping blobs in float64, shifted by both attributes so that unconstrained K-means is unfair."""
    offset_rng = np.random.default_rng(0)  # The offsets are the same in every partition.
    rng = np.random.default_rng([1, index])
    sex, race = rng.integers(2, size=ROWS_PER_FILE), rng.choice(5, ROWS_PER_FILE, p=[0.6, 0.2, 0.12, 0.06, 0.02])
    X = rng.normal(size=(ROWS_PER_FILE, len(FEATURES)))
    for codes, scale in ((rng.integers(N_CLUSTERS, size=ROWS_PER_FILE), 1.0), (sex, 0.5), (race, 0.5)):
        X += scale * offset_rng.normal(size=(codes.max() + 1, len(FEATURES)))[codes]
    return pd.DataFrame(X, columns=FEATURES).assign(sex=sex.astype(np.int8), race=race.astype(np.int8))


def write_partitions(directory: Path, n_files: int) -> None:
    directory.mkdir()
    for index in range(n_files):
        path = directory / f"part.{index}.parquet"
        generate_partition(index).to_parquet(path, row_group_size=250_000, use_dictionary=False)


def fit_model(X, sensitive, seed: int = 0) -> FairKMeans:
    """Fit, and force the computation of every label, which is lazy for Dask input."""
    with warnings.catch_warnings(action="ignore", category=PredictWarning):
        model = FairKMeans(N_CLUSTERS, random_state=seed).fit(X, sensitive_features=sensitive)
    assert int((model.labels_ >= 0).sum()) == count_fitted_rows(model)
    return model


def count_fitted_rows(model: FairKMeans) -> float:
    return sum(model.audit_.cluster_sizes.values())


def report_overhead(directory: Path) -> None:
    """Time the same fit on a NumPy array, a Dask array in memory, and a Dask frame that reads the files."""
    dask_frame, frame = dd.read_parquet(directory), pd.read_parquet(directory)
    X, sensitive = np.ascontiguousarray(frame[FEATURES]), frame[ATTRIBUTES].to_numpy()
    del frame
    dask_X, dask_sensitive = (da.from_array(array, (ROWS_PER_FILE, -1)) for array in (X, sensitive))
    fits = {
        "covafc, NumPy array": lambda seed: fit_model(X, sensitive, seed),
        "covafc, Dask array in memory": lambda seed: fit_model(dask_X, dask_sensitive, seed),
        "covafc, Dask frame from Parquet": lambda seed: fit_model(dask_frame[FEATURES], dask_frame[ATTRIBUTES], seed),
    }
    if find_spec("dask_ml"):
        from dask_ml.cluster import KMeans

        name = "dask-ml KMeans (unconstrained), Dask array in memory"
        fits[name] = lambda seed: KMeans(N_CLUSTERS, random_state=seed).fit(dask_X)
    fit_model(X[:N_WARM_UP_ROWS], sensitive[:N_WARM_UP_ROWS])
    runs = [{name: time_call(fit, seed) for name, fit in fits.items()} for seed in range(N_SEEDS)]
    rows = []
    for name in fits:
        seconds, cpu_seconds = median(run[name].seconds for run in runs), median(run[name].cpu_seconds for run in runs)
        rows.append([name, f"{seconds:.1f}", f"{cpu_seconds:.1f}"])
    print_table([f"fit, median of {N_SEEDS} seeds", "seconds", "CPU seconds"], rows)


def fit_from_python(directory: Path) -> str:
    """Fit a Dask frame, and describe the number of passes over the features."""
    frame, partition_lengths = dd.read_parquet(directory), []

    def record_read(partition):
        partition_lengths.append(len(partition))
        return partition

    X = frame[FEATURES].map_partitions(record_read, meta=dict.fromkeys(FEATURES, "float64"))
    model = fit_model(X, frame[ATTRIBUTES])
    return f"{sum(partition_lengths) / count_fitted_rows(model):.1f} passes, disparity {model.disparity_:.3%}"


def fit_from_command_line(directory: Path) -> str:
    """Run `covafc cluster` in this process, and describe its work."""
    options = ["--sensitive", ",".join(ATTRIBUTES), "--clusters", str(N_CLUSTERS)]
    exit_status = run_cli(["cluster", str(directory), *options, "--out", str(directory.parent / "out.parquet")])
    assert exit_status == 0
    return "two fits, and every row written"


def measure_process(fit: Callable[[Path], str], directory: Path) -> list[str]:
    """Run `fit`, and return its times, the peak resident memory of this process (on Linux), and its description."""
    timing = time_call(fit, directory)
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return [f"{timing.seconds:.0f}", f"{timing.cpu_seconds:.0f}", f"{peak_gigabytes:.2f}", timing.result]


def report_memory(directory: Path) -> None:
    """Run each interface in a new process, so that the peak memory is that of a single fit."""
    rows = []
    for name, fit in (("Python", fit_from_python), ("command line", fit_from_command_line)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as executor:
            rows.append([name, *executor.submit(measure_process, fit, directory).result()])
    print_table(["run", "seconds", "CPU seconds", "peak GB", "note"], rows)


def report_traffic(directory: Path) -> None:
    """Fit on two local worker processes, and sum the serialized sizes of the results that the client receives."""
    frame, result_bytes = dd.read_parquet(directory), []

    class RecordingClient(Client):
        def get(self, *args, **kwargs):
            results = super().get(*args, **kwargs)
            result_bytes.append(len(serialize_bytes(results)))
            return results

    with RecordingClient(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        fit_model(frame[FEATURES], frame[ATTRIBUTES])
    print(f"Received by the client: {sum(result_bytes) / 1e6:.1f} MB; largest result: {max(result_bytes) / 1e6:.1f} MB")


# Each section's function, and its default size in millions of rows.
SECTIONS = {"overhead": (report_overhead, 10), "memory": (report_memory, 100), "traffic": (report_traffic, 10)}


def main() -> None:
    parser = create_parser("scale", __doc__)
    parser.add_argument("section", choices=SECTIONS)
    parser.add_argument("--millions", type=parse_positive_int, metavar="N", help="number of rows, in millions")
    args = parser.parse_args()
    report_section, default_millions = SECTIONS[args.section]
    millions = args.millions or default_millions
    print(f"{millions} million rows of {len(FEATURES)} features; {describe_machine()}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "rows")
        write_partitions(directory, n_files=millions)
        report_section(directory)


if __name__ == "__main__":
    main()
