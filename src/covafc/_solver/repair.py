"""Repair of rounded labels: ordered strategies that first reach feasibility, and then lower the inertia."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from covafc._fairness.constraints import Constraints
from covafc._fairness.targets import Targets
from covafc._solver.local_search import ITERATION_OVERHEAD_EVALUATIONS, LocalSearch
from covafc._solver.milp import MILP_RELATIVE_GAP, solve_assignment_milp

MAX_EVALUATIONS_WITHOUT_IMPROVEMENT = 3e7  # About half a second.
MAX_REPAIR_COST_RATIO = 1e-3  # A regret above this fraction of the inertia justifies a more expensive method.
MAX_STRICT_BALANCE_COST_RATIO = 0.05
MIN_DESCENT_GAP_RATIO = 2e-4  # A single start skips the descent if the duality gap is a smaller fraction than this.
MAX_FEASIBILITY_MILP_VARIABLES = 60_000  # Free rows times clusters.
MAX_IMPROVEMENT_MILP_VARIABLES = 400  # On larger problems the local search is within about 5% of the optimum.
MAX_FEASIBILITY_MILP_COMPLEXITY = 100_000
MAX_IMPROVEMENT_MILP_COMPLEXITY = 30_000
MAX_REPEATED_MILP_COMPLEXITY = 5000  # In the hard Lloyd iterations, which solve up to ten programs.
MAX_PERTURBED_DISTANCES = 100_000  # Free rows times clusters.
PERTURBATION_ROWS = (0.5, 1, 2, 1.5) * 4  # By which each perturbation exceeds the budgets.


@dataclass(frozen=True, eq=False, kw_only=True)
class RepairProblem:
    constraints: Constraints
    lower_bound: float  # On the inertia of any feasible labels.
    is_last_pass: bool  # No further rounding pass follows, so expensive strategies are justified.
    is_required: bool  # No feasible labels are known yet.
    is_multistart: bool  # The user chose quality over speed.

    @property
    def is_last_chance(self) -> bool:
        """Whether the solve fails unless this repair reaches feasible labels."""
        return self.is_last_pass and self.is_required

    @property
    def has_min_budgets(self) -> bool:
        """Whether every budget allows a row per cluster. Only `max_gap` can demand less, which may be infeasible."""
        constraints = self.constraints
        min_budgets = Targets.compute_min_budgets(constraints.max_row_weights, constraints.n_clusters)
        return bool((constraints.budgets >= min_budgets)[constraints.is_l1].all())


def repair_labels(search: LocalSearch, problem: RepairProblem) -> None:
    """Run the feasibility strategies until one succeeds, and then all improvement strategies."""
    problem = prefer_strict_balance(search, problem)
    if any(strategy(search, problem) for strategy in FEASIBILITY_STRATEGIES):
        for improve in IMPROVEMENT_STRATEGIES:
            improve(search, problem)


def prefer_strict_balance(search: LocalSearch, problem: RepairProblem) -> RepairProblem:
    """With overlapping groups, a balance allows one extra row. Return the problem without it, if that is cheap."""
    constraints = problem.constraints
    is_rounded = constraints.targets.balance_allowance is None
    if not (is_rounded and constraints.groups.is_overlapping and constraints.is_balance.any()):
        return problem
    strict = constraints.limit_balance_allowance(constraints.max_row_weights * (1 - 1e-6))
    max_inertia, labels = (1 + MAX_STRICT_BALANCE_COST_RATIO) * search.inertia, search.rows.labels.copy()
    max_evaluations = MAX_EVALUATIONS_WITHOUT_IMPROVEMENT / 100
    if search.satisfy_constraints(strict, max_evaluations=max_evaluations) and search.inertia <= max_inertia:
        return replace(problem, constraints=strict)
    search.set_labels(labels)
    return problem


def search_interior(search: LocalSearch, problem: RepairProblem) -> bool:
    """Run a short search for labels strictly inside the budgets."""
    return search.satisfy_constraints(problem.constraints, max_evaluations=MAX_EVALUATIONS_WITHOUT_IMPROVEMENT / 10)


def search_with_boundary(search: LocalSearch, problem: RepairProblem) -> bool:
    """Accept labels exactly on a budget. Leave local minima only if the solve would otherwise fail."""
    max_evaluations = MAX_EVALUATIONS_WITHOUT_IMPROVEMENT if problem.is_last_chance else 0
    return search.satisfy_constraints(problem.constraints, max_evaluations=max_evaluations, allow_boundary=True)


def search_with_milp(search: LocalSearch, problem: RepairProblem) -> bool:
    """Solve a small problem as a mixed-integer program."""
    constraints = problem.constraints
    # Size bounds defeat single moves, but make the linear relaxation nearly integral, so larger problems are tractable.
    is_tight = constraints.targets.bounds_sizes and problem.has_min_budgets
    is_tractable = is_tight or _estimate_milp_complexity(search, constraints) <= MAX_FEASIBILITY_MILP_COMPLEXITY
    if not (problem.is_last_chance and is_tractable and search.rows.distances.size <= MAX_FEASIBILITY_MILP_VARIABLES):
        return False
    return _apply_milp_solution(search, constraints, max_inertia=np.inf)


def improve_with_milp(search: LocalSearch, problem: RepairProblem) -> None:
    """Solve a small problem as a mixed-integer program, unless the duality gap proves the labels nearly optimal."""
    constraints, max_inertia = problem.constraints, search.inertia / (1 + MILP_RELATIVE_GAP)
    max_complexity = MAX_IMPROVEMENT_MILP_COMPLEXITY if problem.is_required else MAX_REPEATED_MILP_COMPLEXITY
    is_tractable = _estimate_milp_complexity(search, constraints) <= max_complexity
    if (
        max_inertia > problem.lower_bound
        and is_tractable
        and search.rows.distances.size <= MAX_IMPROVEMENT_MILP_VARIABLES
    ):
        _apply_milp_solution(search, constraints, max_inertia)


def _estimate_milp_complexity(search: LocalSearch, constraints: Constraints) -> int:
    """Return the variables times the L1 terms. HiGHS's time at the root node, which no limit bounds, grows with it."""
    return search.rows.distances.size * int(constraints.is_l1.sum()) * constraints.n_clusters


