"""Reading and writing of Excel workbooks."""

import math
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

import fastexcel
import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.worksheet import Worksheet

from covafc._io.header_detection import EmptyTableError, Grid, Region
from covafc._io.read_options import ReadOptions
from covafc._table.parsing import normalize_names
from covafc._table.table import SourceInfo, Table, TableSource
from covafc._utils.formatting import quote_value, quote_values
from covafc._utils.messages import Message, Parameter

_MAX_DATA_ROWS = 1_048_575
_MAX_COLUMNS = 16_384
_MAX_CELL_CHARACTERS = 32_767
_MAX_EXACT_DIGITS = 15
_MIN_YEAR = 1900
_CANONICAL_NUMBER_PATTERN = r"^(0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9])$"


def read_excel(content: bytes, source_name: str, options: ReadOptions) -> Table:
    """Read `options.sheet`, or else the first sheet with the most expected column names."""
    try:
        workbook = fastexcel.read_excel(content)
        if options.sheet is not None and options.sheet not in workbook.sheet_names:
            raise ValueError(
                f"There is no sheet {quote_value(options.sheet)} in {source_name}. "
                f"Its sheets are {quote_values(workbook.sheet_names)}."
            )
        sheet_names = [options.sheet] if options.sheet else workbook.sheet_names
        grids = {name: _load_grid(workbook, name, source_name) for name in sheet_names}
        sheet_name = max(grids, key=lambda name: _score_sheet(grids[name], options))
        grid = grids[sheet_name]
        region = grid.find_region(options)
        if not region.row_indices.size:
            raise EmptyTableError.for_header_only(source_name)
        typed_frame = _load_typed_frame(workbook, sheet_name, region)
    except fastexcel.FastExcelError as error:
        raise ValueError(f"{source_name} cannot be read as a workbook: {str(error).splitlines()[0]}") from error
    grid.check_no_total_row(region, options)
    columns = map(_select_lossless_dtype, region.select_cells(grid.frame), typed_frame, strict=True)
    notes = region.notes
    if len(grids) > 1:
        notes += (Message(t"Read the sheet {quote_value(sheet_name)}; set {Parameter('sheet')} to select another."),)
    return Table(
        region.build_frame(columns), SourceInfo(source_name, notes=notes), partial(grid.locate_data_row, region)
    )


def check_excel_limits(table: TableSource) -> None:
    """Raise a ValueError if the table or one of its texts is too large for a worksheet."""
    if table.n_rows > _MAX_DATA_ROWS or len(table.schema) > _MAX_COLUMNS:
        raise ValueError(
            f"A worksheet is limited to {_MAX_DATA_ROWS:,} rows and {_MAX_COLUMNS:,} columns, but the table has "
            f"{table.n_rows:,} and {len(table.schema):,}. Write CSV or Parquet instead."
        )
    for frame in table.iter_frames():
        for column in frame:
            if column.dtype == pl.String and (column.alias("").str.len_chars() > _MAX_CELL_CHARACTERS).any():
                raise ValueError(
                    f"Column {quote_value(column.name)} has a text longer than the worksheet limit of "
                    f"{_MAX_CELL_CHARACTERS:,} characters. Write CSV or Parquet instead."
                )


def write_excel(table: TableSource, path: Path) -> None:
    """Write one worksheet. Text is never converted to a formula or a hyperlink."""
    frame = pl.concat(table.iter_frames())
    columns = [_cast_canonical_numbers(column.alias("")) if table.source.separator else column for column in frame]
    date_format = "yyyy-mm-dd hh:mm:ss" if any(column.dtype == pl.Datetime for column in columns) else "yyyy-mm-dd"
    workbook = xlsxwriter.Workbook(path, {"default_date_format": date_format, "remove_timezone": True})
    sheet = workbook.add_worksheet()
    for row_index, values in enumerate([frame.columns, *zip(*columns, strict=True)]):
        for column_index, value in enumerate(values):
            _write_cell(sheet, row_index, column_index, value)
    sheet.freeze_panes(1, 0)
    sheet.autofit()
    try:
        workbook.close()
    except FileCreateError as error:
        raise error.args[0] from None  # XlsxWriter wraps the original OSError.


def _load_grid(workbook: fastexcel.ExcelReader, sheet_name: str, source_name: str) -> Grid:
    frame = workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes="string").to_polars()
    return Grid(frame, source_name, lambda index: f"{source_name}, sheet {quote_value(sheet_name)}, row {index + 1}")


def _score_sheet(grid: Grid, options: ReadOptions) -> tuple[int, bool]:
    """Rank a sheet by the most expected names in one row, then by whether it has more than one row."""
    expected_names, head = set(normalize_names(options.expected_columns)), grid.normalize_head()
    return max((len(expected_names.intersection(row)) for row in head), default=0), len(head) > 1


def _load_typed_frame(workbook: fastexcel.ExcelReader, sheet_name: str, region: Region) -> pl.DataFrame:
    """Load the data rows again, with dtypes that are inferred without the header and the footer."""
    first_row, last_row = int(region.row_indices[0]), int(region.row_indices[-1])
    sheet = workbook.load_sheet(
        sheet_name, header_row=None, skip_rows=first_row, n_rows=last_row - first_row + 1, schema_sample_rows=None
    )
    return replace(region, row_indices=region.row_indices - first_row).select_cells(sheet.to_polars())


def _select_lossless_dtype(text: pl.Series, typed: pl.Series) -> pl.Series:
    """Return `typed` in its narrowest dtype, or `text` if typing turned values such as "NA" into null."""
    if typed.null_count() > text.null_count():
        return text
    if typed.dtype.is_float() and ((typed == typed.round()) & (typed.abs() < 10**_MAX_EXACT_DIGITS)).all():
        return typed.cast(pl.Int64)
    if typed.dtype == pl.Datetime and (typed == typed.dt.truncate("1d")).all():
        return typed.dt.date()
    return typed


def _cast_canonical_numbers(column: pl.Series) -> pl.Series:
    """Cast a text column to floats if a spreadsheet would display every value unchanged."""
    if column.dtype != pl.String:
        return column
    is_canonical = column.str.contains(_CANONICAL_NUMBER_PATTERN) & (column.str.len_bytes() <= _MAX_EXACT_DIGITS)
    return column.cast(pl.Float64) if is_canonical.all() else column


def _write_cell(sheet: Worksheet, row_index: int, column_index: int, value: object) -> None:
    """Write a value in its native type if Excel represents it exactly, and otherwise as text."""
    match value:
        case None:
            pass
        case int() if abs(value) < 10**_MAX_EXACT_DIGITS:
            sheet.write(row_index, column_index, value)  # This also dispatches bool.
        case float() if math.isfinite(value):
            sheet.write_number(row_index, column_index, value)
        case date() if value.year >= _MIN_YEAR:
            sheet.write_datetime(row_index, column_index, value)
        case str() if value.startswith("<r>"):  # `write_string` would emit this as unescaped XML.
            sheet.write_rich_string(row_index, column_index, value[0], value[1], value[2:])
        case _:
            sheet.write_string(row_index, column_index, str(value))
