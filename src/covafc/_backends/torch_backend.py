"""The PyTorch backend: the rows stay on their device, and every pass over them runs there.

All arithmetic is in float64, which no PyTorch setting downgrades, so near-ties are never decided in TF32 or float16.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from covafc._backends.base import AffineTransform, HardAssignments, SufficientStatistics
from covafc._backends.local import LocalBackend, LocalChunk
from covafc._utils.messages import Message, Parameter
from covafc._utils.typing import Container, Device, FloatArray, IntArray

try:
    import torch
except ImportError as error:
    raise ImportError('Using a device requires PyTorch. In a checkout of covafc, run: pip install ".[gpu]"') from error

CHUNK_ROWS = 1 << 17  # Enough to saturate a GPU, and few enough that threads share the host's work on the results.
MAX_BLOCK_VALUES = 1 << 24  # Entries of the largest temporary tensor.
MAX_ONE_HOT_CELLS = 64  # Up to this many cells, sums by cell are a product with a one-hot matrix.


def move_to_device(X: Container, device: Device | None) -> torch.Tensor:
    """Return `X` as a tensor on `device`, or on its current device if `device` is None."""
    if sparse.issparse(X) or getattr(X, "layout", torch.strided) != torch.strided:
        raise ValueError("The PyTorch backend requires dense X. Pass a SciPy CSR matrix with device=None.")
    try:
        target = X.device if device is None else torch.device(device)
        torch.zeros(1, dtype=torch.float64, device=target).item()
    except (AssertionError, RuntimeError, TypeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(Message(Parameter("device", device), f" is not available for float64: {reason}")) from error
    if not torch.is_tensor(X):
        return torch.tensor(X if min(X.strides) >= 0 else X.copy(), device=target)
    if X.is_complex() or not X.numel():
        raise ValueError(f"X must be real and non-empty, but is a {X.dtype} tensor of shape {tuple(X.shape)}.")
    return X.detach().to(target)


@dataclass(eq=False)
class TorchChunk(LocalChunk):
    device_lock: threading.Lock  # Chunks use the device one at a time, so its memory does not grow with the threads.

    def compute_squared_norms(self, transform: AffineTransform) -> FloatArray:
        with self.device_lock:
            blocks = self.iterate_blocks(transform, n_columns=1)
            return _copy_to_host([rows.square_().sum(1) for _, rows in blocks])

    def compute_statistics(
        self, transform: AffineTransform, centers: FloatArray, prices: FloatArray, temperature: float
    ) -> SufficientStatistics:
        with self.device_lock:
            device_centers, device_prices = self.copy_to_device(centers), self.copy_to_device(prices)
            # The last column holds the soft minima, so that one reduction by cell serves both them and the counts.
            cell_sums = device_prices.new_zeros(len(prices), len(centers) + 1)
            feature_sums = torch.zeros_like(device_centers)
            for block, rows in self.iterate_blocks(transform, max(len(centers), MAX_ONE_HOT_CELLS)):
                cells = self.copy_to_device(self.cells[block]).long()
                logits = compute_squared_distances(rows, device_centers).add_(device_prices[cells]).div_(-temperature)
                max_logits = logits.amax(1, keepdim=True)
                numerators = logits.sub_(max_logits).exp_()
                normalizers = numerators.sum(1, keepdim=True)
                values = torch.cat([numerators.div_(normalizers), -temperature * (max_logits + normalizers.log())], 1)
                if self.weights is not None:
                    values *= self.copy_to_device(self.weights[block])[:, None]
                feature_sums += values[:, :-1].T @ rows
                accumulate_by_cell(cell_sums, cells, values)
            host_sums = _copy_to_host([cell_sums])
            return SufficientStatistics(
                soft_minima=host_sums[:, -1].copy(),
                counts=host_sums[:, :-1].copy(),
                feature_sums=_copy_to_host([feature_sums]),
                hessian_indices=np.empty((0, 3), np.int32),
                hessian_values=np.empty(0),
            )

    def find_best_clusters(self, centers: FloatArray, prices: FloatArray) -> HardAssignments:
        with self.device_lock:
            device_centers, device_prices, results = self.copy_to_device(centers), self.copy_to_device(prices), []
            for block in self._split_rows(len(self.cells), len(centers)):
                scores = _compute_centered_distances(self.X[block], device_centers)
                scores.add_(device_prices[self.copy_to_device(self.cells[block]).long()])
                min_scores, labels = scores.min(1, keepdim=True)
                second_scores = scores.scatter_(1, labels, torch.inf).amin(1, keepdim=True)
                results.append(torch.cat([labels, min_scores, second_scores - min_scores], 1))
            table = _copy_to_host(results)
        return HardAssignments(table[:, 0].astype(np.int32), table[:, 1].copy(), table[:, 2].copy())

    def compute_distances(self, indices: IntArray, centers: FloatArray) -> FloatArray:
        with self.device_lock:
            device_centers, device_indices = self.copy_to_device(centers), self.copy_to_device(indices)
            blocks = (self.X[device_indices[block]] for block in self._split_rows(len(indices), len(centers)))
            return _copy_to_host([_compute_centered_distances(rows, device_centers) for rows in blocks])

    def sum_residuals(self, labels: IntArray, weights: FloatArray, centers: FloatArray) -> FloatArray:
        with self.device_lock:
            device_centers = self.copy_to_device(centers)
            sums = torch.zeros_like(device_centers)
            for block in self._split_rows(len(labels), MAX_ONE_HOT_CELLS):
                block_labels = self.copy_to_device(labels[block]).long()
                residuals = (self.X[block] - device_centers[block_labels]).mul_(
                    self.copy_to_device(weights[block, None])
                )
                accumulate_by_cell(sums, block_labels, residuals)
            return _copy_to_host([sums])

    def take_rows(self, indices: IntArray) -> FloatArray:
        with self.device_lock:
            return _take_rows(self.X, indices)

    def iterate_blocks(self, transform: AffineTransform, n_columns: int) -> Iterator[tuple[slice, torch.Tensor]]:
        return iterate_blocks(self.X, self.copy_to_device(transform.origin), transform.scale, n_columns)

    def copy_to_device(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, device=self.matrix.device)

    def _split_rows(self, n_rows: int, n_columns: int) -> Iterator[slice]:
        return _split_rows(n_rows, max(n_columns, self.matrix.shape[1]))


class TorchBackend(LocalBackend):
    def __init__(
        self, X: Container, cells: IntArray, weights: FloatArray | None, n_cells: int, device: Device | None
    ) -> None:
        create_chunk, chunk_rows = partial(TorchChunk, device_lock=threading.Lock()), max(CHUNK_ROWS, 8 * n_cells)
        super().__init__(move_to_device(X, device), cells, weights, create_chunk=create_chunk, chunk_rows=chunk_rows)

    def take_rows(self, indices: IntArray) -> FloatArray:
        return _take_rows(self.X, indices)


def iterate_blocks(
    X: torch.Tensor, origin: torch.Tensor, scale: float, n_columns: int
) -> Iterator[tuple[slice, torch.Tensor]]:
    """Yield each block's slice and its transformed rows. `n_columns` is the width of the caller's widest temporary."""
    for block in _split_rows(len(X), max(n_columns, X.shape[1])):
        yield block, (X[block] - origin).mul_(scale)


def compute_squared_distances(rows: torch.Tensor, centers: torch.Tensor) -> torch.Tensor:
    """Expand the square into a matrix product, and recompute directly the rows in which that cancels."""
    squared_norms = torch.linalg.vector_norm(rows, dim=1, keepdim=True).square_()
    distances = torch.addmm(centers.square().sum(1), rows, centers.T, alpha=-2).add_(squared_norms)
    inaccurate = (distances.amin(1) < 1e-7 * squared_norms[:, 0]).nonzero()[:, 0]
    if len(inaccurate):
        exact = torch.cdist(rows[inaccurate], centers, compute_mode="donot_use_mm_for_euclid_dist")
        distances[inaccurate] = exact.square_()
    return distances


def accumulate_by_cell(cell_sums: torch.Tensor, cells: torch.Tensor, values: torch.Tensor) -> None:
    """Add `values[i]` to `cell_sums[cells[i]]`. `index_add_` is not used, because it is nondeterministic on a GPU."""
    if len(cell_sums) <= MAX_ONE_HOT_CELLS:
        cell_sums += (cells == torch.arange(len(cell_sums), device=cells.device)[:, None]).double() @ values
    else:
        cell_sums.index_put_((cells,), values, accumulate=True)


def _split_rows(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Yield at least one slice, each with at most MAX_BLOCK_VALUES values."""
    block_rows = max(MAX_BLOCK_VALUES // n_columns, 1)
    return (slice(start, start + block_rows) for start in range(0, n_rows or 1, block_rows))


def _compute_centered_distances(rows: torch.Tensor, centers: torch.Tensor) -> torch.Tensor:
    origin = centers.median(0).values
    return compute_squared_distances(rows - origin, centers - origin)


def _take_rows(X: torch.Tensor, indices: IntArray) -> FloatArray:
    rows = X[torch.tensor(indices, device=X.device)]
    return _copy_to_host([rows if rows.dtype == torch.float32 else rows.double()])


def _copy_to_host(blocks: list[torch.Tensor]) -> FloatArray:
    return torch.cat(blocks).cpu().numpy()
