"""The fitted transformation from a table to features, sensitive attributes and sample weights."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Self

import numpy as np
import polars as pl

from covafc._inspection.features import FeatureColumn
from covafc._preprocessing.attribute_encoders import AttributeEncoder, BinEncoder, LevelEncoder
from covafc._preprocessing.data import Adjustments, InMemoryData, PreprocessedData
from covafc._preprocessing.feature_encoders import FeatureEncoder, NumericEncoder
from covafc._preprocessing.treatments import Treatment
from covafc._table.column import Column, ColumnStatistics, NumericType
from covafc._table.parse_options import ParseOptions
from covafc._table.table import Table, TableSource
from covafc._utils.typing import FloatArray


@dataclass(frozen=True, kw_only=True)
class Preprocessor:
    """The fitted encoders of a table. A row depends on the others only by what `without_inference` disables.

    Attributes
    ----------
    feature_encoders, attribute_encoders : list
        The encoders, in the order of the output columns.
    weight_column : str or None
        The column of sample weights.
    missing_tokens : list of str
        The user's additional texts for a missing value.
    parse_options : ParseOptions
        The formats of the training table, for tables whose own values are ambiguous.
    treatments : dict of str to Treatment
        The role of each column of the training table.
    """

    feature_encoders: list[FeatureEncoder]
    attribute_encoders: list[AttributeEncoder]
    weight_column: str | None
    missing_tokens: list[str]
    parse_options: ParseOptions
    treatments: dict[str, Treatment]

    @property
    def feature_names(self) -> list[str]:
        return [name for encoder in self.feature_encoders for name in encoder.feature_names]

    @property
    def required_columns(self) -> list[str]:
        """The columns that `transform` needs. The weight column is optional."""
        encoders: list[AttributeEncoder | FeatureEncoder] = [*self.attribute_encoders, *self.feature_encoders]
        return list(dict.fromkeys(encoder.column_name for encoder in encoders))

    def with_new_levels(self, get_column: Callable[[str], ColumnStatistics]) -> Self:
        """Return a copy that also knows the levels of the sensitive columns that `get_column` returns by name."""
        attribute_encoders = [
            encoder.with_new_levels(get_column(encoder.column_name)) if isinstance(encoder, LevelEncoder) else encoder
            for encoder in self.attribute_encoders
        ]
        return replace(self, attribute_encoders=attribute_encoders)

    def without_inference(self) -> Self:
        """Return a copy that infers no format and no display value from a table, as the batches of a stream require."""
        attribute_encoders = [
            replace(encoder, displays_new_keys=True) if isinstance(encoder, LevelEncoder) else encoder
            for encoder in self.attribute_encoders
        ]
        parse_options = replace(self.parse_options, is_fixed=True)
        return replace(self, attribute_encoders=attribute_encoders, parse_options=parse_options)

    def list_numeric_columns(self, table: TableSource) -> list[tuple[str, NumericType]]:
        """Return the name and type of each column of `table` that is read as numbers or dates."""
        columns: list[tuple[str, NumericType]] = []
        for encoder in (*self.feature_encoders, *self.attribute_encoders):
            if isinstance(encoder, NumericEncoder):
                columns.append((encoder.column_name, encoder.numeric_type))
            elif isinstance(encoder, BinEncoder):
                columns.append((encoder.column_name, "number"))
        if weight_column := self._find_weight_column(table):
            columns.append((weight_column, "number"))
        return columns

    def resolve_parse_options(self, table: TableSource, overrides: ParseOptions | None) -> ParseOptions:
        """Take each format from `overrides`, the text of `table`, the training table or the separator, in order."""
        inferred = ParseOptions.infer_from_columns(
            (table.get_column(name, self.missing_tokens), numeric_type)
            for name, numeric_type in self.list_numeric_columns(table)
            if not self.parse_options.is_fixed and table.is_text_column(name)
        )
        defaults = ParseOptions.infer_from_separator(table.source.separator)
        return (overrides or ParseOptions()) | inferred | self.parse_options | defaults

    def transform(self, table: Table, overrides: ParseOptions | None = None) -> InMemoryData:
        """Encode a table, whose columns may be in any order. Without the weight column, the weights are None."""
        columns = {name: table.get_column(name, self.missing_tokens) for name in self.required_columns}
        parse_options = self.resolve_parse_options(table, overrides)
        features, adjustments = self._encode_features(columns, table.n_rows, parse_options)
        levels = [encoder.transform(columns[encoder.column_name], parse_options) for encoder in self.attribute_encoders]
        n_missing_levels = Counter({series.name: series.null_count() for series in levels})
        adjustments = replace(adjustments, n_missing_levels=+n_missing_levels)
        weights = None
        if weight_column := self._find_weight_column(table):
            weights = _parse_weights(table.get_column(weight_column, self.missing_tokens), parse_options)
        return InMemoryData(features, pl.DataFrame(levels) if levels else None, weights, adjustments)

    def inverse_transform(self, features: FloatArray) -> pl.DataFrame:
        """Convert rows of features, such as centers, to the original units and to proportions of levels."""
        columns: dict[str, pl.Series] = {}
        for encoder, feature_slice in self._iter_feature_slices():
            columns |= encoder.inverse_transform(features[:, feature_slice])
        return pl.DataFrame(columns)

    def read_variables(self, table: Table, overrides: ParseOptions | None = None) -> list[FeatureColumn]:
        """Return the feature columns in their original units, without imputation or clipping."""
        parse_options = self.resolve_parse_options(table, overrides)
        variables = []
        for encoder in self.feature_encoders:
            column = table.get_column(encoder.column_name, self.missing_tokens)
            if isinstance(encoder, NumericEncoder):
                values = parse_options.parse_column(column, encoder.numeric_type)
                variables.append(FeatureColumn(encoder.column_name, encoder.numeric_type, values[column.codes]))
            else:
                level_indices = encoder.find_level_indices(column).astype(np.int32)[column.codes]
                variables.append(FeatureColumn(encoder.column_name, "category", level_indices, encoder.level_names))
        return variables

    def _find_weight_column(self, table: TableSource) -> str | None:
        return self.weight_column if self.weight_column and table.match_columns(self.weight_column) else None

    def _iter_feature_slices(self) -> Iterator[tuple[FeatureEncoder, slice]]:
        """Yield each encoder with its columns in the feature matrix."""
        start = 0
        for encoder in self.feature_encoders:
            stop = start + len(encoder.feature_names)
            yield encoder, slice(start, stop)
            start = stop

    def _encode_features(
        self, columns: dict[str, Column], n_rows: int, parse_options: ParseOptions
    ) -> tuple[FloatArray, Adjustments]:
        """Encode the distinct values of each column, and gather the results by row."""
        # float32 suffices for standardized values, but not for unscaled ones such as timestamps.
        is_unscaled = any(isinstance(item, NumericEncoder) and item.is_unscaled for item in self.feature_encoders)
        features = np.empty((n_rows, len(self.feature_names)), np.float64 if is_unscaled else np.float32, order="F")
        n_imputed, n_unknown, n_clipped = Counter[str](), Counter[str](), Counter[str]()
        for encoder, feature_slice in self._iter_feature_slices():
            name = encoder.column_name
            column = columns[name]
            if isinstance(encoder, NumericEncoder):
                values = parse_options.parse_column(column, encoder.numeric_type)
                lookup_table, row_codes = encoder.transform(values), column.codes
                n_imputed[name] = column.count_rows(np.isnan(values))
                n_clipped[name] = column.count_rows(np.abs(lookup_table[:, 0]) == encoder.clip_limit)
            else:
                level_indices = encoder.find_level_indices(column)
                lookup_table, row_codes = encoder.build_indicators(), level_indices[column.codes]
                n_unknown[name] = column.count_rows(level_indices == encoder.unknown_index)
            # With the default mode="raise", `take` would write to a buffer and copy it to `out`.
            lookup_table.T.astype(features.dtype).take(row_codes, axis=1, out=features[:, feature_slice].T, mode="clip")
        return features, Adjustments(+n_imputed, +n_unknown, +n_clipped)  # Unary plus drops the zero counts.


@singledispatch
def preprocess_table(table: TableSource, preprocessor: Preprocessor, overrides: ParseOptions) -> PreprocessedData:
    """Apply `preprocessor` to any table. Each implementation of `TableSource` registers its own function."""
    raise TypeError(f"No preprocessing is registered for {type(table).__name__}.")


@preprocess_table.register
def _preprocess_in_memory(table: Table, preprocessor: Preprocessor, overrides: ParseOptions) -> InMemoryData:
    return preprocessor.transform(table, overrides)


def _parse_weights(column: Column, parse_options: ParseOptions) -> FloatArray:
    values = parse_options.parse_column(column, "number")
    if (is_invalid := ~(values >= 0)).any():
        raise ValueError(f"{column.describe_first(is_invalid)} is not a valid weight; expected a non-negative number.")
    return values[column.codes]
