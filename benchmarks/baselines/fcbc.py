"""FCBC (Esmaeili, Brubach, Srinivasan and Dickerson, 2021): the fairest assignment within a bound on the cost."""

from bisect import bisect_left

import numpy as np

from benchmarks.baselines.assignment_lp import build_proportion_constraints, iterate_solutions, solve_assignment
from benchmarks.baselines.grouping import encode_cells
from benchmarks.baselines.kmeans import compute_squared_distances, initialize_centers
from benchmarks.baselines.rounding import round_assignments

N_VIOLATION_STEPS = 1024  # The authors' step of 1/128 exceeds the proportion of a small cell.


def fit(X, sensitive, n_clusters, *, price_of_fairness, seed=0, centres=None, delta=0.0):
    """Return labels that minimize the largest violation, at no more than `price_of_fairness**2` times the K-means cost.

    A cell's violation is the distance from its proportion of a cluster to the interval `1 +- delta` times its overall
    proportion. The smallest feasible violation is found by bisection on a grid.
    """
    if price_of_fairness < 1:
        raise ValueError(f"price_of_fairness must be at least 1, got {price_of_fairness}.")
    centers = initialize_centers(X, n_clusters, seed) if centres is None else centres
    distances = compute_squared_distances(X, centers)
    max_cost = price_of_fairness**2 * distances.min(axis=1).sum()
    cells = encode_cells(sensitive)
    proportions = np.bincount(cells) / len(cells)
    membership = np.eye(len(proportions))

    def build_constraints(step):
        slack = delta * proportions + step / N_VIOLATION_STEPS
        return build_proportion_constraints(membership, proportions - slack, proportions + slack)

    def is_feasible(step):
        for solution in iterate_solutions(distances, cells, build_constraints(step)):
            if not solution.lower_bound <= max_cost < solution.cost:  # Either bound decides before convergence.
                break
        return solution.cost <= max_cost

    min_step = bisect_left(range(N_VIOLATION_STEPS), True, key=is_feasible)
    optimum = solve_assignment(distances, cells, build_constraints(min_step))
    return round_assignments(optimum.disaggregate_flows(), distances, cells, membership)
