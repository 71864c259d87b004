import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.datasets import make_blobs
from sklearn.preprocessing import normalize, scale

from benchmarks.baselines import vfc
from benchmarks.baselines.soft_counts import compute_soft_counts
from benchmarks.evaluation import compute_cost, evaluate_labels


def test_soft_counts_match_scipy_softmax():
    rng = np.random.default_rng(0)
    distances, weights, offsets = (rng.uniform(1, 20, shape).astype(np.float32) for shape in [(4, 1500), 1500, (2, 4)])
    cells = np.repeat([0, 1], [1100, 400])
    weighted_probabilities = softmax(offsets[cells] - 3.0 * distances.T, axis=1) * weights[:, None]

    counts, inertia = compute_soft_counts(distances, weights, np.array([0, 1100, 1500]), np.float32(3), offsets)

    assert counts == pytest.approx(np.eye(2)[:, cells] @ weighted_probabilities, rel=1e-4)
    assert inertia == pytest.approx((weighted_probabilities * distances.T).sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("sizes", "height", "cluster_std", "paper_lambda", "published_inertia"),
    [([100, 100, 100, 100], 5, 0.1, 60, 207.80), ([150, 150, 50, 50], 3.5, 0.13, 10, 159.75)],
)
def test_synthetic_datasets_give_published_inertia(sizes, height, cluster_std, paper_lambda, published_inertia):
    centers = [(1, 1), (2.1, 1), (1, height), (2.1, height)]
    X, blobs = make_blobs(sizes, centers=centers, cluster_std=cluster_std, shuffle=False, random_state=1)
    X = normalize(scale(X))

    labels = vfc.fit(X, pd.DataFrame({"group": blobs // 2}), 2, penalty=paper_lambda * 2 / 400)

    assert compute_cost(X, labels) * len(X) == pytest.approx(published_inertia, abs=0.005)


@pytest.mark.parametrize("capped", [False, True])
def test_converges_when_cells_are_absent_from_initial_clusters(load_task, capped):
    task = load_task("adult")
    evaluation = evaluate_labels(task, vfc.fit(task.X, task.sensitive, 10, penalty=200, capped=capped))
    assert evaluation.gap < 0.01
    assert evaluation.cost < 2
    assert evaluation.n_clusters == 10
