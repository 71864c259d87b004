"""Type aliases. Their values are evaluated lazily, so no optional dependency is imported."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import dask.array as da
    import torch
    from narwhals.typing import IntoDataFrame
    from scipy import sparse

type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]

# Inputs as users pass them. `ArrayLike` includes series, tensors and Dask collections, which define `__array__`.
type FeatureMatrix = ArrayLike | IntoDataFrame | sparse.sparray | sparse.spmatrix
type SensitiveFeatures = ArrayLike | IntoDataFrame | Mapping[Any, ArrayLike]
type Labels = ArrayLike
type SampleWeight = ArrayLike
type RandomState = int | np.random.RandomState | None
type Device = str | torch.device

# Validated data.
type HostMatrix = FloatArray | sparse.csr_array
type BackendLabels = IntArray | da.Array
type Level = Hashable  # A value of a sensitive attribute. None is the missing value.

# One of several third-party containers with no common base class, which the code inspects at run time.
type Container = Any
