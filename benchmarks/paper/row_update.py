"""Time COVAFC's vectorized update of the soft assignments against a compiled loop over single rows."""

import numpy as np
from numba import njit

from benchmarks.baselines.kmeans import compute_squared_distances
from benchmarks.tasks import Task
from benchmarks.timing import time_call
from covafc._backends.base import AffineTransform
from covafc._backends.dataset import Dataset
from covafc._penalty_solver.numba_update import NumbaAssignments

STEP_SIZE = 0.02
N_REPEATS = 5


@njit(cache=True, fastmath=True)
def update_rows_sequentially(distances, cells, prices, step_size, assignments):
    """Take one projected gradient step on each row of `assignments`, in place. Return the counts."""
    counts, unprojected = np.zeros(prices.shape), np.empty(prices.shape[1])
    for i in range(len(distances)):
        for k in range(len(unprojected)):
            unprojected[k] = assignments[i, k] - step_size * (distances[i, k] + prices[cells[i], k])
        # Michelot's algorithm finds the threshold of the Euclidean projection onto the simplex.
        threshold, next_threshold = -np.inf, unprojected.max() - 1
        while next_threshold > threshold:
            threshold, excess, support_size = next_threshold, -1.0, 0
            for value in unprojected:
                if value > threshold:
                    excess, support_size = excess + value, support_size + 1
            next_threshold = excess / support_size
        for k in range(len(unprojected)):
            assignments[i, k] = max(unprojected[k] - threshold, 0)
            counts[cells[i], k] += assignments[i, k]
    return counts


def time_row_updates(task: Task) -> dict[str, float]:
    """Return the minimum CPU seconds per step of each implementation, after checking that their results agree."""
    dataset, rng = Dataset.from_inputs(task.X, task.sensitive, None), np.random.default_rng(0)
    centers = task.X[rng.choice(len(task.X), task.n_clusters, replace=False)]
    prices, cells = rng.normal(size=(len(dataset.cells), task.n_clusters)), dataset.backend.cells
    vectorized = NumbaAssignments(
        dataset.backend, AffineTransform(np.zeros(task.X.shape[1]), dtype=np.float32), prices.shape
    )
    vectorized.set_centers(centers)
    # Every row is marked as updated here, so the timed steps skip none.
    vectorized.update_rows(np.zeros_like(prices), np.inf)
    assignments, distances = vectorized.to_numpy().astype(float), compute_squared_distances(task.X, centers)
    updates = {
        "vectorized": lambda: vectorized.update_rows(prices, STEP_SIZE),
        "sequential": lambda: update_rows_sequentially(distances, cells, prices, STEP_SIZE, assignments),
    }
    seconds = {name: min(time_call(update).cpu_seconds for _ in range(N_REPEATS)) for name, update in updates.items()}
    np.testing.assert_allclose(vectorized.to_numpy(), assignments, atol=1e-4)
    return seconds
