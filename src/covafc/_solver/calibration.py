"""Calibration of the stored duals, so that `predict` stays near the budgets on the training rows.

The repair moves single rows, which no price reproduces. In a small group those few rows are a large part of the budget.
"""

from dataclasses import replace

import numpy as np

from covafc._backends.base import Backend
from covafc._fairness.constraints import Constraints
from covafc._solver.labeling import Labeling
from covafc._solver.prediction import AssignmentModel, predict_with_totals
from covafc._utils.typing import FloatArray

MAX_PREDICT_BUDGET_USE = 1.1
MAX_CALIBRATION_ROWS = 5_000_000  # Summed over the passes, whose number is within the next two bounds.
MIN_CALIBRATION_PASSES = 3
MAX_CALIBRATION_PASSES = 60
STEP_SIZE_RATIO = 0.1  # Times the mean cost, over the group's size. Larger steps diverge with overlapping groups.
STEP_GROWTH_FACTOR = 1.2  # While a subgradient entry keeps its sign, as in Rprop.
STEP_DECAY_FACTOR = 0.5  # When it changes its sign.


def compute_enforced_budget_uses(constraints: Constraints, counts: FloatArray) -> FloatArray:
    """Return the L1 imbalance over the budget for each constraint that enforces the target, and zero for the others."""
    sizes = constraints.sum_over_groups(constraints.cell_statistics.sizes)
    is_enforced = constraints.budgets <= constraints.targets.compute_budgets(sizes, 0, constraints.total_weight)
    imbalances = np.abs(constraints.compute_values(counts)).sum(axis=1)
    return np.where(constraints.is_l1 & is_enforced, imbalances / np.maximum(constraints.budgets, 1e-9), 0)


def calibrate_duals(backend: Backend, constraints: Constraints, labeling: Labeling) -> Labeling:
    """Take subgradient steps on the duals of groups that `predict` puts over budget, and return the best iterate."""
    uses = compute_enforced_budget_uses(constraints, labeling.predicted_counts)
    best, best_use, duals, counts = labeling, uses.max(initial=0), labeling.duals, labeling.predicted_counts
    sizes = constraints.sum_over_groups(constraints.cell_statistics.sizes)
    initial_steps = STEP_SIZE_RATIO * labeling.inertia / constraints.total_weight / sizes
    steps, previous = np.outer(initial_steps, np.ones(duals.shape[1])), np.zeros(duals.shape)
    for _ in range(np.clip(MAX_CALIBRATION_ROWS // backend.shape[0], MIN_CALIBRATION_PASSES, MAX_CALIBRATION_PASSES)):
        if best_use <= MAX_PREDICT_BUDGET_USE:
            break
        is_over_budget = uses > MAX_PREDICT_BUDGET_USE
        direction = is_over_budget[:, None] * constraints.compute_values(counts).clip(-1, 1)
        steps *= np.select(
            [direction * previous > 0, direction * previous < 0], [STEP_GROWTH_FACTOR, STEP_DECAY_FACTOR], 1
        )
        duals, previous = duals + steps * direction, direction
        model = AssignmentModel(labeling.centers, constraints.compute_prices(duals), labeling.temperature)
        counts = predict_with_totals(backend, model)[1].counts
        uses = compute_enforced_budget_uses(constraints, counts)
        if uses.max() < best_use:
            best, best_use = replace(labeling, duals=duals, predicted_counts=counts), uses.max()
    return best
