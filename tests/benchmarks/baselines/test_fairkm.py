import numpy as np
import pandas as pd
import pytest

from benchmarks.baselines import fairkm


@pytest.mark.parametrize("penalty", [0, 1, 100])
def test_no_single_move_lowers_objective(dataset, penalty):
    X, sensitive = dataset
    attributes = sensitive.assign(cell=sensitive.sex * 3 + sensitive.region)
    indicators = [pd.get_dummies(attributes[name]).to_numpy(float) for name in attributes]

    def compute_objective(labels):
        inertia = sum(X[labels == k].var(axis=0).sum() * (labels == k).sum() for k in range(3))
        imbalances = [(indicator - indicator.mean(axis=0)).T @ np.eye(3)[labels] for indicator in indicators]
        return inertia + penalty / 3**2 * sum((imbalance**2).sum() / len(imbalance) for imbalance in imbalances)

    labels = fairkm.fit(X, sensitive, 3, penalty=penalty)

    neighbors = [np.where(np.arange(300) == row, k, labels) for row in range(300) for k in range(3)]
    assert min(map(compute_objective, neighbors)) == pytest.approx(compute_objective(labels), rel=1e-12)
