"""Preprocessing of a chunked table into arrays on disk, so that the passes of a fit parse no text."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl

from covafc._backends.dask_graph import map_partitions
from covafc._out_of_core.chunked_table import ChunkedTable
from covafc._out_of_core.chunks import Chunk
from covafc._out_of_core.column_sketch import MAX_EXACT_VALUES
from covafc._out_of_core.scheduler import make_unique_path
from covafc._preprocessing.attribute_encoders import LevelEncoder
from covafc._preprocessing.data import Adjustments, BatchLabeler, InMemoryData, PreprocessedData
from covafc._preprocessing.preprocessor import Preprocessor, preprocess_table
from covafc._table.column import ColumnStatistics
from covafc._table.parse_options import ParseOptions
from covafc._table.table import Table
from covafc._utils.formatting import quote_value
from covafc._utils.messages import Message, Parameter
from covafc._utils.typing import FloatArray

logger = logging.getLogger("covafc")

_FEATURES_FILE = "features.npy"
_WEIGHTS_FILE = "weights.npy"
_ATTRIBUTES_FILE = "attributes.arrow"


@dataclass(frozen=True, eq=False)
class ChunkedData(PreprocessedData[da.Array, dd.DataFrame]):
    """Preprocessed rows as Dask collections. `get_source_column` returns the statistics of an input column."""

    get_source_column: Callable[[str], ColumnStatistics]
    chunk_directories: list[Path]

    def get_attribute_column(self, name: str) -> ColumnStatistics:
        return self.get_source_column(name)

    def label_in_order(self, label_batch: BatchLabeler) -> da.Array:
        label_paths = []
        for directory in self.chunk_directories:
            attributes = None if self.attributes is None else _load_attributes(directory)
            weights = None if self.weights is None else np.load(directory / _WEIGHTS_FILE)
            label_paths.append(make_unique_path(directory, ".npy"))
            np.save(label_paths[-1], label_batch(np.load(directory / _FEATURES_FILE), attributes, weights))
        return map_partitions(np.load, label_paths).to_array(self.features.chunks[0], np.int32)


@dataclass(frozen=True, eq=False)
class _StoredChunk:
    """The directory of one preprocessed chunk. `metadata` has its dtypes and adjustments, but no rows."""

    directory: Path
    metadata: InMemoryData


@preprocess_table.register
def preprocess_chunks(table: ChunkedTable, preprocessor: Preprocessor, overrides: ParseOptions) -> ChunkedData:
    """Transform every chunk, and store the results in `table.temporary_directory`.

    Formats, units and new levels are first resolved over entire columns, so that all chunks are encoded consistently.
    """
    numeric_names = [name for name, _ in preprocessor.list_numeric_columns(table)]
    schema = table.select_schema([*preprocessor.required_columns, *numeric_names])
    parse_options = preprocessor.resolve_parse_options(table, overrides)
    column_formats = _resolve_column_formats(table, preprocessor, parse_options)
    _check_levels_are_exact(table, preprocessor)
    get_column = partial(table.get_column, missing_tokens=preprocessor.missing_tokens)

    logger.info("Preprocessing the rows")
    preprocess_chunk = partial(
        _preprocess_chunk,
        schema=schema,
        preprocessor=preprocessor.with_new_levels(get_column),
        parse_options=parse_options,
        column_formats=column_formats,
        parent_directory=table.temporary_directory,
    )
    stored_chunks: list[_StoredChunk] = map_partitions(preprocess_chunk, table.chunks).compute()
    directories, metadata = [chunk.directory for chunk in stored_chunks], stored_chunks[0].metadata

    def load_array(file_name: str, empty_array: FloatArray) -> da.Array:
        graph = map_partitions(np.load, [directory / file_name for directory in directories])
        return graph.to_array(table.chunk_lengths, empty_array.dtype, empty_array.shape[1:])

    attributes = None
    if metadata.attributes is not None:
        attributes = dd.from_map(_load_attributes, directories, meta=metadata.attributes.to_pandas())
    return ChunkedData(
        features=load_array(_FEATURES_FILE, metadata.features),
        attributes=attributes,
        weights=None if metadata.weights is None else load_array(_WEIGHTS_FILE, metadata.weights),
        adjustments=sum((chunk.metadata.adjustments for chunk in stored_chunks), Adjustments()),
        get_source_column=get_column,
        chunk_directories=directories,
    )


def _resolve_column_formats(
    table: ChunkedTable, preprocessor: Preprocessor, parse_options: ParseOptions
) -> dict[str, str]:
    """Validate each text column of numbers or dates over all rows, and return its format."""
    column_formats = {}
    for name, numeric_type in preprocessor.list_numeric_columns(table):
        if table.is_text_column(name):
            column = table.get_column(name, preprocessor.missing_tokens)
            parse_options.parse_column(column, numeric_type)
            if column_format := parse_options.select_format(column, numeric_type):
                column_formats[column.name] = column_format
    return column_formats


def _check_levels_are_exact(table: ChunkedTable, preprocessor: Preprocessor) -> None:
    for encoder in preprocessor.attribute_encoders:
        if isinstance(encoder, LevelEncoder) and not table.get_column(encoder.column_name).is_exact:
            raise ValueError(
                Message(
                    t"The sensitive column {quote_value(encoder.column_name)} has more than {MAX_EXACT_VALUES:,} "
                    t"distinct values, the limit for chunked input. Set {Parameter('bins')}, or merge levels."
                )
            )


def _preprocess_chunk(
    chunk: Chunk,
    *,
    schema: dict[str, pl.DataType],
    preprocessor: Preprocessor,
    parse_options: ParseOptions,
    column_formats: dict[str, str],
    parent_directory: Path,
) -> _StoredChunk:
    table = Table(chunk.load_frame(schema), chunk.source, chunk.locate_row, column_formats)
    data = preprocessor.transform(table, parse_options)
    directory = make_unique_path(parent_directory)
    directory.mkdir()
    np.save(directory / _FEATURES_FILE, np.ascontiguousarray(data.features))
    if data.weights is not None:
        np.save(directory / _WEIGHTS_FILE, data.weights)
    if data.attributes is not None:
        data.attributes.write_ipc(directory / _ATTRIBUTES_FILE)
    metadata = InMemoryData(
        features=data.features[:0].copy(),  # A view would keep all rows in memory.
        attributes=None if data.attributes is None else data.attributes.clear(),
        weights=None if data.weights is None else np.empty(0),
        adjustments=data.adjustments,
    )
    return _StoredChunk(directory, metadata)


def _load_attributes(directory: Path) -> pd.DataFrame:
    return pl.read_ipc((directory / _ATTRIBUTES_FILE).read_bytes()).to_pandas()
