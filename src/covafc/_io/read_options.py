"""Options of the file readers."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to locate and decode the table in a file.

    Attributes
    ----------
    expected_columns : sequence of str
        Column names that the user referred to. They guide the detection of the header, separator and sheet.
    names : sequence of str or None
        The column names of a file without a header.
    skip_footer : int or None
        The number of final rows to drop. If None, a last row that looks like a total raises an error.
    separator, encoding, sheet : str or None
        Detected if None.
    """

    expected_columns: Sequence[str] = ()
    names: Sequence[str] | None = None
    skip_footer: int | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
