"""Statistical disclosure control for a contingency table.

Primary suppression hides the groups of fewer than `min_count` people. That alone is insufficient, because a hidden
group equals a larger group minus its other subgroups. Secondary suppression therefore hides further groups, until no
linear combination of the visible counts yields a protected count.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from sklearn.utils import gen_batches

from covafc._audit.null_distribution import compute_effective_sizes
from covafc._fairness.contingency import ContingencyTable
from covafc._fairness.groups import Groups
from covafc._utils.typing import BoolArray, FloatArray, IntArray

MAX_VISIBLE_MARGINALS = 1500  # The disclosure check inverts the Gram matrix of the visible marginals.
PROTECTED_SETS_PER_BATCH = 2000  # Bounds the size of the dense coefficient matrix.
PSEUDOINVERSE_RTOL = 1e-11
ROUNDOFF_TOLERANCE = 1e-6
MIN_DOMINANT_COEFFICIENT_RATIO = 0.5


class ClusterPartition(NamedTuple):
    """The indices of the clusters that may be shown separately, and of those that may be shown only as their sum."""

    separate: list[int]
    pooled: list[int]


def partition_clusters(table: ContingencyTable, min_count: int) -> ClusterPartition:
    """Pool the clusters of fewer than `min_count` people, and add the next smallest until the pool has that many."""
    max_weights = table.cell_statistics.max_weights[:, None]
    min_row_counts = np.divide(table.counts, max_weights, out=np.zeros_like(table.counts), where=max_weights > 0)
    row_counts = np.ceil(min_row_counts - ROUNDOFF_TOLERANCE).sum(axis=0)  # With weights, a lower bound.
    pooled: list[int] = []
    for cluster in np.argsort(row_counts, kind="stable").tolist():
        if 0 < row_counts[cluster] < min_count or 0 < row_counts[pooled].sum() < min_count:
            pooled.append(cluster)
    return ClusterPartition(sorted(set(range(len(row_counts))).difference(pooled)), sorted(pooled))


def find_small_groups(table: ContingencyTable, min_count: int) -> BoolArray:
    """Return the mask of the groups under primary suppression. With weights, each cell has its effective size."""
    return table.groups.membership @ _compute_cell_counts(table) < min_count


def select_visible_groups(table: ContingencyTable, min_count: int) -> BoolArray:
    """Return the mask of the groups whose counts may be published together with those of the population.

    The algorithm is greedy: for each protected count that can be derived, it hides the smallest group involved.
    """
    groups, cell_counts, is_small = table.groups, _compute_cell_counts(table), find_small_groups(table, min_count)
    is_visible = ~is_small
    if not is_small.any():
        return is_visible
    group_counts = groups.membership @ cell_counts
    marginals = np.flatnonzero(is_visible & ~groups.is_cell)
    is_visible[marginals[np.argsort(-group_counts[marginals], kind="stable")[MAX_VISIBLE_MARGINALS:]]] = False
    protected_sets = sparse.vstack(
        [groups.membership[is_small], *_iter_small_unions(groups, is_small, cell_counts, min_count)], format="csr"
    )
    while True:
        was_visible = is_visible.copy()
        for disclosing_groups in _iter_disclosures(groups, was_visible, protected_sets):
            # If one of the groups is already hidden, this iteration has prevented the disclosure.
            if len(disclosing_groups) and is_visible[disclosing_groups].all():
                is_visible[disclosing_groups[group_counts[disclosing_groups].argmin()]] = False
        if (is_visible == was_visible).all():
            return is_visible


def _compute_cell_counts(table: ContingencyTable) -> FloatArray:
    """Return the effective size of each cell, increased so that roundoff cannot take it below an integer threshold."""
    statistics = table.cell_statistics
    return compute_effective_sizes(statistics.sizes, statistics.squared_weight_sums) * (1 + ROUNDOFF_TOLERANCE)


def _append_population(membership: sparse.csr_array) -> sparse.csr_array:
    """Append the row of the population, which contains every cell."""
    return sparse.vstack([membership, sparse.csr_array(np.ones((1, membership.shape[1])))], format="csr")


def _iter_small_unions(
    groups: Groups, is_small: BoolArray, cell_counts: FloatArray, min_count: int
) -> Iterator[sparse.csr_array]:
    """Yield the membership rows of the unions of a group's small subgroups that still have fewer than `min_count`."""
    attribute_masks = groups.patterns >= 0
    for attribute_subset in np.unique(attribute_masks[is_small], axis=0):
        is_subgroup = (attribute_masks == attribute_subset).all(axis=1)
        is_parent = (attribute_masks <= attribute_subset).all(axis=1) & ~is_subgroup
        small_cell_mask = groups.membership[is_subgroup & is_small].sum(axis=0)
        unions = _append_population(groups.membership[is_parent]) @ sparse.diags_array(small_cell_mask)
        union_counts = unions @ cell_counts
        yield unions[(union_counts > 0) & (union_counts < min_count)]


def _iter_disclosures(groups: Groups, is_visible: BoolArray, protected_sets: sparse.csr_array) -> Iterator[IntArray]:
    """For each protected set in the span of the visible groups, yield the groups with the dominant coefficients."""
    cells, marginals = np.flatnonzero(groups.is_cell), np.flatnonzero(is_visible & ~groups.is_cell)
    is_hidden_cell = ~is_visible[cells]  # A visible cell can be subtracted from any sum, so it is not an unknown.
    visible_sums = _append_population(groups.membership[marginals])
    equations, protected_sets = visible_sums[:, is_hidden_cell], protected_sets[:, is_hidden_cell]
    inverse_gram = linalg.pinvh((equations @ equations.T).toarray(), rtol=PSEUDOINVERSE_RTOL)
    for batch in gen_batches(protected_sets.shape[0], PROTECTED_SETS_PER_BATCH):
        # Least-squares projection onto the equations. The rows are 0/1, so their sums are their squared norms.
        inner_products = protected_sets[batch] @ equations.T
        coefficients = inner_products @ inverse_gram
        squared_residuals = protected_sets[batch].sum(axis=1) - (inner_products * coefficients).sum(axis=1)
        for combination in coefficients[squared_residuals < ROUNDOFF_TOLERANCE]:
            # Hiding a cell loses less information, so marginals are candidates only if no visible cell is involved.
            is_subtracted = _select_dominant(np.where(is_hidden_cell, 0, combination @ visible_sums))
            yield cells[is_subtracted] if is_subtracted.any() else marginals[_select_dominant(combination[:-1])]


def _select_dominant(coefficients: FloatArray) -> BoolArray:
    """Return the mask of the nonzero coefficients whose magnitude is comparable to the largest."""
    magnitudes = np.abs(coefficients)
    return magnitudes > max(MIN_DOMINANT_COEFFICIENT_RATIO * magnitudes.max(initial=0), ROUNDOFF_TOLERANCE)
