import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from covafc._preprocessing.fit import fit_preprocessor
from covafc._preprocessing.options import ColumnOptions
from covafc._table.table import SourceInfo, Table, as_table


def fit_transform(columns, separator=None, **options):
    table = Table(pl.DataFrame(columns), SourceInfo(separator=separator))
    preprocessor = fit_preprocessor(table, ColumnOptions(**options))
    return preprocessor, preprocessor.transform(table)


def test_standard_scale_equals_z_score():
    values = np.random.default_rng(0).exponential(size=200)
    _, data = fit_transform({"x": values}, scale="standard")
    np.testing.assert_allclose(data.features[:, 0], (values - values.mean()) / values.std(), atol=1e-6)


def test_scale_none_keeps_precision_and_imputes_median():
    _, data = fit_transform({"x": [1e9 + 1, 1e9 + 2, 1e9 + 9, None]}, scale="none")
    assert (data.features[:, 0] - 1e9).tolist() == [1, 2, 9, 2]
    assert data.adjustments.n_imputed == {"x": 1}


def test_robust_scale_clips_outlier_and_preserves_inlier_variance():
    _, data = fit_transform({"x": np.append(np.random.default_rng(0).normal(size=99), 1e7)})
    assert data.features.max() == 4
    assert data.features[:-1].std() == pytest.approx(1, abs=0.1)
    assert data.adjustments.n_clipped == {"x": 1}


def test_categorical_features_have_unit_total_variance():
    _, data = fit_transform({"c": list("aaabbc") * 10 + ["rare"]})
    assert data.features.var(axis=0).sum() == pytest.approx(1)


def test_rare_and_unseen_levels_are_pooled_and_counted():
    preprocessor, _ = fit_transform({"c": ["a"] * 9 + [None] * 5 + ["secret"] * 4})
    assert preprocessor.feature_names == ["c=a", "c=(missing)", "c=(other)"]
    assert b"secret" not in pickle.dumps(preprocessor)
    data = preprocessor.transform(Table(pl.DataFrame({"C ": ["A", "?", "secret", "new"]})))
    assert data.features.argmax(axis=1).tolist() == [0, 1, 2, 2]
    assert data.adjustments.n_unknown == {"c": 2}


def test_level_variants_are_merged_and_na_is_a_level():
    sex = ["Female", "female ", "Female", "FEMALE.", "NA", "None", "n/a", "?", None]
    _, data = fit_transform({"sex": sex, "x": np.arange(9.0)}, sensitive="sex")
    assert data.attributes["sex"].to_list() == ["Female"] * 4 + ["NA", "None"] + [None] * 3


def test_integer_levels_match_across_dtypes():
    preprocessor, _ = fit_transform({"race": [1, 2], "x": [1, 2]}, sensitive="race")
    for race in ([2.0, 3.0], ["2", "3"]):
        data = preprocessor.transform(Table(pl.DataFrame({"race": race, "x": [1, 2]})))
        assert data.attributes["race"].to_list() == ["2", "3"]


def test_bin_edges_belong_to_upper_bin():
    _, data = fit_transform(
        {"age": ["24", "25", "65", "?"], "x": [1, 2, 3, 5]}, sensitive="age", bins={"AGE": [25, 65]}
    )
    assert data.attributes["age"].to_list() == ["under 25", "25 to under 65", "65 and over", None]


def test_decimal_mark_is_inferred_from_other_column():
    columns = {"a": ["950", "1.234"], "b": ["0,5", "2"]}
    assert fit_transform(columns, ";", scale="none")[1].features.tolist() == [[950, 0.5], [1234, 2]]


def test_ambiguous_chunk_uses_fitted_formats():
    table = Table(pl.DataFrame({"a": ["1.234", "2,5"], "d": ["01/02/2024", "31/01/2024"]}), SourceInfo(separator=";"))
    preprocessor = pickle.loads(pickle.dumps(fit_preprocessor(table, ColumnOptions())))
    chunk = replace(table, frame=table.frame.head(1))
    assert preprocessor.transform(chunk).features.tolist() == preprocessor.transform(table).features[:1].tolist()


def test_pandas_and_polars_give_same_features():
    polars_frame = pl.read_csv("examples/people.csv", try_parse_dates=True)
    pandas_frame = pd.read_csv("examples/people.csv", dtype={"education": "category", "age": object}).iloc[:, ::-1]
    results = [
        fit_preprocessor(table, ColumnOptions()).transform(table)
        for table in map(as_table, (polars_frame, pandas_frame))
    ]
    np.testing.assert_array_equal(results[0].features, results[1].features)


def test_treatments_cover_every_column():
    columns = {"s": list("ab") * 10, "w": [1, 2] * 10, "k": [1] * 20, "c": [1, 2] * 10, "i": range(20), "no": range(20)}
    columns |= {"cluster": [0, 1] * 10, "tags": [[1]] * 20}
    preprocessor, data = fit_transform(columns, sensitive="s", weights="w", categorical="c", numeric="i", ignore="no")
    assert preprocessor.treatments == {
        "s": ("sensitive", "2 levels"),
        "w": ("weights", ""),
        "k": ("left out", "constant"),
        "c": ("category", "2 levels"),
        "i": ("number", ""),
        "no": ("left out", "ignored"),
        "cluster": ("left out", "earlier labels"),
        "tags": ("left out", "lists or bytes"),
    }
    assert data.weights.tolist() == columns["w"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitive": "agge"}, "Did you mean 'age'"),
        ({"sensitive": "age"}, "bins, such as age=31,45,59"),
        ({"sensitive": "age", "bins": {"age": [40, 25]}}, "strictly increasing"),
        ({"bins": {"age": [40]}}, "Add 'age' to sensitive"),
        ({"weights": "w"}, "Row 1 .* '-1' is not a valid weight"),
        ({"features": "age", "ignore": "age"}, "ignore lists 'age'"),
        ({"numeric": "age", "dates": "age"}, "both a number and a date"),
        ({"ignore": ["age", "w"]}, "No column is usable"),
        ({"scale": "minmax"}, "scale must be"),
    ],
)
def test_invalid_options_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        fit_transform({"age": list(range(18, 74)) * 2, "w": [1, -1] * 56}, **options)


def test_unseen_level_without_rare_levels_sets_no_indicator():
    preprocessor, _ = fit_transform({"c": ["a", "b"] * 5}, scale="none")
    assert preprocessor.transform(Table(pl.DataFrame({"c": ["b", "new"]}))).features.tolist() == [[0, 1], [0, 0]]
