"""Equivalence classes of the cells that belong to the same constraints of a working set, and so have equal prices."""

from typing import NamedTuple

import numpy as np

from covafc._fairness.constraints import Constraints
from covafc._fairness.encoding import renumber_keys
from covafc._utils.jit import kernel
from covafc._utils.typing import IntArray


class CellClasses(NamedTuple):
    """The class of each cell, and the working constraints of each class in CSR form."""

    cell_classes: IntArray  # (n_cells,)
    indptr: IntArray  # (n_classes + 1,)
    constraint_indices: IntArray  # Indices into the working set.


def find_cell_classes(constraints: Constraints, working_set: IntArray) -> CellClasses:
    membership, cell_membership, n_cells = constraints.membership, constraints.cell_membership, constraints.n_cells
    classes, workspace = np.zeros(n_cells, np.int32), np.empty(membership.nnz + 1, np.int32)
    workspace[: _refine_partition(working_set, membership.indptr, membership.indices, workspace, classes)] = -1
    first_cells = np.empty(n_cells, np.int64)
    n_classes = renumber_keys(classes, workspace, first_cells)

    working_indices = np.full(len(constraints), -1, np.int32)
    working_indices[working_set] = np.arange(len(working_set))
    result = CellClasses(classes, np.zeros(n_classes + 1, np.int64), np.empty(membership.nnz + 1, np.uint32))
    _list_class_constraints(first_cells, cell_membership.indptr, cell_membership.indices, working_indices, result)
    return result._replace(constraint_indices=result.constraint_indices[: result.indptr[-1]])


@kernel
def _refine_partition(
    working_set: IntArray, indptr: IntArray, cells: IntArray, split_keys: IntArray, class_keys: IntArray
) -> int:
    """Split every class by each constraint in turn (partition refinement), and return the number of keys used.

    `split_keys[key]` is the key that the current constraint's cells of class `key` move to, if it is a new key.
    """
    n_keys, split_keys[0] = 1, 0
    for constraint in working_set:
        first_new_key = n_keys
        for entry in range(indptr[constraint], indptr[constraint + 1]):
            key = class_keys[cells[entry]]
            if split_keys[key] < first_new_key:
                split_keys[key], split_keys[n_keys] = n_keys, 0
                n_keys += 1
            class_keys[cells[entry]] = split_keys[key]
    return n_keys


@kernel
def _list_class_constraints(
    first_cells: IntArray, indptr: IntArray, constraints: IntArray, working_indices: IntArray, classes: CellClasses
) -> None:
    """Fill `classes` with the working constraints of the first cell of each class."""
    n_entries = 0
    for class_index in range(len(classes.indptr) - 1):
        for entry in range(indptr[first_cells[class_index]], indptr[first_cells[class_index] + 1]):
            classes.constraint_indices[n_entries] = working_indices[constraints[entry]]
            n_entries += working_indices[constraints[entry]] >= 0
        classes.indptr[class_index + 1] = n_entries
