"""Parsing of numbers and dates, and inference of column types."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from covafc._table.parse_options import ParseOptions
from covafc._table.table import Table
from covafc._table.type_inference import infer_column_type


def make_column(values, name="x", missing_tokens=()):
    return Table(pl.DataFrame({name: values})).get_column(name, missing_tokens)


def parse_rows(values, numeric_type="number", **options):
    column = make_column(values)
    return ParseOptions(**options).parse_column(column, numeric_type)[column.codes]


@pytest.mark.parametrize(
    "values",
    [
        ["1234.5", "-2", "0.25"],
        [" +1234.50 ", "-2.0", ".25"],
        ["1.2345E3", "-2e0", "2.5e-1"],
        ["1,234.5", "(2)", "0.25"],
        ["1.234,5", "2-", "0,25"],
        ["1\u202f234,5", "\u22122", "0,25"],
        ["1'234.5", "-\uff12", "0.25"],
        ["$1,234.50", "-$2", "$ 0.25"],
        ["1.234,50 €", "-2 €", "0,25"],
        ["CHF 1'234.50", "CHF -2", "CHF 0.25"],
        ["123450%", "-200 %", "25%"],
        ["1234.5 km", "-2km", "0.25 KM"],
        [Decimal("1234.5"), Decimal(-2), Decimal("0.25")],
    ],
)
def test_number_formats(values):
    assert infer_column_type(make_column(values)) == "number"
    assert parse_rows(values).tolist() == [1234.5, -2, 0.25]


def test_missing_tokens_parse_as_nan():
    assert (
        np.isnan(parse_rows(["1", None, " ", "n/a", "N/A", "?", "NA", "None", "-", "NaN"])).tolist()
        == [False] + [True] * 9
    )
    assert np.isnan(
        ParseOptions().parse_column(make_column([1, -999], missing_tokens=["-999"]), "number")
    ).tolist() == [False, True]


@pytest.mark.parametrize(
    ("values", "invalid_value"),
    [
        (["1", "2", "about 3"], "about 3"),
        (["1", "2", "inf"], "inf"),
        ([1.0, 2.0, np.inf], "inf"),
        (["1.5", "2.5", "3,5"], "3,5"),
        (["$1", "$2", "€3"], "€3"),
        (["1 km", "2 km", "300 m"], "300 m"),
        (["10", "20", "3k"], "3k"),
        (["1%", "2%", "3"], "3"),
        (["1", "2", "3%"], "3%"),
    ],
)
def test_invalid_number_raises_with_location(values, invalid_value):
    with pytest.raises(ValueError, match=rf"Row 2 .* column 'x': '{invalid_value}' is not a number"):
        parse_rows(values)


def test_ambiguous_number_requires_decimal():
    with pytest.raises(ValueError, match=r"'1\.234' is an ambiguous number. Set decimal"):
        parse_rows(["950", "1.234"])
    assert parse_rows(["950", "1.234", "51.000"], decimal=",").tolist() == [950, 1234, 51000]
    assert parse_rows(["950", "1.234"], decimal=".").tolist() == [950, 1.234]


@pytest.mark.parametrize(
    "values",
    [
        ["2024-01-31", "2023-12-05"],
        ["2024/1/31", "2023/12/05"],
        ["31/01/2024", "05/12/2023"],
        ["1/31/2024", "12/5/2023"],
        ["1/31/24", "12/5/23"],
        ["31.01.2024", "5.12.2023"],
        ["31 Jan 2024", "5th December 2023"],
        ["31-JAN-24", "05-DEC-23"],
        ["January 31, 2024", "Dec. 5, 2023"],
        ["2024-01-31T00:00:00Z", "2023-12-05T01:00:00.000+01:00"],
        ["1/31/2024 12:00 AM", "12/5/2023 0:00"],
        [date(2024, 1, 31), date(2023, 12, 5)],
        [datetime(2024, 1, 31, tzinfo=UTC), datetime(2023, 12, 5, tzinfo=UTC)],
    ],
)
def test_date_formats(values):
    assert infer_column_type(make_column(values)) == "date"
    assert parse_rows(values, "date").tolist() == [19753, 19696]


def test_ambiguous_date_requires_date_order():
    with pytest.raises(ValueError, match="date_order"):
        parse_rows(["01/02/1970"], "date")
    assert parse_rows(["01/02/1970"], "date", date_order="mdy").tolist() == [1]


SPARSE_INTEGERS = np.random.default_rng(0).permutation(90_000)[:100] + 10_000


@pytest.mark.parametrize(
    ("name", "values", "expected_type"),
    [
        ("income", SPARSE_INTEGERS, "number"),
        ("paid", SPARSE_INTEGERS, "number"),
        ("education-num", [1, 2, 3] * 30, "number"),
        ("x", ["1", "2", "3", "unknown"], "number"),
        ("x", ["unknown"] * 50 + ["1", "2", "3"], "number"),
        ("x", [timedelta(1), timedelta(2)], "number"),
        ("x", range(100), "id"),
        ("x", SPARSE_INTEGERS + 10**11, "id"),
        ("customerID", SPARSE_INTEGERS, "id"),
        ("ID", [1, 2, 3] * 30, "id"),
        ("__index_level_0__", SPARSE_INTEGERS, "id"),
        ("patient_nbr", SPARSE_INTEGERS, "id"),
        ("x", [f"u{i}@example.com" for i in range(50)], "id"),
        ("x", [f"note number {i}" for i in range(50)], "text"),
        ("x", ["?", None, ""], "empty"),
        ("x", ["NA", "None"] * 9, "category"),
        ("x", [True, False] * 9, "category"),
        ("x", ["428", "250.1", "414", "V57", "E888"] * 9, "category"),
        ("x", ["01234", "90210"] * 9, "category"),
        ("x", ["9th", "10th", "11th", "HS-grad"] * 9, "category"),
        ("type_id", [1, 2, 3] * 30, "category"),
    ],
)
def test_infer_column_type(name, values, expected_type):
    assert infer_column_type(make_column(values, name)) == expected_type


def test_selected_column_is_not_an_identifier():
    assert infer_column_type(make_column(range(100), "rank_id"), is_selected=True) == "number"
