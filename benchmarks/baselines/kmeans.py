"""Unconstrained K-means operations that the baselines share."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

N_RESTARTS = 10  # The costs of single starts vary by more than the cost of a fairness constraint.
MAX_RESTART_ROWS = 100_000


def initialize_centers(X, n_clusters, seed=0):
    """Return the best centers of N_RESTARTS K-means runs. On a large `X`, restarts use a sample and are refined."""
    kmeans = KMeans(n_clusters, n_init=N_RESTARTS, random_state=seed)
    if len(X) <= MAX_RESTART_ROWS:
        return kmeans.fit(X).cluster_centers_
    sample_indices = np.random.default_rng(seed).choice(len(X), MAX_RESTART_ROWS, replace=False)
    return KMeans(n_clusters, init=kmeans.fit(X[sample_indices]).cluster_centers_).fit(X).cluster_centers_


def compute_squared_distances(X, Y):
    """Return the squared Euclidean distances, of shape (len(X), len(Y))."""
    return cdist(X, Y, "sqeuclidean")


def update_centers(X, labels, centers, weights=None):
    """Return the weighted mean of each cluster. An empty cluster keeps its row of `centers`."""
    weights = np.ones(len(X)) if weights is None else weights
    sizes = np.bincount(labels, weights, len(centers))[:, None]
    sums = np.column_stack([np.bincount(labels, weights * column, len(centers)) for column in X.T])
    return np.divide(sums, sizes, out=np.array(centers, dtype=float), where=sizes > 0)


def compute_inertia(X, labels, centers, weights=None):
    """Return the weighted sum of squared distances from the rows to their assigned centers."""
    residuals = X - centers[labels]
    squared_distances = np.einsum("ij,ij->i", residuals, residuals)
    return squared_distances.sum() if weights is None else squared_distances @ weights
