"""Unification of chunks whose columns differ in order, case or dtype."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from covafc._out_of_core.chunks import Chunk
from covafc._table.column import is_scalar_dtype
from covafc._table.parsing import normalize_names
from covafc._utils.formatting import quote_value

_MAX_LISTED_DTYPES = 3


def unify_schemas(chunks: Sequence[Chunk]) -> tuple[dict[str, pl.DataType], list[Chunk]]:
    """Return the union of the columns, named as at their first occurrence, and the chunks with `local_names` set."""
    sources_by_dtype: dict[str, dict[pl.DataType, str]] = {}  # For each column and dtype, the first file that has it.
    unified_chunks = []
    for chunk in chunks:
        schema = chunk.schema
        unmatched_names = [name for name in sources_by_dtype if name not in schema]
        unmatched_by_key = dict(zip(normalize_names(unmatched_names), unmatched_names, strict=True))
        local_names = {}
        for (local_name, dtype), key in zip(schema.items(), normalize_names(schema), strict=True):
            name = local_name if local_name in sources_by_dtype else unmatched_by_key.pop(key, local_name)
            sources_by_dtype.setdefault(name, {}).setdefault(dtype, chunk.source.name)
            local_names[name] = local_name
        unified_chunks.append(replace(chunk, local_names=local_names))
    return {name: _find_common_dtype(name, sources) for name, sources in sources_by_dtype.items()}, unified_chunks


def _find_common_dtype(name: str, sources: dict[pl.DataType, str]) -> pl.DataType:
    """Promote numbers and dates to their supertype, and any scalar that occurs with text to text."""
    dtypes = [dtype for dtype in sources if dtype != pl.Null] or [pl.Null()]
    if len(dtypes) == 1:
        return dtypes[0]
    if any(dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in dtypes) and all(map(is_scalar_dtype, dtypes)):
        return pl.String()
    are_dates = all(dtype in (pl.Date, pl.Datetime) for dtype in dtypes)
    time_zones = {getattr(dtype, "time_zone", None) for dtype in dtypes}
    if all(dtype.is_numeric() for dtype in dtypes) or (are_dates and len(time_zones) == 1):
        return pl.concat([pl.DataFrame(schema={"": dtype}) for dtype in dtypes], how="vertical_relaxed").dtypes[0]
    conflict = ", but ".join(f"{dtype} in {sources[dtype]}" for dtype in dtypes[:_MAX_LISTED_DTYPES])
    raise ValueError(f"Column {quote_value(name)} is {conflict}. Use the same dtype in all files.")
