"""Iterative rounding for FRA and FCBC: labels that nearly preserve a soft assignment's counts, at no higher cost."""

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from benchmarks.baselines.assignment_lp import build_indicator_matrix

INTEGRALITY_ATOL = 1e-6  # Larger than the tolerances of HiGHS.


def round_assignments(assignments, distances, cells, membership):
    """Reoptimize the fractional rows, with each count bounded by its floor and ceiling, until all rows are integral.

    With disjoint groups this is a network flow problem, and one solve suffices. With overlapping groups, each further
    solve drops the constraints that have few fractional variables.
    """
    assignments = assignments.copy()
    n_clusters = assignments.shape[1]
    groups = np.vstack([membership, np.ones(membership.shape[1])])  # The last row constrains the cluster sizes.
    group_sums = sparse.kron(groups, sparse.eye_array(n_clusters), format="csr")
    max_variables_to_drop = 2 * groups.sum(axis=0).max()
    is_enforced = np.ones(group_sums.shape[0], dtype=bool)
    is_first_solve = True
    while (fractional_rows := np.flatnonzero(assignments.max(axis=1) < 1 - INTEGRALITY_ATOL)).size:
        local_indices, clusters = np.nonzero(assignments[fractional_rows] > 0)
        rows = fractional_rows[local_indices]
        coefficients = group_sums @ build_indicator_matrix(cells[rows] * n_clusters + clusters, group_sums.shape[1])
        if not is_first_solve:
            is_enforced &= coefficients.sum(axis=1) > max_variables_to_drop
        is_first_solve = False
        counts = coefficients[is_enforced] @ assignments[rows, clusters]
        lower, upper = np.floor(counts + INTEGRALITY_ATOL), np.ceil(counts - INTEGRALITY_ATOL)
        constraints = [
            LinearConstraint(build_indicator_matrix(local_indices, len(fractional_rows)), 1, 1),
            LinearConstraint(coefficients[is_enforced], lower, upper),
        ]
        # No variable is an integer; `milp` is used because it accepts two-sided constraints.
        result = milp(distances[rows, clusters], constraints=constraints)
        if not result.success:
            raise RuntimeError(f"HiGHS did not solve the rounding program: {result.message}")
        assignments[rows, clusters] = result.x.round(9)
    return assignments.argmax(axis=1)
