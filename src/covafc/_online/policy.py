"""The online assignment policy, as one sequential kernel.

A row's score in a cluster is its squared distance, plus its stored price, plus a feedback price. The row takes the
cluster with the lowest score that leaves every constraint satisfied or, if there is none, the cluster with the smallest
total violation.
"""

from typing import NamedTuple

import numpy as np

from covafc._fairness.targets import STREAM_ALLOWANCE_ROWS
from covafc._online.feedback import STORED_PRICE_FACTOR, add_feedback_prices
from covafc._online.records import POPULATION, ClusterState, GroupState, StreamCells, StreamTargets, StreamTotals
from covafc._online.violations import measure_violations
from covafc._utils.jit import kernel, subkernel
from covafc._utils.typing import FloatArray, IntArray

OUTLIER_COST_RATIO = 100  # Distances are capped at this multiple of the mean cost before they affect the gains.


class ArrivingRows(NamedTuple):
    distances: FloatArray  # (n_rows, n_clusters)
    cells: IntArray
    weights: FloatArray
    labels: IntArray  # The output.
    scores: FloatArray  # (width,): the workspace.


@kernel
def assign_in_order(
    rows: ArrivingRows,
    cells: StreamCells,
    targets: StreamTargets,
    state: GroupState,
    clusters: ClusterState,
    totals: StreamTotals,
) -> tuple[int, float, int, float]:
    """Label `rows`, update `state` and `clusters`, and return the fields of the new totals.

    Only groups that have appeared are read, so the labels do not depend on how the rows are split into calls.
    """
    (n_groups, inertia, n_misses, max_violation), scores = totals, rows.scores
    for row in range(len(rows.labels)):
        cell, weight, distances = rows.cells[row], rows.weights[row], rows.distances[row]
        groups = cells.groups[cell]
        for group in groups:
            n_groups = max(n_groups, group + 1)
        for k in range(len(scores)):
            scores[k] = distances[k] + STORED_PRICE_FACTOR * cells.prices[cell, k] if k < len(distances) else 0.0
        if weight == 0:
            rows.labels[row] = _find_minimum(scores, targets.n_clusters)
            continue
        cost = inertia / state.sizes[POPULATION] if inertia else 0.0
        max_distance = OUTLIER_COST_RATIO * cost if cost else np.inf
        _record_margin(distances, weight, max_distance, clusters)
        if state.sizes[POPULATION] > 0:
            add_feedback_prices(scores, groups, n_groups, cost, targets, state, clusters)
        for group in groups:
            state.sizes[group] += weight
            state.row_counts[group] += 1
            state.squared_weight_sums[group] += weight * weight
            state.max_weights[group] = max(state.max_weights[group], weight)

        label, violation = _select_cluster(scores, groups, n_groups, weight, targets, state)
        _add_counts(state, groups, label, weight)
        rows.labels[row] = label
        inertia += weight * min(distances[label], max_distance)
        n_misses += violation > STREAM_ALLOWANCE_ROWS
        max_violation = max(max_violation, violation)
    return n_groups, inertia, n_misses, max_violation


@subkernel
def _select_cluster(
    scores: FloatArray, groups: IntArray, n_groups: int, weight: float, targets: StreamTargets, state: GroupState
) -> tuple[int, float]:
    """Try the clusters by ascending score. Return the choice and its largest violation in rows. Overwrites `scores`."""
    label, min_total, largest_violation = 0, np.inf, 0.0
    for _ in range(targets.n_clusters):
        k = _find_minimum(scores, targets.n_clusters)
        scores[k] = np.inf
        _add_counts(state, groups, k, weight)
        total, largest = measure_violations(n_groups, targets, state)
        _add_counts(state, groups, k, -weight)
        if total < min_total - 1e-9 * weight:
            label, min_total, largest_violation = k, total, largest / state.max_weights[POPULATION]
        if total == 0:
            break
    return label, largest_violation


@subkernel
def _record_margin(distances: FloatArray, weight: float, max_distance: float, clusters: ClusterState) -> None:
    nearest, second_distance = _find_minimum(distances, len(distances)), np.inf
    for k in range(len(distances)):
        if k != nearest:
            second_distance = min(second_distance, distances[k])
    if len(distances) > 1 and distances[nearest] <= max_distance:
        clusters.weights[nearest] += weight
        clusters.margin_sums[nearest] += weight * (second_distance - distances[nearest])


@subkernel
def _find_minimum(values: FloatArray, length: int) -> int:
    best = 0
    for k in range(1, length):
        if values[k] < values[best]:
            best = k
    return best


@subkernel
def _add_counts(state: GroupState, groups: IntArray, cluster: int, weight: float) -> None:
    for group in groups:
        state.counts[group, cluster] += weight
