"""Each SIMD intrinsic against NumPy."""

import numba
import numpy as np
import pytest
from scipy import sparse

from covafc._utils import simd
from covafc._utils.simd import DOUBLE_SIMD_WIDTH, SIMD_WIDTH
from covafc._utils.sparse import sum_member_rows

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@numba.njit
def apply_elementwise(a, b, out):
    x, y = simd.load(a, 0), simd.load(b, 0)
    accumulator = x
    accumulator += y
    accumulator *= y
    accumulator -= 1
    simd.store(out, (0, 0), x + y)
    simd.store(out, (1, 0), 2 - x)
    simd.store(out, (2, 0), x * 3)
    simd.store(out, (3, 0), x / y)
    simd.store(out, (4, 0), accumulator)
    simd.store(out, (5, 0), simd.minimum(x, y))
    simd.store(out, (6, 0), simd.maximum(x, 0))
    simd.store(out, (7, 0), simd.abs(x))
    simd.store(out, (8, 0), simd.sqrt(y))
    simd.store(out, (9, 0), simd.select_less(x, y, 1, x))
    simd.store(out, (10, 0), simd.broadcast(a, 7))


@numba.njit
def copy_vectors(source, index, target, double_target):
    simd.prefetch_element(source, (1, index))
    simd.store(target, 1, simd.load(source, (1, index)))
    simd.store(double_target, 1, simd.load_double(source, (1, index)) + simd.broadcast_double(source, 0.5))


@numba.njit
def reduce_lanes(values, n_lanes, threshold):
    vector = simd.load(values, 0)
    return simd.reduce_sum(simd.keep_first_lanes(vector, n_lanes)), simd.any_less(vector, threshold)


def test_elementwise_operations_match_numpy(dtype):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=SIMD_WIDTH).astype(dtype), rng.uniform(0.1, 1, SIMD_WIDTH).astype(dtype)
    expected = [a + b, 2 - a, a * 3, a / b, (a + b) * b - 1, np.minimum(a, b), np.maximum(a, 0), np.abs(a), np.sqrt(b)]
    expected += [np.where(a < b, 1, a), np.full(SIMD_WIDTH, 7)]
    actual = np.empty((len(expected), SIMD_WIDTH), dtype)
    apply_elementwise(a, b, actual)
    np.testing.assert_allclose(actual, expected, rtol=10 * np.finfo(dtype).eps)


def test_comparisons_with_nan_select_second_operand(dtype):
    actual = np.empty((11, SIMD_WIDTH), dtype)
    apply_elementwise(np.full(SIMD_WIDTH, np.nan, dtype), np.ones(SIMD_WIDTH, dtype), actual)
    assert (actual[5] == 1).all() and (actual[6] == 0).all() and np.isnan(actual[9]).all()


def test_unaligned_load_and_store_convert_precision(dtype):
    source, other_dtype = np.arange(80, dtype=dtype).reshape(2, 40), np.float32 if dtype is np.float64 else np.float64
    target, double_target = np.zeros(SIMD_WIDTH + 2, other_dtype), np.zeros(DOUBLE_SIMD_WIDTH + 2, dtype)
    copy_vectors(source, 3, target, double_target)
    assert target.tolist() == [0, *source[1, 3 : 3 + SIMD_WIDTH], 0]
    assert double_target.tolist() == [0, *(source[1, 3 : 3 + DOUBLE_SIMD_WIDTH] + 0.5), 0]


@pytest.mark.parametrize("n_lanes", [-1, 0, 1, 15, 16, 100])
def test_masked_sum_ignores_nan_in_other_lanes(dtype, n_lanes):
    values = np.where(np.arange(SIMD_WIDTH) < n_lanes, np.arange(SIMD_WIDTH) + 1, np.nan).astype(dtype)
    assert reduce_lanes(values, n_lanes, 0.0)[0] == np.nansum(values)


def test_any_less_inspects_every_lane(dtype):
    assert all(reduce_lanes(-row, 0, 0.0)[1] for row in np.eye(SIMD_WIDTH, dtype=dtype))
    assert not reduce_lanes(np.zeros(SIMD_WIDTH, dtype), 0, 0.0)[1]


@pytest.mark.parametrize("shape", [(1,), (3, 5), (2, 7, 33)])
def test_allocate_aligned_returns_zeros_on_cache_line(dtype, shape):
    array = simd.allocate_aligned(shape, dtype)
    assert (array.shape, array.dtype, array.ctypes.data % 64, array.any()) == (shape, dtype, 0, False)


@pytest.mark.parametrize("n_columns", [1, 16, 17])
def test_sum_member_rows_matches_scipy(dtype, n_columns):
    rng = np.random.default_rng(0)
    membership, table = sparse.csr_array(1.0 * (rng.random((9, 6)) < 0.4)), rng.random((6, n_columns), dtype)
    np.testing.assert_allclose(sum_member_rows(membership, table), membership @ table)
