"""Writing of a table in any supported format."""

import gzip
from pathlib import Path

import polars as pl

from covafc._io.atomic import write_atomically
from covafc._io.formats import PARQUET_SUFFIXES, get_format_suffix, is_gzipped
from covafc._table.column import is_scalar_dtype
from covafc._table.table import TableSource
from covafc._utils.formatting import quote_values
lazy from covafc._io.excel import check_excel_limits, write_excel

_CSV_SUFFIXES = (".csv", ".tsv", ".txt")


def check_output_format(table: TableSource, path: Path) -> None:
    """Raise a ValueError if the suffix of `path` is unsupported, or its format cannot store `table`."""
    suffix = get_format_suffix(path)
    if suffix not in (_CSV_SUFFIXES if is_gzipped(path) else (*_CSV_SUFFIXES, *PARQUET_SUFFIXES, ".xlsx")):
        raise ValueError(f"Unsupported output format: {path}. Use the suffix .csv, .tsv, .csv.gz, .parquet or .xlsx.")
    if suffix in PARQUET_SUFFIXES:
        return
    if nested_columns := [name for name, dtype in table.schema.items() if not is_scalar_dtype(dtype)]:
        raise ValueError(
            f"Only Parquet can store the lists or bytes in {quote_values(nested_columns)}. Write a .parquet file."
        )
    if suffix == ".xlsx":
        check_excel_limits(table)


def write_table(table: TableSource, path: Path) -> None:
    """Atomically write the unmodified values in the format given by the suffix of `path`."""
    check_output_format(table, path)
    suffix = get_format_suffix(path)
    with write_atomically(path) as temporary_path:
        if suffix == ".xlsx":
            write_excel(table, temporary_path)
        elif suffix in PARQUET_SUFFIXES:
            table.write_parquet(temporary_path)
        else:
            separator = _select_separator(table.source.separator, suffix)
            _write_csv(table, temporary_path, separator, compress=is_gzipped(path))


def _write_csv(table: TableSource, path: Path, separator: str, *, compress: bool) -> None:
    open_file = gzip.open if compress else open
    with open_file(path, "wt", encoding=table.source.encoding, newline="") as file:
        for index, frame in enumerate(table.iter_frames()):
            columns = {column.name: _format_durations(column) for column in frame}
            file.write(pl.DataFrame(columns).write_csv(separator=separator, include_header=index == 0))


def _format_durations(column: pl.Series) -> pl.Series:
    """Convert durations to text, since `write_csv` rejects them."""
    return column.alias("").dt.to_string() if column.dtype == pl.Duration else column


def _select_separator(input_separator: str | None, suffix: str) -> str:
    """Keep a semicolon or a bar where the suffix allows it, because the values may contain decimal commas."""
    if suffix == ".tsv":
        return "\t"
    return input_separator if input_separator in (";", "|") else ","
