"""Inference of a column's type from its name and all of its values."""

import re
from typing import Literal

import numpy as np

from covafc._table.column import ColumnStatistics, NumericType
from covafc._table.parsing import DATE_CANDIDATE_PATTERN, NUMBER_CANDIDATE_PATTERN
from covafc._utils.typing import BoolArray

type ColumnType = Literal["number", "date", "category", "id", "text", "empty"]

MAX_LOW_CARDINALITY_LEVELS = 30  # Up to this many levels, repeated values are categories and not identifiers.

_MIN_SERIAL_ROWS = 10
_MAX_SERIAL_RANGE_RATIO = 1.1  # Range of the values divided by the row count; row numbers may have a few gaps.
_MIN_ACCOUNT_NUMBER = 1e8
_ALPHANUMERIC_CODE_PATTERN = r"^[a-z]{1,3}-?\d[\w.]*$"  # Such as the diagnosis code V57, in a column with 428.
_LEADING_ZERO_PATTERN = r"^0\d{2,}$"
# Index columns written by pandas and Dask. Their values may restart in each file of a directory.
_INDEX_NAME_PATTERN = r"__index_level_\d+__|__null_dask_index__|Unnamed: 0"
_UNNAMED_FIRST_COLUMN = "column 1"  # R writes row names under an empty header field.
_ID_SUFFIXES = {"id", "uuid", "guid", "key"}
_SERIAL_SUFFIXES = {"no", "nr", "nbr", "num", "number", "index", "phone"}
_CODE_SUFFIXES = {"code", "zip", "zipcode", "postcode"}


def infer_column_type(column: ColumnStatistics, *, is_selected: bool = False) -> ColumnType:
    """Infer the type of a column.

    A majority of numbers or dates determines the type, so that parsing raises an error at the other values. Treating
    such a column as categorical would silently change the clustering.

    If `is_selected`, the user listed the column as a feature, and its numbers are never classified as identifiers.
    """
    if not column.is_present.any():
        return "empty" if column.text.null_count() == len(column.text) else "category"
    if column.values.dtype.is_temporal():
        return "date"
    has_id_name = not is_selected and _has_id_name(column)
    if _is_mostly_parsable(column, "number") and not _contains_codes(column):
        if is_selected:
            return "number"
        if has_id_name or _is_serial_number(column):
            return "id"
        return "category" if _get_name_suffix(column.name) in _ID_SUFFIXES | _CODE_SUFFIXES else "number"
    if has_id_name:
        return "id"
    if _is_mostly_parsable(column, "date"):
        return "date"
    if _is_mostly_distinct(column):
        return "text" if 2 * column.text.str.contains(" ").sum() > column.text.count() else "id"
    return "category"


def _is_mostly_distinct(column: ColumnStatistics) -> bool:
    """Return whether the levels repeat too rarely to be categories."""
    n_unlisted = column.n_distinct - len(column.values)
    n_levels = column.level_keys.drop_nulls().n_unique() + n_unlisted
    n_rows = column.count_rows(column.level_keys.is_not_null().to_numpy())
    return n_levels == n_rows > 2 or (n_levels > MAX_LOW_CARDINALITY_LEVELS and 2 * n_levels > n_rows)


def _find_parsable(column: ColumnStatistics, numeric_type: NumericType) -> BoolArray:
    """Return the mask of the values that are valid in at least one format."""
    return ~np.isnan(list(column.parse_values(numeric_type).values())).all(axis=0)


def _is_mostly_parsable(column: ColumnStatistics, numeric_type: NumericType) -> bool:
    if column.values.dtype.is_numeric():
        return numeric_type == "number"
    pattern = NUMBER_CANDIDATE_PATTERN if numeric_type == "number" else DATE_CANDIDATE_PATTERN
    is_candidate = column.text.str.contains(pattern).fill_null(False).to_numpy()
    return _is_majority(column, is_candidate) and _is_majority(column, _find_parsable(column, numeric_type))


def _is_majority(column: ColumnStatistics, mask: BoolArray) -> bool:
    """Return whether `mask` selects most of the non-missing distinct values, or most of the non-missing rows."""
    is_present = column.is_present
    return bool(2 * mask.sum() > is_present.sum()) or 2 * column.count_rows(mask) > column.count_rows(is_present)


def _contains_codes(column: ColumnStatistics) -> bool:
    """Return whether digit strings are codes: they have leading zeros, or occur with several alphanumeric codes."""
    if column.values.dtype.is_numeric():
        return False
    non_numbers = column.text.filter(column.is_present & ~_find_parsable(column, "number"))
    if len(non_numbers) > 1 and non_numbers.str.contains(_ALPHANUMERIC_CODE_PATTERN).all():
        return True
    return column.text.str.contains(_LEADING_ZERO_PATTERN).any()


def _get_name_suffix(name: str) -> str:
    """Return the last word of a column name in lowercase, splitting at punctuation and camel case."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return words[-1] if words else ""


def _has_id_name(column: ColumnStatistics) -> bool:
    """Return whether the name suggests an identifier and the cardinality supports it."""
    if column.name.strip().lower() in _ID_SUFFIXES:
        return True
    suffix = _get_name_suffix(column.name)
    if suffix in _ID_SUFFIXES or re.fullmatch(_INDEX_NAME_PATTERN, column.name):
        return len(column.values) > MAX_LOW_CARDINALITY_LEVELS or _is_mostly_distinct(column)
    return (suffix in _SERIAL_SUFFIXES or column.name == _UNNAMED_FIRST_COLUMN) and _is_mostly_distinct(column)


def _is_serial_number(column: ColumnStatistics) -> bool:
    """Return whether the values are unique integers that are nearly consecutive, or long and of similar length."""
    if column.n_rows < _MIN_SERIAL_ROWS or column.n_distinct < column.n_rows:
        return False
    values = next(iter(column.parse_values("number").values()))
    if not (values == np.round(values)).all():
        return False
    minimum, maximum = values.min(), values.max()
    is_row_number = maximum - minimum < _MAX_SERIAL_RANGE_RATIO * column.n_rows
    return bool(is_row_number or (minimum >= _MIN_ACCOUNT_NUMBER and maximum < 10 * minimum))
