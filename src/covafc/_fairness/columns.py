"""Extraction and factorization of the columns of `sensitive_features`, in any supported container."""

from collections.abc import Hashable, Mapping

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import is_into_dataframe, is_into_series

from covafc._utils.typing import Container, IntArray, Level
from covafc._utils.validation import move_to_host

MAX_ROWS_WITHOUT_HASHING = 16  # Up to this length, a dict deduplicates faster than `pandas.factorize` starts.
MIN_ROWS_FOR_INTEGER_CODES = 1000  # From this length, integers in a narrow range are used as codes directly.


def split_columns(sensitive_features: Container) -> dict[Hashable, Container]:
    """Split a list, array, series, frame or dict into columns. The key of an unnamed column is its index."""
    if isinstance(sensitive_features, (Mapping, pd.DataFrame)):
        named_columns = [(str(name), column) for name, column in sensitive_features.items()]
    elif _is_frame(sensitive_features):
        frame = nw.from_native(sensitive_features, eager_only=True)
        named_columns = [(column.name, column.to_native()) for column in frame.iter_columns()]
    elif _is_series(sensitive_features):
        name = nw.from_native(sensitive_features, series_only=True).name
        return {0 if name in (None, "") else str(name): sensitive_features}
    elif isinstance(sensitive_features, (pd.Index, pd.api.extensions.ExtensionArray)):
        return {0: sensitive_features}
    else:
        array = _convert_to_array(sensitive_features)
        if array.ndim not in (1, 2):
            raise ValueError(
                "sensitive_features must hold the attributes themselves, one value for each row, such as "
                f'df[["sex", "race"]]; got {sensitive_features!r:.60}.'
            )
        return {0: array} if array.ndim == 1 else dict(enumerate(array.T))
    columns: dict[Hashable, Container] = dict(named_columns)
    if len(columns) < len(named_columns):
        raise ValueError(f"sensitive_features has duplicate column names: {[name for name, _ in named_columns]}.")
    return columns


def factorize_column(column: Container) -> tuple[IntArray, list[Level]]:
    """Return the codes and levels of one column. All missing values map to the level None. Levels may be unused."""
    try:
        return _factorize_values(_extract_values(column))
    except TypeError as error:
        raise ValueError(f"Each row must have one hashable value, such as a string or a number: {error}.") from error


def is_categorical(column: Container) -> bool:
    if isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
        return True
    return _is_series(column) and nw.from_native(column, series_only=True).dtype in (nw.Categorical, nw.Enum)


def _factorize_values(values: Container) -> tuple[IntArray, list[Level]]:
    if values.ndim != 1:
        raise ValueError(f"Expected a column with one value for each row, got shape {values.shape}.")
    if isinstance(values, np.ndarray) and values.dtype.kind in "iub" and len(values) > MIN_ROWS_FOR_INTEGER_CODES:
        minimum, maximum = values.min(), values.max()
        if int(maximum) - int(minimum) <= np.iinfo(np.int8).max:
            dtype = np.int64 if values.dtype == bool else values.dtype
            levels = np.arange(int(minimum), int(maximum) + 1, dtype=dtype).astype(values.dtype)
            return np.subtract(values, minimum, dtype=np.int8, casting="unsafe"), levels.tolist()
    if isinstance(values, pd.Categorical):
        codes, uniques = values.codes, values.categories
    elif len(values) <= MAX_ROWS_WITHOUT_HASHING:
        codes, uniques = np.arange(len(values)), values
    else:
        codes, uniques = pd.factorize(values)
    if uniques.dtype.kind in "mM":  # `ndarray.tolist` would convert dates to integers.
        uniques = pd.Index(uniques)
    raw_levels = [None if pd.isna(level) is True else _convert_to_builtin(level) for level in uniques.tolist()]
    level_codes: dict[Level, int] = {}
    # The trailing None is the level of the code -1, by which pandas marks a missing value.
    code_map = [level_codes.setdefault(level, len(level_codes)) for level in [*raw_levels, None]]
    return np.array(code_map, np.min_scalar_type(-len(level_codes)))[codes], list(level_codes)


# Narwhals takes longer to rule out an array than `predict` takes for one row, so arrays and lists are checked first.
def _is_frame(data: Container) -> bool:
    return not isinstance(data, (np.ndarray, list)) and is_into_dataframe(data)


def _is_series(data: Container) -> bool:
    return not isinstance(data, (np.ndarray, list)) and is_into_series(data)


def _extract_values(column: Container) -> Container:
    """Return a NumPy array or a pandas extension array that represents the values of `column` exactly."""
    if isinstance(column, np.ma.MaskedArray):
        column = pd.Series(column)
    if isinstance(column, (pd.Series, pd.Index)):
        return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
    if isinstance(column, pd.api.extensions.ExtensionArray):
        return column
    if _is_series(column):
        series = nw.from_native(column, series_only=True)
        if series.dtype in (nw.Categorical, nw.Enum):
            return series.to_pandas().array
        if series.dtype.is_nested():
            return np.fromiter(series.to_list(), object)
        is_lossless = series.dtype.is_numeric() and not (series.dtype.is_integer() and series.null_count())
        if is_lossless or series.dtype in (nw.Boolean, nw.Object, nw.Unknown):
            return series.to_numpy()
        return pd.arrays.ArrowExtensionArray(series.to_arrow())
    return _convert_to_array(column)


def _convert_to_array(values: Container) -> np.ndarray:
    values = move_to_host(values)
    # A list gets the object dtype, because NumPy would convert the 1 in [1, "1"] to a string.
    return np.asanyarray(values) if hasattr(values, "__array__") else np.array(values, dtype=object)


def _convert_to_builtin(level: Level) -> Level:
    return level.item() if isinstance(level, (np.number, np.bool_, np.str_)) else level
