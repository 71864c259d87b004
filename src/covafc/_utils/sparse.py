"""Operations on sparse matrices."""

import numpy as np
from scipy import sparse

from covafc._utils import simd
from covafc._utils.jit import kernel
from covafc._utils.simd import SIMD_WIDTH
from covafc._utils.typing import FloatArray, IntArray


def compute_squared_row_norms(matrix: sparse.csr_array) -> FloatArray:
    """Return the squared Euclidean norm of each row, in float64."""
    return matrix.astype(float, copy=False).power(2).sum(axis=1)


def sum_member_rows(membership: sparse.csr_array, table: FloatArray) -> FloatArray:
    """Return `membership @ table` for a binary `membership` and a narrow `table`. SciPy's product is not vectorized."""
    n_rows, n_columns = table.shape
    flat_table = np.zeros(n_rows * n_columns + SIMD_WIDTH)  # Padded for a load that starts in the last row.
    flat_table[:-SIMD_WIDTH] = table.ravel()
    sums = np.empty((len(membership.indptr) - 1, simd.pad_to_simd_width(n_columns)))
    _sum_member_rows(membership.indptr, membership.indices, flat_table, n_columns, sums)
    return sums[:, :n_columns]


@kernel
def _sum_member_rows(
    indptr: IntArray, indices: IntArray, flat_table: FloatArray, n_columns: int, sums: FloatArray
) -> None:
    for row in range(len(sums)):
        for k in range(0, n_columns, SIMD_WIDTH):
            total = simd.broadcast(sums, 0)
            for entry in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
                total += simd.load(flat_table, indices[entry] * n_columns + k)
            simd.store(sums, (row, k), total)
