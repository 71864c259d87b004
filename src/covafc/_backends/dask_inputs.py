"""Encoding of Dask inputs, and their alignment with the partitions of the features or labels."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from numbers import Real
from typing import Any

import dask.array as da
import numpy as np
from sklearn.utils import check_array

from covafc._backends.checksum import compute_checksum
from covafc._backends.dask_graph import PartitionGraph, map_partitions
from covafc._backends.dask_plan import check_row_order, has_single_source
from covafc._backends.dask_scan import (
    PartitionMetadata,
    PartitionScan,
    ScannedInput,
    get_lengths,
    scan_inputs,
    verify_inputs,
)
from covafc._fairness.columns import split_columns
from covafc._fairness.contingency import CellStatistics, check_table_size, count_rows
from covafc._fairness.encoding import MAX_CELLS, Cells, check_discrete, encode_cells, merge_cells
from covafc._utils.typing import Container, FloatArray, IntArray, Labels, Level, SampleWeight, SensitiveFeatures
from covafc._utils.validation import check_indexes, check_nonzero_weight, check_sample_weight


def convert_to_matrix(partition: Container) -> FloatArray:
    return check_array(partition, dtype=[np.float64, np.float32], ensure_all_finite=False, ensure_min_samples=0)


def map_rows(X: Container, function: Callable[[FloatArray], FloatArray], n_columns: int) -> da.Array:
    """Apply `function`, which returns `n_columns` values for each row, lazily to each partition of `X`."""

    def apply_function(partition: Container) -> FloatArray:
        return function(convert_to_matrix(partition)).astype(float) if len(partition) else np.empty((0, n_columns))

    check_row_order(X=X)
    graph = map_partitions(apply_function, PartitionGraph.from_collection(X))
    return graph.to_array(X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(graph), float, [n_columns])


def scan_with_attributes(
    name: str,
    partitions: PartitionGraph[Container],
    scan_partition: Callable[[Container], PartitionScan[Any]],
    sensitive_features: SensitiveFeatures | None,
    sample_weight: SampleWeight | None,
    *,
    is_single_source: bool = False,
) -> dict[str, ScannedInput[Any]]:
    """Scan the features or labels `name` together with the attributes and weights, and return the scans by name.

    The workers store the cell index and label of each row, in one or two bytes. Features and weights are computed and
    verified in each pass. With `is_single_source`, the weights are stored too, and nothing is computed again.
    """
    graphs, scans = {name: partitions}, {name: map_partitions(scan_partition, partitions)}
    if sensitive_features is not None:
        graphs["sensitive_features"] = PartitionGraph.from_collection(sensitive_features)
        scans["sensitive_features"] = map_partitions(_encode_partition, graphs["sensitive_features"])
    if sample_weight is not None and not isinstance(sample_weight, Real):
        scans["sample_weight"] = map_partitions(_scan_weights, PartitionGraph.from_collection(sample_weight))
    if is_single_source:
        return scan_inputs(scans, stored_names=scans)
    encoded_names = [encoded_name for encoded_name in ("labels", "sensitive_features") if encoded_name in graphs]
    inputs = scan_inputs(scans, stored_names=encoded_names)
    verify_inputs(inputs[encoded_name] for encoded_name in encoded_names if not graphs[encoded_name].is_materialized)
    return inputs


def _encode_partition(partition: Container) -> PartitionScan[Cells]:
    check_indexes(sensitive_features=partition)
    n_rows = len(next(iter(split_columns(partition).values()), ()))
    cells, row_cells = encode_cells(partition, n_rows)
    if len(cells) > MAX_CELLS:  # Raise on the worker, before a level for every row is transferred.
        check_discrete(cells, n_rows)
    # Cells are numbered by first appearance, so their indices alone do not determine the values.
    checksum = compute_checksum(row_cells) ^ zlib.crc32(ascii(cells.levels).encode() + cells.codes.tobytes())
    metadata = PartitionMetadata.from_partition(partition, checksum)
    return PartitionScan(metadata, cells, row_cells.astype(np.min_scalar_type(len(cells))))


def _scan_weights(partition: Container) -> PartitionScan[None]:
    weights = np.asarray(check_sample_weight(partition, len(partition), allow_all_zero=True))
    return PartitionScan(PartitionMetadata.from_partition(partition, compute_checksum(weights)), None, weights)


def _merge_encodings(scanned: ScannedInput[Cells]) -> tuple[Cells, PartitionGraph[IntArray]]:
    """Return the cells of all partitions, and the index of each row in them."""
    cells, index_maps = merge_cells(scanned.summaries)
    return cells, map_partitions(np.take, index_maps, scanned.get_row_values())


@dataclass(frozen=True, eq=False)
class AlignedInputs:
    """The cell and weight of each row, in the partitions of the features or labels."""

    cells: Cells
    row_cells: PartitionGraph[IntArray]
    weights: PartitionGraph[FloatArray | None] | list[None]
    cell_statistics: CellStatistics

    @classmethod
    def from_scans(
        cls,
        inputs: Mapping[str, ScannedInput[Any]],
        sample_weight: SampleWeight | None,
        metadata: Sequence[PartitionMetadata],
    ) -> AlignedInputs:
        """`inputs` is the result of `scan_with_attributes`, and `metadata` describes the features or labels."""
        lengths = get_lengths(metadata)
        row_cells: PartitionGraph[IntArray]
        if (attributes := inputs.get("sensitive_features")) is None:
            cells, row_cells = (
                encode_cells(None, 0)[0],
                map_partitions(lambda length: np.zeros(length, np.int32), lengths),
            )
        else:
            cells, row_cells = _merge_encodings(attributes)
            row_cells = _align_partitions(row_cells, attributes, metadata)

        weights: PartitionGraph[FloatArray | None] | list[None]
        if sample_weight is None:
            weights = [None] * len(lengths)
        elif isinstance(sample_weight, Real):
            weights = map_partitions(partial(check_sample_weight, sample_weight, allow_all_zero=True), lengths)
        else:
            scanned = inputs["sample_weight"]
            weights = _align_partitions(scanned.get_row_values(), scanned, metadata)
        statistics_graph = map_partitions(partial(CellStatistics.from_rows, n_cells=len(cells)), row_cells, weights)
        cell_statistics = statistics_graph.reduce(CellStatistics.from_batches)
        check_nonzero_weight(cell_statistics.sizes)
        return cls(cells, row_cells, weights, cell_statistics)


def _align_partitions[Value](
    graph: PartitionGraph[Value], scanned: ScannedInput[Any], expected: Sequence[PartitionMetadata]
) -> PartitionGraph[Value]:
    """Repartition `graph` like the data. Rows match by position; indexes are comparable only for equal partitions."""
    name, actual = scanned.name, scanned.metadata
    lengths, expected_lengths = get_lengths(actual), get_lengths(expected)
    if sum(lengths) != sum(expected_lengths):
        raise ValueError(f"{name} has {sum(lengths):,} rows, but the data has {sum(expected_lengths):,}.")
    has_indexes = None not in (actual[0].index_sample, expected[0].index_sample)
    index_samples, expected_samples = ([part.index_sample for part in metadata] for metadata in (actual, expected))
    if lengths == expected_lengths and has_indexes and index_samples != expected_samples:
        raise ValueError(
            f"The indexes of the data and {name} differ, so their rows may not match. Take both from one frame, or "
            "pass .to_dask_array() if the rows are already in the same order."
        )
    return graph.repartition_arrays(lengths, expected_lengths)


def count_partitions(
    labels: Labels, sensitive_features: SensitiveFeatures | None, sample_weight: SampleWeight | None
) -> tuple[Cells, CellStatistics, Sequence[Level], FloatArray]:
    """Return the cells, their statistics, the distinct labels, and the counts of shape (n_cells, n_labels)."""
    columns = [labels, sensitive_features, sample_weight]
    is_single_source = has_single_source(data for data in columns if data is not None and not isinstance(data, Real))
    if not is_single_source:
        check_row_order(labels=labels, sensitive_features=sensitive_features, sample_weight=sample_weight)
    partitions = PartitionGraph.from_collection(labels)
    scans = scan_with_attributes(
        "labels", partitions, _encode_partition, sensitive_features, sample_weight, is_single_source=is_single_source
    )
    clusters, row_clusters = _merge_encodings(scans["labels"])
    if len(clusters.attributes) != 1 or not len(clusters):
        raise ValueError("labels must be one column with at least one row.")
    inputs = AlignedInputs.from_scans(scans, sample_weight, scans["labels"].metadata)
    shape = len(inputs.cells), len(clusters)
    check_table_size(*shape)
    counts = map_partitions(partial(count_rows, shape=shape), inputs.row_cells, row_clusters, inputs.weights)
    distinct_labels = [clusters.levels[0][code] for code in clusters.codes[:, 0]]
    return inputs.cells, inputs.cell_statistics, distinct_labels, counts.reduce(partial(reduce, np.add))
