"""Problems in which single rows matter, against exhaustive search and an independent integer program."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint, milp

from covafc import FairKMeans, TargetNotReached
from tests import reference
from tests.generators import make_dataset


def solve_reference_milp(distances, memberships, budgets, min_size, max_size):
    """Return the optimal inertia, or infinity, from a dense formulation with one binary per row and cluster."""
    (n_rows, n_clusters), n_groups = distances.shape, len(memberships)
    imbalance = np.kron(memberships - memberships.mean(axis=1, keepdims=True), np.eye(n_clusters))
    slacks = np.eye(len(imbalance))

    def append_slack_columns(matrix):
        return np.pad(matrix, [(0, 0), (0, len(slacks))])

    constraints = [
        LinearConstraint(append_slack_columns(np.kron(np.eye(n_rows), np.ones(n_clusters))), 1, 1),
        LinearConstraint(append_slack_columns(np.kron(np.ones(n_rows), np.eye(n_clusters))), min_size, max_size),
        LinearConstraint(np.block([[imbalance, slacks], [-imbalance, slacks]]), 0),
        LinearConstraint(
            np.c_[np.zeros((n_groups, distances.size)), np.kron(np.eye(n_groups), np.ones(n_clusters))], 0, budgets
        ),
    ]
    integrality = np.r_[np.ones(distances.size), np.zeros(len(slacks))]
    result = milp(np.r_[distances.ravel(), np.zeros(len(slacks))], integrality=integrality, constraints=constraints)
    return result.fun if result.success else np.inf


def compute_scores(model, X, attributes):
    """Return squared distance plus price, shifted so that the labels of `predict` score their inertia."""
    names = [", ".join(f"{name}={level}" for name, level in row.items()) for row in attributes.to_dict("records")]
    prices = model.prices_[[model.cell_names_.index(name) for name in names]]
    predicted_prices = prices[np.arange(len(X)), model.predict(X, sensitive_features=attributes)]
    return reference.compute_squared_distances(X, model.cluster_centers_) + prices - predicted_prices[:, None]


@pytest.mark.parametrize("seed", range(40))
def test_rebalance_is_within_five_percent_of_milp_optimum(seed):
    rng = np.random.default_rng(seed)
    n_clusters, n_rows, max_gap = int(rng.integers(2, 5)), int(rng.integers(4, 25)), rng.choice([None, None, 0.02, 0.1])
    X, attributes = make_dataset(300 + n_rows, levels=[(2,), (3,), (2, 2)][seed % 3], seed=seed, shift=3)
    model = FairKMeans(n_clusters, min_balance=None, n_init=1, random_state=0).fit(
        X[:300], sensitive_features=attributes[:300]
    )
    min_size, max_size = (n_rows // n_clusters, -(-n_rows // n_clusters)) if seed % 2 else (0, n_rows)
    model.set_params(max_gap=max_gap, min_cluster_size=min_size, max_cluster_size=max_size)

    X, attributes = X[300:], attributes[300:]
    distances, memberships = (
        compute_scores(model, X, attributes),
        reference.compute_memberships(attributes, 1),
    )
    budgets = np.maximum(0.1 * memberships.sum(axis=1), n_clusters) if max_gap is None else max_gap * n_rows
    optimum = solve_reference_milp(distances, memberships, budgets, min_size, max_size)
    if optimum == np.inf:
        with pytest.raises(TargetNotReached):
            model.rebalance(X, sensitive_features=attributes)
    else:
        inertia = distances[np.arange(n_rows), model.rebalance(X, sensitive_features=attributes)].sum()
        assert optimum * (1 - 2e-4) <= inertia <= 1.05 * optimum


@pytest.mark.parametrize("seed", range(4))
def test_weighted_rebalance_matches_exhaustive_search(seed):
    X, attributes = make_dataset(309, levels=(2,), seed=seed, shift=3)
    model = FairKMeans(2, max_gap=0.05, n_init=1, random_state=0).fit(X[:300], sensitive_features=attributes[:300])
    X, attributes, weights = (
        X[300:],
        pd.DataFrame({"a0": np.arange(9) % 2}),
        np.random.default_rng(seed).uniform(1, 3, 9),
    )

    def is_feasible(labels):
        return reference.compute_budget_use(labels, attributes, 2, max_gap=0.05, weights=weights) <= 1

    costs = compute_scores(model, X, attributes) * weights[:, None]
    labels = model.rebalance(X, sensitive_features=attributes, sample_weight=weights)
    assert is_feasible(labels)
    assert costs[np.arange(9), labels].sum() <= 1.05 * reference.search_exhaustively(costs, is_feasible)


@pytest.mark.parametrize("seed", range(3))
def test_equal_clusters_with_outlier_are_reached(seed):
    X, sex = np.random.default_rng(seed).normal(size=(100, 2)), pd.DataFrame({"sex": np.arange(100) % 2})
    X[0] = 6
    labels = FairKMeans(25, min_cluster_size=4, max_cluster_size=4, random_state=0).fit_predict(
        X, sensitive_features=sex
    )
    assert (np.bincount(labels) == 4).all()
    assert reference.compute_budget_use(labels, sex, 25, 0.05) <= 1 + 1e-12


@pytest.mark.parametrize("seed", range(5))
def test_tight_gap_on_eight_rows_is_reached(seed):
    sex = np.repeat(["F", "M"], 4)
    X = np.random.default_rng(seed).normal(size=(8, 2)) + 3 * (sex == "F")[:, None]
    labels = FairKMeans(4, max_gap=0.01, random_state=0).fit_predict(X, sensitive_features=sex)
    assert (pd.crosstab(labels, sex) == 1).all(axis=None)


def test_centers_are_means_under_size_bounds():
    X = np.random.default_rng(0).normal(size=(100, 2))
    X[0] = 10
    model = FairKMeans(25, max_disparity=None, min_cluster_size=4, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(((X - model.cluster_centers_[model.labels_]) ** 2).sum())
    assert model.inertia_ == pytest.approx(reference.compute_inertia_at_means(X, model.labels_), rel=1e-3)


@pytest.mark.parametrize("n_rows", [60, 30_000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_min_center_rows_hides_outlier(n_rows, is_weighted):
    X, attributes = make_dataset(n_rows)
    X[0], weights = 400, np.random.default_rng(0).uniform(1, 2, n_rows) if is_weighted else None
    assert np.bincount(FairKMeans(6, random_state=0).fit_predict(X, sensitive_features=attributes)).min() == 1
    model = FairKMeans(6, min_center_rows=5, random_state=0).fit(
        X, sensitive_features=attributes, sample_weight=weights
    )
    assert np.bincount(model.labels_).min() >= 5
    assert model.cluster_centers_.max() < 150


def test_infeasible_min_center_rows_raises():
    with pytest.raises(ValueError, match="min_center_rows=5 is infeasible with n_clusters=3 and 14 rows"):
        FairKMeans(3, max_disparity=None, min_center_rows=5).fit(np.eye(14))
