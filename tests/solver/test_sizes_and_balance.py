import itertools

import numpy as np
import pandas as pd
import pytest

from covafc import FairKMeans, metrics
from tests import reference
from tests.generators import make_dataset


@pytest.mark.parametrize("seed", range(5))
def test_equal_sizes_with_exact_balance(seed):
    rng = np.random.default_rng(seed)
    is_female = rng.permutation(24) < 12
    X = rng.normal(size=(24, 3)) + 2 * is_female[:, None]
    model = FairKMeans(6, min_cluster_size=4, max_cluster_size=4, min_balance=1, random_state=seed)
    assert (pd.crosstab(model.fit_predict(X, sensitive_features=is_female), is_female) == 2).all(axis=None)


@pytest.mark.parametrize(
    ("n_rows", "n_clusters", "levels"), [(25, 6, (2,)), (150, 30, (5,)), (600, 100, (3,)), (200, 4, (2, 3))]
)
def test_near_equal_sizes_with_exact_balance(n_rows, n_clusters, levels):
    X, sensitive_features = make_dataset(n_rows, levels=levels)
    min_size, max_size = n_rows // n_clusters, -(-n_rows // n_clusters)
    model = FairKMeans(
        n_clusters, min_cluster_size=min_size, max_cluster_size=max_size, min_balance=1, n_init=1, random_state=0
    )
    labels = model.fit_predict(X, sensitive_features=sensitive_features)
    assert set(np.bincount(labels)) <= {min_size, max_size}
    assert reference.compute_balance_violation(labels, sensitive_features, 1) <= (len(levels) > 1)


@pytest.mark.parametrize("seed", range(4))
def test_equal_sizes_match_brute_force(seed):
    X = np.random.default_rng(seed).normal(size=(12, 2))
    model = FairKMeans(2, max_disparity=None, min_cluster_size=6, random_state=0).fit(X)
    best = min(reference.compute_cost(X, np.isin(range(12), half)) for half in itertools.combinations(range(12), 6))
    assert reference.compute_cost(X, model.labels_) == pytest.approx(best)


@pytest.mark.parametrize("balance", [0.5, 0.8, 1])
@pytest.mark.parametrize("levels", [(4,), (2, 3)])
def test_min_balance_holds_in_every_cluster(levels, balance):
    X, sensitive_features = make_dataset(4000, levels=levels, shift=2)
    model = FairKMeans(8, max_disparity=None, min_balance=balance, random_state=0).fit(
        X, sensitive_features=sensitive_features
    )
    assert reference.compute_balance_violation(model.labels_, sensitive_features, balance) <= (len(levels) > 1)
    assert metrics.balance(model.labels_, sensitive_features=sensitive_features) == pytest.approx(balance, abs=0.15)
    assert model.certificate_ <= model.inertia_ <= 1.05 * model.certificate_


def test_size_fractions_need_no_attributes(load_task):
    X = load_task("adult").X
    labels = FairKMeans(
        10, max_disparity=None, min_cluster_size=0.05, max_cluster_size=0.15, random_state=0
    ).fit_predict(X)
    fractions = np.bincount(labels) / len(X)
    assert fractions.min() >= 0.05 and fractions.max() <= 0.15
    assert reference.compute_cost(X, labels) <= 2.30


def test_weighted_sizes_are_fractions_of_total_weight():
    X, sensitive_features = make_dataset()
    weights = np.random.default_rng(0).lognormal(size=len(X))
    model = FairKMeans(5, min_cluster_size=0.19, random_state=0).fit(
        X, sensitive_features=sensitive_features, sample_weight=weights
    )
    assert np.bincount(model.labels_, weights).min() >= 0.19 * weights.sum()
    with pytest.raises(ValueError, match="Pass a fraction instead"):
        model.set_params(min_cluster_size=100).fit(X, sensitive_features=sensitive_features, sample_weight=weights)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"min_cluster_size": 301}, "min_cluster_size=301 is infeasible: n_clusters=5 requires at least 1,505 rows"),
        ({"max_cluster_size": 0.19}, "max_cluster_size=0.19 is infeasible"),
        ({"min_cluster_size": 0.3, "max_cluster_size": 0.25}, "is infeasible"),
        ({"min_cluster_size": 2.5}, "integer number of rows, or a fraction"),
    ],
)
def test_infeasible_size_bounds_raise(bounds, message):
    with pytest.raises(ValueError, match=message):
        FairKMeans(5, max_disparity=None, **bounds).fit(make_dataset()[0])


def test_default_balance_bounds_small_cluster():
    """A cluster of 2% of the rows can hold only men within a disparity of 5%."""
    rng = np.random.default_rng(0)
    X, attributes = rng.normal(size=(5000, 2)), pd.DataFrame({"is_male": np.arange(5000) % 2})
    X[1:200:2, 0] += 8
    default, disabled = (
        FairKMeans(5, random_state=0, **options).fit_predict(X, sensitive_features=attributes)
        for options in ({}, {"min_balance": None})
    )
    assert attributes["is_male"].groupby(disabled).mean().max() > 0.95
    assert reference.compute_default_balance_excess(default, attributes) <= 5
