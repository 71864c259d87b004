import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.evaluation import count_group_rows, evaluate_labels
from benchmarks.tasks import GeneratedTaskDefinition, Task


def test_metrics_match_hand_calculation():
    X = np.array([[0.0], [2.0], [4.0], [6.0], [10.0], [10.0], [10.0], [10.0]])
    sensitive = pd.DataFrame({"sex": list("fffmfmmm"), "town": list("aabbbaab")})

    evaluation = evaluate_labels(Task(X, sensitive, n_clusters=3), np.repeat([0, 2], 4), max_disparity=0.25)

    # Cells fa and ma have counts (2, 0) and (0, 2); fb and mb have (1, 1). Sex f has (3, 1), and each town (2, 2).
    assert evaluation.cost == 20 / 8
    assert evaluation.n_clusters == 2
    assert evaluation.gap == 2 / 8
    assert evaluation.gaps_by_order == [2 / 8, 2 / 8]
    assert evaluation.summed_gap == 4 / 8
    assert evaluation.budget_use == pytest.approx(2 / 3)
    assert evaluation.balance == 0


def test_marginal_gap_can_exceed_cell_gap():
    bits = pd.DataFrame(np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)).add_prefix("bit")
    evaluation = evaluate_labels(Task(np.zeros((256, 1)), bits, marginals=2), bits["bit0"].to_numpy())
    assert evaluation.gaps_by_order == [1 / 256, 1 / 2, 1 / 4]


def test_missing_value_is_counted_as_level():
    counts = count_group_rows(np.array([0, 1, 1]), pd.DataFrame({"town": ["a", None, None]}))
    assert counts.tolist() == [[1, 0], [0, 2]]


def test_sampled_rows_stay_aligned_with_attributes():
    task = Task(np.arange(50.0)[:, None], pd.DataFrame({"row": range(50)})).sample_rows(7)
    assert len(task.X) == 7
    assert task.X[:, 0].tolist() == sorted(task.sensitive["row"])


def test_generated_task_is_standardized_and_has_requested_prevalences():
    task = GeneratedTaskDefinition(5000, 3, (0.5, 0.1)).build_task()
    assert task.X.mean(axis=0) == pytest.approx(0, abs=1e-12)
    assert task.X.std(axis=0) == pytest.approx(1)
    assert task.sensitive.mean().tolist() == pytest.approx([0.5, 0.1], abs=0.02)


def test_evaluator_does_not_import_covafc():
    script = "import sys, benchmarks.evaluation; print('covafc' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True)
    assert output == "False\n"
