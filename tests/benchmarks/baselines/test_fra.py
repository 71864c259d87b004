import numpy as np
import pandas as pd
import pytest

from benchmarks.baselines import fra
from benchmarks.baselines.kmeans import compute_inertia, compute_squared_distances


def test_parity_swaps_rows_nearest_to_boundary():
    X = np.array([[0.0], [4.0], [6.0], [10.0]])
    labels = fra.fit(X, pd.DataFrame({"sex": list("ffmm")}), 2, delta=0, centres=np.array([[2.0], [8.0]]))
    assert labels.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("delta", [0, 0.2, 0.5])
def test_labels_cost_no_more_than_reference_optimum(dataset, solve_reference_lp, delta):
    X, sensitive = dataset
    groups = sensitive.assign(cell=sensitive.sex * 3 + sensitive.region).astype(str)
    membership = pd.get_dummies(groups).to_numpy(float).T
    lower, upper = membership.mean(axis=1) * (1 - delta), membership.mean(axis=1) / (1 - delta)

    labels = fra.fit(X, sensitive, 3, delta=delta, centres=X[:3])

    optimum = solve_reference_lp(compute_squared_distances(X, X[:3]), membership, lower, upper)
    assert 0.95 * optimum <= compute_inertia(X, labels, X[:3]) <= optimum + 1e-6
    counts, sizes = membership @ np.eye(3)[labels], np.bincount(labels)
    assert (counts >= np.outer(lower, sizes) - 3).all()
    assert (counts <= np.outer(upper, sizes) + 3).all()


def test_delta_of_one_raises_value_error(dataset):
    with pytest.raises(ValueError, match="below 1, got 1"):
        fra.fit(*dataset, 3, delta=1)
