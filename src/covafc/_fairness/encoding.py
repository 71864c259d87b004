"""Encoding of sensitive attributes as cells: the combinations of levels that occur in the data."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from covafc._fairness.columns import factorize_column, is_categorical, split_columns
from covafc._utils.jit import kernel
from covafc._utils.parallel import map_parallel
from covafc._utils.typing import IntArray, Level, SensitiveFeatures

MAX_CELLS = 200_000
MAX_UNCHECKED_LEVELS = 32  # An attribute with more levels is checked for being continuous or an identifier.
MIN_PARALLEL_ROWS = 200_000  # Fewer rows are encoded in less time than a thread takes to start.
ANY_LEVEL = -1  # In a pattern of level codes, the code that matches every level.


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells in order of first appearance, so that results do not depend on the names of the levels."""

    attributes: tuple[Hashable, ...]  # Names. An unnamed attribute has its index.
    levels: tuple[tuple[Level, ...], ...]  # For each attribute.
    codes: IntArray  # (n_cells, n_attributes): indices into `levels`.
    categorical_attributes: tuple[Hashable, ...] = ()  # Those whose dtype declares numbers to be category codes.

    def __len__(self) -> int:
        return len(self.codes)

    def format_pattern(self, pattern: IntArray) -> str:
        """Return a name such as `sex=Female, race=Black` for level codes that may include `ANY_LEVEL`."""
        conditions = [
            f"{format_attribute(attribute)}={format_level(levels[code])}"
            for attribute, levels, code in zip(self.attributes, self.levels, pattern, strict=True)
            if code != ANY_LEVEL
        ]
        return ", ".join(conditions) or "everyone"


def format_attribute(attribute: Hashable) -> str:
    """Return the display name of an attribute, which is its name or, if it has none, its index."""
    return attribute if isinstance(attribute, str) else f"attribute {attribute}"


def format_level(level: Level) -> str:
    """Return the display name of a level or a cluster label."""
    return "(missing)" if level is None else str(level)


def refer_to_attribute(attribute: Hashable) -> str:
    """Return the subject of an error message about an attribute."""
    return f"The attribute {attribute!r}" if isinstance(attribute, str) else f"Column {attribute} of sensitive_features"


def encode_cells(sensitive_features: SensitiveFeatures | None, n_rows: int) -> tuple[Cells, IntArray]:
    """Return the cells and the cell index of each row. Without attributes, all rows are in one cell."""
    if sensitive_features is None:
        return Cells((), (), np.zeros((1, 0), np.int32)), np.zeros(n_rows, np.int32)
    columns = split_columns(sensitive_features)
    if not columns:
        raise ValueError("sensitive_features has no columns.")
    factorized = list((map_parallel if n_rows > MIN_PARALLEL_ROWS else map)(factorize_column, list(columns.values())))
    for attribute, (codes, _) in zip(columns, factorized, strict=True):
        if len(codes) != n_rows:
            hint = ' Pass the columns, not their names, as in df[["sex", "race"]].' if len(codes) < 10 < n_rows else ""
            subject = refer_to_attribute(attribute)
            raise ValueError(f"{subject} has {len(codes):,} rows, but the data has {n_rows:,}.{hint}")
    row_cells, first_rows = factorize_rows([codes for codes, _ in factorized], n_rows)
    cell_codes, levels = np.empty((len(first_rows), len(columns)), np.int32), []
    for index, (codes, all_levels) in enumerate(factorized):
        used_codes: dict[int, int] = {}
        cell_codes[:, index] = [used_codes.setdefault(code, len(used_codes)) for code in codes[first_rows].tolist()]
        levels.append(tuple(all_levels[code] for code in used_codes))
    categorical_attributes = tuple(name for name, column in columns.items() if is_categorical(column))
    return Cells(tuple(columns), tuple(levels), cell_codes, categorical_attributes), row_cells


