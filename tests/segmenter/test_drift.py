import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from covafc import Report, Segmenter

PEOPLE = pl.read_csv("examples/people.csv")
TRAINING_ROWS, NEW_ROWS = PEOPLE[:2000], PEOPLE[2000:]


@pytest.fixture(scope="module")
def model():
    return Segmenter(6, sensitive=["sex", "race"], n_init=1).fit(TRAINING_ROWS)


def list_drifted(drift):
    return drift.to_frame().query("drifted")["name"].tolist()


def test_values_match_weighted_recount_before_and_after_saving(tmp_path):
    model = Segmenter(3, sensitive="sex", weights="hours", n_init=1).fit(TRAINING_ROWS)
    model.save(tmp_path / "model.json")
    frame = model.measure_drift(NEW_ROWS).to_frame()
    assert Segmenter.load(tmp_path / "model.json").measure_drift(NEW_ROWS).to_frame().equals(frame)
    for column, rows in (("training", TRAINING_ROWS), ("new", NEW_ROWS)):
        labels = model.predict(rows)
        costs = ((model.prepare(rows).features - model.estimator_.cluster_centers_[labels]) ** 2).sum(axis=1)
        values = [costs, *(labels == k for k in range(3)), *(rows["sex"] == sex for sex in ("Female", "Male"))]
        np.testing.assert_allclose(frame[column], np.average(values, axis=1, weights=rows["hours"]), rtol=1e-6)


@pytest.mark.parametrize("weights", [None, "income"])
def test_false_alarms_are_rare_on_held_out_rows(weights):
    alarms = []
    for seed in range(5):
        rows = PEOPLE.sample(fraction=1, shuffle=True, seed=seed)
        model = Segmenter(6, sensitive=["sex", "race"], weights=weights, n_init=1).fit(rows[:1000])
        for n_rows in (50, 300, 3000):
            alarms += [model.measure_drift(batch).needs_refit for batch in list(rows[1000:].iter_slices(n_rows))[:10]]
    assert np.mean(alarms) <= 0.02


def test_three_doubled_features_require_refit(model):
    rows = NEW_ROWS.with_columns(pl.col("age", "hours", "income") * 2)
    drift = model.measure_drift(rows)
    assert {name.split()[0] for name in list_drifted(drift)} == {"cost", "cluster"}
    assert repr(drift).startswith("A refit is due")
    report = Report.from_segmenter(model, rows, model.rebalance(rows))
    assert report.to_dict()["drift"]["needs_refit"]
    assert "A refit is due" in repr(report) and "Drift from the training rows" in report.to_html()


def test_shifted_group_fractions_require_refit(model):
    rows = pl.concat([NEW_ROWS, NEW_ROWS.filter(sex="Male")])
    assert {"sex=Male", "sex=Female"} <= set(list_drifted(model.measure_drift(rows)))


def test_significant_but_small_change_is_not_drift():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"x": rng.normal(size=100_000), "sex": rng.choice(["F", "M"], 100_000)})
    model = Segmenter(2, sensitive="sex", n_init=1).fit(rows)
    assert [model.measure_drift(rows.with_columns(pl.col("x") + x)).needs_refit for x in (0.07, 0.2)] == [False, True]


def test_small_batch_is_not_tested(model):
    drift = model.measure_drift(NEW_ROWS.head(29).with_columns(pl.col("age") * 3))
    assert (drift.is_tested, drift.needs_refit) == (False, False)


def test_small_groups_are_not_disclosed(model, tmp_path):
    rows = TRAINING_ROWS.with_columns(region=pl.Series(["Island"] * 3 + ["North"] * 997 + ["South"] * 1000))
    Segmenter(3, sensitive="region", n_init=1).fit(rows).save(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text())["training"]["group_fractions"] == {"region=South": 0.5}

    rows = pl.concat([NEW_ROWS.filter(pl.col("race") != "Asian"), NEW_ROWS.filter(race="Asian").head(2)])
    measures = Report.from_segmenter(model, rows, model.predict(rows)).to_dict()["drift"]["measures"]
    assert not any("Asian" in measure["name"] and (measure["new"] or not measure["drifted"]) for measure in measures)


def test_format_1_model_has_statistics_only_after_refit():
    directory = Path(__file__).parent / "format_1"
    model, rows = Segmenter.load(directory / "model.json"), pl.read_csv(directory / "rows.csv", infer_schema=False)
    with pytest.raises(ValueError, match="no training statistics"):
        model.measure_drift(rows)
    assert not model.refit(rows).measure_drift(rows).needs_refit
