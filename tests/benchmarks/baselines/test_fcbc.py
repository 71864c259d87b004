import numpy as np
import pytest

from benchmarks.baselines import fcbc
from benchmarks.baselines.grouping import encode_cells
from benchmarks.baselines.kmeans import compute_inertia, compute_squared_distances, initialize_centers


@pytest.mark.parametrize("price", [1.01, 1.1, 1.2])
def test_violation_is_minimal_within_cost_bound(dataset, solve_reference_lp, price):
    X, sensitive = dataset
    centers = initialize_centers(X, 3)
    distances = compute_squared_distances(X, centers)
    max_cost = price**2 * distances.min(axis=1).sum()
    membership = np.eye(6)[:, encode_cells(sensitive)]
    proportions = membership.mean(axis=1)

    labels = fcbc.fit(X, sensitive, 3, price_of_fairness=price)

    sizes = np.bincount(labels)
    violation = abs(membership @ np.eye(3)[labels] / sizes - proportions[:, None]).max()
    slack = violation - 1.5 / sizes.min()  # The margin covers the rounding and the bisection grid.
    assert compute_inertia(X, labels, centers) <= max_cost
    assert solve_reference_lp(distances, membership, proportions - slack, proportions + slack) > max_cost


def test_price_below_one_raises_value_error(dataset):
    with pytest.raises(ValueError, match=r"at least 1, got 0\.9"):
        fcbc.fit(*dataset, 3, price_of_fairness=0.9)
