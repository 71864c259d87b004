import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_clusterer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from covafc import Segmenter, audit
from tests import reference

SENSITIVE = ["sex", "race"]


@pytest.fixture(scope="module")
def people():
    return pl.read_csv("examples/people.csv")


@pytest.fixture
def model(people):
    return Segmenter(5, sensitive=SENSITIVE, n_init=1).fit(people.head(3000))


def save_and_load(model, tmp_path):
    model.save(tmp_path / "model.json")
    return Segmenter.load(tmp_path / "model.json")


def test_labels_satisfy_targets_on_original_columns(people, model):
    reference = audit(model.labels_, sensitive_features=people.head(3000)[SENSITIVE])
    assert reference.meets_targets
    assert reference.disparity == pytest.approx(model.audit(people.head(3000), model.labels_).disparity)


def test_pandas_input_gives_same_labels_and_is_not_modified(model):
    frame = pd.read_csv("examples/people.csv", nrows=3000).set_axis(range(3000, 0, -1))
    before = frame.copy()
    np.testing.assert_array_equal(clone(model).fit_predict(frame), model.labels_)
    pd.testing.assert_frame_equal(frame, before)


def test_predict_is_independent_of_other_rows_and_column_order(people, model):
    new_rows = people.tail(20)
    single_row_labels = [model.predict(row[:, ::-1]).item() for row in new_rows.iter_slices(1)]
    assert single_row_labels == model.predict(new_rows).tolist()


def test_centers_are_in_original_units(people, model):
    fitted = people.head(3000).with_columns(cluster=model.labels_, school=pl.col("education") == "School")
    means = fitted.group_by("cluster").agg(pl.mean("age", "school")).sort("cluster")
    np.testing.assert_allclose(model.centers_["age"], means["age"], atol=1)
    np.testing.assert_allclose(model.centers_["education=School"], means["school"], atol=0.05)
    assert model.centers_["joined"].dt.year().is_between(2011, 2025).all()


@pytest.mark.parametrize(
    "parameters",
    [
        {"sensitive": SENSITIVE},
        {"sensitive": ("sex", "age"), "bins": {"age": np.array([30, 50])}, "weights": "hours", "scale": "standard"},
        {"sensitive": "sex", "features": pd.Index(["age", "hours"]), "scale": "none", "min_balance": 0.9},
        {"min_cluster_size": 0.2, "random_state": np.random.RandomState(0)},
    ],
)
def test_saved_model_gives_same_labels(people, parameters, tmp_path):
    model, new_rows = Segmenter(4, n_init=1, **parameters).fit(people.head(3000)), people.tail(1000)
    for copy in (save_and_load(model, tmp_path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(new_rows), model.predict(new_rows))
        assert copy.audit(new_rows, copy.rebalance(new_rows)).meets_targets


def test_unseen_levels_are_labeled_and_counted(people, model, tmp_path):
    new_rows = people.tail(3).with_columns(race=pl.Series(["WHITE", "Maori", None]), education=pl.lit("Trade"))
    loaded = save_and_load(model, tmp_path)
    assert loaded.predict(new_rows).tolist() == model.predict(new_rows).tolist()
    assert loaded._count_unseen_cell_rows(new_rows) == 2
    assert loaded.prepare(new_rows).adjustments.n_unknown == {"education": 3}


def test_refit_keeps_cluster_numbers_and_adds_levels(people):
    model = Segmenter(5, sensitive=SENSITIVE).fit(people.head(3000))  # n_init=1 may give an unstable local minimum.
    all_rows = people.with_columns(race=pl.when(pl.col("id") > 3900).then(pl.lit("Maori")).otherwise("race"))
    before = model.predict(all_rows)
    assert (model.refit(all_rows).labels_ == before).mean() > 0.85
    assert model.audit_.meets_targets
    assert model._count_unseen_cell_rows(all_rows.with_columns(pl.col("race").str.to_uppercase())) == 0


def test_saved_model_contains_no_rare_values(people, tmp_path):
    table = people.with_columns(
        email=pl.format("person{}@example.com", "id"),
        education=pl.when(pl.col("id") < 4).then(pl.lit("Tiny College")).otherwise("education"),
        income=pl.when(pl.col("id") == 9).then(7654321).otherwise("income"),
    )
    Segmenter(sensitive=SENSITIVE, n_init=1).fit(table).save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text().lower()
    assert [value for value in ("example.com", "tiny", "7654321") if value in text] == []
    assert len(text) < 20_000


def test_invalid_input_raises(people, model):
    with pytest.raises(ValueError, match="sensitive is required"):
        Segmenter().fit(people)
    with pytest.raises(TypeError, match="pandas or Polars"):
        model.predict(np.zeros((2, 2)))
    with pytest.raises(ValueError, match="no column 'hours'"):
        model.predict(people.drop("hours"))
    with pytest.raises(ValueError, match="from 0 to 4"):
        model.audit(people.head(2), [0, 5])


def test_adult_model_labels_new_rows(data_path, tmp_path):
    fitted, new_rows = (pl.read_parquet(data_path(f"{name}.parquet")) for name in ("adult", "adult_new_rows"))
    model = Segmenter(10, sensitive=SENSITIVE, n_init=1).fit(fitted)
    loaded = save_and_load(model, tmp_path)
    np.testing.assert_array_equal(loaded.predict(new_rows), model.predict(new_rows))
    assert audit(loaded.rebalance(new_rows), sensitive_features=new_rows[SENSITIVE]).meets_targets


@pytest.mark.filterwarnings("ignore::covafc.PredictWarning")
@pytest.mark.parametrize(
    ("name", "sensitive", "features"),
    [
        ("bank", "marital", ["age", "balance", "day", "duration", "campaign", "pdays", "previous"]),
        ("census_kdd", "sex", ["age", "wage per hour", "capital gains", "capital losses", "dividends from stocks"]),
    ],
)
def test_outliers_do_not_form_small_clusters(data_path, name, sensitive, features):
    table = pl.read_parquet(data_path(f"{name}.parquet"))
    labels = Segmenter(10, sensitive=sensitive, features=features, n_init=1).fit_predict(table)
    assert np.bincount(labels).min() > 100


def test_fits_as_last_step_of_pipeline(people, model):
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame.head(3000)), clone(model))
    assert is_clusterer(pipeline)
    np.testing.assert_array_equal(pipeline.fit(people)[-1].labels_, model.labels_)
    np.testing.assert_array_equal(pipeline.fit_predict(people), model.labels_)


