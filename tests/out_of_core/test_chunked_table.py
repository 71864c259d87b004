"""Chunked tables, compared with the same rows in memory."""

import gzip
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

pytest.importorskip("dask")

from covafc._io import ReadOptions, read_table
from covafc._io.discovery import find_files
from covafc._out_of_core import ChunkedTable, preprocess_chunks
from covafc._preprocessing.fit import fit_preprocessor
from covafc._preprocessing.options import ColumnOptions
from covafc._table.parse_options import ParseOptions
from covafc._table.table import Table

PEOPLE_PATH = Path(__file__).parents[2] / "examples" / "people.csv"


@pytest.fixture
def open_table(tmp_path):
    """Write a directory of files, given as text, bytes or frames for Parquet, and open it as a table."""

    def open_files(files, chunk_characters=1_000_000, **options):
        for name, content in files.items():
            (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, pl.DataFrame):
                content.write_parquet(path)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return ChunkedTable.from_files(find_files(tmp_path / "in"), ReadOptions(**options), tmp_path, chunk_characters)

    return open_files


def fit_transform(table, **options):
    preprocessor = fit_preprocessor(table, ColumnOptions(**options))
    return preprocessor, preprocess_chunks(table, preprocessor, ParseOptions())


def test_chunked_preprocessing_equals_in_memory(open_table):
    options = {"sensitive": ["sex", "age"], "bins": {"age": [30, 50]}, "weights": "hours"}
    table, in_memory = (
        open_table({"people.csv": PEOPLE_PATH.read_text()}, chunk_characters=50_000),
        read_table(PEOPLE_PATH),
    )
    preprocessor, data = fit_transform(table, **options)
    assert len(table.chunks) > 2
    assert preprocessor == fit_preprocessor(in_memory, ColumnOptions(**options))
    expected = preprocessor.transform(in_memory)
    assert np.array_equal(data.features.compute(), expected.features)
    assert np.array_equal(data.weights.compute(), expected.weights)
    assert data.attributes.compute().to_numpy().tolist() == expected.attributes.to_numpy().tolist()
    assert data.adjustments == expected.adjustments


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("cp1252", "\r")])
def test_chunks_end_at_record_boundaries(open_table, tmp_path, encoding, newline):
    notes = ['"two\nlines; ""quoted""\n"', "5'10\" tall", "Müller aß Käse", '""', ' "a\nb"', "#1"]
    rows = [f"{number:04};{notes[number % 6]};{number},5" for number in range(70)]
    text = "\n".join(["Staff list", 'id;"note ""a""";pay', *rows[:30], "", *rows[30:], "Total;;9"]) + "\n"
    options = {"expected_columns": ["pay"], "skip_footer": 1}
    table = open_table(
        {"a.csv.gz": gzip.compress(text.replace("\n", newline).encode(encoding))}, chunk_characters=230, **options
    )
    in_memory = read_table(tmp_path / "in" / "a.csv.gz", ReadOptions(**options))
    assert len(table.chunks) > 4 and in_memory.n_rows == 70
    assert_frame_equal(pl.concat(table.iter_frames()), in_memory.frame)
    assert table.chunks[3].locate_row(1) == in_memory.locate_row(sum(table.chunk_lengths[:3]) + 1)
    assert (table.source.encoding, table.source.separator) == (in_memory.source.encoding, ";")


def test_encoding_is_detected_after_ascii_chunks(open_table):
    text = "name,pay\n" + "Smith and Sons Limited,1\n" * 50_000 + "Müller aß Käse à la crème,2\n" * 20
    assert (
        pl.concat(open_table({"a.csv": text.encode("cp1252")}).iter_frames())["name"][-1] == "Müller aß Käse à la crème"
    )


def test_sketch_approximates_exact_statistics(open_table):
    rng, n_rows = np.random.default_rng(0), 90_000
    frame = pl.DataFrame(
        {
            "row": np.arange(n_rows),
            "token": [f"u{number:x}z" for number in rng.permutation(n_rows)],
            "pay": np.sort(rng.lognormal(size=n_rows)),
            "text": rng.normal(size=n_rows).round(5).astype(str),
            "count": rng.integers(0, 70_000, n_rows),
            "once": (np.arange(n_rows) == 55_555).astype(int),
        }
    )
    frame[123, "text"], frame[60_000, "count"] = "n/a", 10**7
    table = open_table({f"{index}.parquet": part for index, part in enumerate(frame.iter_slices(30_000))})
    for scale in ("robust", "standard"):
        sketched, exact = (fit_preprocessor(source, ColumnOptions(scale=scale)) for source in (table, Table(frame)))
        assert sketched.treatments == exact.treatments
        assert sketched.treatments["row"] == ("left out", "an id") and sketched.treatments["once"].role == "number"
        for actual, expected in zip(sketched.feature_encoders, exact.feature_encoders, strict=True):
            errors = np.subtract(
                [actual.median, actual.mean, actual.scale], [expected.median, expected.mean, expected.scale]
            )
            assert np.abs(errors).max() < 0.002 * expected.scale


