"""FCA (Kim, Lee, Park and Kim, 2025): pair the rows of two groups by optimal transport, and cluster the pairs."""

import numpy as np
from numba import njit
from sklearn.cluster import KMeans
lazy import ot  # POT is in the dependency group "benchmarks"; the other methods work without it.

from benchmarks.baselines.grouping import build_contingency_table, encode_cells
from benchmarks.baselines.kmeans import compute_inertia, compute_squared_distances, initialize_centers, update_centers

BLOCK_ROWS = 1024  # Rows of the smaller group per transport problem. Smaller blocks are faster but give worse pairs.
MAX_LLOYD_ITER = 50
# The cost quantile is estimated from 2,000 blocks of 10 x 10 pairs, which cover enough rows to include outliers.
QUANTILE_SAMPLE_SHAPE = (2000, 10)


def fit(X, sensitive, n_clusters, *, epsilon, seed=0, centres=None, n_iter=2, free="most_expensive"):
    """Alternate transport and Lloyd's algorithm `n_iter` times, and return the labels with the lowest inertia.

    A fraction `epsilon` of all pairs is free: its two rows may join different clusters. `free` selects the
    "most_expensive" or the "cheapest" pairs.
    """
    cells = encode_cells(sensitive)
    if cells.max() != 1:
        raise ValueError(f"FCA requires exactly two groups, got {cells.max() + 1}.")
    centers = initialize_centers(X, n_clusters, seed) if centres is None else centres
    rng = np.random.default_rng(seed)
    proportions = np.bincount(cells) / len(X)

    candidates = []
    for _ in range(n_iter):
        pairs, masses, is_free = _compute_coupling(X, cells, centers, epsilon, free, rng)
        # Both rows of a pair are moved to its barycenter, unless the pair is free.
        barycenters = proportions[0] * X[pairs[0]] + proportions[1] * X[pairs[1]]
        points = np.where(is_free[:, None], X[pairs], barycenters).reshape(pairs.size, -1)
        weights = np.outer(proportions, masses).ravel()
        kmeans = KMeans(n_clusters, init=centers, max_iter=MAX_LLOYD_ITER).fit(points, sample_weight=weights)
        centers = kmeans.cluster_centers_
        candidates.append(build_contingency_table(pairs.ravel(), kmeans.labels_, n_clusters, weights).argmax(axis=1))
    return min(candidates, key=lambda labels: compute_inertia(X, labels, update_centers(X, labels, centers)))


def _compute_coupling(X, cells, centers, epsilon, free, rng):
    """Solve exact transport in random blocks. Return the (2, n_pairs) row indices, the masses, and the free mask."""
    groups = [np.flatnonzero(cells == cell) for cell in (0, 1)]
    proportions = np.bincount(cells) / len(X)
    weighted_distances = proportions[cells, None] * compute_squared_distances(X, centers)
    unpaired_costs = weighted_distances.min(axis=1)
    sign = {"cheapest": 1, "most_expensive": -1}[free]
    threshold = -np.inf
    if epsilon > 0:
        samples = zip(*(rng.choice(group, QUANTILE_SAMPLE_SHAPE) for group in groups), strict=True)
        sample_costs = [sign * compute_pair_costs(X, weighted_distances, proportions, *sample) for sample in samples]
        threshold = np.quantile(sample_costs, epsilon)

    n_blocks = max(1, min(map(len, groups)) // BLOCK_ROWS)
    block_results = []
    for left, right in zip(*(np.array_split(rng.permutation(group), n_blocks) for group in groups), strict=True):
        costs = compute_pair_costs(X, weighted_distances, proportions, left, right)
        is_free = sign * costs <= threshold
        np.add(unpaired_costs[left, None], unpaired_costs[right], out=costs, where=is_free)
        coupling = ot.emd(ot.unif(len(left)), ot.unif(len(right)), costs, numItermax=10**9)
        i, j = np.nonzero(coupling)
        block_results.append((np.stack([left[i], right[j]]), coupling[i, j], is_free[i, j]))
    return map(np.hstack, zip(*block_results, strict=True))


def compute_pair_costs(X, weighted_distances, proportions, left, right):
    """Return the paper's cost `2 pi_0 pi_1 |x_i - x_j|^2 + min_k |t_ij - mu_k|^2` for i in `left` and j in `right`.

    `weighted_distances[i, k]` is the squared distance D_ik times the proportion pi of the group of row i.
    """
    # |t_ij - mu_k|^2 = pi_0 D_ik + pi_1 D_jk - pi_0 pi_1 |x_i - x_j|^2
    center_costs = _multiply_min_plus(weighted_distances[left], np.ascontiguousarray(weighted_distances[right].T))
    return center_costs + proportions.prod() * compute_squared_distances(X[left], X[right])


@njit(cache=True)
def _multiply_min_plus(left, right):
    """Return the min-plus matrix product: `min over k of left[i, k] + right[k, j]`."""
    product = np.full((len(left), right.shape[1]), np.inf)
    for i in range(len(left)):
        for k in range(len(right)):
            for j in range(right.shape[1]):
                product[i, j] = min(product[i, j], left[i, k] + right[k, j])
    return product
