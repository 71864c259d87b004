"""Detection of the header and the data rows in a grid that may also contain titles, blank rows and a total."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from covafc._io.read_options import ReadOptions
from covafc._table.parsing import normalize_names
from covafc._table.table import NO_HEADER_HINT, check_unique_names
from covafc._utils.formatting import quote_value
from covafc._utils.messages import Message, Parameter
from covafc._utils.typing import IntArray

HEADER_SEARCH_ROWS = 100

_TOTAL_LABELS = {
    "total",
    "totals",
    "grand total",
    "sum",
    "summe",
    "gesamt",
    "totale",
    "totaal",
    "合计",
    "合計",
    "итого",
}
_MIN_TOTAL_TERMS = 5  # With fewer nonzero terms, a value often equals their sum by coincidence.


class EmptyTableError(ValueError):
    """Raised for a file without data rows. Such a file is skipped if it is part of a directory."""

    @classmethod
    def for_header_only(cls, source_name: str) -> Self:
        return cls(f"There are no rows in {source_name}, only a header.")


@dataclass(frozen=True, eq=False)
class Region:
    """The rows and columns of a `Grid` that form the table.

    Attributes
    ----------
    header : sequence of str or None
        The header fields, or the names that the user passed.
    row_indices : ndarray
        The indices of the data rows in the grid, in increasing order.
    column_names : dict of str to str
        The table's name for each grid column that is kept.
    notes : tuple of str
        A note on the skipped rows, if the header is not the first row.
    """

    header: Sequence[str | None]
    row_indices: IntArray
    column_names: dict[str, str]
    notes: tuple[str, ...]

    def select_cells(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Select the region from a frame with the layout of the grid."""
        first_row, n_rows = int(self.row_indices[0]), len(self.row_indices)
        is_contiguous = self.row_indices[-1] - first_row + 1 == n_rows
        rows = frame.slice(first_row, n_rows) if is_contiguous else frame[self.row_indices]  # A slice is zero-copy.
        return rows.select(*self.column_names)

    def build_frame(self, columns: Iterable[pl.Series]) -> pl.DataFrame:
        """Assign the final names. Call it last, since Polars expressions treat a name such as ^a$ as a pattern."""
        return pl.DataFrame(dict(zip(self.column_names.values(), columns, strict=True)))


@dataclass(frozen=True, eq=False)
class Grid:
    """All rows of a file or a sheet as text. `locate_row` maps a row index to its location in the source."""

    frame: pl.DataFrame
    source_name: str
    locate_row: Callable[[int], str]

    def normalize_head(self) -> list[tuple[str, ...]]:
        """Return the rows that may be the header, normalized for comparison with column names."""
        return list(zip(*map(normalize_names, self.frame.head(HEADER_SEARCH_ROWS)), strict=True))

    def find_region(self, options: ReadOptions, header: Sequence[str | None] | None = None) -> Region:
        """Find the table, which may have no data rows. Pass `header` if the grid continues a known table."""
        row_indices = _find_nonblank_rows(self.frame)
        if header is None and not row_indices.size:
            raise EmptyTableError(f"{self.source_name} is empty.")
        notes: tuple[str, ...] = ()
        if header is None and options.names:
            header = options.names
            self._check_has_no_header(options.names, int(row_indices[0]))
        elif header is None:
            header_index = _find_header_row(self.normalize_head(), normalize_names(options.expected_columns))
            header, row_indices = self.frame.row(header_index), row_indices[row_indices > header_index]
            if header_index > 0:
                notes = (f"The header is at {self.locate_row(header_index)}; the rows above it were skipped.",)
        row_indices = row_indices[: max(len(row_indices) - (options.skip_footer or 0), 0)]
        column_names = self._name_columns(header, row_indices)
        check_unique_names(list(column_names.values()), self.source_name, "" if options.names else NO_HEADER_HINT)
        return Region(header, row_indices, column_names, notes)

    def locate_data_row(self, region: Region, row_index: int) -> str:
        """Format the source location of a row of `region`."""
        return self.locate_row(int(region.row_indices[row_index]))

    def check_no_total_row(self, region: Region, options: ReadOptions) -> None:
        """Raise a ValueError if the last row looks like a total and `skip_footer` is not set."""
        if options.skip_footer is not None:
            return
        if evidence := _detect_total_row(region.select_cells(self.frame), region.column_names):
            raise ValueError(
                Message(
                    t"{self.locate_data_row(region, -1)} looks like a total row: {evidence}. "
                    t"Set {Parameter('skip_footer')} to 1 to drop it, or to 0 to keep it."
                )
            )

    def _check_has_no_header(self, names: Sequence[str], first_row: int) -> None:
        if normalize_names(names) == normalize_names(self.frame.row(first_row)[: len(names)]):
            raise ValueError(Message(t"{self.source_name} has a header with these names. Omit {Parameter('names')}."))

    def _name_columns(self, header: Sequence[str | None], row_indices: IntArray) -> dict[str, str]:
        """Name the grid columns by `header`. An unnamed column is numbered if it has data, and dropped otherwise."""
        column_names = {}
        for index, column in enumerate(self.frame):
            name = header[index] if index < len(header) else None
            if name and name.strip():
                column_names[column.name] = name
            elif column.null_count() < len(column) and not is_blank(column.gather(row_indices)).all():
                column_names[column.name] = f"column {index + 1}"
        return column_names


