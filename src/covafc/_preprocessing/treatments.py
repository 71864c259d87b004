"""Descriptions of how each column was used. The texts appear in `Segmenter.treatments_` and in saved models."""

from enum import StrEnum
from typing import NamedTuple

from covafc._preprocessing.attribute_encoders import AttributeEncoder, BinEncoder
from covafc._preprocessing.feature_encoders import (
    MIN_LEVEL_FRACTION,
    MIN_LEVEL_ROWS,
    CategoricalEncoder,
    FeatureEncoder,
    NumericEncoder,
)
from covafc._table.column import ColumnStatistics
from covafc._table.type_inference import ColumnType
from covafc._utils.formatting import format_count


class ColumnRole(StrEnum):
    """The use of a column. The members are in display order."""

    LABELS = "labels"
    SENSITIVE = "sensitive"
    WEIGHTS = "weights"
    NUMBER = "number"
    DATE = "date"
    CATEGORY = "category"
    EXCLUDED = "left out"


class Treatment(NamedTuple):
    """The role of a column, with a `detail` that is for display only."""

    role: ColumnRole
    detail: str = ""

    def with_feature_role(self, feature_role: ColumnRole) -> Treatment:
        """Record that a sensitive or weight column is a feature too."""
        return Treatment(self.role, f"{self.detail}; also a feature ({feature_role})")


def describe_attribute(encoder: AttributeEncoder) -> Treatment:
    """Return the treatment of a sensitive column."""
    if isinstance(encoder, BinEncoder):
        return Treatment(ColumnRole.SENSITIVE, "cut at " + ", ".join(encoder.edge_labels))
    return Treatment(ColumnRole.SENSITIVE, format_count(len(encoder.display_values), "level"))


def describe_feature(column: ColumnStatistics, column_type: ColumnType, encoder: FeatureEncoder | None) -> Treatment:
    """Return the treatment of a candidate feature. `encoder` is None if the column was excluded."""
    match encoder:
        case NumericEncoder():
            n_missing = column.count_rows(~column.is_present)
            detail = f"{n_missing:,} missing, set to the median" if n_missing else ""
            return Treatment(ColumnRole(encoder.numeric_type), detail)
        case CategoricalEncoder():
            n_rare = len(column.levels) - len(encoder.level_keys)
            suffix = f", and {n_rare:,} rare pooled" if n_rare else ""
            return Treatment(ColumnRole.CATEGORY, format_count(len(encoder.level_keys), "level") + suffix)
        case None:
            return Treatment(ColumnRole.EXCLUDED, _describe_exclusion(column, column_type))


def _describe_exclusion(column: ColumnStatistics, column_type: ColumnType) -> str:
    match column_type:
        case "id":
            return "an id"
        case "text":
            return "free text"
        case "empty":
            return "empty"
        case "category" if len(column.levels) > 1:
            return f"all levels are rare (under {MIN_LEVEL_ROWS} rows or {MIN_LEVEL_FRACTION:.0%})"
        case _:
            return "constant"
