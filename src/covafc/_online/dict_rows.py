"""Preprocessing of rows that arrive as dicts."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import override

import numpy as np
import pandas as pd
import polars as pl

from covafc._preprocessing.data import Adjustments, InMemoryData, PreprocessedData
from covafc._table.column import Column
from covafc._table.table import Table

MAX_CACHED_COLUMNS = 4096


def prepare_dicts(rows: Sequence[object], prepare: Callable[[Table], PreprocessedData]) -> PreprocessedData:
    """Encode each of the `rows` as it would be encoded alone.

    A column has one dtype, and coercing to it would make a value depend on the other rows. So only rows with the same
    keys and value types share a table.
    """
    rows_by_signature: dict[tuple[object, ...], dict[int, dict[str, object]]] = defaultdict(dict)
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(f"Row {index} (counting from 0) must be a dict, got {type(row).__name__}.")
        values = {str(key): None if pd.isna(value) is True else value for key, value in row.items()}
        rows_by_signature[*values, *map(type, values.values())][index] = values
    table_class = _SingleRowTable if len(rows) == 1 else Table
    batches = [prepare(_create_table(batch_rows, table_class)) for batch_rows in rows_by_signature.values()]
    if len(batches) == 1:
        return batches[0]
    order = np.argsort([index for batch_rows in rows_by_signature.values() for index in batch_rows])
    attributes = [batch.attributes.cast(pl.String) for batch in batches if batch.attributes is not None]
    weights = [np.ones(len(batch.features)) if batch.weights is None else batch.weights for batch in batches]
    return InMemoryData(
        features=np.vstack([batch.features for batch in batches])[order],
        attributes=pl.concat(attributes)[order] if attributes else None,
        weights=np.concatenate(weights)[order] if any(batch.weights is not None for batch in batches) else None,
        adjustments=sum((batch.adjustments for batch in batches), Adjustments()),
    )


class _SingleRowTable(Table):
    """Reuses the column of a recurring text value, because Polars takes a millisecond to normalize even one value."""

    @override
    def get_column(self, name: str, missing_tokens: Sequence[str] = ()) -> Column:
        if self.schema[name := self.resolve_column(name)] == pl.String:
            return _create_text_column(name, self.frame.get_column(name).item(), tuple(missing_tokens))
        return super().get_column(name, missing_tokens)


@lru_cache(MAX_CACHED_COLUMNS)
def _create_text_column(name: str, value: str, missing_tokens: tuple[str, ...]) -> Column:
    return Table(pl.DataFrame({name: [value]})).get_column(name, missing_tokens)


def _create_table(rows: dict[int, dict[str, object]], table_class: type[Table]) -> Table:
    """`rows` are keyed by their index in the call, which error messages report."""
    indices, records = list(rows), list(rows.values())
    frame = pl.DataFrame({key: [record[key] for record in records] for key in records[0]}, strict=False)
    return table_class(frame, locate_row=lambda index: f"Row {indices[index]} (counting from 0)")
