import numpy as np
import pandas as pd
import pytest

from benchmarks.baselines import fca
from benchmarks.baselines.kmeans import compute_squared_distances, initialize_centers

pytest.importorskip("ot")


def test_pair_costs_match_published_formula(dataset):
    X, _ = dataset
    left, right, centers, proportions = np.arange(6), np.arange(6, 10), X[10:13], np.array([0.6, 0.4])
    weighted_distances = np.repeat(proportions, [6, 4])[:, None] * compute_squared_distances(X[:10], centers)

    def compute_pair_cost(a, b):
        return 2 * 0.6 * 0.4 * ((a - b) ** 2).sum() + ((0.6 * a + 0.4 * b - centers) ** 2).sum(axis=1).min()

    expected = np.array([[compute_pair_cost(a, b) for b in X[right]] for a in X[left]])
    assert fca.compute_pair_costs(X, weighted_distances, proportions, left, right) == pytest.approx(expected)


def test_one_dimensional_rows_are_paired_in_sorted_order():
    X = np.array([[0.0], [4.0], [6.0], [10.0]])
    labels = fca.fit(X, pd.DataFrame({"sex": list("ffmm")}), 2, epsilon=0)
    assert labels[0] == labels[2] != labels[1] == labels[3]


def test_equal_groups_have_exact_parity_across_blocks(dataset, monkeypatch):
    monkeypatch.setattr(fca, "BLOCK_ROWS", 25)
    X, _ = dataset
    group = (X[:, 0].argsort().argsort() < 150).astype(int)
    counts = pd.crosstab(group, fca.fit(X, pd.DataFrame({"group": group}), 3, epsilon=0)).to_numpy()
    assert counts[0].tolist() == counts[1].tolist()


@pytest.mark.parametrize("free", ["most_expensive", "cheapest"])
def test_epsilon_one_gives_unconstrained_kmeans(dataset, free):
    X, sensitive = dataset
    labels = fca.fit(X, sensitive[["sex"]], 3, epsilon=1, free=free)
    assert (labels == compute_squared_distances(X, initialize_centers(X, 3)).argmin(axis=1)).mean() > 0.98


def test_more_than_two_groups_raise_value_error(dataset):
    with pytest.raises(ValueError, match="two groups, got 6"):
        fca.fit(*dataset, 3, epsilon=0)
