"""Local search over the labels of the free rows: constraint weighting for feasibility, and greedy descent."""

from __future__ import annotations

import numpy as np
from sklearn.utils import gen_batches

from covafc._fairness.constraints import Constraints, compute_interval_distance
from covafc._solver.moves import (
    NO_CONSTRAINT,
    CandidateMoves,
    ConstraintState,
    apply_moves,
    create_constraint_state,
    double_penalty_weights,
)
from covafc._solver.prediction import AssignmentModel
from covafc._solver.rounding import RoundingResult
from covafc._utils.arrays import select_per_row
from covafc._utils.typing import FloatArray, IntArray

INITIAL_MOVES = 256  # Tried for a constraint in one iteration. The number quadruples at each local minimum.
N_NEIGHBORS = 10  # A row moves only to its best clusters, until that leads to local minima.
MAX_EVALUATIONS_PER_ITERATION = 500_000
ITERATION_OVERHEAD_EVALUATIONS = 20_000  # The fixed time of an iteration, in units of evaluated moves.
MAX_DESCENT_PASSES = 4


class LocalSearch:
    """Modifies `rounding.free_rows.labels` in place."""

    def __init__(self, rounding: RoundingResult, model: AssignmentModel, min_cluster_rows: int) -> None:
        self.min_cluster_rows = min_cluster_rows
        self.rounding, self.rows, self.prices, self.temperature = (
            rounding,
            rounding.free_rows,
            model.prices,
            model.temperature,
        )
        self.set_labels(self.rows.labels)
        n_rows, n_clusters = self.rows.distances.shape
        self.neighbors = self.all_clusters = np.broadcast_to(np.arange(n_clusters), (n_rows, n_clusters))
        if n_clusters > N_NEIGHBORS:
            self.neighbors = np.empty((n_rows, N_NEIGHBORS), np.int16)
            for batch in gen_batches(n_rows, 4096):  # Unbatched, the temporaries would set the peak memory of the fit.
                scores = self.rows.distances[batch] + self.prices[self.rows.cells[batch]]
                self.neighbors[batch] = np.argpartition(scores, N_NEIGHBORS)[:, :N_NEIGHBORS]

    @property
    def counts(self) -> FloatArray:
        return self.rounding.compute_counts()

    @property
    def inertia(self) -> float:
        distances = select_per_row(self.rows.distances, self.rows.labels)
        return self.rounding.fixed_inertia + float(np.einsum("i,i->", self.rows.weights, distances))

    def set_labels(self, labels: IntArray) -> None:
        self.rows.labels[:] = labels
        row_counts = self.rounding.fixed_row_counts + np.bincount(labels, minlength=self.prices.shape[1])
        self.spare_rows = row_counts - self.min_cluster_rows

    def is_feasible(self, constraints: Constraints) -> bool:
        return bool(self.spare_rows.min() >= 0) and constraints.is_satisfied(self.counts)

    def compute_regret(self, prices: FloatArray) -> float:
        """Return the weighted sum, over the free rows, of the score of the label minus the minimum score."""
        rows = self.rows
        neighbor_scores = self._select_neighbors(rows.distances) + prices[rows.cells[:, None], self.neighbors]
        scores = select_per_row(rows.distances, rows.labels) + prices[rows.cells, rows.labels]
        return float(np.einsum("i,i->", rows.weights, scores - neighbor_scores.min(axis=1)))

    def compute_move_costs(self, rows: IntArray, old: IntArray | np.integer, new: IntArray | np.integer) -> FloatArray:
        """Return the change in score, distance plus price, if `rows` move from clusters `old` to clusters `new`."""
        distances, cells = self.rows.distances, self.rows.cells[rows]
        return distances[rows, new] - distances[rows, old] + self.prices[cells, new] - self.prices[cells, old]

    def fill_small_clusters(self) -> None:
        """Bring each cluster up to `min_cluster_rows` with the rows that have the lowest move costs."""
        labels, spare_rows = self.rows.labels, self.spare_rows
        for cluster in np.repeat(np.arange(len(spare_rows)), np.maximum(-spare_rows, 0)):
            candidates = np.flatnonzero(spare_rows[labels] > 0)
            if not len(candidates):
                return
            row = candidates[self.compute_move_costs(candidates, labels[candidates], cluster).argmin()]
            spare_rows[labels[row]] -= 1
            spare_rows[cluster] += 1
            labels[row] = cluster

    def satisfy_constraints(
        self, constraints: Constraints, *, max_evaluations: float, allow_boundary: bool = False
    ) -> bool:
        """Reassign free rows to reduce the largest violation, and return whether all constraints are satisfied.

        This is constraint weighting (the breakout method): at a local minimum the constraint's penalty weight doubles,
        so its moves may violate other constraints, which produces swaps and ejection chains. After `max_evaluations`
        candidate moves without improvement, the labels with the smallest violation are restored. `allow_boundary`
        accepts constraint values equal to the budget.
        """
        state = create_constraint_state(constraints, self.counts, allow_boundary=allow_boundary)
        n_local_minima = np.zeros(len(constraints), int)
        best_violation, best_labels, n_evaluations = np.inf, self.rows.labels.copy(), 0
        while (max_violation := state.violations.max(initial=0)) > 0:
            if (violation := np.maximum(state.violations, 0).sum() + max_violation) < best_violation * (1 - 1e-6):
                best_violation, best_labels, n_evaluations = violation, self.rows.labels.copy(), 0
            elif n_evaluations > max_evaluations:
                self.set_labels(best_labels)
                return False
            worst = int((state.violations / (1 + n_local_minima)).argmax())
            moves, n_evaluated = self._propose_moves(constraints, state, worst, int(n_local_minima[worst]))
            n_evaluations += n_evaluated + ITERATION_OVERHEAD_EVALUATIONS
            if apply_moves(moves, worst, self.rows, self.spare_rows, state):
                n_local_minima[worst] = 0
            else:
                n_local_minima[worst] += 1
                double_penalty_weights(state, worst)
        return True

    def descend_greedily(self, constraints: Constraints) -> None:
        """Move rows to nearer centers while no constraint is violated, in ascending order of move cost over gain."""
        rows, state = self.rows, create_constraint_state(constraints, self.counts)
        if state.violations.max(initial=0) > 0:  # Otherwise a move could trade a boundary value for a real violation.
            state = create_constraint_state(constraints, self.counts, allow_boundary=True)
        for _ in range(MAX_DESCENT_PASSES):
            neighbor_distances = self._select_neighbors(rows.distances)
            gains = select_per_row(rows.distances, rows.labels)[:, None] - neighbor_distances
            candidates, columns = np.nonzero(gains > 0)
            clusters = self.neighbors[candidates, columns].astype(np.intp)
            costs = self.compute_move_costs(candidates, rows.labels[candidates], clusters)
            order = np.argsort(costs / gains[candidates, columns], kind="stable")
            moves = CandidateMoves(candidates[order], clusters[order])
            if not apply_moves(moves, NO_CONSTRAINT, rows, self.spare_rows, state):
                break

    def _select_neighbors(self, table: FloatArray) -> FloatArray:
        return table if self.neighbors is self.all_clusters else np.take_along_axis(table, self.neighbors, 1)

    def _propose_moves(
        self, constraints: Constraints, state: ConstraintState, constraint: int, n_local_minima: int
    ) -> tuple[CandidateMoves, int]:
        """Return moves that help `constraint`, by ascending cost per row of violation, and the number evaluated."""
        membership, proportion = constraints.membership, constraints.proportions[constraint]
        is_member_cell = np.zeros(constraints.n_cells, bool)
        is_member_cell[membership.indices[membership.indptr[constraint] : membership.indptr[constraint + 1]]] = True
        is_member = is_member_cell[self.rows.cells]
        # Other rows help only through the cluster sizes, so the members of a small group are tried first.
        members_only = n_local_minima % 2 == 0 and 0 <= proportion < 0.25
        rows = np.flatnonzero(is_member) if members_only else np.arange(len(is_member))
        destinations = self.neighbors if n_local_minima < 2 else self.all_clusters
        if (stride := len(rows) * destinations.shape[1] // MAX_EVALUATIONS_PER_ITERATION + 1) > 1:
            rows = rows[n_local_minima // 2 % stride :: stride]
        destinations, labels, weights = destinations[rows], self.rows.labels[rows], self.rows.weights[rows]

        values, violation = state.values[:, constraint], state.violations[constraint]
        bounds = constraints.lower_bounds[constraint], constraints.upper_bounds[constraint]
        penalty_weights = state.penalty_weights[:, constraint] / state.penalty_weights[:, constraint].max()
        shifts, distances = weights * (is_member[rows] - proportion), compute_interval_distance(values, *bounds)
        source_gains = distances[labels] - compute_interval_distance(values[labels] - shifts, *bounds)
        target_gains = distances[destinations] - compute_interval_distance(
            values[destinations] + shifts[:, None], *bounds
        )
        gains = (penalty_weights[labels] * source_gains)[:, None] + penalty_weights[destinations] * target_gains

        candidates, columns = np.nonzero((gains > 1e-9) & (destinations != labels[:, None]))
        clusters = destinations[candidates, columns].astype(np.intp)
        costs = self.compute_move_costs(rows[candidates], labels[candidates], clusters)
        ratios = weights[candidates] * (np.maximum(costs, 0) + self.temperature)
        ratios /= np.minimum(gains[candidates, columns], violation)
        n_moves = (INITIAL_MOVES + 4 * int(violation)) << 2 * min(n_local_minima, 8)
        best = np.argpartition(ratios, n_moves)[:n_moves] if n_moves < len(ratios) else np.arange(len(ratios))
        best = best[np.argsort(ratios[best], kind="stable")]
        n_evaluated = gains.size + len(best) * (2 + len(constraints) // 100)
        return CandidateMoves(rows[candidates[best]], clusters[best]), n_evaluated
