"""Each repair strategy, starting from the nearest centers."""

import numpy as np
import pytest

from covafc._solver import repair
from covafc._solver.local_search import LocalSearch
from covafc._solver.prediction import AssignmentModel
from covafc._solver.repair import RepairProblem
from covafc._solver.rounding import round_assignments
from tests import reference


def start_search(problem):
    """Return a search in which every row is free, and the repair problem of a last pass."""
    constraints = problem.constraints
    model = AssignmentModel(problem.centers, np.zeros((constraints.n_cells, constraints.n_clusters)), temperature=0.01)
    row_counts = constraints.cell_statistics.row_counts
    _, rounding = round_assignments(problem.dataset.backend, row_counts, model, free_row_factor=1, seed=0)
    assert rounding.free_rows.is_exhaustive
    repair_problem = RepairProblem(
        constraints=constraints, lower_bound=0.0, is_last_pass=True, is_required=True, is_multistart=True
    )
    return LocalSearch(rounding, model, min_cluster_rows=1), repair_problem


def compute_budget_use(search, problem, **targets):
    return reference.compute_budget_use(search.rows.labels, problem.sensitive_features, len(problem.centers), **targets)


@pytest.mark.parametrize("strategy", repair.FEASIBILITY_STRATEGIES)
def test_feasibility_strategy_satisfies_budgets(make_problem, strategy):
    problem = make_problem(80, max_disparity=0.05)
    search, repair_problem = start_search(problem)
    assert compute_budget_use(search, problem, max_disparity=0.05) > 2
    assert strategy(search, repair_problem)
    assert compute_budget_use(search, problem, max_disparity=0.05) <= 1 + 1e-9
    assert (search.spare_rows + 1).tolist() == np.bincount(search.rows.labels).tolist()
    assert search.spare_rows.min() >= 0


@pytest.mark.parametrize("strategy", repair.IMPROVEMENT_STRATEGIES)
def test_improvement_strategy_lowers_inertia_within_budgets(make_problem, strategy):
    problem = make_problem(80, max_disparity=0.05)
    search, repair_problem = start_search(problem)
    search.set_labels(np.arange(80) % 4)
    assert repair.search_interior(search, repair_problem)
    initial_inertia = search.inertia
    strategy(search, repair_problem)
    distances = reference.compute_squared_distances(problem.X, problem.centers)
    assert search.inertia == pytest.approx(distances[np.arange(80), search.rows.labels].sum())
    assert search.inertia < 0.8 * initial_inertia
    assert compute_budget_use(search, problem, max_disparity=0.05) <= 1


def test_failed_search_keeps_least_violating_labels(make_problem):
    problem = make_problem(101, levels=(2,), max_gap=0.0)
    search, repair_problem = start_search(problem)
    assert not repair.search_interior(search, repair_problem)
    assert compute_budget_use(search, problem, max_gap=4 / 101) <= 1


def test_strict_balance_is_preferred_only_if_cheap(make_problem, monkeypatch):
    problem = make_problem(min_balance=0.8)
    search, repair_problem = start_search(problem)
    labels = search.rows.labels.copy()
    assert repair.prefer_strict_balance(search, repair_problem) is repair_problem
    np.testing.assert_array_equal(search.rows.labels, labels)
    monkeypatch.setattr(repair, "MAX_STRICT_BALANCE_COST_RATIO", 100)
    repair.prefer_strict_balance(search, repair_problem)
    assert reference.compute_balance_violation(search.rows.labels, problem.sensitive_features, 0.8) == 0


def test_empty_cluster_takes_cheapest_row(make_problem):
    problem = make_problem(50, max_disparity=0.05)
    problem.centers[3] = 100
    search, _ = start_search(problem)
    distances = reference.compute_squared_distances(problem.X, problem.centers)
    search.fill_small_clusters()
    assert np.flatnonzero(search.rows.labels == 3).tolist() == [(distances[:, 3] - distances.min(axis=1)).argmin()]
