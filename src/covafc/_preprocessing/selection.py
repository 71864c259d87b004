"""Selection of the candidate feature columns and of their types."""

from collections.abc import Collection
from dataclasses import dataclass

from covafc._preprocessing.options import ColumnOptions, Names, as_name_list
from covafc._table.column import is_scalar_dtype
from covafc._table.table import TableSource
from covafc._table.type_inference import ColumnType, infer_column_type
from covafc._utils.formatting import quote_value, quote_values
from covafc._utils.messages import Message, Parameter

DEFAULT_LABEL_COLUMN = "cluster"


@dataclass(frozen=True)
class FeatureSelection:
    """The type of each candidate column, and the reason for each column that is excluded regardless of its values."""

    column_types: dict[str, ColumnType]
    exclusion_reasons: dict[str, str]


def select_features(table: TableSource, options: ColumnOptions, reserved_columns: Collection[str]) -> FeatureSelection:
    """Select the candidates. The sensitive and weight columns in `reserved_columns` need `options.features`."""
    declared_types = _resolve_declared_types(table, options)
    selected, ignored = resolve_columns(table, options.features), resolve_columns(table, options.ignore)
    if conflicts := [name for name in ignored if name in selected or name in reserved_columns]:
        raise ValueError(Message(t"{Parameter('ignore')} lists {quote_values(conflicts)}, which another option uses."))
    is_explicit = options.features is not None
    label_columns = table.match_columns(DEFAULT_LABEL_COLUMN)

    def get_exclusion_reason(name: str) -> str | None:
        if name in ignored:
            return "ignored"
        if is_explicit:
            return None if name in selected else "not chosen"
        if name in label_columns and name not in declared_types:
            return "earlier labels"
        return None if is_scalar_dtype(table.schema[name]) else "lists or bytes"

    column_types, exclusion_reasons = {}, {}
    for name in table.schema:
        if name in reserved_columns and name not in selected:
            continue
        if reason := get_exclusion_reason(name):
            exclusion_reasons[name] = reason
        else:
            column = table.get_column(name, options.missing_tokens)
            column_types[name] = declared_types.get(name) or infer_column_type(column, is_selected=is_explicit)
    return FeatureSelection(column_types, exclusion_reasons)


def resolve_columns(table: TableSource, names: Names) -> list[str]:
    """Return the columns of `table` that match `names`, without duplicates."""
    return list(dict.fromkeys(map(table.resolve_column, as_name_list(names))))


def _resolve_declared_types(table: TableSource, options: ColumnOptions) -> dict[str, ColumnType]:
    names_by_type: dict[ColumnType, Names] = {
        "number": options.numeric,
        "category": options.categorical,
        "date": options.dates,
    }
    declared_types: dict[str, ColumnType] = {}
    for column_type, names in names_by_type.items():
        for name in resolve_columns(table, names):
            if (first_type := declared_types.setdefault(name, column_type)) != column_type:
                raise ValueError(f"Column {quote_value(name)} cannot be both a {first_type} and a {column_type}.")
    return declared_types
