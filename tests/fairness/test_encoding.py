import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covafc import FairKMeans, audit
from covafc._fairness.encoding import encode_cells
from tests.generators import make_dataset

CONTAINERS = {
    "list": lambda sensitive_features: sensitive_features.to_numpy().tolist(),
    "array": lambda sensitive_features: sensitive_features.to_numpy(),
    "text": lambda sensitive_features: sensitive_features.map(lambda code: "zyx"[code]),
    "categorical": lambda sensitive_features: sensitive_features.astype(pd.CategoricalDtype([9, 2, 1, 0])),
    "nullable": lambda sensitive_features: sensitive_features.astype("Int8").mask(sensitive_features == 1),
    "dict": lambda sensitive_features: {"a": sensitive_features.a0 == 1, "b": sensitive_features.a1.to_numpy() / 2},
    "polars": lambda sensitive_features: pl.from_pandas(sensitive_features.astype(str)),
    "polars enum": lambda sensitive_features: pl.from_pandas(sensitive_features.astype(str)).cast(
        pl.Enum(["2", "1", "0"])
    ),
    "arrow": pa.Table.from_pandas,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_labels_do_not_depend_on_container_or_level_names(container):
    X, sensitive_features = make_dataset()
    model = FairKMeans(4, n_init=1, random_state=0)
    expected = model.fit_predict(X, sensitive_features=sensitive_features)
    np.testing.assert_array_equal(
        model.fit_predict(X, sensitive_features=CONTAINERS[container](sensitive_features)), expected
    )


@pytest.mark.parametrize(
    "column",
    [
        ["a", None, np.nan, pd.NA, pd.NaT],
        pl.Series([1.0, None, np.nan, None, np.nan]),
        pl.Series(["a", None, None, None, None]),
        pl.Series(["a", None, None, None, None], dtype=pl.Categorical),
        pl.Series([True, None, None, None, None]),
        pl.Series([datetime.date(2020, 1, 1), None, None, None, None]),
        pd.Series(pd.to_datetime(["2020-01-01", None, None, None, None])),
        np.ma.masked_array([1, 2, 3, 4, 5], [0, 1, 1, 1, 1]),
    ],
)
def test_missing_values_are_one_level(column):
    cells, row_cells = encode_cells(column, 5)
    assert row_cells.tolist() == [0, 1, 1, 1, 1]
    assert cells.levels[0][1] is None


@given(st.lists(st.tuples(*[st.sampled_from(["a", "a,b", "b", ",", "", "1", 1, None, "None"])] * 2), min_size=1))
def test_rows_share_cell_iff_levels_are_equal(rows):
    first_seen = {}
    assert encode_cells(rows, len(rows))[1].tolist() == [first_seen.setdefault(row, len(first_seen)) for row in rows]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64, bool])
def test_integer_codes_at_dtype_limits(dtype):
    ends = [False, True] if dtype is bool else [np.iinfo(dtype).max, np.iinfo(dtype).max - 127]
    cells, row_cells = encode_cells(np.array(ends * 1000, dtype), 2000)
    assert cells.levels == (tuple(ends),)
    assert row_cells.tolist() == [0, 1] * 1000


def test_many_attributes_do_not_overflow():
    codes = np.random.default_rng(0).integers(0, 5, (300, 70)).repeat(2, axis=0)
    assert encode_cells(codes, 600)[1].tolist() == np.arange(300).repeat(2).tolist()


def test_mismatched_indexes_raise():
    X, sensitive_features = make_dataset()
    with pytest.raises(ValueError, match="indexes of X and sensitive_features differ"):
        FairKMeans().fit(pd.DataFrame(X), sensitive_features=sensitive_features.sample(frac=1, random_state=0))


@pytest.mark.parametrize(
    "column",
    [np.linspace(0, 1, 2000), np.arange(2000), np.arange(2000).astype(str), np.arange(2000) % 70 + 18],
    ids=["continuous", "id", "text id", "age"],
)
def test_continuous_attribute_or_identifier_raises_with_hint(column):
    with pytest.raises(ValueError, match=r"'age'.*pandas\.cut"):
        audit(np.arange(2000) % 3, sensitive_features={"age": column})


@pytest.mark.parametrize("column", [np.arange(2000) % 70, pd.Categorical(np.arange(2000) % 70 + 18)])
def test_many_category_codes_are_accepted(column):
    assert len(audit(np.arange(2000) % 3, sensitive_features=column).to_frame()) == 70


def test_column_name_instead_of_column_raises():
    with pytest.raises(ValueError, match="must hold the attributes themselves"):
        FairKMeans(2).fit(np.eye(3), sensitive_features="sex")
