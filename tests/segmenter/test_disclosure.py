import json

import numpy as np
import polars as pl
import pytest

from covafc import Segmenter

pytestmark = pytest.mark.filterwarnings("ignore::covafc.PredictWarning")

PARAMETERS = {"n_clusters": 3, "sensitive": "sex", "features": ["x", "y"], "scale": "none", "n_init": 1}


@pytest.fixture
def table():
    """The first row is an outlier, which unconstrained K-means puts in a cluster of its own."""
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    x[0] = 1000
    return pl.DataFrame({"x": x, "y": y, "sex": ["F", "M"] * 100, "weight": [1, 2, 0, 1] * 50})


@pytest.mark.parametrize("parameters", [{}, {"weights": "weight"}, {"min_cluster_size": 0.001}])
def test_every_center_averages_five_rows(table, parameters):
    model = Segmenter(**PARAMETERS, **parameters)
    has_weight = table["weight"].to_numpy() > 0 if model.weights else np.ones(200, bool)
    labelings = [model.fit_predict(table), model.refit(table).labels_]
    labelings += [point.model.labels_ for point in model.tradeoff(table, targets=[0.05]).points]
    assert [np.bincount(labels[has_weight], minlength=3).min() for labels in labelings] == [5] * 4


@pytest.mark.parametrize(
    ("n_rows", "bounds"),
    [(200, {"min_cluster_size": 1}), (12, {"max_cluster_size": 4}), (12, {"max_cluster_size": 0.34})],
)
def test_requested_small_clusters_are_saved(table, tmp_path, n_rows, bounds):
    model = Segmenter(**PARAMETERS, **bounds).fit(table.head(n_rows))
    model.save(tmp_path / "model.json")
    assert np.bincount(model.labels_).min() < 5
    np.testing.assert_array_equal(Segmenter.load(tmp_path / "model.json").centers_, model.centers_)


@pytest.mark.parametrize(("n_rows", "weights"), [(14, None), (16, "weight")])
def test_table_with_too_few_rows_is_fitted_but_not_saved(table, tmp_path, n_rows, weights):
    model, rows = Segmenter(**PARAMETERS, weights=weights), table.head(n_rows)
    refitted = Segmenter(**PARAMETERS, weights=weights).fit(table).refit(rows)
    for fitted in (model.fit(rows), refitted, model.tradeoff(rows, targets=[0.05]).model(0.05)):
        with pytest.raises(ValueError, match=r"fewer than 5 rows.*min_cluster_size=1"):
            fitted.save(tmp_path / "model.json")
    assert list(tmp_path.iterdir()) == []
    model.refit(table).save(tmp_path / "model.json")


@pytest.mark.parametrize("n_rows", [200, 15])
def test_rare_cells_are_not_listed_and_labels_are_unchanged(table, tmp_path, n_rows):
    table = table.head(n_rows).with_columns(
        region=pl.Series(["Island"] + ["North", "North", "South", "South"] * 50).head(n_rows)
    )
    model = Segmenter(**PARAMETERS | {"sensitive": ["sex", "region"]}).fit(table)
    model.save(tmp_path / "model.json")
    expected_cells = table.group_by("sex", "region").len().filter(pl.col("len") >= 5).drop("len").rows()
    rule = json.loads((tmp_path / "model.json").read_text())["rule"]
    columns = [rule["attributes"].index(name) for name in ("sex", "region")]
    assert {tuple(cell[index] for index in columns) for cell in rule["cells"]} == set(expected_cells)
    np.testing.assert_array_equal(Segmenter.load(tmp_path / "model.json").predict(table), model.predict(table))