def is_blank(text: pl.Series) -> pl.Series:
    """Return the mask of the values that are null, empty or whitespace."""
    return (text.str.strip_chars() == "").fill_null(True)


def _find_nonblank_rows(frame: pl.DataFrame) -> IntArray:
    blank_indices = np.arange(frame.height)
    for column in frame:  # Check only the rows that are blank in all previous columns.
        candidates = column if len(blank_indices) == len(column) else column.gather(blank_indices)
        blank_indices = blank_indices[is_blank(candidates).to_numpy()]
    return np.delete(np.arange(frame.height), blank_indices)


def _find_header_row(head: list[tuple[str, ...]], expected_names: list[str]) -> int:
    """Among the rows that span more than half of the columns, return the first with the most expected names."""
    columns = [column for column in zip(*head, strict=True) if any(column)]
    rows = list(zip(*columns, strict=True))
    widths = [max((index + 1 for index, cell in enumerate(row) if cell), default=0) for row in rows]
    candidates = [row_index for row_index, width in enumerate(widths) if 2 * width > len(columns)]

    def count_expected_names(row_index: int) -> int:
        # A value that repeats in its column is a level, even if the user passed it as a column name.
        cells = zip(rows[row_index], columns, strict=True)
        return sum(cell in expected_names and column.count(cell) == 1 for cell, column in cells)

    return max(candidates, key=count_expected_names, default=0)


def _detect_total_row(frame: pl.DataFrame, column_names: dict[str, str]) -> str | None:
    """Return the evidence that the last row is a total: a unique label, or blank cells and the sum of a column."""
    last_row = [cell.rstrip(":") for cell in normalize_names(frame.row(-1))]
    for column, cell in zip(frame, last_row, strict=True):
        if cell in _TOTAL_LABELS and (column == column[-1]).sum() == 1:
            return f"column {quote_value(column_names[column.name])} contains {quote_value(column[-1])}"
    if all(last_row):
        return None
    for column in frame:
        values = column.str.strip_chars().cast(pl.Float64, strict=False).fill_null(0).to_numpy()
        terms, last = values[:-1], values[-1]
        if np.count_nonzero(terms) >= _MIN_TOTAL_TERMS and last > terms.max() and np.isclose(terms.sum(), last, atol=0):
            return f"column {quote_value(column_names[column.name])} contains the sum of the rows above"
    return None
