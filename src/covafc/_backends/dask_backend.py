"""The Dask backend: workers run the Numba backend on their partitions, and only small results are transferred.

Every task is a pure function of its partition, so the scheduler can rerun the tasks of a lost worker. Each pass
computes the features again, and returns their checksums with its result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import dask.array as da
import numpy as np

from covafc._backends.base import PROBE_ROWS, Reducer, RowChunk, WeightedIndices, select_probe_indices
from covafc._backends.checksum import compute_checksum
from covafc._backends.dask_graph import PartitionGraph, map_partitions
from covafc._backends.dask_inputs import AlignedInputs, convert_to_matrix, scan_with_attributes
from covafc._backends.dask_plan import check_row_order
from covafc._backends.dask_scan import PartitionMetadata, PartitionScan, check_unchanged, get_lengths
from covafc._backends.numba_backend import NumbaBackend
from covafc._utils.typing import BackendLabels, Container, FloatArray, IntArray, SampleWeight, SensitiveFeatures

MAX_PROBED_PARTITIONS = 16  # For an array with known chunk lengths, which then needs no full pass.


@dataclass(frozen=True, eq=False)
class _Checksummed[Value]:
    """A value, and the checksum of each partition of the features that it was computed from, by partition index."""

    value: Value
    checksums: dict[int, int | None]


class DaskBackend:
    def __init__(
        self, X: Container, sensitive_features: SensitiveFeatures | None, sample_weight: SampleWeight | None
    ) -> None:
        """Scan the attributes and weights, in one pass with the features unless their partition lengths are known."""
        check_row_order(X=X, sensitive_features=sensitive_features, sample_weight=sample_weight)
        features = PartitionGraph.from_collection(X)
        known_lengths = X.chunks[0] if isinstance(X, da.Array) and X.shape[0] > 0 else None
        probed_indices = range(len(features)) if known_lengths is None else _select_probed_partitions(known_lengths)
        with_checksum = not features.is_materialized
        scan = partial(_scan_features, n_probes=-(-PROBE_ROWS // len(probed_indices)), with_checksum=with_checksum)
        probed_features = features.select_partitions(probed_indices)
        scans = scan_with_attributes("X", probed_features, scan, sensitive_features, sample_weight)
        metadata = scans["X"].metadata
        if not any(get_lengths(metadata)):
            raise ValueError("X has no rows.")
        self._probe_rows = np.vstack([probe for probe in scans["X"].summaries if len(probe)])
        self._checksums = {index: partition.checksum for index, partition in zip(probed_indices, metadata, strict=True)}
        if known_lengths is not None:
            metadata = [PartitionMetadata(length) for length in known_lengths]

        self.lengths = get_lengths(metadata)
        self.starts = np.cumsum([0, *self.lengths])
        inputs = AlignedInputs.from_scans(scans, sample_weight, metadata)
        self.mean_weight = float(inputs.cell_statistics.total_weight / self.starts[-1])
        self.cells, self.cell_statistics = inputs.cells, inputs.cell_statistics.scale_weights(1 / self.mean_weight)

        load = partial(
            _load_partition, mean_weight=self.mean_weight, n_cells=len(self.cells), with_checksum=with_checksum
        )
        indices, starts = range(len(features)), self.starts[:-1].tolist()
        graph = map_partitions(load, features, inputs.row_cells, inputs.weights, indices, starts)
        self.nonempty_indices = np.flatnonzero(self.lengths)
        self.partitions = graph.select_partitions(self.nonempty_indices)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.starts[-1]), self._probe_rows.shape[1]

    def get_probe_rows(self) -> FloatArray:
        return self._probe_rows

    def map_reduce[Result](self, function: Callable[[RowChunk], Result], reducer: Reducer[Result]) -> Result:
        reduce_partition = partial(NumbaBackend.map_reduce, function=function, reducer=reducer)
        return self._reduce_verified(_map_values(reduce_partition, self.partitions), reducer)

    def sample_rows(self, select: Callable[[RowChunk], WeightedIndices]) -> tuple[FloatArray, WeightedIndices]:
        samples = _map_values(partial(_sample_partition, select), self.partitions).compute()
        matrices, batches = zip(*map(self._verify_checksums, samples), strict=True)
        selected = WeightedIndices.from_batches(batches)
        return np.vstack(matrices), replace(selected, indices=np.arange(len(selected)))

    def assign_labels[Result](
        self, function: Callable[[RowChunk], tuple[IntArray, Result]], reducer: Reducer[Result]
    ) -> tuple[da.Array, Result]:
        results = _map_values(partial(_label_partition, function, reducer), self.partitions).persist_partitions()
        nonempty_lengths = [self.lengths[index] for index in self.nonempty_indices]
        labels = map_partitions(_get_int32_labels, results).repartition_arrays(nonempty_lengths, self.lengths)
        return labels.to_array(self.lengths, np.int32), self._reduce_verified(
            _map_values(itemgetter(1), results), reducer
        )

    def update_labels(self, labels: BackendLabels, indices: IntArray, new_labels: IntArray) -> da.Array:
        order = np.argsort(indices)
        splits = np.searchsorted(indices[order], self.starts[1:-1])
        pairs = zip(np.split(indices[order], splits), self.starts[:-1], strict=True)
        local_indices = [partition_indices - start for partition_indices, start in pairs]
        graph = PartitionGraph.from_collection(labels)
        updated = map_partitions(_replace_labels, graph, local_indices, np.split(new_labels[order], splits))
        return updated.to_array(self.lengths, np.int32)

    def _reduce_verified[Result](
        self, results: PartitionGraph[_Checksummed[Result]], reducer: Reducer[Result]
    ) -> Result:
        return self._verify_checksums(results.reduce(partial(_reduce_values, reducer)))

    def _verify_checksums[Value](self, result: _Checksummed[Value]) -> Value:
        """Return the value, or raise if a partition differs from its first computation."""
        for index, checksum in result.checksums.items():
            check_unchanged("X", checksum, self._checksums.setdefault(index, checksum))
        return result.value


def _map_values[Value, Result](
    function: Callable[[Value], Result], graph: PartitionGraph[_Checksummed[Value]]
) -> PartitionGraph[_Checksummed[Result]]:
    return map_partitions(partial(_apply_to_value, function), graph)


def _apply_to_value[Value, Result](
    function: Callable[[Value], Result], item: _Checksummed[Value]
) -> _Checksummed[Result]:
    return _Checksummed(function(item.value), item.checksums)


def _reduce_values[Result](reducer: Reducer[Result], items: Sequence[_Checksummed[Result]]) -> _Checksummed[Result]:
    checksums = {index: checksum for item in items for index, checksum in item.checksums.items()}
    return _Checksummed(reducer([item.value for item in items]), checksums)


def _select_probed_partitions(lengths: Sequence[int]) -> list[int]:
    rows = select_probe_indices(sum(lengths), MAX_PROBED_PARTITIONS)
    return np.unique(np.searchsorted(np.cumsum(lengths), rows, side="right")).tolist()


def _scan_features(partition: Container, *, n_probes: int, with_checksum: bool) -> PartitionScan[FloatArray]:
    """Return the metadata of a partition, with its probe rows as the summary."""
    matrix = convert_to_matrix(partition)
    metadata = PartitionMetadata.from_partition(partition, compute_checksum(matrix) if with_checksum else None)
    return PartitionScan(metadata, matrix[select_probe_indices(len(matrix), n_probes)])


def _load_partition(
    X: Container,
    cells: IntArray,
    weights: FloatArray | None,
    index: int,
    start: int,
    *,
    mean_weight: float,
    n_cells: int,
    with_checksum: bool,
) -> _Checksummed[NumbaBackend]:
    check_unchanged("X", len(X), len(cells))
    matrix = convert_to_matrix(X)
    backend = NumbaBackend(matrix, cells, None if weights is None else weights / mean_weight, n_cells, start)
    return _Checksummed(backend, {index: compute_checksum(matrix) if with_checksum else None})


def _sample_partition(
    select: Callable[[RowChunk], WeightedIndices], backend: NumbaBackend
) -> tuple[FloatArray, WeightedIndices]:
    selected = backend.select_rows(select)
    return backend.take_rows(selected.indices), selected


def _label_partition[Result](
    function: Callable[[RowChunk], tuple[IntArray, Result]], reducer: Reducer[Result], backend: NumbaBackend
) -> tuple[IntArray, Result]:
    labels, result = backend.assign_labels(function, reducer)
    return labels.astype(np.min_scalar_type(labels.max())), result


def _get_int32_labels(result: _Checksummed[tuple[IntArray, object]]) -> IntArray:
    return result.value[0].astype(np.int32)


def _replace_labels(labels: IntArray, indices: IntArray, new_labels: IntArray) -> IntArray:
    labels = labels.copy()
    labels[indices] = new_labels
    return labels
