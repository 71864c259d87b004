import errno
import resource
import signal
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from covafc._io import check_output_format, check_writable, read_table, write_atomically, write_table
from covafc._table.table import SourceInfo, Table

OUTPUT_NAMES = ["out.csv", "out.tsv", "out.csv.gz", "out.parquet", "out.xlsx"]


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_round_trip_preserves_values(tmp_path, name):
    frame = pl.DataFrame({"id ": ["00123", "1e3", "1.50"], "^note.*$": ['a,"b"\tc', " é\nx ", None], "*": list("abc")})
    write_table(Table(frame, SourceInfo(separator=",")), tmp_path / name)
    assert read_table(tmp_path / name).frame.equals(frame)


def test_semicolon_separator_is_preserved(tmp_path):
    write_table(Table(pl.DataFrame({"a": ["1,5"], "b": ["x"]}), SourceInfo(separator=";")), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "a;b\n1,5;x\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1250"])
def test_csv_round_trip_preserves_bytes(tmp_path, encoding):
    content = ("name,city\n" + "Kovács Zoltán,Pécs\nJiří Dvořák,Brno\n" * 9).encode(encoding, "replace")
    (tmp_path / "in.csv").write_bytes(content)
    write_table(read_table(tmp_path / "in.csv"), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == content


def test_excel_text_is_not_converted_to_formula_or_link(tmp_path):
    texts = ["=1+1", "{=1+1}", "@SUM(A1)", "https://example.com", "<r><t>x</t></r>", "12"]
    write_table(Table(pl.DataFrame({"=A1": texts})), tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [(t, "s", None) for t in ["=A1", *texts]]


def test_excel_converts_only_exact_numbers(tmp_path):
    frame = pl.DataFrame({"a": ["1.5"], "b": ["007"], "c": [2**60], "d": [date(2024, 1, 2)], "e": [True]})
    write_table(Table(frame, SourceInfo(separator=",")), tmp_path / "out.xlsx")
    assert read_table(tmp_path / "out.xlsx").frame.row(0) == (1.5, "007", str(2**60), date(2024, 1, 2), True)


@pytest.mark.parametrize(
    ("columns", "name", "message"),
    [
        ({"a": [1]}, "out.docx", "Unsupported output format"),
        ({"a": [[1]]}, "out.csv", "Only Parquet"),
        ({"a": np.zeros(1_100_000)}, "out.xlsx", "A worksheet is limited"),
        ({"a": ["x" * 40_000]}, "out.xlsx", "longer than"),
    ],
)
def test_unsupported_output_raises_value_error(tmp_path, columns, name, message):
    with pytest.raises(ValueError, match=message):
        check_output_format(Table(pl.DataFrame(columns)), tmp_path / name)


def test_unwritable_path_raises_value_error(tmp_path):
    with pytest.raises(ValueError, match="a directory"):
        check_writable(tmp_path)
    with pytest.raises(ValueError, match="No such file"):
        check_writable(tmp_path / "absent" / "out.csv")


def test_interrupted_write_preserves_existing_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_write_preserves_file_permissions(tmp_path):
    path = tmp_path / "out.csv"
    path.touch(0o600)
    write_table(Table(pl.DataFrame({"a": [1]})), path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_full_disk_preserves_existing_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    table = Table(pl.DataFrame({"a": np.random.default_rng(0).random(5000)}))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        with pytest.raises(OSError) as error:
            write_table(table, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error.value.errno in (errno.EFBIG, None)
    assert error.value.filename.endswith(name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_parquet_round_trip_preserves_dtypes(tmp_path):
    frame = pl.DataFrame(
        {
            "enum": pl.Series(["b"], dtype=pl.Enum(["z", "b"])),
            "categorical": pl.Series(["a"], dtype=pl.Categorical),
            "uint8": pl.Series([1], dtype=pl.UInt8),
            "int128": pl.Series([2**100], dtype=pl.Int128),
            "array": pl.Series([[1, 2]], dtype=pl.Array(pl.Int32, 2)),
            "decimal": [Decimal("1.50")],
            "datetime": pl.Series([datetime(2024, 1, 2, tzinfo=UTC)], dtype=pl.Datetime("ns", "UTC")),
            "duration": [timedelta(days=1)],
            "time": [time(12)],
            "struct": [{"list": [1]}],
            "binary": [b"\0"],
            "null": [None],
        }
    )
    write_table(Table(frame), tmp_path / "out.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), frame)
