import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import silhouette_score

from covafc import FairKMeans, Segmenter, TargetNotReached, tradeoff
from tests import reference
from tests.generators import make_dataset

MAX_BUDGET_USE = 1 + 1e-9


@pytest.mark.parametrize("measure", ["disparity", "gap"])
def test_each_point_meets_its_target_at_the_reported_cost(measure):
    X, attributes = make_dataset(900)
    curve = tradeoff(X, sensitive_features=attributes, n_clusters=4, measure=measure, random_state=0)
    baseline, *points = curve.points
    assert len(points) == 11
    assert baseline.cost <= 1.01 * KMeans(4, n_init=10, random_state=0).fit(X).inertia_ / len(X)
    for point, row in zip(points, curve.to_frame()[1:].itertuples(), strict=True):
        labels, centers = point.model.labels_, point.model.cluster_centers_
        assert reference.compute_budget_use(labels, attributes, 4, **{f"max_{measure}": point.target}) <= MAX_BUDGET_USE
        assert row.cost == pytest.approx(((X - centers[labels]) ** 2).sum(axis=1).mean())
        assert row.cost_rise == pytest.approx(row.cost / baseline.cost - 1)
        assert row.silhouette == pytest.approx(silhouette_score(X, labels))
        assert getattr(row, measure) <= point.target + 1e-9


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(6))
def test_cost_is_monotonic_despite_unconverged_fits(seed):
    X, attributes = make_dataset(400, seed=seed, shift=0.3)
    targets = [0.9, 0.8, 0.3, 0.1, 0.099, 0.05, 0.001, 0]
    parameters = {"init": "random", "n_init": 1, "max_iter": 2, "random_state": seed}
    curve = tradeoff(X, sensitive_features=attributes, n_clusters=6, targets=targets[::-1], **parameters)
    assert [point.target for point in curve.points] == [None, *targets]
    assert curve.to_frame()["cost"].is_monotonic_increasing
    for point in curve.points[1:]:
        assert reference.compute_budget_use(point.model.labels_, attributes, 6, point.target) <= MAX_BUDGET_USE


def test_unconverged_fit_emits_convergence_warning():
    X, attributes = make_dataset(400)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        tradeoff(X, sensitive_features=attributes, n_clusters=6, targets=[0.05], n_init=1, max_iter=1, random_state=0)


def test_model_returns_complete_fitted_estimator():
    X, attributes = make_dataset(600)
    X = pd.DataFrame(X, columns=list("xyz"))
    curve = tradeoff(X, sensitive_features=attributes, n_clusters=[2, 3], n_points=4, min_balance=0.5, random_state=0)
    model = curve.model(0.05, n_clusters=3)
    assert (model.n_clusters, model.min_balance, list(model.feature_names_in_)) == (3, 0.5, list("xyz"))
    assert reference.compute_budget_use(model.labels_, attributes, 3, 0.05) <= MAX_BUDGET_USE
    assert np.mean(model.predict(X, sensitive_features=attributes) == model.labels_) > 0.9
    assert curve.model(None, 2) is curve.points[0].model
    with pytest.raises(ValueError, match=r"one of \[2, 3\]"):
        curve.model(0.05)


def test_weighted_sparse_input():
    X, attributes = make_dataset(500)
    weights = np.random.default_rng(0).uniform(1, 3, 500)
    arguments = {"sensitive_features": attributes, "sample_weight": weights, "n_clusters": 3, "random_state": 0}
    curve = tradeoff(sparse.csr_array(X), targets=[0.05], **arguments)
    model = curve.model(0.05)
    squared_distances = ((X - model.cluster_centers_[model.labels_]) ** 2).sum(axis=1)
    assert curve.to_frame()["cost"].iloc[-1] == pytest.approx(np.average(squared_distances, weights=weights))
    assert reference.compute_budget_use(model.labels_, attributes, 3, 0.05, weights=weights) <= MAX_BUDGET_USE


def test_unreached_target_is_omitted_with_warning():
    X, attributes = make_dataset(101)
    with pytest.raises(TargetNotReached):
        FairKMeans(3, max_gap=0, n_init=1, random_state=0).fit(X, sensitive_features=attributes)
    with pytest.warns(UserWarning, match="Not reached.* gap of 0 with 3"):
        curve = tradeoff(
            X, sensitive_features=attributes, n_clusters=3, measure="gap", targets=[0.1, 0], random_state=0
        )
    assert [point.target for point in curve.points] == [None, 0.1]
    assert curve.missed == ((3, 0),)
    with pytest.raises(ValueError, match="No point meets"):
        curve.model(0)


def test_segmenter_curve_returns_serializable_segmenters(tmp_path):
    X, attributes = make_dataset(500)
    table = pd.concat([pd.DataFrame(X, columns=list("xyz")), attributes], axis=1)
    template = Segmenter(3, sensitive=list(attributes))
    model = template.tradeoff(table, measure="gap", targets=[0.02]).model(0.02)
    assert not hasattr(template, "estimator_")
    model.save(tmp_path / "model.json")
    labels = Segmenter.load(tmp_path / "model.json").rebalance(table)
    assert reference.compute_budget_use(labels, attributes, 3, max_gap=0.02) <= MAX_BUDGET_USE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"measure": "balance"}, "measure must be"),
        ({"max_disparity": 0.1}, "Pass its values in targets"),
        ({"targets": [5]}, "from 0 to 1"),
        ({"targets": []}, "one or more"),
        ({"n_points": 1}, "2 or more"),
        ({"n_clusters": []}, "empty"),
        ({"n_clusters": [2, 0]}, "n_clusters"),
        ({"n_clusters": [2, 51]}, "51"),
        ({"sensitive_features": None}, "is required"),
    ],
)
def test_invalid_input_raises_value_error(arguments, message):
    X, attributes = make_dataset(50)
    with pytest.raises(ValueError, match=message):
        tradeoff(X, **{"sensitive_features": attributes} | arguments)


@pytest.mark.parametrize(("min_balance", "expected_target"), [("auto", 0.05), (None, None)])
def test_model_meets_default_balance_unless_disabled(min_balance, expected_target):
    """Unconstrained K-means isolates 40 men, which is a disparity of only 4%."""
    X, sex = np.random.default_rng(0).normal(size=(1000, 2)), ["M"] * 500 + ["F"] * 500
    X[:40] += 8
    curve = tradeoff(X, sensitive_features=sex, n_clusters=2, n_points=3, min_balance=min_balance, random_state=0)
    assert sorted(np.bincount(curve.points[0].model.labels_)) == [40, 960]
    assert curve.model(0.05).max_disparity == expected_target
    assert curve.model(0.05).audit_.targets.min_balance == (min_balance and 0.8)
