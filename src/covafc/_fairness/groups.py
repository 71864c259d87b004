"""Groups: the sets of cells to which the targets apply."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from covafc._fairness.encoding import ANY_LEVEL, Cells, factorize_rows
from covafc._utils.messages import Message, Parameter
from covafc._utils.typing import BoolArray, FloatArray, IntArray

MAX_ATTRIBUTE_SUBSETS = 20_000  # All triples of 40 attributes are 9,880 subsets.
MAX_MEMBERSHIP_ENTRIES = 50_000_000  # Cells times attribute subsets.
MAX_GROUPS = 500_000


@dataclass(frozen=True, eq=False)
class Groups:
    """The marginals in ascending order, followed by the cells."""

    cells: Cells
    patterns: IntArray  # (n_groups, n_attributes): level codes, or ANY_LEVEL.
    membership: sparse.csr_array  # (n_groups, n_cells), binary.

    @classmethod
    def from_cells(cls, cells: Cells, marginals: int) -> Groups:
        """Build the cells and all marginals of up to `marginals` attributes."""
        n_cells, n_attributes = cells.codes.shape
        check_marginals(n_attributes, marginals, n_cells)
        columns = np.ascontiguousarray(cells.codes.T)
        patterns, group_indices, n_groups = [], [], 0
        for subset in list_attribute_subsets(n_attributes, marginals):
            cell_groups, first_cells = factorize_rows(columns[subset], n_cells)
            pattern = np.full((len(first_cells), n_attributes), ANY_LEVEL, np.int32)
            pattern[:, subset] = cells.codes[first_cells][:, subset]
            patterns.append(pattern)
            group_indices.append(n_groups + cell_groups)
            if (n_groups := n_groups + len(first_cells)) > MAX_GROUPS:
                problem = f" creates more than the limit of {MAX_GROUPS:,} groups. Lower it."
                raise ValueError(Message(Parameter("marginals", marginals), problem))
        indices = np.column_stack(group_indices).ravel()
        indptr = np.arange(n_cells + 1, dtype=np.int32) * len(group_indices)
        membership = sparse.csc_array((np.ones(len(indices)), indices, indptr), shape=(n_groups, n_cells))
        return cls(cells, np.vstack(patterns), membership.tocsr())

    def __len__(self) -> int:
        return len(self.patterns)

    @property
    def orders(self) -> IntArray:
        """(n_groups,): the number of attributes that define each group."""
        return np.count_nonzero(self.patterns != ANY_LEVEL, axis=1)

    @property
    def is_cell(self) -> BoolArray:
        """(n_groups,)"""
        return self.orders == len(self.cells.attributes)

    @property
    def is_overlapping(self) -> bool:
        """Whether a row belongs to more than one group."""
        return len(self) > len(self.cells)

    def get_name(self, group: int) -> str:
        return self.cells.format_pattern(self.patterns[group])

    def find_representatives(self) -> IntArray:
        """Return, for each group, the index of the first group that has the same cells."""
        first_groups: dict[bytes, int] = {}
        cell_sets = np.split(self.membership.indices, self.membership.indptr[1:-1])
        return np.array([first_groups.setdefault(cells.tobytes(), group) for group, cells in enumerate(cell_sets)])

    def reduce_max(self, cell_values: FloatArray) -> FloatArray:
        """Return the maximum of `cell_values` over the cells of each group."""
        return np.maximum.reduceat(cell_values[self.membership.indices], self.membership.indptr[:-1])


def list_attribute_subsets(n_attributes: int, marginals: int) -> list[list[int]]:
    """Return the attribute indices that define the marginals in ascending order, followed by those of the cells."""
    orders = [*_get_marginal_orders(n_attributes, marginals), n_attributes]
    return [list(subset) for order in orders for subset in itertools.combinations(range(n_attributes), order)]


def check_marginals(n_attributes: int, marginals: int, n_cells: int = 1) -> None:
    """Raise if `marginals` creates too many attribute subsets, without enumerating them."""
    n_subsets = 1 + sum(math.comb(n_attributes, order) for order in _get_marginal_orders(n_attributes, marginals))
    if n_subsets > MAX_ATTRIBUTE_SUBSETS:
        limit = f"; the limit is {MAX_ATTRIBUTE_SUBSETS:,}"
    elif n_subsets * n_cells > MAX_MEMBERSHIP_ENTRIES:
        limit = f" for each of {n_cells:,} cells; the limit on their product is {MAX_MEMBERSHIP_ENTRIES:,}"
    else:
        return
    problem = f" on {n_attributes} attributes creates {n_subsets:,} attribute subsets{limit}."
    raise ValueError(Message(Parameter("marginals", marginals), problem, " Lower it, or use fewer attributes."))


def _get_marginal_orders(n_attributes: int, marginals: int) -> range:
    return range(1, min(marginals, n_attributes - 1) + 1)
