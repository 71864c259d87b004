"""A complete COVA-FC solve: K-means, one of the two optimizers, and rounding to labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from covafc._backends.local import LocalBackend
from covafc._fairness.contingency import count_rows
from covafc._fairness.price_table import PriceTable
from covafc._penalty_solver.averaging import AveragingOptimizer
from covafc._penalty_solver.dual_ascent import DualAscent
from covafc._penalty_solver.initialization import Initialization
from covafc._penalty_solver.labeling import compute_label_distances
from covafc._penalty_solver.options import PenaltyOptions
from covafc._penalty_solver.penalty import CovariancePenalty
from covafc._penalty_solver.published import PublishedOptimizer
from covafc._utils.typing import FloatArray, IntArray

MIN_GAP = 1e-3  # A smaller gap requires dissolving clusters of outliers, with unbounded prices.
MIN_GAP_ROWS_PER_CLUSTER = 0.5  # Rounding to labels leaves an imbalance of this order in any case.


@dataclass(frozen=True, eq=False, kw_only=True)
class PenaltyResult:
    """All values are in the original coordinates."""

    alpha: float
    centers: FloatArray  # The means of the labels.
    price_table: PriceTable
    assignments: FloatArray
    soft_gap: float
    losses: FloatArray
    labels: IntArray
    counts: FloatArray  # Of the labels.
    inertia: float  # Of the labels.


def minimize_penalized_cost(
    backend: LocalBackend, penalty: CovariancePenalty, options: PenaltyOptions
) -> PenaltyResult:
    initialization = Initialization.from_backend(backend, penalty.cell_statistics, options)
    transform, squared_scale = initialization.coreset.transform, initialization.coreset.transform.scale**2
    ascent = DualAscent(
        penalty=penalty,
        alpha=options.alpha * squared_scale,
        cost_scale=initialization.cost_scale,
        min_gap=max(MIN_GAP, MIN_GAP_ROWS_PER_CLUSTER * options.n_clusters / penalty.total_weight),
    )
    averaging = AveragingOptimizer(backend, ascent, initialization, options)
    if options.schedule is None:
        solution = averaging.minimize_loss()
    else:
        solution = PublishedOptimizer(backend, penalty, initialization, options, options.schedule).minimize_loss()

    labels, weights, n_cells = solution.labels, backend.gather_weights(), initialization.coreset.n_cells
    centers = solution.centers
    # The duals of the published schedule oscillate, so `predict` needs others.
    duals = averaging.solve_fixed_centers(transform.transform(centers)) if solution.duals is None else solution.duals
    cell_weights = sparse.csc_array((weights, backend.cells, np.arange(len(labels) + 1)), (n_cells, len(labels)))
    return PenaltyResult(
        alpha=solution.alpha / squared_scale,
        centers=centers,
        price_table=penalty.create_price_table(duals / squared_scale, solution.temperature),
        assignments=solution.assignments,
        soft_gap=penalty.compute_gap(cell_weights @ solution.assignments),
        losses=np.array(solution.losses) / squared_scale,
        labels=labels,
        counts=count_rows(backend.cells, labels, weights, (n_cells, len(centers))),
        inertia=float(compute_label_distances(backend, centers, labels) @ weights),
    )
