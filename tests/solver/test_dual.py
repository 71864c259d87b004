"""The Hessian, the FISTA subproblem and the Newton iteration, against dense NumPy and HiGHS."""

import numpy as np
import pytest
from scipy.special import softmax

from covafc._solver import fista
from covafc._solver.cell_classes import find_cell_classes
from covafc._solver.dual_newton import solve_duals
from tests import reference

TEMPERATURE = 2.0


def expand_laplacians(statistics):
    """Convert the edge list to a dense array of shape (n_cells, n_clusters, n_clusters)."""
    n_cells, n_clusters = statistics.counts.shape
    laplacians = np.zeros((n_cells, n_clusters, n_clusters))
    for (cell, k, j), value in zip(statistics.hessian_indices, statistics.hessian_values, strict=True):
        direction = np.eye(n_clusters)[k] - np.eye(n_clusters)[j]
        laplacians[cell] += value * np.outer(direction, direction)
    return laplacians


@pytest.mark.parametrize("n_clusters", [2, 5, 19])
def test_hessian_matches_softmax_jacobian(make_problem, n_clusters):
    problem = make_problem(n_clusters=n_clusters, max_disparity=0.05)
    probabilities = softmax(-reference.compute_squared_distances(problem.X, problem.centers) / TEMPERATURE, axis=1)
    for cell, laplacian in enumerate(expand_laplacians(problem.create_state(TEMPERATURE).statistics)):
        rows = probabilities[problem.dataset.backend.cells == cell]
        np.testing.assert_allclose(laplacian, np.diag(rows.sum(axis=0)) - rows.T @ rows, atol=0.03)


@pytest.mark.parametrize("max_dense_entries", [0, 1 << 23], ids=["edge list", "dense"])
@pytest.mark.parametrize("targets", [{"max_disparity": 0.05}, {"min_balance": 0.9, "min_cluster_size": 0.15}])
def test_fista_satisfies_optimality_conditions(make_problem, monkeypatch, targets, max_dense_entries):
    """At the maximum, the model's constraint values are feasible, and attain the support function."""
    monkeypatch.setattr(fista, "MAX_DENSE_HESSIAN_ENTRIES", max_dense_entries)
    problem = make_problem(n_clusters=5, **targets)
    state, constraints = problem.create_state(TEMPERATURE), problem.constraints
    values = constraints.compute_values(state.statistics.counts)
    duals = fista.maximize_quadratic_model(state, np.arange(len(constraints)), values, np.full(len(constraints), 1e-4))

    linear_map = constraints.membership.toarray() - constraints.proportions[:, None]
    prices, damping = linear_map.T @ duals, state.damping * constraints.cell_statistics.sizes / state.cost_scale
    count_change = np.einsum("ckj,cj->ck", expand_laplacians(state.statistics), prices) / TEMPERATURE
    model_values = values - linear_map @ (count_change + damping[:, None] * prices)
    assert constraints.compute_violations(values).max() > 10
    assert constraints.compute_violations(model_values).max() < 0.05
    assert (duals * model_values).sum() == pytest.approx(constraints.compute_support(duals).sum(), rel=0.01)


def test_cell_classes_group_cells_with_equal_membership(make_problem):
    constraints = make_problem(levels=(2, 3, 4), max_disparity=0.05).constraints
    working_set = np.array([0, 3, 7])
    classes = find_cell_classes(constraints, working_set)
    membership = constraints.membership.toarray()[working_set].T
    assert len(classes.indptr) - 1 == len(np.unique(membership, axis=0))
    for row, index in zip(membership, classes.cell_classes, strict=True):
        listed = classes.constraint_indices[classes.indptr[index] : classes.indptr[index + 1]]
        assert listed.tolist() == np.flatnonzero(row).tolist()


def test_newton_reaches_lp_optimum(make_problem):
    problem = make_problem(max_disparity=0.05)
    state, tolerances = problem.create_state(1.0), np.full(len(problem.constraints), 0.05)
    for _ in range(4):
        state, converged = solve_duals(state.lower_temperature(2), tolerances, max_steps=100)
        assert converged
    optimum = reference.solve_assignment_lp(problem.X, problem.sensitive_features, problem.centers, max_disparity=0.05)
    assert 0.995 * optimum <= state.dual_objective * len(problem.X) <= optimum
