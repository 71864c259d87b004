"""A table whose rows remain on disk."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Self

import dask.array as da
import numpy as np
import polars as pl
from pyarrow import parquet

from covafc._backends.dask_graph import PartitionGraph, map_partitions
from covafc._io.discovery import FileSet
from covafc._io.header_detection import EmptyTableError
from covafc._io.read_options import ReadOptions
from covafc._out_of_core.chunks import CSV_CHUNK_CHARACTERS, Chunk, split_file
from covafc._out_of_core.column_sketch import ColumnSketch, SketchedColumn
from covafc._out_of_core.schema import unify_schemas
from covafc._table.column import normalize_dtype
from covafc._table.table import SourceInfo, TableSource
from covafc._utils.formatting import format_count, quote_value, quote_values
from covafc._utils.messages import Message, Parameter
from covafc._utils.typing import BackendLabels

logger = logging.getLogger("covafc")

_CHUNKS_PER_FETCH = 32  # The appended columns of this many chunks are fetched from the workers at once.
_MAX_FILE_NOTES = 3


@dataclass(frozen=True, eq=False)
class ChunkedTable(TableSource):
    """The concatenated rows of one or more files.

    Attributes
    ----------
    chunks : list of Chunk
        The row ranges, in order.
    file_schema : dict
        The unified columns of the files.
    temporary_directory : Path
        The directory for cached chunks. It must exist as long as the table is in use.
    source : SourceInfo
        The combined metadata of the files.
    appended_columns : dict
        The Dask arrays that `with_column` added.
    """

    chunks: list[Chunk]
    file_schema: dict[str, pl.DataType]
    temporary_directory: Path
    source: SourceInfo = SourceInfo()  # noqa: RUF009  # It is immutable, and overrides the abstract property.
    appended_columns: dict[str, da.Array] = field(default_factory=dict)
    _sketch_cache: dict[str, ColumnSketch] = field(default_factory=dict, repr=False)

    @classmethod
    def from_files(
        cls,
        file_set: FileSet,
        options: ReadOptions,
        temporary_directory: Path,
        csv_chunk_characters: int = CSV_CHUNK_CHARACTERS,
    ) -> Self:
        """Split the files into chunks, in parallel."""
        split = partial(
            split_file, options=options, cache_directory=temporary_directory, csv_chunk_characters=csv_chunk_characters
        )
        schema, chunks = unify_schemas(list(chain.from_iterable(map_partitions(split, file_set.files).compute())))
        if not chunks:
            raise EmptyTableError(f"There are no rows in {file_set.name}.")
        return cls(chunks, schema, temporary_directory, _merge_source_info(file_set, chunks))

    @property
    def schema(self) -> Mapping[str, pl.DataType]:
        dtypes = {name: pl.Series(np.empty(0, array.dtype)).dtype for name, array in self.appended_columns.items()}
        return self.file_schema | dtypes

    @property
    def chunk_lengths(self) -> tuple[int, ...]:
        return tuple(len(chunk.row_range) for chunk in self.chunks)

    @property
    def n_rows(self) -> int:
        return sum(self.chunk_lengths)

    def get_column(self, name: str, missing_tokens: Sequence[str] = ()) -> SketchedColumn:
        """Return the statistics of one column. The first call for a column scans it in every chunk."""
        name = self.resolve_column(name)
        if name not in self._sketch_cache:
            logger.info("Scanning %s", quote_value(name))
            sketch_chunk = partial(_sketch_chunk, schema=self.select_schema([name]))
            self._sketch_cache[name] = map_partitions(sketch_chunk, self.chunks).reduce(ColumnSketch.from_sketches)
        return SketchedColumn(name, self._sketch_cache[name], partial(self._search_rows, name), missing_tokens)

    def select_schema(self, names: Iterable[str]) -> dict[str, pl.DataType]:
        """Return the dtypes of `names`, and raise a ValueError if a file lacks one of these columns."""
        schema = {name: self.file_schema[name] for name in map(self.resolve_column, names)}
        for name in schema:
            if incomplete_chunk := next((chunk for chunk in self.chunks if name not in chunk.local_names), None):
                complete_chunk = next(chunk for chunk in self.chunks if name in chunk.local_names)
                raise ValueError(
                    Message(
                        t"There is no column {quote_value(name)} in {incomplete_chunk.source.name}, although "
                        t"{complete_chunk.source.name} has it. Exclude the file with a pattern, or add the column to "
                        t"{Parameter('ignore')}."
                    )
                )
        return schema

    def with_column(self, name: str, values: BackendLabels) -> Self:
        return replace(self, appended_columns=self.appended_columns | {name: da.asarray(values)})

    def iter_frames(self) -> Iterator[pl.DataFrame]:
        graphs = {
            name: PartitionGraph.from_collection(array).repartition_arrays(array.chunks[0], self.chunk_lengths)
            for name, array in self.appended_columns.items()
        }
        for chunk_indices in batched(range(len(self.chunks)), _CHUNKS_PER_FETCH, strict=False):
            fetched = {name: graph.select_partitions(chunk_indices).compute() for name, graph in graphs.items()}
            for offset, chunk_index in enumerate(chunk_indices):
                logger.info("%d%%", 100 * chunk_index // len(self.chunks))
                frame = self.chunks[chunk_index].load_frame(self.file_schema)
                yield frame.hstack([pl.Series(name, arrays[offset]) for name, arrays in fetched.items()])

    def write_parquet(self, path: Path) -> None:
        """Write one chunk at a time, with PyArrow because Polars cannot append to a file."""
        schema = pl.DataFrame(schema=self.schema).to_arrow().schema
        with parquet.ParquetWriter(path, schema, compression="zstd") as writer:
            for frame in self.iter_frames():
                writer.write_table(frame.to_arrow())

    def _search_rows(self, name: str, values: pl.Series) -> tuple[str, object]:
        """Return the location and value of the first row in which column `name` has one of `values`."""
        schema = self.select_schema([name])
        for chunk in self.chunks:
            series = normalize_dtype(chunk.load_frame(schema).to_series())
            if (row_indices := series.is_in(values.implode(), nulls_equal=True).arg_true()).len():
                return chunk.locate_row(row_indices[0]), series[row_indices[0]]
        raise ValueError(f"The files in {self.source.name} changed while they were being read.")


def _merge_source_info(file_set: FileSet, chunks: Sequence[Chunk]) -> SourceInfo:
    sources = [chunk.source for chunk in chunks]
    notes = [f"Read {format_count(len(file_set.files), 'file')}."]
    if file_set.skipped_names:
        skipped_names = quote_values(file_set.skipped_names)
        notes.append(f"Skipped files that start with _ or are not CSV, TSV or Parquet: {skipped_names}.")
    notes += list(dict.fromkeys(note for source in sources for note in source.notes))[:_MAX_FILE_NOTES]
    # If any file has another separator than the comma, a decimal point cannot be assumed.
    separator = next((source.separator for source in sources if source.separator != ","), ",")
    encodings = {source.encoding for source in sources}
    return SourceInfo(file_set.name, separator, encodings.pop() if len(encodings) == 1 else "utf_8", tuple(notes))


def _sketch_chunk(chunk: Chunk, schema: dict[str, pl.DataType]) -> ColumnSketch:
    return ColumnSketch.from_series(chunk.load_frame(schema).to_series())
