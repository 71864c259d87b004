"""Duplicate rows within a cell. Merging them into one weighted row shrinks discrete data severalfold."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covafc._backends.base import WeightedIndices
from covafc._utils.jit import feature_kernel
from covafc._utils.typing import FloatArray, HostMatrix, IntArray

DUPLICATE_PROBE_SIZE = 2048  # Rows that are examined first, to skip data with almost no duplicates.
MAX_DISTINCT_PROBE_FRACTION = 0.97


class _HashTable(NamedTuple):
    fingerprints: FloatArray  # (n_rows,): a linear combination of the row's cell and features.
    keys: IntArray  # An integer view of `fingerprints`.
    slots: IntArray  # Row indices, or -1. The length is a power of two.


def merge_duplicate_rows(X: HostMatrix, rows: WeightedIndices) -> WeightedIndices:
    """Keep the first of each set of identical rows in a cell, with their total weight. Sparse rows are unchanged."""
    if not isinstance(X, np.ndarray):
        return rows
    if len(rows) > 2 * DUPLICATE_PROBE_SIZE:
        probe = rows[:: len(rows) // DUPLICATE_PROBE_SIZE]
        if len(_merge_dense_rows(X, probe)) > MAX_DISTINCT_PROBE_FRACTION * len(probe):
            return rows
    return _merge_dense_rows(X, rows)


def find_first_copies(X: FloatArray, indices: IntArray, cells: IntArray) -> IntArray:
    """For each of the rows `X[indices]`, return the index among them of the first identical row in the same cell."""
    fingerprints, first_copies = np.empty(len(indices)), np.arange(len(indices), dtype=np.int32)
    table = _HashTable(fingerprints, fingerprints.view(np.int64), np.full(2 << len(indices).bit_length(), -1, np.int32))
    _find_first_copies(X, indices.copy(), cells.copy(), table, first_copies)
    return first_copies


def _merge_dense_rows(X: FloatArray, rows: WeightedIndices) -> WeightedIndices:
    weights = np.bincount(find_first_copies(X, rows.indices, rows.cells), rows.weights, len(rows))
    return replace(rows, weights=weights.astype(float, copy=False))[np.flatnonzero(weights)]


@feature_kernel
def _find_first_copies(
    X: FloatArray, indices: IntArray, cells: IntArray, table: _HashTable, first_copies: IntArray
) -> None:
    """Overwrite the entries of `first_copies` for rows that have an earlier copy, which linear probing finds."""
    fingerprints, keys, slots = table
    for i in range(len(indices)):
        row, fingerprint = indices[i], cells[i] * 0.7548776662466927
        for feature in range(X.shape[1]):
            fingerprint = fingerprint * 0.9061798459386641 + X[row, feature]
        fingerprints[i] = fingerprint
    for i in range(len(indices)):
        slot = ((keys[i] ^ keys[i] >> 32) * 0x1E3779B97F4A7C15 >> 32) & (len(slots) - 1)
        while slots[slot] >= 0:
            other = slots[slot]
            is_equal = keys[other] == keys[i] and cells[other] == cells[i]
            for feature in range(X.shape[1] if is_equal else 0):
                is_equal &= X[indices[other], feature] == X[indices[i], feature]
            if is_equal:
                first_copies[i] = other
                break
            slot = (slot + 1) & (len(slots) - 1)
        else:
            slots[slot] = i
