"""Feedback prices, which keep a stream away from its constraints so that few rows are forced into a costly cluster.

The duals are those of an augmented Lagrangian whose constraints are tightened by a margin. Its multipliers follow the
duals slowly, which makes a proportional-integral controller. The noise in a count grows with its square root, so the
margins grow with that root, and the gains and rates shrink with it. The constants were tuned on held-out halves of the
Adult, Bank and Dutch tables.
"""

import numpy as np

from covafc._online.records import POPULATION, ClusterState, GroupState, StreamTargets
from covafc._online.violations import compute_budget
from covafc._utils import simd
from covafc._utils.jit import subkernel
from covafc._utils.simd import SIMD_WIDTH
from covafc._utils.typing import FloatArray, IntArray

STORED_PRICE_FACTOR = 0.85  # Feedback only adds to the stored prices, so they start lower than in the fit.
L1_GAIN = 11.0  # Times the mean cost.
L1_INTEGRAL_RATE = 0.13
L1_MARGIN_ROOT_FACTOR = 0.3
L1_MARGIN_ROWS_PER_CLUSTER = 0.25
INTERVAL_COST_GAIN = 3.0  # Times the mean cost.
INTERVAL_SEPARATION_GAIN = 0.65  # Times the cluster's mean margin. A cluster of outliers needs much larger prices.
INTERVAL_INTEGRAL_RATE = 0.02
INTERVAL_MARGIN_ROOT_FACTOR = 0.25
INTERVAL_MARGIN_ROWS = 1.5


@subkernel
def add_feedback_prices(
    scores: FloatArray,
    groups: IntArray,
    n_groups: int,
    cost: float,
    targets: StreamTargets,
    state: GroupState,
    clusters: ClusterState,
) -> None:
    """Update the duals of the arriving row's `groups`, and add the prices that all duals imply to `scores`."""
    for group in groups:
        if not state.sizes[group]:
            continue
        for k in range(0, len(scores), SIMD_WIDTH):
            simd.store(state.base_duals, (group, k), simd.broadcast(scores, 0))
        if group != POPULATION and compute_budget(group, targets, state) < np.inf:
            _add_l1_duals(scores, group, cost, targets, state)
        if targets.bounds_sizes if group == POPULATION else targets.min_balance > 0:
            _add_interval_duals(scores, group, cost, targets, state, clusters)
    for k in range(0, len(scores), SIMD_WIDTH):
        base_price = simd.broadcast(scores, 0)
        for group in range(POPULATION + 1, n_groups):
            base_price += simd.load(state.base_duals, (group, k)) * state.sizes[group]
        simd.store(scores, k, simd.load(scores, k) - base_price * (1 / state.sizes[POPULATION]))


@subkernel
def _add_l1_duals(scores: FloatArray, group: int, cost: float, targets: StreamTargets, state: GroupState) -> None:
    counts, fraction = state.counts, state.sizes[group] / state.sizes[POPULATION]
    row_weight, root = state.sizes[group] / state.row_counts[group], np.sqrt(state.row_counts[group])
    gain = L1_GAIN * cost / (row_weight * root) + 1e-100
    margin = row_weight * (L1_MARGIN_ROOT_FACTOR * root + L1_MARGIN_ROWS_PER_CLUSTER * targets.n_clusters)
    radius = max(compute_budget(group, targets, state) - margin, 0.0)
    limit = gain * _find_projection_threshold(group, fraction, gain, radius, state)
    for k in range(0, len(scores), SIMD_WIDTH):
        imbalance = simd.load(counts, (group, k)) - simd.load(counts, (POPULATION, k)) * fraction
        multiplier = simd.load(state.l1_multipliers, (group, k))
        dual = simd.minimum(simd.maximum(imbalance * gain + multiplier, -limit), limit)
        simd.store(state.l1_multipliers, (group, k), multiplier + (dual - multiplier) * (L1_INTEGRAL_RATE / root))
        simd.store(state.base_duals, (group, k), simd.load(state.base_duals, (group, k)) + dual)
        simd.store(scores, k, simd.load(scores, k) + dual)


@subkernel
def _find_projection_threshold(group: int, fraction: float, gain: float, radius: float, state: GroupState) -> float:
    """Return the soft threshold that projects `imbalance + multipliers / gain` onto the L1 ball of `radius`."""
    counts, threshold = state.counts, 0.0
    while True:
        total = n_above = simd.broadcast(counts, 0)
        for k in range(0, counts.shape[1], SIMD_WIDTH):
            imbalance = simd.load(counts, (group, k)) - simd.load(counts, (POPULATION, k)) * fraction
            magnitude = simd.abs(imbalance + simd.load(state.l1_multipliers, (group, k)) * (1 / gain))
            is_above = simd.select_less(threshold, magnitude, 1, 0)
            total, n_above = total + is_above * magnitude, n_above + is_above
        next_threshold = (simd.reduce_sum(total) - radius) / max(simd.reduce_sum(n_above), 1.0)
        if not next_threshold > threshold:
            return threshold
        threshold = next_threshold


@subkernel
def _add_interval_duals(
    scores: FloatArray, group: int, cost: float, targets: StreamTargets, state: GroupState, clusters: ClusterState
) -> None:
    """Add the duals of the group's balance or, for the population, of the size bounds."""
    counts, size, fraction = state.counts, state.sizes[group], state.sizes[group] / state.sizes[POPULATION]
    row_weight, rate = size / state.row_counts[group], INTERVAL_INTEGRAL_RATE / np.sqrt(state.row_counts[group])
    allowance = targets.balance_allowance * state.max_weights[group]
    for k in range(0, len(scores), SIMD_WIDTH):
        count, expected = simd.load(counts, (group, k)), simd.load(counts, (POPULATION, k)) * fraction
        if group == POPULATION:
            lower = simd.broadcast(counts, targets.min_size_fraction * size - row_weight)
            upper = simd.broadcast(counts, targets.max_size_fraction * size + row_weight)
        else:
            lower, upper = expected * targets.min_balance - allowance, expected * targets.inverse_balance + allowance
        root = simd.sqrt(simd.maximum(expected, 0) * (1 / row_weight) + 1)
        margin = (root * INTERVAL_MARGIN_ROOT_FACTOR + INTERVAL_MARGIN_ROWS) * row_weight
        margin = simd.minimum(margin, (upper - lower) * 0.5)
        separation = simd.load(clusters.margin_sums, k) / (simd.load(clusters.weights, k) + 1e-300)
        gain = (separation * INTERVAL_SEPARATION_GAIN + INTERVAL_COST_GAIN * cost) / (root * row_weight)
        multiplier = simd.load(state.interval_multipliers, (group, k))
        lower_dual = simd.minimum((count - lower - margin) * gain + multiplier, 0)
        upper_dual = simd.maximum((count - upper + margin) * gain + multiplier, 0)
        dual = lower_dual + upper_dual
        simd.store(state.interval_multipliers, (group, k), multiplier + (dual - multiplier) * rate)
        if group != POPULATION:
            base_dual = lower_dual * targets.min_balance + upper_dual * targets.inverse_balance
            simd.store(state.base_duals, (group, k), simd.load(state.base_duals, (group, k)) + base_dual)
        simd.store(scores, k, simd.load(scores, k) + dual)
