"""The Newton subproblem: a quadratic model of the dual on a working set, maximized by FISTA.

With `E` the change in the prices, the model is `<values, change in duals> - 1/2 sum_c E_c' Q_c E_c - support(duals)`,
where `Q_c` is the Hessian of cell c plus its damping. The cluster axis of every array is padded to the SIMD width.
"""

from typing import NamedTuple

import numpy as np

from covafc._solver.cell_classes import CellClasses, find_cell_classes
from covafc._solver.state import SolverState
from covafc._utils import simd
from covafc._utils.jit import kernel, subkernel
from covafc._utils.simd import SIMD_WIDTH, allocate_aligned
from covafc._utils.typing import BoolArray, FloatArray, IntArray

FISTA_OPERATION_BUDGET = 4_000_000  # Vector operations for one subproblem: about a millisecond.
MIN_ITERATION_LIMIT = 30
MAX_ITERATION_LIMIT = 300
MAX_DENSE_HESSIAN_ENTRIES = 1 << 23


class _WorkingConstraints(NamedTuple):
    proportions: FloatArray
    budgets: FloatArray
    lower_bounds: FloatArray
    upper_bounds: FloatArray
    is_l1: BoolArray
    tolerances: FloatArray


class _Hessian(NamedTuple):
    """The matrices `Q_c`, summed over each class of cells."""

    edge_indices: IntArray
    edge_values: FloatArray
    damping: FloatArray  # (n_classes,)
    dense: FloatArray  # (n_classes, n_clusters, width), or empty if products use the edge list.
    class_prices: FloatArray  # (n_classes, width): the workspace for the input of a product.
    class_counts: FloatArray  # (n_classes, width): the workspace for its output.


class _Iterates(NamedTuple):
    """Arrays of shape (n_working, width). The product of a point is the Hessian times its offset from the start."""

    gradient: FloatArray  # At the start.
    diagonal: FloatArray  # Of the Hessian: the Jacobi preconditioner.
    inverse_diagonal: FloatArray
    current: FloatArray
    extrapolated: FloatArray
    candidate: FloatArray
    current_product: FloatArray
    extrapolated_product: FloatArray
    step: FloatArray  # In float32: the candidate minus the extrapolated point.
    step_product: FloatArray  # In float32.