def _apply_milp_solution(search: LocalSearch, constraints: Constraints, max_inertia: float) -> bool:
    """Adopt the solver's labels if a recount confirms them, and return whether it did."""
    previous_labels = search.rows.labels.copy()
    labels = solve_assignment_milp(search.rounding, constraints, search.min_cluster_rows, max_inertia)
    if labels is None:
        return False
    search.set_labels(labels)
    if not (is_confirmed := search.is_feasible(constraints) and search.inertia <= max_inertia * (1 + 1e-6)):
        search.set_labels(previous_labels)
    return is_confirmed


def shrink_clusters(search: LocalSearch, problem: RepairProblem) -> bool:
    """Repeatedly move half of every other cluster to the largest one, until the budgets can be satisfied.

    A small cluster has a small imbalance, so this succeeds if all constraints are budgets of a row per cluster or more.
    """
    constraints = problem.constraints
    if not (problem.is_last_chance and problem.has_min_budgets and not constraints.targets.bounds_sizes):
        return False
    largest, labels = search.spare_rows.argmax(), search.rows.labels.copy()
    for _ in range(len(labels).bit_length()):
        for cluster in np.setdiff1d(labels, [largest]):
            rows = np.flatnonzero(labels == cluster)
            costs = search.compute_move_costs(rows, cluster, largest)
            labels[
                rows[
                    np.argsort(costs, kind="stable")[: max(min(len(rows) // 2, len(rows) - search.min_cluster_rows), 0)]
                ]
            ] = largest
        search.set_labels(labels)
        if search.satisfy_constraints(
            constraints, max_evaluations=MAX_EVALUATIONS_WITHOUT_IMPROVEMENT, allow_boundary=True
        ):
            return True
    return False


def descend_greedily(search: LocalSearch, problem: RepairProblem) -> None:
    """Spend the slack of the constraints on a lower inertia, unless the duality gap is negligible."""
    if search.inertia > (1 + (0 if problem.is_multistart else MIN_DESCENT_GAP_RATIO)) * problem.lower_bound:
        search.descend_greedily(problem.constraints)


def perturb_and_descend(search: LocalSearch, problem: RepairProblem) -> None:
    """Run an iterated local search: descend under larger budgets, repair, and keep the best. It finds paired moves."""
    is_affordable = (
        problem.is_multistart and problem.is_last_pass and search.rows.distances.size <= MAX_PERTURBED_DISTANCES
    )
    if not (is_affordable and search.compute_regret(search.prices) > MAX_REPAIR_COST_RATIO * search.inertia):
        return
    constraints, best_inertia, best_labels = problem.constraints, search.inertia, search.rows.labels.copy()
    for n_rows in PERTURBATION_ROWS:
        budgets = constraints.budgets + n_rows * constraints.max_row_weights * constraints.is_l1
        search.descend_greedily(replace(constraints, budgets=budgets))
        if not search.satisfy_constraints(constraints, max_evaluations=20 * ITERATION_OVERHEAD_EVALUATIONS):
            search.set_labels(best_labels)
            continue
        search.descend_greedily(constraints)
        if search.inertia < best_inertia:
            best_inertia, best_labels = search.inertia, search.rows.labels.copy()
    search.set_labels(best_labels)


# Each returns whether it reached feasible labels.
FEASIBILITY_STRATEGIES: tuple[Callable[[LocalSearch, RepairProblem], bool], ...] = (
    search_interior,
    search_with_boundary,
    search_with_milp,
    shrink_clusters,
)
# Each keeps the labels feasible, and never raises the inertia.
IMPROVEMENT_STRATEGIES: tuple[Callable[[LocalSearch, RepairProblem], None], ...] = (
    descend_greedily,
    perturb_and_descend,
    improve_with_milp,
)
