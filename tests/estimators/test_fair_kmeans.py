"""The scikit-learn interface of FairKMeans, and prediction."""

import logging
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array
from sklearn.utils.estimator_checks import parametrize_with_checks

from covafc import FairKMeans, PredictWarning, audit
from tests import reference
from tests.generators import make_dataset


class FairKMeansWithDerivedAttribute(FairKMeans):
    """Derives an attribute from the digits of the first feature, so that the estimator checks run with a target."""

    def _derive_attribute(self, X):
        column = check_array(X, accept_sparse="csr", estimator=self)[:, [0]]
        column = column.toarray() if hasattr(column, "toarray") else column
        return np.floor(column[:, 0] * 100) % 2 == 0

    def fit(self, X, y=None, *, sensitive_features=None, sample_weight=None):
        return super().fit(X, sensitive_features=self._derive_attribute(X), sample_weight=sample_weight)

    def predict(self, X, *, sensitive_features=None):
        return super().predict(X, sensitive_features=self._derive_attribute(X))

    def score(self, X, y=None, *, sensitive_features=None, sample_weight=None):
        return super().score(X, sensitive_features=self._derive_attribute(X), sample_weight=sample_weight)


def get_expected_failures(_):
    reason = "a coreset depends on the order of the rows"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [FairKMeans(3, max_disparity=None, n_init=2), FairKMeansWithDerivedAttribute(3, max_disparity=0.3, n_init=2)],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def fitted():
    X, sensitive_features = make_dataset()
    return FairKMeans(5, random_state=0).fit(X, sensitive_features=sensitive_features)


@pytest.mark.parametrize("method", ["fit", "fit_predict", "predict", "rebalance", "score"])
def test_missing_sensitive_features_raise(fitted, method):
    with pytest.raises(ValueError, match="sensitive_features is missing"):
        getattr(pickle.loads(pickle.dumps(fitted)), method)(make_dataset()[0])


def test_metadata_routing_in_pipeline_and_grid_search():
    X, sensitive_features = make_dataset()
    pipeline = make_pipeline(StandardScaler(), FairKMeans(4, n_init=1, random_state=0))
    with sklearn.config_context(enable_metadata_routing=True):
        labels = pipeline.fit_predict(X, sensitive_features=sensitive_features)
        assert np.mean(pipeline.predict(X, sensitive_features=sensitive_features) == labels) > 0.98
        search = GridSearchCV(pipeline, {"fairkmeans__n_clusters": [2, 6]}, cv=2).fit(
            X, sensitive_features=sensitive_features
        )
    assert reference.compute_budget_use(labels, sensitive_features, 4, 0.05) <= 1
    assert search.best_params_ == {"fairkmeans__n_clusters": 6}
    assert not sklearn.get_config()["enable_metadata_routing"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_dataframe_labels_match_array_labels(fitted, frame):
    X, sensitive_features = make_dataset()
    model = clone(fitted).fit(frame(dict(zip("xyz", X.T, strict=True))), sensitive_features=sensitive_features)
    np.testing.assert_array_equal(model.labels_, fitted.labels_)
    assert list(model.feature_names_in_) == ["x", "y", "z"]


def test_inputs_are_not_modified():
    X, sensitive_features = make_dataset()
    weights, init = np.linspace(1, 2, len(X)), X[:3].copy()
    for array in (X, weights, init):
        array.flags.writeable = False
    FairKMeans(3, init=init).fit(X, sensitive_features=sensitive_features, sample_weight=weights)
    pd.testing.assert_frame_equal(sensitive_features, make_dataset()[1])
    np.testing.assert_array_equal(X, make_dataset()[0])


def test_failed_refit_preserves_previous_model(fitted):
    model = pickle.loads(pickle.dumps(fitted))
    with pytest.raises(ValueError, match="too few rows"):
        model.fit(np.zeros((2, 50)), sensitive_features=[0, 1])
    X, _ = make_dataset()
    np.testing.assert_array_equal(model.transform(X), fitted.transform(X))


@pytest.mark.parametrize("attribute", ["prices_", "cell_names_"])
def test_unfitted_attributes_raise_not_fitted_error(attribute):
    with pytest.raises(NotFittedError):
        getattr(FairKMeans(), attribute)


def test_init_array_preserves_cluster_indices(fitted):
    X, sensitive_features = make_dataset()
    refitted = FairKMeans(5, init=fitted.cluster_centers_).fit(X, sensitive_features=sensitive_features)
    assert np.mean(refitted.labels_ == fitted.labels_) > 0.97


def test_random_init_reaches_same_inertia(fitted):
    X, sensitive_features = make_dataset()
    model = FairKMeans(5, init="random", n_init=10, random_state=0).fit(X, sensitive_features=sensitive_features)
    assert model.inertia_ == pytest.approx(fitted.inertia_, rel=0.01)


def test_predict_is_independent_of_batch(fitted):
    X, sensitive_features = make_dataset()
    batch_labels = fitted.predict(X, sensitive_features=sensitive_features)
    assert [
        fitted.predict(X[[i]], sensitive_features=sensitive_features.iloc[[i]])[0] for i in range(30)
    ] == batch_labels[:30].tolist()
    np.testing.assert_array_equal(fitted.predict(X, sensitive_features=sensitive_features[["a1", "a0"]]), batch_labels)
    assert fitted.predict_audit_.gap == pytest.approx(audit(batch_labels, sensitive_features=sensitive_features).gap)
    assert fitted.score(X, sensitive_features=sensitive_features) == pytest.approx(
        -((X - fitted.cluster_centers_[batch_labels]) ** 2).sum()
    )


def test_unseen_cell_gets_prices_of_marginals():
    X, sensitive_features = make_dataset(4000, levels=(2, 2, 2), shift=2)
    seen = (sensitive_features.sum(axis=1) < 3).to_numpy()
    model = FairKMeans(5, max_gap=0.02, random_state=0).fit(X[seen], sensitive_features=sensitive_features[seen])
    predicted, nearest = (
        model.predict(X[~seen], sensitive_features=sensitive_features[~seen]),
        model.transform(X[~seen]).argmin(axis=1),
    )
    population = np.bincount(model.labels_) / seen.sum()
    distances = [
        np.abs(np.bincount(labels, minlength=5) / len(labels) - population).sum() for labels in (predicted, nearest)
    ]
    assert distances[0] < 0.7 * distances[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sensitive_features: sensitive_features[["a0"]], "fitted with the attributes"),
        (lambda sensitive_features: sensitive_features + 10, "now has only unknown levels"),
        (lambda sensitive_features: sensitive_features.astype(str), "Pass it with the same type"),
    ],
)
def test_mismatched_attributes_raise(fitted, change, message):
    X, sensitive_features = make_dataset()
    for method in (fitted.predict, fitted.rebalance):
        with pytest.raises(ValueError, match=message):
            method(X, sensitive_features=change(sensitive_features))


