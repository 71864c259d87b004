"""The first pass over Dask inputs, and the checks that later passes compute the same rows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd

from covafc._backends.dask_graph import PartitionGraph, concatenate_graphs, map_partitions
from covafc._backends.dask_plan import PERSIST_HINT
from covafc._utils.typing import Container

INDEX_SAMPLE_SIZE = 16


@dataclass(frozen=True)
class PartitionMetadata:
    length: int
    index_sample: tuple[str, ...] | None = None  # Of a pandas index, to compare different inputs.
    checksum: int | None = None  # Of the values, to compare different computations of one input.

    @classmethod
    def from_partition(cls, partition: Container, checksum: int | None) -> PartitionMetadata:
        if isinstance(partition, Mapping):
            return cls.from_partition(next(iter(partition.values())), checksum)
        if not isinstance(partition, (pd.Series, pd.DataFrame)):
            return cls(len(partition), None, checksum)
        index_sample = partition.index[:: len(partition) // INDEX_SAMPLE_SIZE + 1]
        return cls(len(partition), tuple(map(str, index_sample)), checksum)


@dataclass(frozen=True, eq=False)
class PartitionScan[Summary]:
    """The metadata and a small summary of a partition, which are transferred, and row values, which are not."""

    metadata: PartitionMetadata
    summary: Summary
    row_values: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class ScannedInput[Summary]:
    """One input after the first pass. `source` computes its scans again, and `stored` reads them from memory."""

    name: str
    source: PartitionGraph[PartitionScan[Summary]]
    stored: PartitionGraph[PartitionScan[Summary]] | None
    metadata: Sequence[PartitionMetadata]
    summaries: Sequence[Summary]

    def get_row_values(self) -> PartitionGraph[Container]:
        """Return the verified values. Stored ones can change too, when a cluster recomputes those of a lost worker."""
        scans = self.source if self.stored is None else self.stored
        return map_partitions(partial(_get_verified_values, self.name), scans, self.metadata)


def scan_inputs[Summary](
    sources: Mapping[str, PartitionGraph[PartitionScan[Summary]]], stored_names: Collection[str]
) -> dict[str, ScannedInput[Summary]]:
    """Scan all `sources` in one computation, so that they share common tasks. Store the values of `stored_names`."""
    graphs = {name: map_partitions(_drop_row_values, graph) for name, graph in sources.items()}
    graphs |= {name: sources[name] for name in stored_names}
    # The scans of one partition are stored as one tuple, so that a cluster cannot lose and recompute only some of them.
    groups: dict[int, list[str]] = {}
    for name, graph in graphs.items():
        groups.setdefault(len(graph), []).append(name)
    tuples = [map_partitions(_pack_tuple, *(graphs[name] for name in names)) for names in groups.values()]
    stored_tuples = concatenate_graphs(tuples).persist_partitions()
    fetched_tuples = map_partitions(_drop_all_row_values, stored_tuples).compute()

    inputs, start = {}, 0
    for n_partitions, names in groups.items():
        indices = range(start, start + n_partitions)
        for position, name in enumerate(names):
            stored = map_partitions(itemgetter(position), stored_tuples.select_partitions(indices))
            scans = [fetched_tuples[index][position] for index in indices]
            metadata, summaries = [scan.metadata for scan in scans], [scan.summary for scan in scans]
            inputs[name] = ScannedInput(
                name, sources[name], stored if name in stored_names else None, metadata, summaries
            )
        start += n_partitions
    return inputs


def verify_inputs(inputs: Iterable[ScannedInput[object]]) -> None:
    """Compute `inputs` a second time, and raise if one has changed."""
    graphs = [map_partitions(len, replace(scanned, stored=None).get_row_values()) for scanned in inputs]
    if graphs:
        concatenate_graphs(graphs).compute()


def check_unchanged(name: str, actual: object, expected: object) -> None:
    """Raise if the metadata of a partition of the input `name` differs between two passes."""
    if actual != expected:
        raise ValueError(
            f"{name} does not have the same rows each time that it is computed: the values or the row order of a "
            f"partition changed between two passes, as after an unseeded sample or an unordered query. {PERSIST_HINT}"
        )


def get_lengths(metadata: Sequence[PartitionMetadata]) -> list[int]:
    return [partition.length for partition in metadata]


def _get_verified_values(name: str, scan: PartitionScan[object], expected: PartitionMetadata) -> np.ndarray:
    check_unchanged(name, scan.metadata, expected)
    return np.asarray(scan.row_values)


def _drop_row_values[Summary](scan: PartitionScan[Summary]) -> PartitionScan[Summary]:
    return PartitionScan(scan.metadata, scan.summary)


def _drop_all_row_values[Summary](scans: Iterable[PartitionScan[Summary]]) -> list[PartitionScan[Summary]]:
    return list(map(_drop_row_values, scans))


def _pack_tuple[Value](*values: Value) -> tuple[Value, ...]:
    return values
