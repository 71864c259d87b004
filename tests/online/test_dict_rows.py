"""The rows of a `Segmenter` stream are encoded independently of the other rows in their call."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

from covafc import OnlineAssigner, Segmenter

PEOPLE = pl.read_csv("examples/people.csv", n_rows=900)
ROW = PEOPLE.row(0, named=True)
VARIANTS = {
    "sex": ["Male", "female.", "Other", "OTHER", "White", None, np.nan, 1, 1.0],
    "race": ["White", "black", "New", "new ", "?", pd.NA],
    "age": [30, 41.5, "52", np.int64(63), np.float32(25), None],
    "commute_km": [1.234, "1.234", "1,234", "n/a", np.nan, 7],
    "joined": ["2020-03-04", "13/02/2019", "02/13/2019", date(2015, 1, 2), pd.Timestamp("2018-05-06"), pd.NaT],
    "education": ["College", "college", "Trade", None, 3],
}


@pytest.fixture(scope="module")
def model():
    return Segmenter(4, sensitive=["sex", "race"], weights="hours", n_init=1).fit(PEOPLE[:600])


def test_labels_of_irregular_dicts_do_not_depend_on_call_boundaries(model, tmp_path):
    rng, rows = np.random.default_rng(0), PEOPLE[600:750].to_dicts()
    for row in rows:
        row |= {name: values[rng.integers(len(values))] for name, values in VARIANTS.items() if rng.random() < 0.4}
        if rng.random() < 0.1:
            del row["hours"]
    results = []
    for batch_size in (1, 7, len(rows)):
        assigner = OnlineAssigner(model)
        batches = [assigner.assign_labels(rows[i : i + batch_size]) for i in range(0, len(rows), batch_size)]
        assigner.save(tmp_path / "state.json")
        results.append((np.concatenate(batches).tolist(), (tmp_path / "state.json").read_text()))
    assert results[0] == results[1] == results[2]
    groups = {name for name in assigner.audit_.to_frame()["group"] if name.startswith("sex=") and "," not in name}
    assert groups == {f"sex={level}" for level in ("Male", "Female", "other", "white", "(missing)", "1")}


@pytest.mark.parametrize("convert", [list, pl.DataFrame])
@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("joined", ["13/02/2020", "01/02/2020"], r"Row 1 .*ambiguous date.*date_order"),
        ("commute_km", ["1,234", "2,5"], r"Row 1 .*not a number.*decimal='\.'"),
    ],
)
def test_format_is_not_inferred_from_other_rows(model, convert, name, values, message):
    with pytest.raises(ValueError, match=message):
        OnlineAssigner(model).assign_labels(convert([ROW | {name: value} for value in values]))


def test_absent_key_raises_in_any_batch_and_adds_no_row(model):
    assigner, incomplete = OnlineAssigner(model), {name: value for name, value in ROW.items() if name != "income"}
    for rows in (incomplete, [ROW, incomplete]):
        with pytest.raises(ValueError, match="no column 'income'"):
            assigner.assign_labels(rows)
    with pytest.raises(TypeError, match=r"Row 1 .* must be a dict"):
        assigner.assign_labels([ROW, 5])
    assert assigner.assign_labels([]).shape == (0,)
    with pytest.raises(ValueError, match="nothing to audit"):
        _ = assigner.audit_
