"""Fits on a local Dask cluster with separate worker processes."""

import logging
import os
import signal
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from covafc import FairKMeans, audit
from covafc._cli import main
from tests import reference
from tests.generators import make_dataset

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("ignore::covafc.PredictWarning")

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "people.csv"


@pytest.fixture(scope="module")
def dask_cluster():
    """Two worker processes on the loopback interface. A worker that exits is restarted."""
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=logging.CRITICAL
    ) as cluster:
        yield cluster


def test_cli_output_is_identical_with_and_without_scheduler(dask_cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header, *rows = EXAMPLE_PATH.read_text().splitlines(keepends=True)
    Path("input").mkdir()
    for index in range(3):
        Path(f"input/{index}.csv").write_text("".join([header, *rows[index:900:3]]))
    fit_arguments = ["cluster", "input", "--sensitive", "sex,race", "--clusters", "3", "--n-init", "1"]
    scheduler_arguments = ["--scheduler", dask_cluster.scheduler_address]
    with distributed.Client(dask_cluster, set_as_default=False) as client, distributed.get_task_stream(client) as tasks:
        assert main([*fit_arguments, "--out", "remote.csv", "--save-model", "model.json", *scheduler_arguments]) == 0
    assert any("covafc-preprocess_chunk" in str(task["key"]) for task in tasks.data)
    assert main([*fit_arguments, "--out", "local.csv"]) == 0
    assert Path("remote.csv").read_text() == Path("local.csv").read_text()

    predict_arguments = ["predict", "input", "--model", "model.json", "--rebalance", "--out", "rebalanced.csv"]
    assert main([*predict_arguments, *scheduler_arguments]) == 0
    output = pd.read_csv("rebalanced.csv")
    assert reference.compute_budget_use(output["cluster"], output[["sex", "race"]], 3, max_disparity=0.05) <= 1 + 1e-9


def test_cli_reports_unreachable_scheduler(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("covafc._out_of_core.scheduler.CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{non_listening_socket.getsockname()[1]}"
        assert main(["cluster", str(EXAMPLE_PATH), "--sensitive", "sex", "--scheduler", address]) == 1
    assert "Cannot connect to a Dask scheduler" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_labels_are_unchanged_by_worker_failure(dask_cluster, tmp_path):
    X, attributes = make_dataset(120_000)
    read_log_path, kill_flag_path = tmp_path / "read_log", tmp_path / "kill_flag"

    def read_or_kill_worker(block, block_id=None):
        """Kill the worker once, in the third pass over one partition, when it holds the cells of other partitions."""
        if block_id[0] == 5:
            with read_log_path.open("a") as file:
                file.write(".")
            if read_log_path.stat().st_size >= 3 and kill_flag_path.exists():
                kill_flag_path.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    def fit_model(features):
        return FairKMeans(4, n_init=1, random_state=0).fit(features, sensitive_features=dask_attributes)

    dask_X, dask_attributes = da.from_array(X, (15_000, -1)), da.from_array(attributes.to_numpy(), (20_000, -1))
    expected = fit_model(dask_X).labels_.compute()
    assert reference.compute_budget_use(expected, attributes, 4, max_disparity=0.05) <= 1 + 1e-9
    kill_flag_path.touch()
    with distributed.Client(dask_cluster) as client:
        initial_pids = set(client.run(os.getpid).values())
        model = fit_model(dask_X.map_blocks(read_or_kill_worker, meta=X[:0]))
        assert not kill_flag_path.exists()
        np.testing.assert_array_equal(model.labels_.compute(), expected)
        assert audit(model.labels_, sensitive_features=dask_attributes).disparity == pytest.approx(model.disparity_)
        assert initial_pids - set(client.run(os.getpid).values())

        # The labels are recomputed if the worker that stores them fails after the fit.
        storing_worker = next(worker for worker, keys in client.has_what().items() if keys)
        os.kill(client.run(os.getpid)[storing_worker], signal.SIGKILL)
        np.testing.assert_array_equal(model.labels_.compute(), expected)
