"""Compare the baselines with results of their authors on Adult by sex."""

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from benchmarks.baselines import fra, vfc
from benchmarks.evaluation import compute_cost, count_group_rows, evaluate_labels


@pytest.mark.parametrize(
    ("fit", "parameters", "published_cost"),
    [(vfc.fit, {"penalty": 9000 * 10 / 32_561}, 0.3066), (fra.fit, {"delta": 0.12}, 0.3352)],
    ids=["VFC", "FRA"],
)
def test_published_balance_is_reached_at_no_higher_cost(load_task, fit, parameters, published_cost):
    """Table 3 of the VFC paper, where rows are normalized to unit length."""
    task = load_task("adult_sex")
    X = normalize(task.X)

    labels = fit(X, task.sensitive, 10, **parameters)

    counts = count_group_rows(labels, task.sensitive)
    assert np.min(counts.min(axis=0) / counts.max(axis=0)) == pytest.approx(0.41, abs=0.02)
    assert compute_cost(X, labels) <= published_cost


@pytest.mark.parametrize(
    ("penalty", "authors_gap", "authors_cost"), [(2.2, 0.0391, 1.6259), (20, 0.0094, 1.7425), (200, 0.0019, 1.8461)]
)
def test_vfc_is_as_good_as_authors_program(load_task, penalty, authors_gap, authors_cost):
    """The runs of the authors' program that docs/baselines.md lists."""
    task = load_task("adult_sex")
    evaluation = evaluate_labels(task, vfc.fit(task.X, task.sensitive, task.n_clusters, penalty=penalty))
    assert evaluation.gap <= authors_gap + 0.0005
    assert evaluation.cost <= 1.03 * authors_cost
