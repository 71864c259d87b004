"""Encoders of one sensitive column as levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl

from covafc._table.column import Column, ColumnStatistics
from covafc._table.parse_options import ParseOptions
from covafc._table.type_inference import MAX_LOW_CARDINALITY_LEVELS, infer_column_type
from covafc._utils.formatting import quote_value
from covafc._utils.messages import Message, Parameter

type AttributeEncoder = LevelEncoder | BinEncoder


@dataclass(frozen=True)
class LevelEncoder:
    """Maps each level key to its display value in the training data, so that variants in later tables match it."""

    column_name: str
    display_values: dict[str, str]
    displays_new_keys: bool = False  # Display an unseen level as its key, not as its most frequent variant.

    @classmethod
    def fit(cls, column: ColumnStatistics, *, is_categorical: bool) -> Self:
        """Fit to `column`. Unless `is_categorical`, high-cardinality numbers and identifiers raise a ValueError."""
        encoder = cls(column.name, {}).with_new_levels(column)
        n_levels = len(encoder.display_values)
        if not n_levels:
            raise ValueError(describe_empty_attribute(column.name))
        if is_categorical or n_levels <= MAX_LOW_CARDINALITY_LEVELS:
            return encoder
        if (column_type := infer_column_type(column)) != "category":
            hint = _suggest_bins(column) if column_type == "number" else ""
            raise ValueError(
                Message(
                    t"The sensitive column {quote_value(column.name)} has {n_levels:,} distinct values, too many to "
                    t"be groups.{hint} If each value is a group, add the column to {Parameter('categorical')}."
                )
            )
        return encoder

    def with_new_levels(self, column: ColumnStatistics) -> Self:
        """Return a copy with the unseen levels of `column` appended."""
        keys = column.level_keys.to_list()
        new_values = {key: key for key in keys if key is not None and key not in self.display_values}
        if not new_values:
            return self
        if not self.displays_new_keys:
            new_values = {key: value for key, value, _ in column.levels.iter_rows() if key in new_values}
        return replace(self, display_values=self.display_values | new_values)

    def transform(self, column: Column, parse_options: ParseOptions) -> pl.Series:
        """Return the level of each row as an Enum. Levels are matched as text, so `parse_options` has no effect."""
        encoder = self.with_new_levels(column)
        levels = [encoder.display_values.get(key) for key in column.level_keys.to_list()]
        return column.expand_to_rows(pl.Series(self.column_name, levels).cast(encoder._dtype))

    @cached_property
    def _dtype(self) -> pl.Enum:
        return pl.Enum(self.display_values.values())


@dataclass(frozen=True)
class BinEncoder:
    """Discretizes a numeric column. Each of the `edges` belongs to the bin above it."""

    column_name: str
    edges: list[float]

    @classmethod
    def from_edges(cls, column_name: str, edges: Sequence[float]) -> Self:
        """Validate the user's edges and create the encoder."""
        if not (len(edges) and np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            raise ValueError(
                Message(
                    t"{Parameter('bins')} of {quote_value(column_name)} must be finite and strictly increasing, "
                    t"got {list(edges)}."
                )
            )
        return cls(column_name, [float(edge) for edge in edges])

    @property
    def edge_labels(self) -> list[str]:
        return [f"{edge:.15g}" for edge in self.edges]

    def transform(self, column: Column, parse_options: ParseOptions) -> pl.Series:
        """Return the bin of each row as an Enum, with null for missing values."""
        edges = self.edge_labels
        inner_names = [f"{lower} to under {upper}" for lower, upper in pairwise(edges)]
        bin_names = [f"under {edges[0]}", *inner_names, f"{edges[-1]} and over"]
        values = parse_options.parse_column(column, "number")
        bin_indices = np.where(np.isnan(values), len(bin_names), np.digitize(values, self.edges))
        return pl.Series(self.column_name, [*bin_names, None], pl.Enum(bin_names)).gather(bin_indices[column.codes])


def describe_empty_attribute(column_name: str) -> str:
    return (
        f"The sensitive column {quote_value(column_name)} is empty: its value is missing in every row, so its groups "
        "cannot be checked. Fill in the column."
    )


def _suggest_bins(column: ColumnStatistics) -> Message:
    """Return a hint that proposes the quartiles of `column` as bin edges."""
    values = next(iter(column.parse_values("number").values()))
    quartiles = np.nanquantile(values, [0.25, 0.5, 0.75], weights=column.counts, method="inverted_cdf")
    edges = ",".join(f"{edge:g}" for edge in np.unique(quartiles))
    return Message(t" Discretize it with {Parameter('bins')}, such as {column.name}={edges}.")
