from functools import partial

import pytest

pytest.importorskip("torch")

from benchmarks import gpu
from benchmarks.tasks import load_task
from covafc import FairKMeans


def test_failed_comparison_is_reported_and_later_ones_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COVAFC_DATA", str(tmp_path))
    create_estimator = partial(FairKMeans, n_init=1)
    comparisons = [
        gpu.Comparison("missing table", partial(load_task, "acs"), create_estimator, n_seeds=1),
        gpu.Comparison("generated", partial(gpu.generate_task, 2000, 16, 3, "cpu"), create_estimator, n_seeds=1),
    ]

    n_failures = gpu.run_comparisons(comparisons, "cpu")

    output = capsys.readouterr()
    failed_row, passed_row = output.out.splitlines()[-2:]
    assert n_failures == 1
    assert failed_row.startswith("| missing table | FAILED: FileNotFoundError |")
    assert "acs_income.parquet does not exist" in output.err
    assert all(float(cell) > 0 for cell in passed_row.split("|")[5:8])
