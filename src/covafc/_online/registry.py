"""The cells and groups of a stream, numbered by first appearance."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from covafc._fairness.contingency import check_table_size
from covafc._fairness.encoding import MAX_CELLS, Cells, encode_cells
from covafc._fairness.groups import check_marginals, list_attribute_subsets
from covafc._fairness.price_table import PriceTable
from covafc._online.records import POPULATION, StreamCells
from covafc._utils.typing import FloatArray, Level

type CellKey = tuple[Level, ...]  # One level for each attribute, in the model's order.


@dataclass(frozen=True, eq=False)
class CellRegistry:
    price_table: PriceTable
    marginals: int
    checks_new_levels: bool  # Whether to reject a new level that suggests a swapped or retyped column.
    cell_indices: dict[CellKey, int]
    group_indices: dict[tuple[int, CellKey], int]  # By the index of the attribute subset, and its levels.
    arrays: StreamCells

    @classmethod
    def create_empty(cls, price_table: PriceTable, marginals: int, *, checks_new_levels: bool) -> Self:
        n_subsets = len(list_attribute_subsets(len(price_table.cells.attributes), marginals))
        arrays = StreamCells(np.empty((0, n_subsets + 1), np.int32), np.empty((0, len(price_table.base_prices))))
        return cls(price_table, marginals, checks_new_levels, {}, {}, arrays)

    @property
    def n_groups(self) -> int:
        """Including the population."""
        return len(self.group_indices) + 1

    def extract_keys(self, cells: Cells) -> list[CellKey]:
        """Return the key of each of `cells`, whose attributes may be in another order than the model's."""
        columns = self.price_table.match_attributes(cells) if self.price_table.cells.attributes else []
        return [tuple(cells.levels[column][codes[column]] for column in columns) for codes in cells.codes.tolist()]

    def register_cells(self, keys: Iterable[CellKey]) -> Self:
        """Return a registry that also has the distinct `keys`."""
        new_keys = [key for key in dict.fromkeys(keys) if key not in self.cell_indices]
        if not new_keys:
            return self
        if (n_cells := len(self.cell_indices) + len(new_keys)) > MAX_CELLS:
            raise ValueError(f"The stream would have {n_cells:,} combinations of levels; the limit is {MAX_CELLS:,}.")
        check_marginals(len(new_keys[0]), self.marginals, n_cells)
        subsets, group_indices = list_attribute_subsets(len(new_keys[0]), self.marginals), dict(self.group_indices)

        def register_groups(key: CellKey) -> list[int]:
            group_keys = ((index, tuple(key[column] for column in subset)) for index, subset in enumerate(subsets))
            return [POPULATION, *(group_indices.setdefault(group, len(group_indices) + 1) for group in group_keys)]

        groups = np.array(list(map(register_groups, new_keys)), np.int32)
        check_table_size(len(group_indices), self.arrays.prices.shape[1])
        prices = list(map(self._compute_prices, new_keys))
        return replace(
            self,
            cell_indices=self.cell_indices | {key: index for index, key in enumerate(new_keys, len(self.cell_indices))},
            group_indices=group_indices,
            arrays=StreamCells(np.vstack([self.arrays.groups, groups]), np.vstack([self.arrays.prices, *prices])),
        )

    def _compute_prices(self, key: CellKey) -> FloatArray:
        """Price one cell alone, so that whether a new level is accepted does not depend on the other rows of a call."""
        cells = self.create_cells([key])
        if not self.checks_new_levels:  # The price table accepts any level beside a known one.
            pairs = zip(cells.levels, self.price_table.cells.levels, strict=True)
            cells = replace(cells, levels=tuple(levels + known_levels[:1] for levels, known_levels in pairs))
        return self.price_table.compute_prices(cells)

    def create_cells(self, keys: list[CellKey]) -> Cells:
        """Return the distinct `keys` as cells, in the same order."""
        attributes = self.price_table.cells.attributes
        columns = {
            str(name): np.fromiter(column, object)
            for name, column in zip(attributes, zip(*keys, strict=True), strict=True)
        }
        return replace(encode_cells(columns or None, len(keys))[0], attributes=attributes)
