"""FRA (Bera, Chakrabarty, Flores and Negahbani, 2019): a fair assignment to fixed K-means centers."""

import numpy as np

from benchmarks.baselines.assignment_lp import build_proportion_constraints, solve_assignment
from benchmarks.baselines.grouping import build_membership_matrices, encode_cells
from benchmarks.baselines.kmeans import compute_squared_distances, initialize_centers
from benchmarks.baselines.rounding import round_assignments


def fit(X, sensitive, n_clusters, *, delta, seed=0, centres=None, marginals=1):
    """Return labels that keep each group's proportion of each cluster within a factor `1 - delta` of its overall one.

    The groups are the cells and the marginals of up to `marginals` attributes. Rounding may exceed a bound slightly.
    """
    if not 0 <= delta < 1:
        raise ValueError(f"delta must be at least 0 and below 1, got {delta}.")
    centers = initialize_centers(X, n_clusters, seed) if centres is None else centres
    distances = compute_squared_distances(X, centers)
    cells = encode_cells(sensitive)
    proportions = np.bincount(cells) / len(cells)
    # Ratio bounds on the cells imply those on the marginals, so only the rounding needs the marginals.
    lower, upper = proportions * (1 - delta), proportions / (1 - delta)
    optimum = solve_assignment(distances, cells, build_proportion_constraints(np.eye(len(proportions)), lower, upper))
    membership = np.vstack(build_membership_matrices(sensitive, cells, marginals))
    return round_assignments(optimum.disaggregate_flows(), distances, cells, membership)
