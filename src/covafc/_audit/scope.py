"""The targets that constrain a set of labels, and the rows that they cover.

Labels can satisfy a target trivially: because groups or clusters are too small for it to bind, because an attribute is
missing, or because an attribute has one level. A statement that targets are met must exclude these cases.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from covafc._fairness.constraints import ConstraintKind, Constraints
from covafc._fairness.contingency import ContingencyTable
from covafc._fairness.encoding import ANY_LEVEL, format_attribute
from covafc._fairness.targets import Targets
from covafc._utils.typing import BoolArray


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What the targets on groups cover. Each fraction is of the total weight, and the exclusions can overlap.

    Attributes
    ----------
    n_groups : int
        The number of groups that have no missing level, and are defined by an attribute with several levels.
    n_enforced_groups : int
        The number of those groups for which the disparity or gap target is enforced.
    is_balance_enforced : bool
        Whether some cluster is large enough to violate the balance.
    covered_fraction : float
        The rows to which every enforced target applies. It is 0 if no target on groups is enforced.
    small_group_fraction : float
        The rows whose cell is too small for the disparity or gap target.
    small_group_disparity : float or None
        The largest disparity of the groups that are too small for that target, or None if there is none.
    small_cluster_fraction : float
        The rows whose cluster is too small to violate the balance.
    missing_fraction : float
        The rows with a missing attribute.
    constant_attributes : tuple of str
        The attributes with fewer than two levels, apart from missing values.
    """

    n_groups: int
    n_enforced_groups: int
    is_balance_enforced: bool
    covered_fraction: float
    small_group_fraction: float
    small_group_disparity: float | None
    small_cluster_fraction: float
    missing_fraction: float
    constant_attributes: tuple[str, ...]

    def select_enforced(self, targets: Targets) -> Targets:
        """Return `targets` without those that constrain no group."""
        if not self.n_enforced_groups:
            targets = replace(targets, max_disparity=None, max_gap=None)
        return targets if self.is_balance_enforced else replace(targets, min_balance=None, balance_allowance=None)


def compute_scope(
    table: ContingencyTable, constraints: Constraints, is_enforced: BoolArray, group_mask: BoolArray | bool = True
) -> Scope:
    """Return the scope of `constraints`. Only the groups in `group_mask` contribute to `small_group_disparity`."""
    targets, groups = constraints.targets, table.groups
    is_informative, is_missing_cell = find_informative_groups(table), _find_missing_levels(table)[groups.is_cell]
    is_small = is_informative & ~is_enforced
    is_small_cell = is_small[groups.is_cell]
    n_enforced_groups = int((is_informative & is_enforced).sum()) if targets.bounds_imbalance else 0
    is_bound_cluster = _find_balance_bound_clusters(table, constraints, is_informative)
    is_small_cluster = ~is_bound_cluster & bool(targets.min_balance and is_informative.any())

    # The headline omits a target that is enforced nowhere, so such a target does not reduce the coverage of the others.
    is_covered = np.zeros(table.counts.shape, bool)
    is_covered[is_informative[groups.is_cell]] = n_enforced_groups > 0 or is_bound_cluster.any()
    if n_enforced_groups:
        is_covered[is_small_cell] = False
    if is_bound_cluster.any():
        is_covered[:, is_small_cluster] = False

    def compute_fraction(mask: BoolArray) -> float:
        """Return the weight of the entries of `table.counts` that `mask` selects. It is exactly 1 for all entries."""
        return float((table.counts * mask).sum() / table.counts.sum())

    small_disparities = table.disparities[is_small & group_mask]
    attributes = zip(groups.cells.attributes, _find_varying_attributes(table), strict=True)
    return Scope(
        n_groups=int(is_informative.sum()),
        n_enforced_groups=n_enforced_groups,
        is_balance_enforced=bool(is_bound_cluster.any()),
        covered_fraction=compute_fraction(is_covered),
        small_group_fraction=compute_fraction(is_small_cell[:, None]),
        small_group_disparity=float(small_disparities.max()) if len(small_disparities) else None,
        small_cluster_fraction=compute_fraction(is_small_cluster),
        missing_fraction=compute_fraction(is_missing_cell[:, None]),
        constant_attributes=tuple(format_attribute(name) for name, is_varying in attributes if not is_varying),
    )


def find_informative_groups(table: ContingencyTable) -> BoolArray:
    """Return the mask of the groups that have weight, no missing level, and an attribute with several levels."""
    has_varying_attribute = (table.groups.patterns != ANY_LEVEL)[:, _find_varying_attributes(table)].any(axis=1)
    return has_varying_attribute & ~_find_missing_levels(table) & (table.group_sizes > 0)


def _find_missing_levels(table: ContingencyTable) -> BoolArray:
    """Return the mask of the groups that are defined by a missing level."""
    has_missing_level = np.zeros(len(table.groups), bool)
    for codes, levels in zip(table.groups.patterns.T, table.groups.cells.levels, strict=True):
        if None in levels:
            has_missing_level |= codes == levels.index(None)
    return has_missing_level


def _find_varying_attributes(table: ContingencyTable) -> BoolArray:
    """Return the mask of the attributes with two or more non-missing levels of positive weight."""
    cells = table.groups.cells
    columns = zip(cells.codes[table.cell_statistics.sizes > 0].T, cells.levels, strict=True)
    return np.array([sum(levels[code] is not None for code in np.unique(codes)) > 1 for codes, levels in columns], bool)


def _find_balance_bound_clusters(table: ContingencyTable, constraints: Constraints, group_mask: BoolArray) -> BoolArray:
    """Return the mask of the clusters whose size allows one of the selected groups to violate the balance."""
    indices = np.flatnonzero(constraints.is_balance & group_mask[constraints.group_indices])
    scaled_sizes = np.outer(constraints.proportions[indices], table.cluster_sizes)
    max_counts = np.minimum.outer(table.group_sizes[constraints.group_indices[indices]], table.cluster_sizes)
    return np.where(
        constraints.kinds[indices, None] == ConstraintKind.LOWER_BALANCE,
        -scaled_sizes < constraints.lower_bounds[indices, None],
        max_counts - scaled_sizes > constraints.upper_bounds[indices, None],
    ).any(axis=0)
