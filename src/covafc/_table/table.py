"""The interface of a table, and its in-memory implementation."""

import difflib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd
import polars as pl

from covafc._table.column import Column, ColumnStatistics
from covafc._table.parsing import normalize_names
from covafc._utils.formatting import quote_value, quote_values
from covafc._utils.messages import Message, Parameter
from covafc._utils.typing import BackendLabels

type DataFrame = pd.DataFrame | pl.DataFrame

FRAME_SLICE_ROWS = 250_000
NO_HEADER_HINT = Message(t" If the file has no header, pass its column names in {Parameter('names')}.")


@dataclass(frozen=True)
class SourceInfo:
    """Metadata about the origin of a table.

    Attributes
    ----------
    name : str
        The name of the source in messages.
    separator : str or None
        The field separator of a CSV file, and None for other sources.
    encoding : str
        The codec of a CSV file. Writing with the same codec preserves the bytes even if it was misdetected.
    notes : tuple of str
        Decisions of the reader to show to the user.
    """

    name: str = "the table"
    separator: str | None = None
    encoding: str = "utf_8"
    notes: tuple[str, ...] = ()


@runtime_checkable
class TableSource(Protocol):
    """A table in memory or on disk. Implementations inherit the lookup of column names."""

    @property
    @abstractmethod
    def source(self) -> SourceInfo:
        """The origin of the rows."""

    @property
    @abstractmethod
    def schema(self) -> Mapping[str, pl.DataType]:
        """The dtype of each column, in column order."""

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """The number of rows."""

    @abstractmethod
    def get_column(self, name: str, missing_tokens: Sequence[str] = ()) -> ColumnStatistics:
        """Return the statistics of one column over all rows."""

    @abstractmethod
    def with_column(self, name: str, values: BackendLabels) -> Self:
        """Return a copy with a column of labels appended."""

    @abstractmethod
    def iter_frames(self) -> Iterator[pl.DataFrame]:
        """Yield all rows in order, in frames of bounded size."""

    @abstractmethod
    def write_parquet(self, path: Path) -> None:
        """Write all rows to one Parquet file."""

    def match_columns(self, name: str) -> list[str]:
        """Return `name` if it is a column, and otherwise the columns that equal it after normalization."""
        if name in self.schema:
            return [name]
        key, *column_keys = normalize_names([name, *self.schema])
        return [column for column, column_key in zip(self.schema, column_keys, strict=True) if column_key == key]

    def resolve_column(self, name: str) -> str:
        """Return the only column that matches `name`, or raise a ValueError."""
        matches = self.match_columns(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"{quote_value(name)} matches the columns {quote_values(matches)}. Pass the exact name.")
        problem = f"There is no column {quote_value(name)} in {self.source.name}."
        if suggestion := _suggest_name(name, list(self.schema)):
            raise ValueError(f"{problem} Did you mean {quote_value(suggestion)}?")
        hint = NO_HEADER_HINT if self.source.separator else ""
        raise ValueError(Message(t"{problem} Its columns are {quote_values(list(self.schema))}.{hint}"))

    def is_text_column(self, name: str) -> bool:
        """Return whether the column must be parsed to obtain numbers or dates."""
        dtype = self.schema[self.resolve_column(name)]
        return not (dtype.is_numeric() or dtype.is_temporal())


@dataclass(frozen=True, eq=False)
class Table(TableSource):
    """Unprocessed rows in memory, from a data frame, a file or one chunk of a file.

    Attributes
    ----------
    frame : polars.DataFrame
        String columns for a CSV file, and typed columns for other sources.
    source : SourceInfo
        The origin of the rows.
    locate_row : callable
        Maps a row index of `frame` to its location in the source.
    column_formats : dict of str to str
        The decimal mark or date order of each column in the entire source, which one chunk may not determine.
    """

    frame: pl.DataFrame
    source: SourceInfo = SourceInfo()
    locate_row: Callable[[int], str] = "Row {} (counting from 0)".format
    column_formats: dict[str, str] = field(default_factory=dict)
    _column_cache: dict[tuple[str, ...], Column] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def schema(self) -> Mapping[str, pl.DataType]:
        return self.frame.schema

    @property
    def n_rows(self) -> int:
        return self.frame.height

    def get_column(self, name: str, missing_tokens: Sequence[str] = ()) -> Column:
        """Return one column. It is cached, so that fitting and transforming parse it once."""
        name = self.resolve_column(name)
        if (key := (name, *missing_tokens)) not in self._column_cache:
            fixed_format = self.column_formats.get(name)
            self._column_cache[key] = Column(self.frame[name], self.locate_row, missing_tokens, fixed_format)
        return self._column_cache[key]

    def with_column(self, name: str, values: BackendLabels) -> Self:
        return replace(self, frame=self.frame.hstack([pl.Series(name, np.asarray(values))]))

    def iter_frames(self) -> Iterator[pl.DataFrame]:
        return self.frame.iter_slices(FRAME_SLICE_ROWS)

    def write_parquet(self, path: Path) -> None:
        try:
            self.frame.write_parquet(path)
        except pl.exceptions.ComputeError as error:  # Polars reports a full disk with this type.
            raise OSError(None, str(error)) from error


def as_table(data: DataFrame | TableSource) -> TableSource:
    """Wrap a pandas or Polars data frame in a `Table`, and check that the table has rows."""
    if isinstance(data, pd.DataFrame):
        data = _convert_pandas_frame(data)
    table = Table(data) if isinstance(data, pl.DataFrame) else data
    if not isinstance(table, TableSource):
        raise TypeError(f"Expected a pandas or Polars DataFrame, got {type(data).__name__}.")
    if not table.n_rows:
        raise ValueError(f"There are no rows in {table.source.name}.")
    return table


def check_unique_names(names: Sequence[str], source_name: str, hint: str = "") -> None:
    """Raise a ValueError, ending in `hint`, if a column name occurs more than once."""
    if duplicates := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(
            Message(t"Duplicate column names in {source_name}: {quote_values(duplicates)}. Rename them.{hint}")
        )


def _suggest_name(name: str, candidates: Sequence[str]) -> str | None:
    """Return the candidate that is most similar to `name`, if any is similar."""
    candidates_by_key = dict(zip(normalize_names(candidates), candidates, strict=True))
    similar_keys = difflib.get_close_matches(normalize_names([name])[0], candidates_by_key, n=1)
    return candidates_by_key[similar_keys[0]] if similar_keys else None


def _convert_pandas_frame(frame: pd.DataFrame) -> pl.DataFrame:
    names = [str(name) for name in frame.columns]
    check_unique_names(names, SourceInfo.name)
    return pl.DataFrame([_convert_pandas_series(frame.iloc[:, index]).alias(name) for index, name in enumerate(names)])


def _convert_pandas_series(series: pd.Series) -> pl.Series:
    """Convert to Polars. Dtypes that Arrow may reject, such as mixed objects, become text and are parsed later."""
    extension_dtypes = (pd.CategoricalDtype, pd.PeriodDtype, pd.IntervalDtype)
    needs_text = series.dtype == object or isinstance(series.dtype, extension_dtypes)
    return pl.Series(series.astype("string") if needs_text else series)
