"""The base of the single-process backends: a matrix split into chunks that run on the thread pool."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from covafc._backends.base import Reducer, RowChunk, WeightedIndices, get_chunk_weights, select_probe_indices
from covafc._utils.parallel import map_parallel
from covafc._utils.typing import BackendLabels, Container, FloatArray, HostMatrix, IntArray


@dataclass(eq=False)
class LocalChunk(RowChunk):
    matrix: Container  # All rows of the backend.
    row_slice: slice  # The rows of `matrix` that are in this chunk.
    start: int
    cells: IntArray
    weights: FloatArray | None

    @property
    def X(self) -> Container:
        """The rows of this chunk. They are sliced on demand, because a slice of a sparse matrix is a copy."""
        return self.matrix[self.row_slice]


class LocalBackend(ABC):
    def __init__(
        self,
        X: Container,
        cells: IntArray,
        weights: FloatArray | None,
        *,
        create_chunk: Callable[..., LocalChunk],
        chunk_rows: int,
        start: int = 0,
    ) -> None:
        """`start` is the index of the first row of `X` in the whole data, if `X` is a partition of it."""
        self.X, self.cells = X, cells
        self.chunks = [
            create_chunk(X, rows, start + rows.start, cells[rows], None if weights is None else weights[rows])
            for rows in (slice(first, first + chunk_rows) for first in range(0, X.shape[0], chunk_rows))
        ]

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape[0], self.X.shape[1]

    @abstractmethod
    def take_rows(self, indices: IntArray) -> HostMatrix:
        """Return a host copy of the rows at `indices`."""

    def gather_weights(self) -> FloatArray:
        """Return the weight of every row, or ones if the data is unweighted."""
        return np.concatenate([get_chunk_weights(chunk) for chunk in self.chunks])

    def get_probe_rows(self) -> HostMatrix:
        return self.take_rows(select_probe_indices(self.shape[0]))

    def map_reduce[Result](self, function: Callable[[RowChunk], Result], reducer: Reducer[Result]) -> Result:
        return reducer(map_parallel(function, self.chunks))

    def select_rows(self, select: Callable[[RowChunk], WeightedIndices]) -> WeightedIndices:
        """Apply `select` to each chunk, and return the selected rows as indices into `X`."""
        pairs = zip(self.chunks, map_parallel(select, self.chunks), strict=True)
        return WeightedIndices.from_batches(
            [replace(selected, indices=selected.indices + chunk.row_slice.start) for chunk, selected in pairs]
        )

    def sample_rows(self, select: Callable[[RowChunk], WeightedIndices]) -> tuple[HostMatrix, WeightedIndices]:
        selected = self.select_rows(select)
        return self.take_rows(selected.indices), replace(selected, indices=np.arange(len(selected)))

    def assign_labels[Result](
        self, function: Callable[[RowChunk], tuple[IntArray, Result]], reducer: Reducer[Result]
    ) -> tuple[IntArray, Result]:
        labels = np.empty(self.shape[0], np.int32)

        def write_labels(chunk: LocalChunk) -> Result:
            labels[chunk.row_slice], result = function(chunk)
            return result

        return labels, reducer(map_parallel(write_labels, self.chunks))

    def update_labels(self, labels: BackendLabels, indices: IntArray, new_labels: IntArray) -> BackendLabels:
        labels[indices] = new_labels
        return labels
