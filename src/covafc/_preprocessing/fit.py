"""Fitting of a `Preprocessor` to a table."""

from itertools import islice

from covafc._preprocessing.attribute_encoders import AttributeEncoder, BinEncoder, LevelEncoder
from covafc._preprocessing.feature_encoders import CategoricalEncoder, FeatureEncoder, NumericEncoder
from covafc._preprocessing.options import ColumnOptions, Scale, as_name_list
from covafc._preprocessing.preprocessor import Preprocessor
from covafc._preprocessing.selection import resolve_columns, select_features
from covafc._preprocessing.treatments import ColumnRole, Treatment, describe_attribute, describe_feature
from covafc._table.column import ColumnStatistics
from covafc._table.parse_options import NumericColumn, ParseOptions
from covafc._table.parsing import normalize_names
from covafc._table.table import TableSource
from covafc._table.type_inference import ColumnType
from covafc._utils.formatting import quote_value, quote_values
from covafc._utils.messages import Message, Parameter

_MAX_LISTED_COLUMNS = 12
_INVALID_VALUE_HINT = Message(t" Alternatively, add the column to {Parameter('categorical')} or {Parameter('ignore')}.")


def fit_preprocessor(table: TableSource, options: ColumnOptions) -> Preprocessor:
    """Assign a role to each column, and fit its encoder.

    >>> import polars as pl
    >>> from covafc._table.table import Table
    >>> table = Table(pl.DataFrame({"id": ["a", "b", "c"], "sex": ["F", "m", "f "], "pay": ["$1,200", "n/a", "9"]}))
    >>> preprocessor = fit_preprocessor(table, ColumnOptions(sensitive="sex"))
    >>> {name: str(treatment.role) for name, treatment in preprocessor.treatments.items()}
    {'id': 'left out', 'sex': 'sensitive', 'pay': 'number'}
    >>> preprocessor.transform(table).features.shape
    (3, 1)
    """
    weight_column = table.resolve_column(options.weights) if options.weights else None
    attribute_encoders = fit_attribute_encoders(table, options)
    treatments = {encoder.column_name: describe_attribute(encoder) for encoder in attribute_encoders}
    if weight_column:
        treatments[weight_column] = Treatment(ColumnRole.WEIGHTS)

    selection = select_features(table, options, reserved_columns=set(treatments))
    treatments |= {name: Treatment(ColumnRole.EXCLUDED, reason) for name, reason in selection.exclusion_reasons.items()}
    candidates = [
        (table.get_column(name, options.missing_tokens), column_type)
        for name, column_type in selection.column_types.items()
    ]
    parse_options = _infer_parse_options(candidates, options)
    # The default that the separator implies is specific to this file, so it is not stored.
    table_parse_options = parse_options | ParseOptions.infer_from_separator(table.source.separator)

    feature_encoders = []
    for column, column_type in candidates:
        encoder = _fit_feature_encoder(column, column_type, table_parse_options, options.scale)
        treatment = describe_feature(column, column_type, encoder)
        if encoder:
            feature_encoders.append(encoder)
        if column.name not in treatments:
            treatments[column.name] = treatment
        elif encoder:
            treatments[column.name] = treatments[column.name].with_feature_role(treatment.role)
    treatments = {name: treatments[name] for name in table.schema}
    if not feature_encoders:
        raise ValueError(_describe_no_features(treatments))

    return Preprocessor(
        # A canonical order makes floating-point sums, and thus the labels, independent of the column order.
        feature_encoders=sorted(feature_encoders, key=lambda encoder: normalize_names([encoder.column_name])),
        attribute_encoders=attribute_encoders,
        weight_column=weight_column,
        missing_tokens=options.missing_tokens,
        parse_options=parse_options,
        treatments=treatments,
    )


def fit_attribute_encoders(table: TableSource, options: ColumnOptions) -> list[AttributeEncoder]:
    """Fit one encoder for each column in `options.sensitive`."""
    sensitive_columns = resolve_columns(table, options.sensitive)
    bin_edges = {table.resolve_column(name): edges for name, edges in (options.bins or {}).items()}
    if other_columns := [name for name in bin_edges if name not in sensitive_columns]:
        raise ValueError(
            Message(
                t"{Parameter('bins')} applies only to sensitive columns. "
                t"Add {quote_values(other_columns)} to {Parameter('sensitive')}."
            )
        )
    categorical = {column for name in as_name_list(options.categorical) for column in table.match_columns(name)}
    return [
        BinEncoder.from_edges(name, bin_edges[name])
        if name in bin_edges
        else LevelEncoder.fit(table.get_column(name, options.missing_tokens), is_categorical=name in categorical)
        for name in sensitive_columns
    ]


def _infer_parse_options(candidates: list[tuple[ColumnStatistics, ColumnType]], options: ColumnOptions) -> ParseOptions:
    """Complete the user's formats with those that the numeric and date columns determine."""
    numeric_columns: list[NumericColumn] = [
        (column, column_type) for column, column_type in candidates if column_type in ("number", "date")
    ]
    parse_options = options.parse_options | ParseOptions.infer_from_columns(numeric_columns)
    if options.scale == "none":
        return parse_options
    return parse_options | ParseOptions.infer_if_scale_invariant(numeric_columns)


def _fit_feature_encoder(
    column: ColumnStatistics, column_type: ColumnType, parse_options: ParseOptions, scale: Scale
) -> FeatureEncoder | None:
    """Return None for a column that is constant, or whose type has no encoder."""
    if column_type in ("number", "date"):
        values = parse_options.parse_column(column, column_type, hint=_INVALID_VALUE_HINT)
        return NumericEncoder.fit(column, column_type, values, scale)
    return CategoricalEncoder.fit(column, scale) if column_type == "category" else None


def _describe_no_features(treatments: dict[str, Treatment]) -> Message:
    listed_treatments = islice(treatments.items(), _MAX_LISTED_COLUMNS)
    reasons = "; ".join(f"{quote_value(name)}: {role}, {detail}" for name, (role, detail) in listed_treatments)
    return Message(
        t"No column is usable as a feature ({reasons}). "
        t"Select columns with {Parameter('features')} or {Parameter('numeric')}."
    )
