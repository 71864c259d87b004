"""The interface between the solvers and the data. Each backend implements `Backend` and `RowChunk`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np

from covafc._utils.typing import BackendLabels, FloatArray, HostMatrix, IntArray

PROBE_ROWS = 255

type Reducer[Result] = Callable[[Iterable[Result]], Result]


@dataclass(frozen=True, eq=False)
class AffineTransform:
    """The map `(x - origin) * scale` to the solver's coordinates, in which `dtype` retains enough digits."""

    origin: FloatArray
    scale: float = 1.0
    dtype: type = np.float64

    def transform(self, points: FloatArray) -> FloatArray:
        return (points - self.origin) * self.scale

    def inverse_transform(self, points: FloatArray) -> FloatArray:
        return points / self.scale + self.origin


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """Weighted sums over the soft assignments `a_i = softmax(-(distances_i + prices[cell_i]) / temperature)`.

    The dual's Hessian with respect to one cell's prices is the Laplacian of a graph on the clusters, divided by the
    temperature. It is stored as an edge list, because a dense table would have n_cells * n_clusters**2 entries.
    """

    soft_minima: FloatArray  # (n_cells,): sums of the soft minimum of distance plus price.
    counts: FloatArray  # (n_cells, n_clusters): sums of `a_ik`.
    feature_sums: FloatArray | None  # (n_clusters, n_features): sums of `a_ik * x_i`, if they were computed.
    hessian_indices: IntArray  # (n_edges, 3): a cell and two clusters k and j.
    hessian_values: FloatArray  # (n_edges,): sums of `a_ik * a_ij` over the cell.

    @classmethod
    def from_batches(cls, batches: Iterable[SufficientStatistics]) -> SufficientStatistics:
        iterator = iter(batches)
        first = next(iterator)
        soft_minima, counts, sums = first.soft_minima, first.counts, first.feature_sums
        indices, values = [first.hessian_indices], [first.hessian_values]
        for batch in iterator:
            soft_minima, counts = soft_minima + batch.soft_minima, counts + batch.counts
            sums = None if sums is None or batch.feature_sums is None else sums + batch.feature_sums
            indices.append(batch.hessian_indices)
            values.append(batch.hessian_values)
        if len(indices) == 1:
            return first
        return cls(soft_minima, counts, sums, np.concatenate(indices), np.concatenate(values))


@dataclass(frozen=True, eq=False)
class HardAssignments:
    """The result of minimizing the score, squared distance plus price, for each row. Computed in float64."""

    labels: IntArray
    min_scores: FloatArray
    margins: FloatArray  # The second smallest score minus the smallest.


@dataclass(frozen=True, eq=False)
class WeightedIndices:
    """Row indices of an importance sample, with inverse-probability weights."""

    indices: IntArray
    cells: IntArray
    weights: FloatArray
    squared_norms: FloatArray  # In the solver's coordinates.

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, key: IntArray | slice) -> WeightedIndices:
        return WeightedIndices(self.indices[key], self.cells[key], self.weights[key], self.squared_norms[key])

    @classmethod
    def from_batches(cls, batches: Sequence[WeightedIndices]) -> WeightedIndices:
        return cls(*(np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(cls)))


class RowChunk(Protocol):
    """Consecutive rows that are processed at once. Arguments and results are NumPy arrays."""

    start: int  # The index of its first row in the whole data.
    cells: IntArray
    weights: FloatArray | None

    def compute_squared_norms(self, transform: AffineTransform) -> FloatArray:
        """Return the squared norm of each transformed row."""

    def compute_statistics(
        self, transform: AffineTransform, centers: FloatArray, prices: FloatArray, temperature: float
    ) -> SufficientStatistics:
        """Run a soft assignment pass in transformed coordinates, with feature sums and without the Hessian."""

    def find_best_clusters(self, centers: FloatArray, prices: FloatArray) -> HardAssignments:
        """Minimize squared distance plus price for each row, in the original coordinates."""

    def compute_distances(self, indices: IntArray, centers: FloatArray) -> FloatArray:
        """Return float64 squared distances of shape (n_indices, n_clusters), in the original coordinates."""

    def sum_residuals(self, labels: IntArray, weights: FloatArray, centers: FloatArray) -> FloatArray:
        """Return the weighted sum of `x - center` over the rows of each cluster, in the original coordinates."""

    def take_rows(self, indices: IntArray) -> HostMatrix:
        """Return a host copy of the rows at `indices`."""


class Backend(Protocol):
    """All rows, split into chunks. Each call of `map_reduce`, `sample_rows` or `assign_labels` is one pass."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def get_probe_rows(self) -> HostMatrix:
        """Return about `PROBE_ROWS` rows from all parts of the data."""

    def map_reduce[Result](self, function: Callable[[RowChunk], Result], reducer: Reducer[Result]) -> Result:
        """Apply `function` to each chunk, and reduce the results in chunk order."""

    def sample_rows(self, select: Callable[[RowChunk], WeightedIndices]) -> tuple[HostMatrix, WeightedIndices]:
        """Return a host matrix that contains the rows selected from each chunk, and their indices in that matrix."""

    def assign_labels[Result](
        self, function: Callable[[RowChunk], tuple[IntArray, Result]], reducer: Reducer[Result]
    ) -> tuple[BackendLabels, Result]:
        """Like `map_reduce`, for a function that also returns labels. A distributed backend keeps them remote."""

    def update_labels(self, labels: BackendLabels, indices: IntArray, new_labels: IntArray) -> BackendLabels:
        """Return `labels` with `new_labels` at `indices`. The argument may be modified in place."""


def get_chunk_weights(chunk: RowChunk) -> FloatArray:
    """Return the weights of a chunk's rows, or ones if the data is unweighted."""
    return np.ones(len(chunk.cells)) if chunk.weights is None else chunk.weights


def select_probe_indices(n_rows: int, n_probes: int = PROBE_ROWS) -> IntArray:
    """Return a golden-ratio low-discrepancy sequence of row indices, which no periodic row order aliases with."""
    if n_rows <= n_probes:
        return np.arange(n_rows)
    return (np.arange(n_probes) * 0.6180339887498949 % 1 * n_rows).astype(np.intp)