@pytest.mark.parametrize("n_rows", [1, 3, 400])
def test_rebalance_satisfies_targets_without_modifying_model(fitted, n_rows):
    X, sensitive_features = make_dataset(n_rows, seed=5)
    before = pickle.dumps((fitted.cluster_centers_, fitted.prices_))
    assert (
        reference.compute_budget_use(
            fitted.rebalance(X, sensitive_features=sensitive_features), sensitive_features, 5, 0.05
        )
        <= 1
    )
    assert pickle.dumps((fitted.cluster_centers_, fitted.prices_)) == before


@pytest.mark.filterwarnings("error::covafc.PredictWarning")
@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_predict_splits_duplicate_rows(to_matrix):
    X, sensitive_features = make_dataset(3000, shift=2)
    X = to_matrix(1.0 * (X > 0))
    model = FairKMeans(4, random_state=0).fit(X, sensitive_features=sensitive_features)
    labels = model.predict(X, sensitive_features=sensitive_features)
    assert reference.compute_budget_use(labels, sensitive_features, 4, 0.05) <= 1.1
    assert model.predict_audit_.gap == pytest.approx(audit(labels, sensitive_features=sensitive_features).gap)
    assert model.score(X, sensitive_features=sensitive_features) == pytest.approx(-model.inertia_, rel=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_predict_stays_near_budgets_of_small_groups(seed):
    X, sensitive_features = make_dataset(3000, levels=(3, 6), seed=seed, shift=2)
    model = FairKMeans(10, n_init=1, random_state=0).fit(X, sensitive_features=sensitive_features)
    labels = model.predict(X, sensitive_features=sensitive_features)
    counts, proportional, _ = reference.count_groups(labels, sensitive_features, 1)
    disparities = np.abs(counts - proportional).sum(axis=1) / (2 * counts.sum(axis=1))
    assert disparities[counts.sum(axis=1) >= 100].max() <= 1.1 * 0.05 + 1e-12
    assert np.mean(labels == model.labels_) > 0.97


def test_fit_warns_if_predict_exceeds_budget():
    sex = np.repeat(["F", "M"], 20)
    with pytest.warns(PredictWarning, match="rebalance"):
        X = np.random.default_rng(0).normal(size=(40, 1)) * 1e-9 + (sex == "F")[:, None]
        FairKMeans(4, max_gap=0, random_state=0).fit(X, sensitive_features=sex)


def test_rebalance_keeps_feasible_predictions(fitted):
    X, sensitive_features = make_dataset()
    expected = fitted.predict(X[:600], sensitive_features=sensitive_features[:600])
    batches = [
        fitted.rebalance(X[i : i + 3], sensitive_features=sensitive_features[i : i + 3]) for i in range(0, 600, 3)
    ]
    np.testing.assert_array_equal(np.concatenate(batches), expected)


def test_rebalance_changes_few_predictions():
    X, sensitive_features = make_dataset(4000, shift=2)
    model = FairKMeans(5, random_state=0).fit(X[:2000], sensitive_features=sensitive_features[:2000])
    X, sensitive_features = X[2000:], sensitive_features[2000:]
    predicted, labels = (
        method(X, sensitive_features=sensitive_features) for method in (model.predict, model.rebalance)
    )
    assert reference.compute_budget_use(predicted, sensitive_features, 5, 0.05) > 1.2
    assert reference.compute_budget_use(labels, sensitive_features, 5, 0.05) <= 1
    assert np.mean(labels != predicted) < 0.05


def test_max_iter_warns_and_targets_hold():
    X, sensitive_features = make_dataset()
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = FairKMeans(8, max_iter=1, tol=0, n_init=1, random_state=0).fit(X, sensitive_features=sensitive_features)
    assert reference.compute_budget_use(model.labels_, sensitive_features, 8, 0.05) <= 1


def test_verbose_prints_progress_without_changing_logger_level(capsys):
    X, sensitive_features = make_dataset()
    FairKMeans(3, verbose=1).fit(X, sensitive_features=sensitive_features)
    assert "Labeling and checking" in capsys.readouterr().err
    assert not logging.getLogger("covafc").isEnabledFor(logging.INFO)


@pytest.mark.parametrize(
    ("options", "n_attributes", "message"),
    [
        ({"n_clusters": 1501}, 1500, "too few rows"),
        ({"n_clusters": 5000}, 1500, "exceeds the limit"),
        ({}, 1499, "has 1,499 rows, but the data has 1,500"),
        ({"max_disparity": 5}, 1500, "such as 0.05 for 5%"),
        ({"max_gap": np.nan}, 1500, "max_gap must be from 0 to 1"),
        ({"init": np.zeros((8, 2))}, 1500, "init has shape"),
    ],
)
def test_invalid_parameters_raise_value_error(options, n_attributes, message):
    X, sensitive_features = make_dataset()
    with pytest.raises(ValueError, match=message):
        FairKMeans(**options).fit(X, sensitive_features=sensitive_features[:n_attributes])


def test_too_many_marginals_raise():
    X, sensitive_features = make_dataset(levels=[2] * 30)
    with pytest.raises(ValueError, match="marginals=10 on 30 attributes creates 53,009,102 attribute subsets"):
        FairKMeans(marginals=10).fit(X, sensitive_features=sensitive_features)


@pytest.mark.parametrize("outlier", [1e4, 1e7])
def test_outlier_does_not_disturb_rebalance(fitted, outlier):
    X, sensitive_features = make_dataset()
    X += 0.3
    expected = fitted.rebalance(X, sensitive_features=sensitive_features)
    X[0, 0] = outlier
    assert np.mean(fitted.rebalance(X, sensitive_features=sensitive_features) != expected) < 0.02


def test_entirely_missing_attribute_raises(fitted):
    X, sensitive_features = make_dataset()
    for function in (clone(fitted).fit, fitted.rebalance, lambda _, **columns: audit(fitted.labels_, **columns)):
        with pytest.raises(ValueError, match="'a1' is missing in every row"):
            function(X, sensitive_features=sensitive_features.assign(a1=np.nan))


def test_audit_with_n_clusters_counts_empty_clusters():
    labels, sex = [0] * 3 + [1] * 3, ["F"] * 3 + ["M"] * 3
    assert not audit(labels, sensitive_features=sex).meets_targets
    assert audit(labels, sensitive_features=sex, n_clusters=4).meets_targets
