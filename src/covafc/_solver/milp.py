"""The assignment of the free rows to fixed centers as a mixed-integer linear program, solved by HiGHS.

The variables form four blocks: the assignments, the counts, the cluster sizes, and the absolute values of the L1
constraints.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from covafc._fairness.constraints import Constraints
from covafc._solver.rounding import RoundingResult
from covafc._utils.typing import BoolArray, FloatArray, IntArray

MILP_RELATIVE_GAP = 0.04
MAX_MILP_NODES = 50  # A node limit, unlike a time limit, gives the same labels on every run.
BALANCE_MARGIN_ROWS = 1e-5  # A rounded balance excludes the next integer by less than HiGHS's tolerance of 1e-6.


class _RowBlock(NamedTuple):
    """Linear inequalities, with a matrix or None for each block of variables."""

    coefficients: list[sparse.sparray | None]
    lower: FloatArray | IntArray | float
    upper: FloatArray | float


def solve_assignment_milp(
    rounding: RoundingResult, constraints: Constraints, min_cluster_rows: int, max_inertia: float
) -> IntArray | None:
    """Return the best labels of the free rows that HiGHS finds with at most `max_inertia`, or None."""
    free_rows, n_clusters = rounding.free_rows, constraints.n_clusters
    costs, max_cost = free_rows.weights[:, None] * free_rows.distances, max_inertia - rounding.fixed_inertia
    min_costs = costs.min(axis=1, keepdims=True)
    rows, clusters = np.nonzero(costs - min_costs <= max_cost - min_costs.sum())  # Other assignments cost too much.
    if not len(rows):
        return None
    cost_unit = min(max_cost, costs[rows, clusters].max()) / len(costs) or 1.0
    n_assignments, n_counts = len(rows), rounding.fixed_counts.size

    def sum_assignments(keys: IntArray | int, n_keys: int, weights: FloatArray | float = 1.0) -> sparse.csr_array:
        weights, keys, columns = np.broadcast_arrays(weights, keys, np.arange(n_assignments))
        return sparse.csr_array((weights, (keys, columns)), shape=(n_keys, n_assignments))

    objective = sum_assignments(0, 1, costs[rows, clusters] / cost_unit)
    free_counts = sum_assignments(free_rows.cells[rows] * n_clusters + clusters, n_counts, free_rows.weights[rows])
    fixed_counts, min_free_rows = rounding.fixed_counts.ravel(), min_cluster_rows - rounding.fixed_row_counts
    inequalities = _stack_blocks(
        _RowBlock([objective, None, None, None], -np.inf, max_cost / cost_unit),
        _RowBlock([sum_assignments(rows, len(costs)), None, None, None], 1, 1),
        _RowBlock([sum_assignments(clusters, n_clusters), None, None, None], min_free_rows, np.inf),
        _RowBlock([-free_counts, sparse.eye_array(n_counts), None, None], fixed_counts, fixed_counts),
        *_express_constraints(constraints),
    )
    # Without weights, integer counts leave a transportation problem, whose vertices are integral. Branching on the
    # counts is several times faster than branching on the assignments.
    is_weighted, count_columns = constraints.cell_statistics.is_weighted, slice(n_assignments, n_assignments + n_counts)
    integrality, cost_vector = np.zeros(inequalities.A.shape[1]), inequalities.A[[0]].toarray()[0]
    integrality[slice(n_assignments) if is_weighted else count_columns] = 1
    options = {"mip_rel_gap": MILP_RELATIVE_GAP, "node_limit": MAX_MILP_NODES}
    solution = milp(cost_vector, integrality=integrality, constraints=inequalities, options=options).x
    if solution is not None and not np.allclose(solution[:n_assignments], solution[:n_assignments].round(), atol=1e-4):
        lower, upper = np.zeros(len(solution)), np.full(len(solution), np.inf)  # Find a vertex with the same counts.
        lower[count_columns] = upper[count_columns] = solution[count_columns].round()
        solution = milp(cost_vector, bounds=Bounds(lower, upper), constraints=inequalities).x
    if solution is None:
        return None
    assignments = np.zeros(costs.shape)
    assignments[rows, clusters] = solution[:n_assignments]
    return assignments.argmax(axis=1)


def _express_constraints(constraints: Constraints) -> list[_RowBlock]:
    """Return the inequalities that tie the sizes to the counts, and bound the constraint values."""
    n_clusters, is_l1, identity = constraints.n_clusters, constraints.is_l1, sparse.eye_array(constraints.n_clusters)

    def express_values(is_selected: BoolArray) -> list[sparse.sparray]:
        membership, proportions = constraints.membership[is_selected], constraints.proportions[is_selected, None]
        return [sparse.kron(membership, identity), sparse.kron(sparse.csr_array(-proportions), identity)]

    margins = BALANCE_MARGIN_ROWS * constraints.is_balance
    lower, upper = (constraints.lower_bounds + margins)[~is_l1], (constraints.upper_bounds - margins)[~is_l1]
    absolute_values = sparse.eye_array(int(is_l1.sum()) * n_clusters)
    l1_norms = sparse.kron(sparse.eye_array(int(is_l1.sum())), np.ones((1, n_clusters)))
    return [
        _RowBlock([None, sparse.kron(np.ones((1, constraints.n_cells)), identity), -identity, None], 0, 0),
        _RowBlock([None, *express_values(~is_l1), None], lower.repeat(n_clusters), upper.repeat(n_clusters)),
        _RowBlock([None, *express_values(is_l1), -absolute_values], -np.inf, 0),
        _RowBlock([None, *express_values(is_l1), absolute_values], 0, np.inf),
        _RowBlock([None, None, None, l1_norms], 0, constraints.budgets[is_l1]),
    ]


def _stack_blocks(*blocks: _RowBlock) -> LinearConstraint:
    lower, upper = [], []
    for block in blocks:
        n_rows = next(matrix.shape[0] for matrix in block.coefficients if matrix is not None)
        lower.append(np.broadcast_to(block.lower, n_rows))
        upper.append(np.broadcast_to(block.upper, n_rows))
    matrix = sparse.block_array([block.coefficients for block in blocks], format="csr")
    return LinearConstraint(matrix, np.concatenate(lower), np.concatenate(upper))
