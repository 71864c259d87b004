"""The fitted prices, in a form that applies to any combination of levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covafc._fairness.constraints import NO_GROUP, Constraints
from covafc._fairness.encoding import ANY_LEVEL, Cells, refer_to_attribute
from covafc._utils.jit import kernel
from covafc._utils.typing import FloatArray, IntArray, Level

UNKNOWN_LEVEL = -2  # The code of a level that did not occur in the training data.


@dataclass(frozen=True, eq=False)
class PriceTable:
    """A row's prices are `base_prices` plus the `duals` of every pattern that its levels match.

    A cell that did not occur in the training data therefore gets the prices of its marginals.
    """

    cells: Cells  # Of the training data.
    patterns: IntArray  # (n_patterns, n_attributes): level codes, or ANY_LEVEL.
    duals: FloatArray  # (n_patterns, n_clusters), in units of squared distance.
    base_prices: FloatArray  # (n_clusters,)
    temperature: float = 0.0  # Of the soft assignment that splits the copies of a nearly tied row. Zero splits none.

    @classmethod
    def from_duals(cls, constraints: Constraints, duals: FloatArray, temperature: float) -> PriceTable:
        is_active = duals.any(axis=1) & (constraints.group_indices != NO_GROUP)
        patterns = constraints.groups.patterns[constraints.group_indices[is_active]]
        return cls(
            constraints.groups.cells, patterns, duals[is_active], constraints.compute_base_prices(duals), temperature
        )

    @cached_property
    def _level_codes(self) -> list[dict[Level, int]]:
        return [{level: code for code, level in enumerate(levels)} for levels in self.cells.levels]

    def match_attributes(self, cells: Cells) -> list[int]:
        """Return the index in `cells` of each training attribute: by name if all have one, else by position."""
        expected, actual = self.cells.attributes, cells.attributes
        match_by_name = all(isinstance(attribute, str) for attribute in (*expected, *actual))
        if len(expected) != len(actual) or (match_by_name and set(expected) != set(actual)):
            raise ValueError(f"The model was fitted with the attributes {list(expected)}, but got {list(actual)}.")
        return list(map(actual.index, expected) if match_by_name else range(len(expected)))

    def recode_cells(self, cells: Cells) -> IntArray:
        """Return `cells.codes` in the level codes of the training data. Raise if the attributes do not match."""
        codes = np.empty((len(cells), len(self.cells.attributes)), np.int32)
        for index, source_index in enumerate(self.match_attributes(cells)):
            attribute, level_codes = self.cells.attributes[index], self._level_codes[index]
            levels = cells.levels[source_index]
            code_map = [level_codes.get(level, UNKNOWN_LEVEL) for level in levels]
            if max(code_map, default=0) < 0 and self._has_level_mismatch(index, levels):
                raise ValueError(
                    f"{refer_to_attribute(attribute)} had levels such as {list(level_codes)[:3]} in the training data, "
                    f"but now has only unknown levels: {list(levels[:3])}. Pass it with the same type and spelling, "
                    "and the columns in the same order."
                )
            codes[:, index] = np.array(code_map, np.int32)[cells.codes[:, source_index]]
        return codes

    def compute_prices(self, cells: Cells) -> FloatArray:
        """Return the prices of `cells`, of shape (n_cells, n_clusters)."""
        prices = np.tile(self.base_prices, (len(cells), 1))
        if self.cells.attributes and cells.attributes:
            # `astype` copies: loaded or memory-mapped arrays may be read-only or have another dtype.
            patterns, duals = self.patterns.astype(np.int32), self.duals.astype(float)
            _add_matching_duals(self.recode_cells(cells), patterns, duals, prices)
        return prices

    def _has_level_mismatch(self, attribute_index: int, unknown_levels: Sequence[Level]) -> bool:
        """Return whether `unknown_levels` indicate another spelling, type or attribute, as opposed to one new level."""
        present_levels = [level for level in unknown_levels if level is not None]
        if len(present_levels) != 1:
            return bool(present_levels)
        is_string = isinstance(present_levels[0], str)
        has_same_type = any(isinstance(level, str) == is_string for level in self.cells.levels[attribute_index])
        return not has_same_type or (is_string and any(present_levels[0] in codes for codes in self._level_codes))


@kernel
def _add_matching_duals(codes: IntArray, patterns: IntArray, duals: FloatArray, prices: FloatArray) -> None:
    for cell in range(len(codes)):
        for pattern in range(len(patterns)):
            for attribute in range(codes.shape[1]):
                code = patterns[pattern, attribute]
                if code != ANY_LEVEL and code != codes[cell, attribute]:
                    break
            else:
                for k in range(prices.shape[1]):
                    prices[cell, k] += duals[pattern, k]
