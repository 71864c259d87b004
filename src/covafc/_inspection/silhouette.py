"""Silhouette scores of several label vectors, estimated from one sample of the rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.metrics import pairwise_distances, silhouette_samples

from covafc._backends.base import Backend, RowChunk, WeightedIndices
from covafc._utils.typing import BackendLabels, FloatArray, HostMatrix, IntArray
from covafc._utils.validation import move_to_host

MAX_SAMPLE_ROWS = 1000  # The time is quadratic in this, and the sampling error is about 0.01.


@dataclass(frozen=True, eq=False)
class SilhouetteSample:
    """A uniform sample of rows. `indices` refers to the whole data."""

    indices: IntArray
    features: HostMatrix
    weights: FloatArray

    @classmethod
    def from_backend(cls, backend: Backend) -> Self:
        n_rows = backend.shape[0]
        indices = np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, MAX_SAMPLE_ROWS), replace=False))

        def select_rows(chunk: RowChunk) -> WeightedIndices:
            start, stop = indices.searchsorted([chunk.start, chunk.start + len(chunk.cells)])
            local_indices = indices[start:stop] - chunk.start
            weights = np.ones(len(local_indices)) if chunk.weights is None else chunk.weights[local_indices]
            return WeightedIndices(local_indices, chunk.cells[local_indices], weights, np.zeros(len(local_indices)))

        matrix, selection = backend.sample_rows(select_rows)
        return cls(indices, matrix[selection.indices], selection.weights)

    def compute_scores(self, label_vectors: Iterable[BackendLabels]) -> list[float]:
        """Return the weighted mean silhouette for each vector, which labels all rows of the data."""
        distances = pairwise_distances(self.features.astype(float))
        sampled_vectors = (np.asarray(move_to_host(labels))[self.indices] for labels in label_vectors)
        return [self._compute_score(distances, labels) for labels in sampled_vectors]

    def _compute_score(self, distances: FloatArray, labels: IntArray) -> float:
        """Return NaN if the score is undefined: for one cluster, only singleton clusters, or zero total weight."""
        if not (1 < len(np.unique(labels)) < len(labels) and self.weights.any()):
            return np.nan
        return float(np.average(silhouette_samples(distances, labels, metric="precomputed"), weights=self.weights))
