"""Reading of any supported file into memory."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path

import polars as pl

from covafc._io.formats import EXCEL_SUFFIXES, PARQUET_SUFFIXES, get_format_suffix, is_gzipped
from covafc._io.read_options import ReadOptions
from covafc._table.table import SourceInfo, Table
from covafc._utils.messages import Message, Parameter
lazy from covafc._io.csv import read_csv_batches
lazy from covafc._io.excel import read_excel


def read_table(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Table:
    """Read a Parquet or Excel file by its suffix, and any other file as CSV. The file may be gzipped.

    >>> read_table("examples/people.csv").frame.columns[:3]
    ['id', 'sex', 'race']
    """
    path, options = Path(path), options or ReadOptions()
    suffix = get_format_suffix(path)
    content = path.read_bytes()  # The readers seek, and the path may be a pipe.
    with wrap_read_errors(path.name):
        if is_gzipped(path):
            content = gzip.decompress(content)
        if suffix in PARQUET_SUFFIXES:
            check_parquet_options(path.name, options)
            return Table(pl.read_parquet(content), SourceInfo(path.name), partial(locate_parquet_row, path.name))
    if suffix in EXCEL_SUFFIXES:
        return read_excel(content, path.name, options)
    (table,) = read_csv_batches(BytesIO(content), path.name, options)
    return table


@contextmanager
def wrap_read_errors(source_name: str) -> Iterator[None]:
    """Convert gzip and Parquet errors to a ValueError that names the file."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{source_name} is corrupt, or its format does not match its suffix: {error}") from error


def check_parquet_options(source_name: str, options: ReadOptions) -> None:
    """Raise a ValueError for options that do not apply to Parquet."""
    if options.names or options.skip_footer:
        raise ValueError(
            Message(
                t"{Parameter('names')} and {Parameter('skip_footer')} apply to CSV and Excel files, "
                t"but {source_name} is a Parquet file."
            )
        )


def locate_parquet_row(source_name: str, row_index: int, *, offset: int = 0) -> str:
    """Format the one-based location of the row at ``offset + row_index``."""
    return f"{source_name}, row {offset + row_index + 1}"