@pytest.mark.parametrize("method", ["prepare", "predict", "rebalance", "refit", "who_pays"])
def test_unfitted_method_raises_not_fitted_error(people, method):
    with pytest.raises(NotFittedError):
        getattr(Segmenter(), method)(people)


def test_unfitted_audit_and_save_raise_not_fitted_error(people, tmp_path):
    with pytest.raises(NotFittedError):
        Segmenter().audit(people.head(1), [0])
    with pytest.raises(NotFittedError):
        Segmenter().save(tmp_path / "model.json")


@pytest.mark.parametrize("attribute", ["labels_", "audit_", "treatments_", "centers_"])
def test_unfitted_attribute_raises_not_fitted_error(attribute):
    with pytest.raises(NotFittedError):
        getattr(Segmenter(), attribute)


def test_default_balance_applies_to_fit_audit_and_rebalance(people, model):
    new_rows = people.tail(1000)
    for rows, labels in ((people.head(3000), model.labels_), (new_rows, model.rebalance(new_rows))):
        counts, expected_counts, _ = reference.count_groups(labels, rows[SENSITIVE].to_pandas(), 1)
        assert ((counts >= 0.8 * expected_counts - 5) & (counts <= expected_counts / 0.8 + 5)).all()
        assert model.audit(rows, labels).targets.balance_allowance == 5
    assert clone(model).set_params(min_balance=None).fit(new_rows).audit_.targets.min_balance is None


def test_score_is_negative_weighted_inertia(people):
    model, new_rows = Segmenter(3, sensitive="sex", weights="hours", n_init=1).fit(people.head(500)), people.tail(200)
    residuals = model.prepare(new_rows).features - model.estimator_.cluster_centers_[model.predict(new_rows)]
    assert model.score(new_rows) == pytest.approx(-(residuals**2).sum(axis=1) @ new_rows["hours"].to_numpy(), rel=1e-5)


def test_empty_attribute_raises_except_in_predict(people, model):
    rows = people.tail(50).with_columns(race=pl.lit(None, pl.String))
    labels = model.predict(rows)
    assert model.predict(rows.head(1)).item() == labels[0]
    for method in (model.rebalance, model.refit, model.tradeoff, model.fit, partial(model.audit, labels=labels)):
        with pytest.raises(ValueError, match="sensitive column 'race' is empty"):
            method(rows)