def merge_cells(batches: Sequence[Cells]) -> tuple[Cells, list[IntArray]]:
    """Return the union of the cells of several batches, and for each batch the new index of each of its cells."""
    columns = {}
    for index, attribute in enumerate(batches[0].attributes):
        levels = (batch.levels[index][code] for batch in batches for code in batch.codes[:, index])
        columns[str(attribute)] = np.fromiter(levels, dtype=object)
    cells, indices = encode_cells(columns or None, sum(map(len, batches)))
    merged = Cells(batches[0].attributes, cells.levels, cells.codes, batches[0].categorical_attributes)
    return merged, np.split(indices, np.cumsum([len(batch) for batch in batches[:-1]]))


def factorize_rows(columns: Iterable[IntArray], n_rows: int) -> tuple[IntArray, IntArray]:
    """Number the distinct rows of `columns` by first appearance. Return each row's number and each one's first row."""
    keys, n_keys = np.zeros(n_rows, np.int32), 1
    if n_rows == 1:
        return keys, np.zeros(1, np.int64)
    for codes in columns:
        n_codes = int(np.maximum.reduce(codes, initial=0)) + 1
        if n_keys * n_codes > 4 * n_rows + 1024:  # A lookup table of all possible keys would be larger than the data.
            hashed_keys, uniques = pd.factorize(keys.astype(np.int64) * n_codes + codes)
            keys, n_keys = hashed_keys.astype(np.int32), len(uniques)
        else:
            keys *= n_codes
            keys += codes
            n_keys *= n_codes
    first_rows = np.empty(min(n_keys, n_rows), np.int64)
    return keys, first_rows[: renumber_keys(keys, np.full(n_keys, -1, np.int32), first_rows)]


@kernel
def renumber_keys(keys: IntArray, key_ranks: IntArray, first_rows: IntArray) -> int:
    """Replace each key in place by its rank of first appearance, and return the number of distinct keys.

    `key_ranks` is a workspace that must hold -1 for each possible key.
    """
    n_distinct = 0
    for row in range(len(keys)):
        if key_ranks[keys[row]] < 0:
            key_ranks[keys[row]], first_rows[n_distinct] = n_distinct, row
            n_distinct += 1
        keys[row] = key_ranks[keys[row]]
    return n_distinct


def check_attributes_present(cells: Cells) -> None:
    """Reject an attribute that is missing in every row. Any labels would pass a check against it."""
    for attribute, levels in zip(cells.attributes, cells.levels, strict=True):
        if levels == (None,):
            raise ValueError(
                f"{refer_to_attribute(attribute)} is missing in every row, so its groups cannot be checked. "
                "Fill it in, or omit it."
            )


def check_discrete(cells: Cells, n_rows: int) -> None:
    """Reject continuous attributes and identifiers. Their groups are too small for any target to be enforced."""
    for attribute, levels in zip(cells.attributes, cells.levels, strict=True):
        if len(levels) <= MAX_UNCHECKED_LEVELS:
            continue
        subject = refer_to_attribute(attribute)
        hint = "Bin it first, as in pandas.cut(values, [0, 25, 40, 65, 120]) or pandas.qcut(values, 4)"
        if len(levels) > n_rows / 2:
            raise ValueError(
                f"{subject} has {len(levels):,} distinct values in {n_rows:,} rows, so it is an identifier or "
                f"continuous. {hint}, or omit it."
            )
        if _looks_continuous(levels) and attribute not in cells.categorical_attributes:
            raise ValueError(
                f"{subject} has {len(levels):,} distinct numbers, so it looks continuous. {hint}. "
                "If the numbers are codes, pass them as strings or as a categorical."
            )
    if len(cells) > MAX_CELLS:
        raise ValueError(
            f"The attributes have {len(cells):,} combinations of levels; the limit is {MAX_CELLS:,}. "
            "Use fewer attributes, or merge rare levels."
        )


def _looks_continuous(levels: Sequence[Level]) -> bool:
    """Numeric levels are continuous unless they count up from 0 or 1 with few gaps, as category codes do."""
    numbers = [level for level in levels if isinstance(level, (int, float))]
    if len(numbers) < sum(level is not None for level in levels):
        return False
    return not (all(number % 1 == 0 for number in numbers) and min(numbers) <= 1 and np.ptp(numbers) < 2 * len(numbers))
