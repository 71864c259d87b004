"""The linear program of FRA and FCBC: the minimum-cost soft assignment with bounded group proportions per cluster.

It is solved by adaptive aggregation with column generation. Rows of one cell are aggregated into bundles, and a bundle
is split whenever the dual prices assign its rows to different clusters. The Lagrangian dual bound certifies that the
solution is optimal for the program over individual rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

DUALITY_GAP_RTOL = 1e-7  # HiGHS does not resolve a smaller relative gap.
FLOW_ATOL = 1e-7  # The feasibility tolerance of HiGHS, in rows.
N_ENTERING_CLUSTERS = 2  # Columns added per bundle and iteration: its clusters with the lowest reduced cost.
MAX_ITER = 200  # About 12 iterations are typical.


@dataclass(frozen=True)
class Solution:
    """A feasible solution of the aggregated program."""

    bundles: np.ndarray  # Bundle index of each row.
    flows: np.ndarray  # Rows assigned from each bundle to each cluster, of shape (n_bundles, n_clusters).
    cost: float
    lower_bound: float  # No feasible assignment has a lower cost.

    def disaggregate_flows(self):
        """Return (n_rows, n_clusters) assignments. The northwest corner rule in each bundle splits few rows."""
        sizes = np.bincount(self.bundles)
        ranks = np.argsort(np.argsort(self.bundles, kind="stable")) - (sizes.cumsum() - sizes)[self.bundles]
        cumulative_assignments = np.clip(self.flows.cumsum(axis=1)[self.bundles] - ranks[:, None], 0, 1)
        return np.diff(cumulative_assignments, axis=1, prepend=0)


def build_indicator_matrix(indices, n_bins):
    """Return the sparse matrix M for which `M @ values` sums the values that have the same index."""
    shape = (n_bins, len(indices))
    return sparse.csc_array((np.ones(len(indices)), indices, np.arange(len(indices) + 1)), shape=shape)


def build_proportion_constraints(membership, lower, upper):
    """Return A such that `A @ counts <= 0` if each group's proportion of each cluster is in [lower, upper]."""
    constraints = np.vstack([lower[:, None] - membership, membership - upper[:, None]])
    return constraints[(constraints > 0).any(axis=1)]  # A row without a positive coefficient cannot be violated.


def solve_assignment(distances, cells, constraints):
    """Return the optimal `Solution`."""
    *_, optimum = iterate_solutions(distances, cells, constraints)
    return optimum


def iterate_solutions(distances, cells, constraints):
    """Yield feasible solutions of nonincreasing cost, ending with the optimum."""
    n_rows, n_clusters = distances.shape
    count_constraints = sparse.kron(constraints, sparse.eye_array(n_clusters), format="csr")
    bundles, bundle_cells = cells, np.arange(cells.max() + 1)
    is_active = np.ones((len(bundle_cells), n_clusters), dtype=bool)
    prices = np.zeros(is_active.shape)
    best_clusters = distances.argmin(axis=1)
    lower_bound = distances[np.arange(n_rows), best_clusters].sum()
    previous_cost = np.inf
    for _ in range(MAX_ITER):
        keys, bundles, sizes = np.unique(bundles * n_clusters + best_clusters, return_inverse=True, return_counts=True)
        parent_bundles = keys // n_clusters
        bundle_cells, is_active = bundle_cells[parent_bundles], is_active[parent_bundles]
        costs = build_indicator_matrix(bundles, len(sizes)) @ distances / sizes[:, None]
        entering_clusters = (costs + prices[bundle_cells]).argsort(axis=1)[:, :N_ENTERING_CLUSTERS]
        np.put_along_axis(is_active, entering_clusters, True, axis=1)

        flows, prices = _solve_restricted_program(costs, sizes, bundle_cells, is_active, count_constraints)
        priced_distances = distances + prices[cells]
        best_clusters = priced_distances.argmin(axis=1)
        cost = (flows * costs).sum()
        lower_bound = max(lower_bound, priced_distances[np.arange(n_rows), best_clusters].sum())
        yield Solution(bundles, flows, cost, lower_bound)
        if cost - lower_bound <= DUALITY_GAP_RTOL * cost:
            return
        if cost < (1 - DUALITY_GAP_RTOL) * previous_cost:  # Dropping unused columns without progress could cycle.
            is_active = flows > FLOW_ATOL
        previous_cost = cost
    raise RuntimeError(f"The assignment did not converge in {MAX_ITER} iterations: {cost=}, {lower_bound=}.")


def _solve_restricted_program(costs, sizes, bundle_cells, is_active, count_constraints):
    """Return the optimal flows over the active columns, and the dual prices of shape (n_cells, n_clusters).

    The counts per cell and cluster are auxiliary variables, which keeps the constraint matrix sparse.
    """
    n_clusters, (n_constraints, n_counts) = costs.shape[1], count_constraints.shape
    bundle_indices, cluster_indices = np.nonzero(is_active)
    n_flows = len(bundle_indices)
    bundle_sums = build_indicator_matrix(bundle_indices, len(sizes))
    count_sums = build_indicator_matrix(bundle_cells[bundle_indices] * n_clusters + cluster_indices, n_counts)
    result = linprog(
        np.concatenate([costs[is_active], np.zeros(n_counts)]),
        A_ub=sparse.hstack([sparse.csr_array((n_constraints, n_flows)), count_constraints]),
        b_ub=np.zeros(n_constraints),
        A_eq=sparse.block_array([[bundle_sums, None], [count_sums, -sparse.eye_array(n_counts)]]),
        b_eq=np.concatenate([sizes, np.zeros(n_counts)]),
        method="highs-ds",
    )
    if not result.success:
        raise RuntimeError(f"HiGHS did not solve the assignment program: {result.message}")
    flows = np.zeros(costs.shape)
    flows[is_active] = result.x[:n_flows]
    return flows, -(result.ineqlin.marginals @ count_constraints).reshape(-1, n_clusters)
