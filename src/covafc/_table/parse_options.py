"""Selection of the decimal mark and the date order for ambiguous text."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from covafc._table.column import ColumnStatistics, NumericType
from covafc._table.parsing import ParsedValues
from covafc._utils.messages import Message, Parameter
from covafc._utils.typing import FloatArray

type NumericColumn = tuple[ColumnStatistics, NumericType]


@dataclass(frozen=True)
class ParseOptions:
    """The formats for ambiguous values such as 1.234 and 01/02/2024. None means unknown.

    ``first | second`` takes each format from `first` if it is known there, and otherwise from `second`.
    If `is_fixed`, no format is inferred from a column, so the value of a cell does not depend on the other rows.
    """

    decimal: str | None = None
    date_order: str | None = None
    is_fixed: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(Message(t"{Parameter('decimal')} must be '.' or ',', got {self.decimal!r}."))
        if self.date_order not in (None, "dmy", "mdy"):
            raise ValueError(Message(t"{Parameter('date_order')} must be 'dmy' or 'mdy', got {self.date_order!r}."))

    @classmethod
    def infer_from_columns(cls, columns: Iterable[NumericColumn]) -> Self:
        """Infer each format on which all unambiguous columns agree."""
        formats: dict[NumericType, set[str]] = {"number": set(), "date": set()}
        for column, numeric_type in columns:
            if column_format := _infer_format(column.parse_values(numeric_type)):
                formats[numeric_type].add(column_format)
        decimal, date_order = (candidates.pop() if len(candidates) == 1 else None for candidates in formats.values())
        return cls(decimal, date_order)

    @classmethod
    def infer_from_separator(cls, separator: str | None) -> Self:
        """Assume a decimal point, except in CSV files whose separator leaves the comma free as a decimal mark."""
        return cls(decimal="." if separator in (",", None) else None)

    @classmethod
    def infer_if_scale_invariant(cls, columns: Iterable[NumericColumn]) -> Self:
        """Assume a decimal point if a comma would only rescale entire columns by 1000, which standardizing undoes."""
        is_rescaled = []
        for column, numeric_type in columns:
            if numeric_type == "number" and len(parsed := column.parse_values("number")) > 1:
                differs = (parsed["."] != parsed[","])[column.is_present]
                if differs.any():
                    is_rescaled.append(differs.all())
        return cls(decimal="." if is_rescaled and all(is_rescaled) else None)

    def __or__(self, defaults: ParseOptions) -> ParseOptions:
        return ParseOptions(
            self.decimal or defaults.decimal, self.date_order or defaults.date_order, self.is_fixed or defaults.is_fixed
        )

    def select_format(self, column: ColumnStatistics, numeric_type: NumericType) -> str | None:
        """Return the format that the values of `column` determine, or else the format in these options."""
        default_format = self.decimal if numeric_type == "number" else self.date_order
        return default_format if self.is_fixed else _infer_format(column.parse_values(numeric_type)) or default_format

    def parse_column(self, column: ColumnStatistics, numeric_type: NumericType, *, hint: str = "") -> FloatArray:
        """Return `column.values` as numbers or days, with NaN for missing values.

        Raises a ValueError for an ambiguous value, and one that ends in `hint` for an invalid value.
        """
        parsed, column_format = column.parse_values(numeric_type), self.select_format(column, numeric_type)
        values, *alternatives = [parsed[column_format]] if column_format in parsed else parsed.values()
        name, choices = ("decimal", "'.' or ','") if numeric_type == "number" else ("date_order", "'dmy' or 'mdy'")
        if self.is_fixed and alternatives:  # Each value takes the only format in which it is valid.
            values, alternatives = np.fmin(values, alternatives[0]), [np.fmax(values, alternatives[0])]
        if (is_invalid := column.is_present & np.isnan(values)).any():
            if self.is_fixed and column_format:
                hint = Message(t" A stream infers no format: it used {Parameter(name, column_format)}.{hint}")
            raise ValueError(
                Message(
                    t"{column.describe_first(is_invalid)} is not a {numeric_type} in the column's format "
                    t"({column.count_rows(is_invalid):,} of {column.n_rows:,} cells). Correct it, or add it to "
                    t"{Parameter('missing')} if it denotes a missing value.{hint}"
                )
            )
        if alternatives and (is_ambiguous := column.is_present & (values != alternatives[0])).any():
            raise ValueError(
                Message(
                    t"{column.describe_first(is_ambiguous)} is an ambiguous {numeric_type}. "
                    t"Set {Parameter(name)} to {choices}."
                )
            )
        return values


def _infer_format(parsed: ParsedValues) -> str | None:
    """Return the format that parses the most values, or None in a tie."""
    n_invalid = {value_format: int(np.isnan(values).sum()) for value_format, values in parsed.items()}
    return min(n_invalid, key=n_invalid.__getitem__) if len(set(n_invalid.values())) > 1 else None
