"""An order-sensitive checksum of numeric arrays, which detects data that changes between passes."""

import numpy as np
from numpy.typing import NDArray

from covafc._utils.jit import kernel

# Arbitrary odd constants with about half of their bits set.
_ROW_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_COLUMN_MULTIPLIER = np.uint64(0xC2B2AE3D27D4EB4F)
_MIX_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)


def compute_checksum(values: NDArray[np.number]) -> int:
    """Return a 64-bit hash of the values and their indices in a vector or matrix, independent of the memory layout.

    It reads the array in place. `zlib.crc32` needs a contiguous copy, and would take longer than a pass of the solver.
    """
    bits = (values[np.newaxis] if values.ndim == 1 else values).view(f"u{values.itemsize}")
    if bits.strides[0] < bits.strides[1]:
        return int(_sum_hashes(bits.T, _COLUMN_MULTIPLIER, _ROW_MULTIPLIER))
    return int(_sum_hashes(bits, _ROW_MULTIPLIER, _COLUMN_MULTIPLIER))


@kernel
def _sum_hashes(bits: NDArray[np.uint64], outer_multiplier: np.uint64, inner_multiplier: np.uint64) -> np.uint64:
    total, shift = np.uint64(0), np.uint64(32)
    for i in range(bits.shape[0]):
        for j in range(bits.shape[1]):
            word = np.uint64(bits[i, j]) ^ (np.uint64(i) * outer_multiplier + np.uint64(j) * inner_multiplier)
            word = (word ^ (word >> shift)) * _MIX_MULTIPLIER
            total += word ^ (word >> shift)
    return total
