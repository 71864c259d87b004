"""Analysis of Dask's query plans: which collections have a reproducible row order, and which share one source.

Dask optimizes `frame[features]` and `frame["sex"]` separately, so column projection gives each its own shuffle. The row
order after a disk shuffle depends on task timing. After any shuffle, it depends on the input partitions, and Dask
combines Parquet files into partitions differently for each selection of columns. Two equal computations therefore do
not prove that a third will be equal, and shuffles are detected from the graph.

This is the only module that uses the expression classes of `dask.dataframe`, which have no public import path.
"""

import re
from collections.abc import Iterable, Mapping

import dask
import dask.dataframe as dd
from dask.dataframe.dask_expr._expr import DropnaFrame, Elemwise, Expr, Filter, are_co_aligned
from dask.dataframe.dask_expr._merge import Merge
from dask.dataframe.dask_expr.io import IO

from covafc._utils.typing import Container

PERSIST_HINT = (
    "Call frame = frame.persist(), or write the frame to Parquet and read it back, and then select all inputs from "
    "the result."
)

# The intermediate tasks of the disk, task and peer-to-peer shuffles and of joins. An array retains no expression, but
# it has these keys. A persisted collection does not.
_SHUFFLE_KEY_PATTERN = re.compile(
    r"shuffle-(partition|transfer)-|split-(stage-\d+-)?(task|simple)shuffle-|hash-join-transfer-|inter-broadcastjoin-"
)


def check_row_order(**inputs: Container) -> None:
    """Raise if the row order of one of `inputs` depends on a shuffle."""
    for name, data in inputs.items():
        if any(map(_is_shuffled, _list_columns([data]))):
            raise ValueError(
                f"{name} is the lazy result of a Dask shuffle, such as merge, set_index, sort_values or "
                "drop_duplicates. Its row order can differ in each computation, so its rows cannot be matched with "
                f"labels or other inputs. {PERSIST_HINT}"
            )


def has_single_source(inputs: Iterable[Container]) -> bool:
    """Return whether `inputs` are columns of one frame, of which their `optimize_frame` plans share one computation."""
    columns = _list_columns(inputs)
    if not all(isinstance(column, (dd.DataFrame, dd.Series)) for column in columns):
        return False
    plans = [optimize_frame(column).expr for column in columns]
    sources = {frozenset(node._name for node in plan.walk() if isinstance(node, IO)) for plan in plans}
    return len(sources) == 1 and are_co_aligned(*plans)


def optimize_frame(frame: dd.DataFrame | dd.Series) -> dd.DataFrame | dd.Series:
    """Return the plan to execute. Tasks are not fused, so that the plans of several columns can share them by key."""
    if _is_shuffled(frame):
        return frame
    if all(map(_is_rowwise, frame.expr.walk())):
        # Without the tuning stage, which combines files, labels have the partitions that `frame.assign` requires.
        return frame.simplify()
    # The result of `map_partitions` or `sample` depends on the partitions, which must be those of `frame.compute()`.
    return frame.optimize(fuse=False)


def _list_columns(inputs: Iterable[Container]) -> list[Container]:
    return [column for data in inputs for column in (data.values() if isinstance(data, Mapping) else [data])]


def _is_shuffled(data: Container) -> bool:
    if not dask.is_dask_collection(data):
        return False
    if isinstance(data, (dd.DataFrame, dd.Series)) and not all(map(_is_rowwise, data.expr.find_operations(Merge))):
        return True
    names = {key[0] if isinstance(key, tuple) else key for key in data.__dask_graph__()}
    return any(_SHUFFLE_KEY_PATTERN.search(str(name)) for name in names)


def _is_rowwise(node: object) -> bool:
    """Return whether the rows of `node` and their order are independent of the partition boundaries of its inputs."""
    if isinstance(node, Merge):  # A lookup in a table of one partition preserves the order of the left rows.
        return node.right.npartitions == 1 and (node.how in ("left", "inner", "leftsemi") or node.left.npartitions == 1)
    return isinstance(node, (IO, Elemwise, Filter, DropnaFrame)) or (isinstance(node, Expr) and node.npartitions == 1)