def maximize_quadratic_model(
    state: SolverState, working_set: IntArray, values: FloatArray, tolerances: FloatArray
) -> FloatArray:
    """Return the duals of `working_set` that maximize the model at `state`, whose constraint values are `values`."""
    constraints, statistics, n_working = state.constraints, state.statistics, len(working_set)
    n_clusters, width = constraints.n_clusters, simd.pad_to_simd_width(constraints.n_clusters)
    classes = find_cell_classes(constraints, working_set)
    n_classes = len(classes.indptr) - 1

    # One edge takes as long as four vectors of the dense form.
    dense_operations, edge_operations = n_classes * n_clusters * width // SIMD_WIDTH, 4 * len(statistics.hessian_values)
    is_dense = dense_operations < edge_operations and dense_operations * SIMD_WIDTH <= MAX_DENSE_HESSIAN_ENTRIES
    n_operations = (2 * len(classes.constraint_indices) + 30 * n_working) * width // SIMD_WIDTH
    n_operations += dense_operations if is_dense else edge_operations
    max_iter = min(max(FISTA_OPERATION_BUDGET // n_operations, MIN_ITERATION_LIMIT), MAX_ITERATION_LIMIT)

    class_prices, class_counts = allocate_aligned((2, n_classes, width), np.float32)
    hessian = _Hessian(
        edge_indices=statistics.hessian_indices,
        edge_values=statistics.hessian_values * (state.cost_scale / state.temperature),
        damping=np.bincount(classes.cell_classes, state.damping * np.maximum(constraints.cell_statistics.sizes, 1e-6)),
        dense=allocate_aligned((n_classes if is_dense else 0, n_clusters, width), np.float32),
        class_prices=class_prices,
        class_counts=class_counts,
    )
    working_constraints = _WorkingConstraints(
        proportions=constraints.proportions[working_set],
        budgets=constraints.budgets[working_set],
        lower_bounds=constraints.lower_bounds[working_set],
        upper_bounds=constraints.upper_bounds[working_set],
        is_l1=constraints.is_l1[working_set],
        tolerances=tolerances[working_set],
    )
    iterates = _Iterates(
        *allocate_aligned((8, n_working, width), np.float64), *allocate_aligned((2, n_working, width), np.float32)
    )
    iterates.gradient[:, :n_clusters] = values[working_set]
    iterates.current[:, :n_clusters] = state.duals[working_set] / state.cost_scale
    _run_fista(working_constraints, classes, hessian, iterates, max_iter)
    return iterates.current[:, :n_clusters] * state.cost_scale


@kernel
def _run_fista(
    constraints: _WorkingConstraints, classes: CellClasses, hessian: _Hessian, iterates: _Iterates, max_iter: int
) -> None:
    """Run FISTA with backtracking and adaptive restart, and leave the result in `iterates.current`.

    The steps are preconditioned with the Hessian's diagonal, because group sizes differ by orders of magnitude.
    """
    current, extrapolated, candidate = iterates.current, iterates.extrapolated, iterates.candidate
    n_working, width = current.shape
    _initialize_hessian(constraints, classes, hessian, iterates)
    lipschitz = momentum = 1.0
    for iteration in range(max_iter):
        is_converged = iteration >= 5
        squared_norm = alignment = curvature = simd.broadcast(current, 0)
        for r in range(n_working):
            _take_proximal_step(constraints, iterates, r, 1 / lipschitz)
            residual = simd.broadcast(current, 0)
            for k in range(0, width, SIMD_WIDTH):
                step = simd.load(candidate, (r, k)) - simd.load(extrapolated, (r, k))
                simd.store(iterates.step, (r, k), step)
                scaled_step = step * simd.load(iterates.diagonal, (r, k))
                squared_norm += scaled_step * step
                alignment += scaled_step * (simd.load(candidate, (r, k)) - simd.load(current, (r, k)))
                residual += simd.abs(scaled_step)
            is_converged = is_converged and simd.reduce_sum(residual) * lipschitz <= constraints.tolerances[r]
        _multiply_hessian(constraints.proportions, classes, hessian, iterates.step, iterates.step_product)
        for r in range(n_working):
            for k in range(0, width, SIMD_WIDTH):
                curvature += simd.load(iterates.step, (r, k)) * simd.load(iterates.step_product, (r, k))
        if simd.reduce_sum(curvature) > lipschitz * simd.reduce_sum(squared_norm) * 1.001:
            lipschitz *= 2
            continue

        momentum = 1.0 if simd.reduce_sum(alignment) < 0 else momentum  # Restart if the momentum opposes the step.
        next_momentum = (1 + np.sqrt(1 + 4 * momentum * momentum)) / 2
        beta, momentum = (momentum - 1) / next_momentum, next_momentum
        for r in range(n_working):
            for k in range(0, width, SIMD_WIDTH):
                point = simd.load(candidate, (r, k))
                product = simd.load(iterates.extrapolated_product, (r, k)) + simd.load(iterates.step_product, (r, k))
                simd.store(extrapolated, (r, k), point + beta * (point - simd.load(current, (r, k))))
                product_change = product - simd.load(iterates.current_product, (r, k))
                simd.store(iterates.extrapolated_product, (r, k), product + beta * product_change)
                simd.store(current, (r, k), point)
                simd.store(iterates.current_product, (r, k), product)
        if is_converged:
            break
        lipschitz *= 0.95


@subkernel
def _initialize_hessian(
    constraints: _WorkingConstraints, classes: CellClasses, hessian: _Hessian, iterates: _Iterates
) -> None:
    """Fill the dense Hessian, if there is one, and the preconditioner."""
    edges, dense, class_diagonals, diagonal = (
        hessian.edge_indices,
        hessian.dense,
        hessian.class_prices,
        iterates.diagonal,
    )
    for edge in range(len(edges)):
        c, k, j, value = classes.cell_classes[edges[edge, 0]], edges[edge, 1], edges[edge, 2], hessian.edge_values[edge]
        class_diagonals[c, k] += value
        class_diagonals[c, j] += value
        if len(dense):
            dense[c, k, k] += value
            dense[c, j, j] += value
            dense[c, k, j] -= value
            dense[c, j, k] -= value
    for k in range(0, diagonal.shape[1], SIMD_WIDTH):
        population = simd.broadcast(diagonal, 0)
        for c in range(len(hessian.damping)):
            class_diagonal = simd.broadcast(diagonal, hessian.damping[c]) + simd.load(class_diagonals, (c, k))
            population += class_diagonal
            for entry in range(classes.indptr[c], classes.indptr[c + 1]):
                index = (classes.constraint_indices[entry], k)
                simd.store(diagonal, index, simd.load(diagonal, index) + class_diagonal)
        for r in range(len(diagonal)):
            inside, p = simd.load(diagonal, (r, k)), constraints.proportions[r]
            entries = (1 - p) * (1 - p) * inside + p * p * simd.maximum(population - inside, 1e-9 * population)
            simd.store(diagonal, (r, k), entries)
            inverse = simd.keep_first_lanes(1 / entries, dense.shape[1] - k)  # The padding lanes never move.
            simd.store(iterates.inverse_diagonal, (r, k), inverse)
            simd.store(iterates.extrapolated, (r, k), simd.load(iterates.current, (r, k)))


@subkernel
def _take_proximal_step(constraints: _WorkingConstraints, iterates: _Iterates, r: int, step_size: float) -> None:
    """Set `candidate[r]` to the proximal operator of the support function, after a gradient step."""
    candidate, width = iterates.candidate, iterates.candidate.shape[1]
    lower, upper = constraints.lower_bounds[r], constraints.upper_bounds[r]
    for k in range(0, width, SIMD_WIDTH):
        rate = step_size * simd.load(iterates.inverse_diagonal, (r, k))
        gradient = simd.load(iterates.gradient, (r, k)) - simd.load(iterates.extrapolated_product, (r, k))
        point = simd.load(iterates.extrapolated, (r, k)) + rate * gradient
        simd.store(candidate, (r, k), simd.maximum(point - rate * upper, 0) + simd.minimum(point - rate * lower, 0))
    if not constraints.is_l1[r]:
        return
    # The prox of the max norm clips at the threshold whose weighted excess equals the budget (Michelot's algorithm).
    threshold = 0.0
    while True:
        weighted_sum = total_weight = simd.broadcast(candidate, 0)
        for k in range(0, width, SIMD_WIDTH):
            magnitude = simd.abs(simd.load(candidate, (r, k)))
            weight = simd.select_less(threshold, magnitude, simd.load(iterates.diagonal, (r, k)), 0)
            weighted_sum, total_weight = weighted_sum + weight * magnitude, total_weight + weight
        excess = simd.reduce_sum(weighted_sum) - step_size * constraints.budgets[r]
        next_threshold = excess / (simd.reduce_sum(total_weight) + 1e-300)
        if not next_threshold > threshold:
            break
        threshold = next_threshold
    for k in range(0, width, SIMD_WIDTH):
        simd.store(candidate, (r, k), simd.minimum(simd.maximum(simd.load(candidate, (r, k)), -threshold), threshold))


@subkernel
def _multiply_hessian(
    proportions: FloatArray, classes: CellClasses, hessian: _Hessian, duals: FloatArray, product: FloatArray
) -> None:
    """Compute the Hessian-vector product: from duals to prices, from prices to counts, and from counts to values."""
    (n_working, width), edges, dense = duals.shape, hessian.edge_indices, hessian.dense
    prices, counts, indptr, members = (
        hessian.class_prices,
        hessian.class_counts,
        classes.indptr,
        classes.constraint_indices,
    )
    for k in range(0, width, SIMD_WIDTH):
        base_price = simd.broadcast(duals, 0)
        for r in range(n_working):
            base_price -= proportions[r] * simd.load(duals, (r, k))
            simd.store(product, (r, k), simd.broadcast(duals, 0))
        for c in range(len(prices)):
            price = base_price
            for entry in range(np.uintp(indptr[c]), np.uintp(indptr[c + 1])):
                price += simd.load(duals, (members[entry], k))
            simd.store(prices, (c, k), price)
            simd.store(counts, (c, k), price * hessian.damping[c])

    for edge in range(0 if len(dense) else len(edges)):
        edge_class = np.uintp(classes.cell_classes[np.uintp(edges[edge, 0])])
        a, b = np.uintp(edges[edge, 1]), np.uintp(edges[edge, 2])
        flow = np.float32(hessian.edge_values[edge]) * (prices[edge_class, a] - prices[edge_class, b])
        counts[edge_class, a] += flow
        counts[edge_class, b] -= flow

    for k in range(0, width, SIMD_WIDTH):
        population = simd.broadcast(duals, 0)
        for c in range(len(prices)):
            count = simd.load(counts, (c, k))
            for j in range(dense.shape[1] if len(dense) else 0):
                count += prices[c, j] * simd.load(dense, (c, j, k))
            population += count
            for entry in range(np.uintp(indptr[c]), np.uintp(indptr[c + 1])):
                simd.store(product, (members[entry], k), simd.load(product, (members[entry], k)) + count)
        for r in range(n_working):
            simd.store(product, (r, k), simd.load(product, (r, k)) - proportions[r] * population)
