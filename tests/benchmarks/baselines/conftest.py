import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog


@pytest.fixture
def dataset():
    """300 rows whose features depend on two attributes, so that unconstrained K-means is unfair."""
    rng = np.random.default_rng(0)
    sensitive = pd.DataFrame({"sex": rng.choice(2, 300, p=[0.6, 0.4]), "region": rng.choice(3, 300)})
    return rng.normal(size=(300, 2)) + sensitive.to_numpy() * [2.0, 1.0], sensitive


@pytest.fixture
def solve_reference_lp():
    """A function that returns the optimal cost of the fair assignment, with one variable per row and cluster."""

    def compute_optimal_cost(distances, membership, lower, upper):
        n_rows, n_clusters = distances.shape
        constraints = np.kron(np.vstack([lower[:, None] - membership, membership - upper[:, None]]), np.eye(n_clusters))
        row_sums = np.kron(np.eye(n_rows), np.ones(n_clusters))
        return linprog(distances.ravel(), constraints, np.zeros(len(constraints)), row_sums, np.ones(n_rows)).fun

    return compute_optimal_cost
