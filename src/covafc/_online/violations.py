"""The constraints of `_fairness.constraint_builder`, evaluated inside a kernel while the group sizes change."""

from covafc._online.records import POPULATION, GroupState, StreamTargets
from covafc._utils import simd
from covafc._utils.jit import subkernel
from covafc._utils.simd import SIMD_WIDTH


@subkernel
def compute_budget(group: int, targets: StreamTargets, state: GroupState) -> float:
    min_budget = targets.n_clusters * state.max_weights[group]
    return min(
        max(2 * targets.max_disparity * state.sizes[group], min_budget), targets.max_gap * state.sizes[POPULATION]
    )


@subkernel
def measure_violations(n_groups: int, targets: StreamTargets, state: GroupState) -> tuple[float, float]:
    """Return the total violation that the policy minimizes, and the largest violation of one constraint.

    A short stream cannot meet a gap or size fractions exactly, so the total excludes one row of those.
    """
    counts, total_weight, row_weight = state.counts, state.sizes[POPULATION], state.max_weights[POPULATION]
    total = largest = 0.0
    if targets.bounds_sizes:
        min_size, max_size = targets.min_size_fraction * total_weight, targets.max_size_fraction * total_weight
        for k in range(targets.n_clusters):
            violation = max(min_size - counts[POPULATION, k], counts[POPULATION, k] - max_size)
            total, largest = total + max(violation - row_weight, 0.0), max(largest, violation)
    inverse_total = 1 / total_weight
    for group in range(POPULATION + 1, n_groups):
        if not state.sizes[group]:
            continue
        fraction, allowance = state.sizes[group] * inverse_total, targets.balance_allowance * state.max_weights[group]
        imbalance = outside_balance = simd.broadcast(counts, 0)
        for k in range(0, counts.shape[1], SIMD_WIDTH):
            count, expected = simd.load(counts, (group, k)), simd.load(counts, (POPULATION, k)) * fraction
            imbalance += simd.abs(count - expected)
            distance = simd.maximum(expected * targets.min_balance - count, count - expected * targets.inverse_balance)
            outside_balance += simd.maximum(distance - allowance, 0)
        budget = compute_budget(group, targets, state)
        l1_violation = simd.reduce_sum(imbalance) - budget
        balance_violation = simd.reduce_sum(outside_balance) if targets.min_balance else 0.0
        is_below_min_budget = budget < targets.n_clusters * state.max_weights[group]
        total += max(l1_violation - is_below_min_budget * row_weight, 0.0) + balance_violation
        largest = max(largest, l1_violation, balance_violation)
    return total, largest
