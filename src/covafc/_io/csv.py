"""The CSV reader. Every field is read as text, and a malformed record raises an error instead of being dropped."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from io import BufferedIOBase, TextIOWrapper
from itertools import islice
from typing import BinaryIO, cast

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from covafc._io.csv_quoting import MAX_RECORD_CHARACTERS, TextBlock, iter_text_blocks
from covafc._io.decoding import select_encoding
from covafc._io.header_detection import HEADER_SEARCH_ROWS, EmptyTableError, Grid, Region, is_blank
from covafc._io.read_options import ReadOptions
from covafc._table.parsing import normalize_names
from covafc._table.table import SourceInfo, Table
from covafc._utils.formatting import format_count
from covafc._utils.messages import Message, Parameter

_CANDIDATE_SEPARATORS = ",;\t|"
_SUBSTITUTE_SEPARATOR = "\x1f"
_BYTE_ORDER_MARK = "\ufeff"
_UNAMBIGUOUS_ENCODINGS = ("utf_8", "utf_8_sig", "utf_16")


def read_csv_batches(
    file: BufferedIOBase, source_name: str, options: ReadOptions, batch_characters: int = -1
) -> Iterator[Table]:
    """Read a seekable binary file as tables from about `batch_characters` characters each, or -1 for one table.

    Raises `EmptyTableError` if the file has no data rows.
    """
    encoding = select_encoding(file, source_name, options.encoding, batch_characters)
    source = SourceInfo(source_name, encoding=encoding)
    if not options.encoding and encoding not in _UNAMBIGUOUS_ENCODINGS:
        note = Message(t"Decoded as {encoding}; if characters look wrong, set {Parameter('encoding')}.")
        source = replace(source, notes=(note,))
    try:
        with TextIOWrapper(cast(BinaryIO, file), encoding) as text_file:
            yield from _parse_batches(text_file, source, options, batch_characters)
    except UnicodeError as error:
        raise ValueError(Message(t"{source_name} is not valid {encoding}. Set {Parameter('encoding')}.")) from error


def _parse_batches(file: TextIOWrapper, source: SourceInfo, options: ReadOptions, n_characters: int) -> Iterator[Table]:
    head = file.read(n_characters).removeprefix(_BYTE_ORDER_MARK)
    if not head or head.isspace():
        raise EmptyTableError(f"{source.name} is empty.")
    head_lines = list(islice(_iter_lines(head), HEADER_SEARCH_ROWS))
    separator = options.separator or _detect_separator(head_lines, [] if options.names else options.expected_columns)
    max_fields = 1 + max(_remove_quoted_text(line).count(separator) for line in head_lines)
    n_columns = max(max_fields, len(options.names or ())) + 1  # The extra column accepts a trailing separator.

    header, has_rows = None, False
    for block in iter_text_blocks(head, file, source.name, separator, n_characters):
        grid = _parse_block(block, separator, n_columns)
        block_options = options if block.is_last else replace(options, skip_footer=0)
        region = grid.find_region(block_options, header)
        header = [name for name in region.header if name is not None]
        if not region.row_indices.size:
            continue
        has_rows = True
        _check_field_counts(grid, region, header, has_header=not options.names)
        grid.check_no_total_row(region, block_options)
        yield Table(
            region.build_frame(region.select_cells(grid.frame).select(pl.all().replace("", None))),
            replace(source, separator=separator, notes=region.notes + source.notes),
            partial(grid.locate_data_row, region),
        )
    if not has_rows:
        raise EmptyTableError.for_header_only(source.name)


def _detect_separator(lines: Sequence[str], expected_columns: Sequence[str]) -> str:
    """Return the separator that isolates the most expected names, then the one with the most consistent count.

    A generic sniffer cannot use the names, and one title or ragged row makes it split at decimal commas.
    """
    expected_names = set(normalize_names(expected_columns))
    unquoted_lines = [_remove_quoted_text(line) for line in lines]

    def score_separator(separator: str) -> tuple[int, int, int]:
        fields = normalize_names(field.strip().strip('"') for line in lines for field in line.split(separator))
        counts = Counter(line.count(separator) for line in unquoted_lines if separator in line)
        modal_count, n_modal_lines = counts.most_common(1)[0] if counts else (0, 0)
        return len(expected_names.intersection(fields)), n_modal_lines, modal_count

    return max(_CANDIDATE_SEPARATORS, key=score_separator)


def _parse_block(block: TextBlock, separator: str, n_columns: int) -> Grid:
    """Parse into `n_columns` text columns. An empty field is "", and a field that its record lacks is null."""
    if not separator.isascii():  # PyArrow requires an ASCII delimiter, so swap the two characters and swap them back.
        swaps = {separator: _SUBSTITUTE_SEPARATOR, _SUBSTITUTE_SEPARATOR: separator}
        grid = _parse_block(
            replace(block, text=block.text.translate(str.maketrans(swaps))), swaps[separator], n_columns
        )
        return replace(grid, frame=grid.frame.select(pl.all().str.replace_many(swaps)))

    long_records: list[arrow_csv.InvalidRow] = []

    def record_long_row(row: arrow_csv.InvalidRow) -> str:
        if not long_records:
            long_records.append(row)
        return "skip"

    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(block.text.encode()),
            # `InvalidRow.number` is known only without threads. A record must fit in `block_size`.
            arrow_csv.ReadOptions(
                column_names=list(map(str, range(n_columns))), use_threads=False, block_size=MAX_RECORD_CHARACTERS
            ),
            arrow_csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, pad_short_rows=True, invalid_row_handler=record_long_row
            ),
            arrow_csv.ConvertOptions(default_column_type=pa.string(), check_utf8=False),
        )
    except pa.ArrowInvalid as error:
        raise ValueError(f"{block.source_name} cannot be parsed as CSV: {error}") from error
    frame = cast(pl.DataFrame, pl.from_arrow(table, rechunk=False))
    grid = Grid(frame, block.source_name, partial(_locate_record, block, frame))
    if long_records:
        row = long_records[0]
        raise ValueError(
            f"{grid.locate_row(row.number - 1)} has {row.actual_columns:,} fields, more than the header. "
            "Quote the fields that contain the separator."
        )
    return grid


def _check_field_counts(grid: Grid, region: Region, header: Sequence[str], *, has_header: bool) -> None:
    """Raise a ValueError if a record ends before the last named column, or has data beyond the header."""
    last_named_index = max((index for index, name in enumerate(header) if name.strip()), default=0)
    is_ragged = grid.frame[:, last_named_index].is_null()
    for column in grid.frame[:, len(header) :]:
        is_ragged |= ~is_blank(column)
    row_indices = region.row_indices
    ragged_indices = row_indices[np.flatnonzero(is_ragged.to_numpy()[row_indices])]
    if not ragged_indices.size:
        return
    row_index, n_ragged = int(ragged_indices[0]), len(ragged_indices)
    n_fields = sum(field is not None for field in grid.frame.row(row_index))
    is_footer = row_index == row_indices[-n_ragged] != row_indices[0]
    hint = Message(t", or set {Parameter('skip_footer')} to {n_ragged}") if is_footer else ""
    raise ValueError(
        Message(
            t"{grid.locate_row(row_index)} has {format_count(n_fields, 'field')}, but "
            t"{'the header' if has_header else Parameter('names')} has {len(header)}. Correct it{hint}."
        )
    )


def _locate_record(block: TextBlock, frame: pl.DataFrame, row_index: int) -> str:
    """Format the line on which a record starts. Empty lines yield no record, and a quoted field can span lines."""
    n_continuation_lines = sum(int(column.str.count_matches("\n+").sum()) for column in frame.head(row_index))
    nonempty_indices = (index for index, line in enumerate(_iter_lines(block.text)) if line != "\n")
    return block.locate_line(next(islice(nonempty_indices, row_index + n_continuation_lines, None)))


def _iter_lines(text: str) -> Iterator[str]:
    """Yield the lines with their newlines, without copying all of `text`."""
    return (match.group() for match in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _remove_quoted_text(line: str) -> str:
    return re.sub(r'"[^"]*"', "", line)
