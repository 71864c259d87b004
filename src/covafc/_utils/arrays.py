"""Small operations on NumPy arrays."""

import numpy as np

from covafc._utils.typing import FloatArray, IntArray


def freeze_array(array: FloatArray) -> FloatArray:
    """Return `array` if it is read-only, and otherwise a read-only copy."""
    if array.flags.writeable:
        array = array.copy()
        array.flags.writeable = False
    return array


def is_same_frozen_array(array: FloatArray, cache_key: FloatArray | None) -> bool:
    """Return whether a result cached for `cache_key` is valid for `array`. A writable array may have changed."""
    return array is cache_key and not array.flags.writeable


def argsort_codes(codes: IntArray, n_codes: int) -> IntArray:
    """Return the stable sort order of `codes`. NumPy uses radix sort for integers of one or two bytes."""
    return np.argsort(codes.astype(np.min_scalar_type(n_codes)), kind="stable")


def select_per_row(table: FloatArray, columns: IntArray) -> FloatArray:
    """Return `table[i, columns[i]]` for each row `i`."""
    return table[np.arange(len(table)), columns]
