"""The arrays that the online kernels share. The cluster axis is padded with zeros to the SIMD width."""

from typing import NamedTuple

from covafc._utils.typing import FloatArray, IntArray

POPULATION = 0  # The index of the group that holds all rows.


class StreamTargets(NamedTuple):
    """The targets, with a disabled one at its neutral value."""

    n_clusters: int
    max_disparity: float  # Infinite if disabled.
    max_gap: float  # Infinite if disabled.
    min_balance: float  # Zero if disabled.
    inverse_balance: float  # Huge but finite if disabled.
    balance_allowance: float  # In rows.
    bounds_sizes: bool
    min_size_fraction: float
    max_size_fraction: float


class StreamCells(NamedTuple):
    """Constants of the cells. Cells and groups are numbered by first appearance in the stream."""

    groups: IntArray  # (n_cells, n_attribute_subsets + 1): the population first, and the cell's own group last.
    prices: FloatArray  # (n_cells, n_clusters): the model's stored prices.


class GroupState(NamedTuple):
    """Running totals and duals, with one row for each group."""

    counts: FloatArray  # (n_groups, width)
    sizes: FloatArray
    row_counts: FloatArray  # Of rows with positive weight.
    squared_weight_sums: FloatArray
    max_weights: FloatArray
    l1_multipliers: FloatArray  # (n_groups, width)
    interval_multipliers: FloatArray  # (n_groups, width): of the balance or, for the population, of the sizes.
    base_duals: FloatArray  # (n_groups, width): times the group's fraction, they are subtracted from all prices.


class ClusterState(NamedTuple):
    """Weighted sums over the rows whose nearest center is each cluster's."""

    weights: FloatArray  # (width,)
    margin_sums: FloatArray  # (width,): of the squared distance to the second nearest center minus the nearest.


class StreamTotals(NamedTuple):
    n_groups: int = 1  # Those that have appeared.
    inertia: float = 0.0  # With the distances of outliers capped.
    n_misses: int = 0  # Rows after which some violation exceeded the allowance.
    max_violation: float = 0.0  # In rows.
