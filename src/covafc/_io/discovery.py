"""Expansion of a directory or a glob pattern into an ordered list of data files."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from covafc._io.formats import EXCEL_SUFFIXES, PARQUET_SUFFIXES, get_format_suffix, is_gzipped
from covafc._utils.formatting import quote_value, quote_values

_DATA_SUFFIXES = (*PARQUET_SUFFIXES, ".csv", ".tsv")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataFile:
    """One input file.

    Attributes
    ----------
    path : Path
        The absolute path.
    name : str
        The path relative to the searched directory, for messages.
    partition_values : dict
        The constant columns of Hive partitioning, such as ``{"state": "CA"}`` for state=CA/part.parquet.
    """

    path: Path
    name: str
    partition_values: dict[str, str | None]


@dataclass(frozen=True)
class FileSet:
    """The data files of a directory or pattern called `name`, and the names of the files that were skipped."""

    name: str
    files: list[DataFile]
    skipped_names: list[str]

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]


def is_directory_or_pattern(source: Path) -> bool:
    """Return whether `source` can denote several files. An existing file such as a[1].csv is not a pattern."""
    return source.is_dir() or (not source.exists() and glob.escape(str(source)) != str(source))


def find_files(source: Path) -> FileSet:
    """Find the data files under a directory, or the matches of a pattern, in natural order (part.2, part.10)."""
    root, pattern = _split_pattern(source)
    # Unlike `Path.glob`, `glob.glob` skips hidden files and follows symbolic links.
    matches = map(Path, glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
    all_paths = sorted((path for path in matches if not (root / path).is_dir()), key=_get_natural_sort_key)
    data_paths = [
        path
        for path in all_paths
        if not _is_metadata_file(path, pattern) and (not source.is_dir() or get_format_suffix(path) in _DATA_SUFFIXES)
    ]
    _check_formats(data_paths, source)
    files = [DataFile(root / path, path.as_posix(), _parse_partition_values(path)) for path in data_paths]
    return FileSet(str(source), files, sorted(map(str, set(all_paths).difference(data_paths))))


def is_matched_by(path: Path, source: Path) -> bool:
    """Return whether a file at `path` would be part of the directory or pattern `source`."""
    root, pattern = _split_pattern(source)
    path = path.resolve()
    return path.is_relative_to(root) and path.relative_to(root).full_match(pattern)


def _check_formats(paths: list[Path], source: Path) -> None:
    """Raise a ValueError unless `paths` are all CSV or all uncompressed Parquet files."""
    if not paths:
        raise ValueError(f"There is no CSV, TSV or Parquet file at {quote_value(source)}.")
    examples = {get_format_suffix(path) in PARQUET_SUFFIXES: path for path in paths}
    if len(examples) > 1:
        raise ValueError(
            f"{quote_value(source)} contains both text and Parquet files ({quote_values(list(examples.values()))}). "
            "Select one format with a quoted pattern, such as 'data/*.parquet'."
        )
    for path in paths:
        suffix = get_format_suffix(path)
        if suffix in EXCEL_SUFFIXES or (suffix in PARQUET_SUFFIXES and is_gzipped(path)):
            raise ValueError(f"{quote_value(path)} cannot be read in chunks. Convert it to .csv or .parquet.")


def _split_pattern(source: Path) -> tuple[Path, str]:
    """Return the deepest existing directory of `source`, and the glob pattern relative to it."""
    root = next(path for path in (source, *source.parents) if path.is_dir() or not path.name)
    if source.is_dir():
        return root.resolve(), "**/*"
    remainder = source.relative_to(root).as_posix()
    return root.resolve(), glob.escape(remainder) if source.exists() else remainder


def _is_metadata_file(path: Path, pattern: str) -> bool:
    """Return whether `path` is Spark or Dask metadata, such as _SUCCESS, that `pattern` does not select explicitly."""
    return "/_" not in f"/{pattern}" and any(part.startswith("_") and "=" not in part for part in path.parts)


def _parse_partition_values(relative_path: Path) -> dict[str, str | None]:
    pairs = (directory.split("=", 1) for directory in relative_path.parts[:-1] if "=" in directory)
    return {unquote(name): None if value == _HIVE_NULL else unquote(value) for name, value in pairs}


def _get_natural_sort_key(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.as_posix()))]
