"""The user's options for the columns of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from covafc._table.parse_options import ParseOptions
from covafc._utils.messages import Message, Parameter

type Names = str | Sequence[str] | None
type Scale = Literal["robust", "standard", "none"]


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """The preprocessing parameters of `covafc.Segmenter`, which documents them under the same names."""

    sensitive: Names = None
    features: Names = None
    ignore: Names = None
    numeric: Names = None
    categorical: Names = None
    dates: Names = None
    bins: Mapping[str, Sequence[float]] | None = None
    weights: str | None = None
    scale: Scale = "robust"
    missing: Names = None
    decimal: str | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        if self.scale not in get_args(Scale.__value__):
            raise ValueError(
                Message(t"{Parameter('scale')} must be 'robust', 'standard' or 'none', got {self.scale!r}.")
            )

    @property
    def missing_tokens(self) -> list[str]:
        return as_name_list(self.missing)

    @property
    def parse_options(self) -> ParseOptions:
        return ParseOptions(self.decimal, self.date_order)


def as_name_list(names: Names) -> list[str]:
    """Convert None, one name or a sequence of names to a list."""
    if names is None:
        return []
    return [names] if isinstance(names, str) else [str(name) for name in names]
