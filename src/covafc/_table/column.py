"""Columns as distinct values with counts, so that each distinct value is parsed once."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
import polars as pl

from covafc._table.parsing import (
    SECONDS_PER_DAY,
    ParsedValues,
    normalize_names,
    normalize_whitespace,
    parse_dates,
    parse_numbers,
)
from covafc._utils.formatting import quote_value
from covafc._utils.typing import BoolArray, FloatArray, IntArray

type NumericType = Literal["number", "date"]

MISSING_TOKENS = ("", "?", "n/a", "#n/a", "nan", "null")
# These are missing only among numbers and dates. Elsewhere they can be levels, such as "NA" for North America.
NUMERIC_MISSING_TOKENS = ("na", "n.a.", "none", "nat", "-", "--", "\u2013", "\u2014", ".", "\\n")
_NORMALIZED_DIGITS_PATTERN = r"^[0-9][0-9.-]*$"  # Normalization does not change such text, and it is no missing token.


class ColumnStatistics(Protocol):
    """The value counts of a column, which suffice to infer its type and to fit its encoder.

    Implementations inherit the derived properties. Each array and series has one entry per element of `values`.

    Attributes
    ----------
    name : str
        The column name.
    values : polars.Series
        The distinct values, or a representative subset of them, as numbers, dates or text.
    counts : ndarray
        The number of rows that each value represents.
    n_rows : int
        The number of rows in the column.
    n_distinct : int
        The number of distinct values. It exceeds ``len(values)`` if `values` is a subset.
    missing_tokens : sequence of str
        Texts that denote a missing value, in addition to `MISSING_TOKENS`.
    fixed_format : str or None
        If set, the only decimal mark or date order to parse with.
    """

    name: str
    values: pl.Series
    counts: IntArray
    n_rows: int
    n_distinct: int
    missing_tokens: Sequence[str]
    fixed_format: str | None = None

    @abstractmethod
    def find_first(self, mask: BoolArray) -> tuple[str, object]:
        """Return the source location and the value of the first row whose value is selected by `mask`."""

    def describe_first(self, mask: BoolArray) -> str:
        """Format the result of `find_first` as the subject of an error message."""
        location, value = self.find_first(mask)
        description = "an empty cell" if value is None else quote_value(value)
        return f"{location}, column {quote_value(self.name)}: {description}"

    def count_rows(self, mask: BoolArray) -> int:
        """Count the rows whose value is selected by `mask`."""
        return int(self.counts[mask].sum())

    def parse_values(self, numeric_type: NumericType) -> ParsedValues:
        """Return the values as numbers, or as days since 1970-01-01, in each candidate format."""
        return self._parsed_numbers if numeric_type == "number" else self._parsed_dates

    @cached_property
    def text(self) -> pl.Series:
        """The values as normalized, lowercase text, with null for missing values."""
        # The suffix matches a token such as -999 in a float column.
        extra_tokens = [token + suffix for token in normalize_names(self.missing_tokens) for suffix in ("", ".0")]
        return _replace_with_null(self._display_text.str.to_lowercase(), [*MISSING_TOKENS, *extra_tokens])

    @cached_property
    def level_keys(self) -> pl.Series:
        """The level of each value. Variants such as "Female" and "FEMALE." have the same key; missing is null."""
        return _strip_zero_fraction(self.text).str.replace(r"(\w)\.$", "${1}")

    @cached_property
    def levels(self) -> pl.DataFrame:
        """One row per level, sorted by `key`, with its most frequent `display_value` and its `n_rows`."""
        display_values = _strip_zero_fraction(self._display_text)
        variants = pl.DataFrame({"key": self.level_keys, "display_value": display_values, "n_rows": self.counts})
        most_frequent = pl.col("display_value").sort_by("n_rows", "display_value", descending=[True, False]).first()
        return variants.group_by("key").agg(most_frequent, pl.col("n_rows").sum()).sort("key", nulls_last=True)

    @cached_property
    def is_present(self) -> BoolArray:
        """Whether each value is not missing, if the column is read as numbers or dates."""
        values = self._numeric_text if self.values.dtype == pl.String or self.missing_tokens else self.values
        return values.is_not_null().to_numpy() if values.has_nulls() else np.ones(len(values), bool)

    @cached_property
    def _display_text(self) -> pl.Series:
        return normalize_whitespace(self.values.cast(pl.String))

    @cached_property
    def _numeric_text(self) -> pl.Series:
        is_text = self.values.dtype == pl.String
        if is_text and not self.missing_tokens and self.values.str.contains(_NORMALIZED_DIGITS_PATTERN).all():
            return self.values
        return _replace_with_null(self.text, NUMERIC_MISSING_TOKENS)

    @cached_property
    def _parsed_numbers(self) -> ParsedValues:
        if self.values.dtype.is_numeric():
            return self._wrap_native_values(self.values.cast(pl.Float64).to_numpy())
        return self._select_fixed_format(parse_numbers(self._numeric_text))

    @cached_property
    def _parsed_dates(self) -> ParsedValues:
        if self.values.dtype.is_temporal():
            return self._wrap_native_values(self.values.dt.epoch("s").to_numpy() / SECONDS_PER_DAY)
        return self._select_fixed_format(parse_dates(self._numeric_text))

    def _wrap_native_values(self, values: FloatArray) -> ParsedValues:
        return {"native": np.where(self.is_present & np.isfinite(values), values, np.nan)}

    def _select_fixed_format(self, parsed: ParsedValues) -> ParsedValues:
        return {self.fixed_format: parsed[self.fixed_format]} if self.fixed_format in parsed else parsed


class Column(ColumnStatistics):
    """A dictionary-encoded column in memory: row `i` has the value ``values[codes[i]]``.

    `locate_row` maps a row index to its location in the source, such as "people.csv, line 7".
    """

    def __init__(
        self,
        series: pl.Series,
        locate_row: Callable[[int], str],
        missing_tokens: Sequence[str] = (),
        fixed_format: str | None = None,
    ) -> None:
        self.name = series.name
        self.values, self.codes = _encode_dictionary(normalize_dtype(series))
        self.counts = np.bincount(self.codes, minlength=len(self.values))
        self.n_rows = len(series)
        self.n_distinct = len(self.values)
        self.missing_tokens = missing_tokens
        self.fixed_format = fixed_format
        self._locate_row = locate_row

    def expand_to_rows(self, series: pl.Series) -> pl.Series:
        """Convert a series with one entry for each of `values` to one with an entry for each row."""
        return series if self.n_distinct == self.n_rows else series.gather(self.codes)

    def find_first(self, mask: BoolArray) -> tuple[str, object]:
        row_index = int(mask[self.codes].argmax())
        return self._locate_row(row_index), self.values[int(self.codes[row_index])]


def _encode_dictionary(series: pl.Series) -> tuple[pl.Series, IntArray]:
    if len(series) == 1:
        return series, np.zeros(1, np.int32)
    encoded = series.rechunk().to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode(null_encoding="encode")
    return pl.Series(encoded.dictionary), encoded.indices.to_numpy()


def is_scalar_dtype(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is neither nested, binary nor a Python object."""
    return not (dtype.is_nested() or dtype in (pl.Binary, pl.Object))


def normalize_dtype(series: pl.Series) -> pl.Series:
    """Cast to integers, Float64, dates or text, without the name. Durations and times become seconds."""
    dtype = series.dtype
    if not is_scalar_dtype(dtype):
        raise ValueError(f"Column {quote_value(series.name)} has dtype {dtype}; expected numbers, dates or text.")
    series = series.alias("")  # Polars would interpret a name such as ^a$ as a regular expression.
    if dtype == pl.Duration:
        return series.dt.total_seconds(fractional=True)
    if dtype == pl.Time:
        return series.to_physical() / 1e9
    if dtype.is_float() or dtype.is_decimal():
        series = series.cast(pl.Float64)
        return series.fill_nan(None) if np.isnan(series.to_numpy()).any() else series
    return series if dtype.is_integer() or dtype.is_temporal() else series.cast(pl.String)


def _replace_with_null(text: pl.Series, tokens: Sequence[str]) -> pl.Series:
    return text.set(text.is_in(tokens).fill_null(False), None)


def _strip_zero_fraction(text: pl.Series) -> pl.Series:
    """Convert "12.0" to "12", since pandas stores integer codes as floats if one of them is missing."""
    return text.str.replace(r"^(-?\d+)\.0$", "${1}")
