"""Features, sensitive attributes and weights, bound to the backend that suits their container."""

from __future__ import annotations

from dataclasses import dataclass

from scipy import sparse

from covafc._backends.base import Backend
from covafc._backends.numba_backend import NumbaBackend
from covafc._fairness.contingency import CellStatistics
from covafc._fairness.encoding import Cells, encode_cells
from covafc._utils.messages import Message, Parameter
from covafc._utils.typing import Container, Device, SampleWeight, SensitiveFeatures
from covafc._utils.validation import check_in_memory, check_sample_weight, is_dask_collection, is_tensor


@dataclass(frozen=True, eq=False)
class Dataset:
    """The weights in `backend` and `cell_statistics` are normalized to a mean of 1, so that tolerances are in rows."""

    backend: Backend
    cells: Cells
    cell_statistics: CellStatistics
    mean_weight: float  # Of the user's weights.

    @classmethod
    def from_inputs(
        cls,
        X: Container,
        sensitive_features: SensitiveFeatures | None = None,
        sample_weight: SampleWeight | None = None,
        device: Device | None = None,
    ) -> Dataset:
        """`X` is a tensor, a Dask collection, or a float matrix that scikit-learn has validated."""
        # Dask and PyTorch are optional dependencies, so their backends are imported on demand.
        if is_dask_collection(X):
            if device is not None:
                problem = " is not supported with partitioned data, which is processed on the CPUs of Dask's workers."
                raise ValueError(Message(Parameter("device", device), problem))
            from covafc._backends.dask_backend import DaskBackend

            dask_backend = DaskBackend(X, sensitive_features, sample_weight)
            return cls(dask_backend, dask_backend.cells, dask_backend.cell_statistics, dask_backend.mean_weight)

        check_in_memory(sensitive_features=sensitive_features, sample_weight=sample_weight)
        cells, row_cells = encode_cells(sensitive_features, X.shape[0])
        weights, mean_weight = check_sample_weight(sample_weight, X.shape[0]), 1.0
        if weights is not None:
            mean_weight = float(weights.mean())
            weights = weights / mean_weight
        backend: Backend
        if device is not None or is_tensor(X):
            from covafc._backends.torch_backend import TorchBackend

            backend = TorchBackend(X, row_cells, weights, len(cells), device)
        else:
            backend = NumbaBackend(sparse.csr_array(X) if sparse.issparse(X) else X, row_cells, weights, len(cells))
        return cls(backend, cells, CellStatistics.from_rows(row_cells, weights, len(cells)), mean_weight)
