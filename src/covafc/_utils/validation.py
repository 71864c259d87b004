"""Checks and conversions of inputs that several interfaces accept."""

import sys
from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from covafc._utils.messages import Message, Parameter
from covafc._utils.typing import Container, FloatArray, IntArray, Labels, SampleWeight

MAX_SQUARED_DISTANCE = 1e290  # Leaves headroom below the float64 maximum for sums over rows.


def is_tensor(data: object) -> bool:
    """Return whether `data` is a PyTorch tensor, without importing PyTorch."""
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_dask_collection(data: object) -> bool:
    """Return whether `data` is a Dask collection or a dict that holds one, without importing Dask."""
    return any(hasattr(type(item), "__dask_graph__") for item in (data.values() if isinstance(data, dict) else [data]))


def check_in_memory(**inputs: object) -> None:
    """Raise if one of `inputs` is a Dask collection. Computed separately, its rows could be in a different order."""
    for name, data in inputs.items():
        if is_dask_collection(data):
            raise ValueError(
                f"{name} is a Dask collection, but this call processes its rows in memory. Call compute() on the "
                "frame first, and then select all inputs from the result."
            )


def move_to_host(data: Container) -> Container:
    """Convert a PyTorch tensor on any device to a NumPy array. Return anything else unchanged."""
    return data.numpy(force=True) if is_tensor(data) else data


def check_indexes(**inputs: object) -> None:
    """Raise if the pandas indexes of `inputs` differ. Rows are matched by position, so they would be mispaired."""
    indexes = [
        (name, column.index)
        for name, value in inputs.items()
        for column in (value.values() if isinstance(value, Mapping) else [value])
        if isinstance(column, (pd.Series, pd.DataFrame))
    ]
    for name, index in indexes[1:]:
        first_name, first_index = indexes[0]
        if len(index) == len(first_index) and not index.equals(first_index):
            raise ValueError(
                f"The pandas indexes of {first_name} and {name} differ, so their rows may not match. Align them with "
                ".loc, or pass .to_numpy() if the rows are already in the same order."
            )


def check_sample_weight(
    sample_weight: SampleWeight | None, n_rows: int, *, allow_all_zero: bool = False
) -> FloatArray | None:
    """Return finite, non-negative float64 weights of shape (n_rows,). A scalar is repeated."""
    if sample_weight is None:
        return None
    values = np.full(n_rows, sample_weight) if isinstance(sample_weight, Real) else move_to_host(sample_weight)
    weights = check_array(values, dtype=np.float64, ensure_2d=False, ensure_min_samples=0, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but the data has {n_rows:,} rows.")
    if weights.min(initial=0) < 0:
        problem = f", such as {weights.min():g}: weights must be zero or more."
        raise ValueError(Message("Negative values in ", Parameter("sample_weight"), problem))
    if not allow_all_zero:
        check_nonzero_weight(weights)
    return weights


def check_nonzero_weight(weights: FloatArray) -> None:
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")


def check_finite(squared_distances: FloatArray, first_row: int) -> None:
    """Detect non-finite features from squared distances that a pass has computed anyway, which saves a pass."""
    if not squared_distances.max(initial=0) < MAX_SQUARED_DISTANCE:
        row = first_row + int(np.flatnonzero(~(squared_distances < MAX_SQUARED_DISTANCE))[0])
        raise ValueError(
            f"X contains NaN, infinity or a value too large to square, first in row {row:,} (counting from 0). "
            "Impute or drop such values, for example with sklearn.impute.SimpleImputer."
        )


def check_labels(labels: Labels, n_rows: int, n_clusters: int) -> IntArray:
    """Return the labels of a model, from any backend, as a NumPy array of cluster indices."""
    array = np.asarray(move_to_host(labels))
    if array.shape != (n_rows,) or not np.isin(array, range(n_clusters)).all():
        raise ValueError(
            f"Expected {n_rows:,} labels, each from 0 to {n_clusters - 1}; got an array of shape {array.shape}. "
            "For rows other than the training rows, pass their labels from predict or rebalance."
        )
    return array.astype(np.intp, copy=False)
