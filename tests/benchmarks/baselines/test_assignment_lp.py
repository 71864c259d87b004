import numpy as np
import pytest

from benchmarks.baselines.assignment_lp import build_proportion_constraints, solve_assignment
from benchmarks.baselines.grouping import encode_cells
from benchmarks.baselines.kmeans import compute_squared_distances


@pytest.mark.parametrize("slack", [0, 0.02, 0.2, 1])
@pytest.mark.parametrize("decimals", [8, 0], ids=["distinct_rows", "duplicate_rows"])
def test_aggregated_program_reaches_reference_optimum(dataset, solve_reference_lp, slack, decimals):
    X, sensitive = dataset
    distances = compute_squared_distances(X.round(decimals), X[:4].round(decimals))
    cells = encode_cells(sensitive)
    membership = np.eye(6)[:, cells]
    lower, upper = membership.mean(axis=1) - slack, membership.mean(axis=1) + slack

    solution = solve_assignment(distances, cells, build_proportion_constraints(np.eye(6), lower, upper))

    assignments = solution.disaggregate_flows()
    assert (assignments * distances).sum() == pytest.approx(solve_reference_lp(distances, membership, lower, upper))
    assert assignments.sum(axis=1) == pytest.approx(1)
    assert (membership @ assignments >= np.outer(lower, assignments.sum(axis=0)) - 1e-6).all()
    assert (membership @ assignments <= np.outer(upper, assignments.sum(axis=0)) + 1e-6).all()