@pytest.mark.parametrize("invalid_value", ["soon", '"1,5"', "12.5 km"])
def test_sketch_retains_single_invalid_value(open_table, invalid_value):
    values = [f"{number / 16}" for number in range(50_000)]
    values[41_000] = invalid_value
    table = open_table({"a.csv": "\n".join(["pay", *values[:25_000]]), "b.csv": "\n".join(["pay", *values[25_000:]])})
    with pytest.raises(ValueError, match=r"b\.csv, line 16002, column 'pay': .* is not a number"):
        fit_transform(table)


def test_different_units_across_files_raise(open_table):
    with pytest.raises(ValueError, match=r"b\.csv, line 2, column 'trip': '4 mi' is not a number"):
        fit_transform(open_table({"a.csv": "trip\n1 km\n2 km\n3 km\n", "b.csv": "trip\n4 mi\n5 mi\n"}))


def test_chunk_uses_format_of_entire_column(open_table):
    files = {
        "a.csv": 'point,comma,us,eu\n1.5,"1,5",01/13/1970,13/01/1970\n',
        "b.csv": 'point,comma,us,eu\n"2,500","2,500",01/02/1970,01/02/1970\n',
    }
    preprocessor, data = fit_transform(open_table(files), scale="none")
    second_row = dict(zip(preprocessor.feature_names, data.features.compute()[1], strict=True))
    assert second_row == {"point": 2500, "comma": 2.5, "us": 1, "eu": 31}


def test_unseen_levels_are_merged_across_files(open_table):
    fitted = fit_preprocessor(Table(pl.DataFrame({"sex": ["F", "M"], "pay": [1, 2]})), ColumnOptions(sensitive="sex"))
    table = open_table({"a.csv": "sex,pay\nOther,1\nOther,1\nf,3\n", "b.csv": "sex,pay\nOTHER ,2\n"})
    data = preprocess_chunks(table, fitted, ParseOptions())
    assert data.attributes["sex"].compute().tolist() == ["Other", "Other", "F", "Other"]


def test_schemas_are_unified(open_table):
    table = open_table(
        {
            "2.parquet": pl.DataFrame({"pay": [1, 2], "^a.*$": [None, None], "code": [7, 8]}),
            "10.parquet": pl.DataFrame({"code": ["007"], "^a.*$": [5], "PAY ": [2.5], "extra": ["x"]}),
            "3.parquet": pl.DataFrame({"pay": [1]}).clear(),
        }
    )
    assert pl.concat(table.iter_frames()).to_dict(as_series=False) == {
        "pay": [1, 2, 2.5],
        "^a.*$": [None, None, 5],
        "code": ["7", "8", "007"],
        "extra": [None, None, "x"],
    }
    with pytest.raises(ValueError, match=r"no column 'extra' in 2\.parquet, although 10\.parquet has it"):
        fit_transform(table)
    assert fit_transform(table, features=["pay"])[1].features.shape == (3, 1)


def test_row_groups_are_split_and_merged(tmp_path):
    frame = pl.DataFrame({"row": np.arange(600_001)})
    for row_group_size in (600_001, 7_000):
        frame.write_parquet(tmp_path / "a.parquet", row_group_size=row_group_size)
        table = ChunkedTable.from_files(find_files(tmp_path / "a.parquet"), ReadOptions(), tmp_path)
        assert 2 <= len(table.chunks) <= 4
        assert_frame_equal(pl.concat(table.iter_frames()), frame)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "a,b\n", "b.csv": ""}, "There are no rows in"),
        ({"notes.md": "a"}, "no CSV, TSV or Parquet file"),
        ({"a.csv": "a\n1\n", "a.parquet": pl.DataFrame({"a": [1]})}, "both text and Parquet"),
        ({"a.parquet": b"PAR1 and no more"}, r"a\.parquet is corrupt"),
        ({"a.csv.gz": gzip.compress(b"a\n1\n" * 99)[:-9]}, r"a\.csv\.gz is corrupt"),
        ({"a.csv": "a,b\n" + "1,2\n" * 300 + "3\n" + "1,2\n" * 300}, r"a\.csv, line 302 has 1 field"),
        ({"a.csv": "a,b\n" + "1,2\n" * 300 + '3,"4\n' + "1,2\n" * 300}, r"a\.csv, line 302 has a quote that is not"),
        (
            {"a.parquet": pl.DataFrame({"a": [1]}), "b.parquet": pl.DataFrame({"a": [1]}).cast(pl.Date)},
            r"'a' is Int64 in a\.parquet, but Date in b\.parquet",
        ),
    ],
)
def test_invalid_files_raise_with_location(open_table, files, message):
    with pytest.raises(ValueError, match=message):
        open_table(files, chunk_characters=500)
