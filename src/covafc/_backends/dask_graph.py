"""A Dask task graph with one output for each partition.

`dask.delayed` would create one layer for each task, and Dask's graph preparation is quadratic in the number of layers.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.typing import Key
from dask.utils import ensure_dict, funcname
from numpy.typing import DTypeLike

from covafc._backends.dask_plan import optimize_frame
from covafc._utils.typing import Container

REDUCTION_FAN_IN = 8  # The number of values that one task of a tree reduction combines.


@dataclass(frozen=True, eq=False)
class PartitionGraph[Value]:
    tasks: dict[Key, Any]
    keys: list[Key]  # The output key of each partition.

    def __len__(self) -> int:
        return len(self.keys)

    @staticmethod
    def from_collection(data: Container) -> PartitionGraph[Container]:
        """Return the row partitions of `data`. Data in memory is a single partition."""
        if isinstance(data, Mapping) and any(map(dask.is_dask_collection, data.values())):
            columns = [PartitionGraph.from_collection(column) for column in data.values()]
            if len(set(map(len, columns))) > 1:
                raise ValueError(
                    "The columns of sensitive_features are partitioned differently. Pass them as one Dask frame."
                )
            return map_partitions(partial(_zip_to_dict, list(data)), *columns)
        if not dask.is_dask_collection(data):
            key = _make_unique_name("data")
            return PartitionGraph({key: DataNode(key, data)}, [key])
        futures = {}
        if isinstance(data, da.Array):
            # Optimization drops an array's futures from its graph, and a cluster releases data that no future holds.
            futures = {key: node for key, node in data.dask.items() if isinstance(node, TaskRef)}
            delayed = (data.rechunk({1: -1}) if data.ndim == 2 else data).to_delayed().ravel()
        else:
            delayed = optimize_frame(data).to_delayed(optimize_graph=False)
        return PartitionGraph(ensure_dict(delayed[0].dask) | futures, [partition.key for partition in delayed])

    @property
    def is_materialized(self) -> bool:
        """Whether the partitions are data in memory or futures, so that no task can change them."""
        return all(isinstance(node, (DataNode, TaskRef, Alias, np.ndarray)) for node in self.tasks.values())

    def select_partitions(self, indices: Iterable[int]) -> PartitionGraph[Value]:
        return PartitionGraph(self.tasks, [self.keys[index] for index in indices])

    def compute(self) -> list[Value]:
        """Run on the active scheduler or cluster, and return the values."""
        return list(get_scheduler(cls=da.Array)(self.tasks, self.keys))

    def persist_partitions(self) -> PartitionGraph[Value]:
        """Compute the values and keep them on the workers. A cluster recomputes those of a lost worker."""
        array = self.to_array([1] * len(self), object).persist(optimize_graph=False)
        return PartitionGraph(ensure_dict(array.dask), array.__dask_keys__())

    def reduce(self, reducer: Callable[[Sequence[Value]], Value]) -> Value:
        """Run a tree reduction in a fixed order on the workers, so that only the result is transferred."""
        graph = self
        while len(graph) > 1:
            starts = range(0, len(graph), REDUCTION_FAN_IN)
            inputs = [range(start, min(start + REDUCTION_FAN_IN, len(graph))) for start in starts]
            graph = graph._combine_partitions([partial(_call_with_tuple, reducer)] * len(inputs), inputs, "reduce")
        return graph.compute()[0]

    def repartition_arrays(self, lengths: Sequence[int], new_lengths: Sequence[int]) -> PartitionGraph[Value]:
        """Split arrays of `lengths` into arrays of `new_lengths`, keeping the row order."""
        if tuple(lengths) == tuple(new_lengths):
            return self
        starts, boundaries = np.cumsum([0, *lengths[:-1]]), np.cumsum([0, *new_lengths])
        first_inputs = np.searchsorted(starts, boundaries[:-1], side="right") - 1
        end_inputs = np.maximum(np.searchsorted(starts, boundaries[1:]), first_inputs + 1)
        offsets = boundaries[:-1] - starts[first_inputs]
        functions = [partial(_slice_concatenation, *span) for span in zip(offsets, new_lengths, strict=True)]
        return self._combine_partitions(functions, list(map(range, first_inputs, end_inputs)), "repartition")

    def to_array(self, lengths: Sequence[float], dtype: DTypeLike, trailing_shape: Sequence[int] = ()) -> da.Array:
        """Wrap arrays of shape `(length, *trailing_shape)` as one Dask array."""
        name = _make_unique_name("array")
        block_keys: list[Any] = [(name, index, *[0] * len(trailing_shape)) for index in range(len(self))]
        aliases = {block: Alias(block, key) for block, key in zip(block_keys, self.keys, strict=True)}
        chunks = (tuple(lengths), *((size,) for size in trailing_shape))
        return da.Array(self.tasks | aliases, name, chunks, dtype=dtype)

    def _combine_partitions(
        self, functions: Sequence[Callable[..., Any]], inputs: Sequence[range], prefix: str
    ) -> PartitionGraph[Value]:
        """Create one output from each function, applied to the partitions in its range of `inputs`."""
        name = _make_unique_name(prefix)
        tasks = [
            Task((name, index), function, *(TaskRef(self.keys[source]) for source in sources))
            for index, (function, sources) in enumerate(zip(functions, inputs, strict=True))
        ]
        return _extend_graphs([self], tasks)


def map_partitions[Value](
    function: Callable[..., Value], *arguments: PartitionGraph[Any] | Sequence[object]
) -> PartitionGraph[Value]:
    """A lazy `map`. Each argument is a graph, or a sequence with one plain value for each partition."""
    name = _make_unique_name(funcname(function).strip("_"))
    columns = [list(map(TaskRef, value.keys)) if isinstance(value, PartitionGraph) else value for value in arguments]
    tasks = [Task((name, index), function, *row) for index, row in enumerate(zip(*columns, strict=True))]
    return _extend_graphs([value for value in arguments if isinstance(value, PartitionGraph)], tasks)


def concatenate_graphs[Value](graphs: Sequence[PartitionGraph[Value]]) -> PartitionGraph[Value]:
    """Return the partitions of all `graphs`, in order. Tasks with equal keys are computed once."""
    tasks = {key: node for graph in graphs for key, node in graph.tasks.items()}
    return PartitionGraph(tasks, [key for graph in graphs for key in graph.keys])


def _extend_graphs(graphs: Sequence[PartitionGraph[Any]], tasks: Sequence[Task]) -> PartitionGraph[Any]:
    merged = concatenate_graphs(graphs).tasks
    return PartitionGraph(merged | {task.key: task for task in tasks}, [task.key for task in tasks])


def _make_unique_name(prefix: str) -> str:
    return f"covafc-{prefix}-{uuid.uuid4().hex}"


def _zip_to_dict(names: Sequence[object], *columns: Container) -> dict[object, Container]:
    return dict(zip(names, columns, strict=True))


def _call_with_tuple[Value](function: Callable[[Sequence[Value]], Value], *values: Value) -> Value:
    return function(values)


def _slice_concatenation(start: int, length: int, *arrays: np.ndarray) -> np.ndarray:
    return np.concatenate([arrays[0][start : start + length], *arrays[1:]])[:length]
