"""Preprocessing of a table that already contains cluster labels, for an audit."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from covafc._estimators.problem import MAX_CLUSTERS
from covafc._preprocessing.data import InMemoryData
from covafc._preprocessing.fit import fit_attribute_encoders, fit_preprocessor
from covafc._preprocessing.options import ColumnOptions
from covafc._preprocessing.preprocessor import Preprocessor
from covafc._preprocessing.selection import resolve_columns
from covafc._preprocessing.treatments import ColumnRole, Treatment
from covafc._table.column import Column
from covafc._table.table import Table
from covafc._table.type_inference import MAX_LOW_CARDINALITY_LEVELS
from covafc._utils.formatting import quote_value
from covafc._utils.messages import Message, Parameter


@dataclass(frozen=True, eq=False)
class LabeledTable:
    """Labels with their sensitive attributes and weights.

    Only explicitly selected features are read, so that an invalid value in an unrelated column cannot fail an audit.
    """

    preprocessor: Preprocessor
    data: InMemoryData
    labels: pl.Series

    @classmethod
    def from_table(cls, table: Table, label_column: str, options: ColumnOptions) -> Self:
        """Read the labels in `label_column`, and the columns that `options` names."""
        column = table.get_column(label_column, options.missing_tokens)
        sensitive_columns = resolve_columns(table, options.sensitive)
        weight_columns = resolve_columns(table, options.weights)
        if column.name in sensitive_columns + weight_columns:
            raise ValueError(
                f"The column {quote_value(column.name)} contains the labels, so it can have no other role."
            )
        treatments = dict.fromkeys(sensitive_columns, Treatment(ColumnRole.SENSITIVE))
        treatments |= dict.fromkeys(weight_columns, Treatment(ColumnRole.WEIGHTS))

        if options.features:
            preprocessor = fit_preprocessor(table, options)
            used_columns = {*treatments, *resolve_columns(table, options.features)}
            treatments |= {name: value for name, value in preprocessor.treatments.items() if name in used_columns}
        else:
            preprocessor = Preprocessor(
                feature_encoders=[],
                attribute_encoders=fit_attribute_encoders(table, options),
                weight_column=weight_columns[0] if weight_columns else None,
                missing_tokens=options.missing_tokens,
                parse_options=options.parse_options,
                treatments={},
            )
        preprocessor = replace(preprocessor, treatments=treatments | {column.name: Treatment(ColumnRole.LABELS)})
        data = preprocessor.transform(table, options.parse_options)
        data.check_attributes_present()
        return cls(preprocessor, data, _parse_labels(column))


def _parse_labels(column: Column) -> pl.Series:
    """Return the level of each row. Integer labels become integers, so that they sort numerically."""
    levels = column.levels.drop_nulls("key")
    if levels.is_empty():
        raise ValueError(f"The label column {quote_value(column.name)} is empty.")
    if len(levels) > min(max(MAX_LOW_CARDINALITY_LEVELS, column.n_rows / 2), MAX_CLUSTERS):
        raise ValueError(
            Message(
                t"The column {quote_value(column.name)} has {len(levels):,} distinct values in {column.n_rows:,} "
                t"rows, too many to be clusters. Set {Parameter('labels')} to the column of cluster labels."
            )
        )
    names = levels["display_value"]
    integers = names.cast(pl.Int64, strict=False)
    labels = integers if integers.cast(pl.String).equals(names) else names.cast(pl.Enum(names))
    return column.level_keys.replace_strict(levels["key"], labels, default=None).gather(column.codes)
