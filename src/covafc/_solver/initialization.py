"""Initial centers: greedy k-means++ or random seeding, followed by Lloyd's algorithm without constraints."""

import numpy as np

from covafc._solver.coreset import Coreset
from covafc._utils.typing import FloatArray

# Candidates for each center. With the usual 2 + log(K), a start costs up to 5% more on data with outliers.
N_SEEDING_CANDIDATES = 8
LLOYD_MAX_ITER = 100
LLOYD_RTOL = 1e-3  # The prices will move the centers again, so a coarse optimum suffices.
MIN_TEMPERATURE = 1e-30  # At this temperature only exact ties are split.


def initialize_centers(
    coreset: Coreset, init: str | FloatArray, rng: np.random.Generator, n_init: int = 1
) -> tuple[FloatArray, float]:
    """Return transformed centers and their unconstrained cost: the best of `n_init` runs, or the array `init`.

    An array is not refined, because Lloyd's algorithm would move centers of a fair fit away from their optimum.
    """
    if isinstance(init, str):
        return min(
            (run_lloyd(coreset, _seed_centers(coreset, init, rng)) for _ in range(n_init)), key=lambda run: run[1]
        )
    centers = coreset.transform.transform(init)
    return centers, run_lloyd(coreset, centers, max_iter=1)[1]


def sample_next_center(
    coreset: Coreset, min_distances: FloatArray | None, n_candidates: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Draw candidates by D^2 sampling. Return the best one, and `min_distances` after it is added as a center."""
    weights = coreset.rows.weights
    cumulative = np.cumsum(weights if min_distances is None or not min_distances.any() else weights * min_distances)
    candidates = coreset.get_points(np.searchsorted(cumulative, rng.random(n_candidates) * cumulative[-1]))
    distances = coreset.compute_distances(candidates)
    if min_distances is not None:
        np.minimum(distances, min_distances, out=distances)
    best = np.einsum("tr,r->t", distances, weights.astype(distances.dtype)).argmin()
    return candidates[best], distances[best]


def run_lloyd(coreset: Coreset, centers: FloatArray, max_iter: int = LLOYD_MAX_ITER) -> tuple[FloatArray, float]:
    """Return the centers after Lloyd's algorithm, and the cost before their last update."""
    prices, cost = np.zeros((coreset.n_cells, coreset.n_clusters)), np.inf
    for _ in range(max_iter):
        statistics = coreset.compute_statistics(centers, prices, MIN_TEMPERATURE, with_sums=True, with_hessian=False)
        assert statistics.feature_sums is not None
        sizes = statistics.counts.sum(axis=0)[:, None]
        centers = np.divide(statistics.feature_sums, sizes, out=centers.copy(), where=sizes > 0)
        previous_cost, cost = cost, max(float(statistics.soft_minima.sum()) / coreset.total_weight, 0.0)
        if previous_cost - cost <= LLOYD_RTOL * cost:
            break
    return centers, cost


def _seed_centers(coreset: Coreset, method: str, rng: np.random.Generator) -> FloatArray:
    n_rows, n_clusters = len(coreset), coreset.n_clusters
    if method == "random":
        probabilities = coreset.rows.weights / coreset.total_weight
        return coreset.get_points(rng.choice(n_rows, n_clusters, replace=n_rows < n_clusters, p=probabilities))
    center, min_distances = sample_next_center(coreset, None, 1, rng)
    centers = [center]
    for _ in range(n_clusters - 1):
        center, min_distances = sample_next_center(coreset, min_distances, N_SEEDING_CANDIDATES, rng)
        centers.append(center)
    return np.array(centers)
