"""File formats by suffix."""

from pathlib import Path

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix, ignoring a final ".gz".

    >>> get_format_suffix(Path("people.CSV.gz"))
    '.csv'
    """
    return (Path(path.stem) if is_gzipped(path) else path).suffix.lower()
