"""Division of files into chunks that any worker can load. CSV is parsed once and cached as Parquet."""

import gzip
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import polars as pl
import pyarrow as pa
from pyarrow import parquet

from covafc._io.csv import read_csv_batches
from covafc._io.discovery import DataFile
from covafc._io.formats import PARQUET_SUFFIXES, get_format_suffix, is_gzipped
from covafc._io.header_detection import EmptyTableError
from covafc._io.read_options import ReadOptions
from covafc._io.readers import check_parquet_options, locate_parquet_row, wrap_read_errors
from covafc._out_of_core.scheduler import make_unique_path
from covafc._table.table import FRAME_SLICE_ROWS, SourceInfo, Table

CSV_CHUNK_CHARACTERS = 1 << 24
PARQUET_CHUNK_CELLS = 4_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Chunk:
    """A range of rows in a Parquet file.

    Attributes
    ----------
    path : Path
        The input file, or the cached copy of a batch of CSV rows.
    row_range : range
        The rows of `path` that belong to the chunk.
    stored_schema : dict
        The columns in `path`.
    partition_values : dict
        The constant columns from Hive partitioning.
    source : SourceInfo
        The input file's metadata.
    locate_row : callable
        Maps a row index in the chunk to its location in the input file.
    local_names : dict of str to str
        Maps each column name in the unified schema to its name in this chunk.
    """

    path: Path
    row_range: range
    stored_schema: dict[str, pl.DataType]
    partition_values: dict[str, str | None]
    source: SourceInfo
    locate_row: Callable[[int], str]
    local_names: dict[str, str] = field(default_factory=dict)

    @property
    def schema(self) -> dict[str, pl.DataType]:
        partition_schema = {name: pl.String() for name in self.partition_values if name not in self.stored_schema}
        return self.stored_schema | partition_schema

    def load_frame(self, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
        """Load a subset of the unified schema. A column that this chunk lacks is null."""
        local_names = {name: self.local_names.get(name) for name in schema}
        # Select by index, since Polars treats a name such as ^a$ as a regular expression.
        indices = [index for index, name in enumerate(self.stored_schema) if name in local_names.values()]
        n_rows = len(self.row_range)
        with wrap_read_errors(self.source.name):
            stored = _scan_parquet(self.path).slice(self.row_range.start, n_rows).select(pl.nth(indices)).collect()

        def get_series(local_name: str | None) -> pl.Series:
            if local_name in self.stored_schema:
                return stored[local_name].alias("")
            return pl.repeat(self.partition_values.get(local_name) if local_name else None, n_rows, eager=True)

        return pl.DataFrame({name: get_series(local_names[name]).cast(dtype) for name, dtype in schema.items()})


def split_file(file: DataFile, options: ReadOptions, cache_directory: Path, csv_chunk_characters: int) -> list[Chunk]:
    """Split a Parquet or CSV file into chunks. A file without rows has none."""
    if get_format_suffix(file.path) in PARQUET_SUFFIXES:
        check_parquet_options(file.name, options)
        return list(_split_parquet(file))
    return list(_split_csv(file, options, cache_directory, csv_chunk_characters))


def _split_csv(file: DataFile, options: ReadOptions, cache_directory: Path, n_characters: int) -> Iterator[Chunk]:
    read_batches = partial(_read_csv_file, file, options, n_characters)
    for batch_index, table in enumerate(read_batches()):
        cache_path = make_unique_path(cache_directory, ".parquet")
        try:
            table.frame.write_parquet(cache_path, compression="lz4", statistics=False)
        except pl.exceptions.ComputeError as error:  # Polars reports a full disk with this type.
            raise OSError(None, str(error), str(cache_directory)) from error
        yield Chunk(
            path=cache_path,
            row_range=range(table.n_rows),
            stored_schema=dict(table.schema),
            partition_values=file.partition_values,
            source=table.source,
            locate_row=partial(_locate_csv_row, read_batches, batch_index),
        )


def _read_csv_file(file: DataFile, options: ReadOptions, n_characters: int) -> Iterator[Table]:
    with (
        wrap_read_errors(file.name),
        suppress(EmptyTableError),
        gzip.open(file.path) if is_gzipped(file.path) else file.path.open("rb") as binary_file,
    ):
        yield from read_csv_batches(binary_file, file.name, options, n_characters)


def _locate_csv_row(read_batches: Callable[[], Iterator[Table]], batch_index: int, row_index: int) -> str:
    """Reread the file to find a line number. Only error messages need one, so line numbers are not stored."""
    return next(islice(read_batches(), batch_index, None)).locate_row(row_index)


def _split_parquet(file: DataFile) -> Iterator[Chunk]:
    with wrap_read_errors(file.name):
        schema = dict(_scan_parquet(file.path).collect_schema())
    try:
        metadata = parquet.read_metadata(file.path)
    except pa.ArrowException as error:
        raise ValueError(f"{file.name} cannot be read as Parquet: {error}") from error
    target_rows = min(FRAME_SLICE_ROWS, PARQUET_CHUNK_CELLS // max(len(schema), 1))
    for start, stop in pairwise(_compute_chunk_boundaries(metadata, target_rows)):
        yield Chunk(
            path=file.path,
            row_range=range(start, stop),
            stored_schema=schema,
            partition_values=file.partition_values,
            source=SourceInfo(file.name),
            locate_row=partial(locate_parquet_row, file.name, offset=start),
        )


def _compute_chunk_boundaries(metadata: parquet.FileMetaData, target_rows: int) -> list[int]:
    """Merge small row groups and split large ones, so that each chunk has about `target_rows` rows."""
    boundaries, stop = [0], 0
    for group_index in range(metadata.num_row_groups):
        start, stop = boundaries[-1], stop + metadata.row_group(group_index).num_rows
        n_rows = stop - start
        if n_rows >= target_rows * 3 // 4 or (stop == metadata.num_rows and n_rows):
            n_chunks = max(round(n_rows / target_rows), 1)
            boundaries += [start + n_rows * (index + 1) // n_chunks for index in range(n_chunks)]
    return boundaries


def _scan_parquet(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)
