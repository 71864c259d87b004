"""Tests that every backend must pass."""

import subprocess
import sys
import tracemalloc
from functools import cache

import numpy as np
import pytest
from scipy import sparse, special

from covafc import FairKMeans
from covafc._backends.base import AffineTransform, SufficientStatistics
from covafc._backends.dataset import Dataset
from tests import reference
from tests.generators import make_dataset

CONVERTERS = {
    "numba": lambda X: X,
    "float32": lambda X: np.asfortranarray(X, np.float32),
    "sparse": sparse.csr_matrix,
    "torch": lambda X: pytest.importorskip("torch").tensor(X),
    "dask": lambda X: pytest.importorskip("dask.array").from_array(X, chunks=(len(X) // 3 + 1, -1)),
}
TARGETS = {
    "disparity": {"max_disparity": 0.03},
    "gap": {"max_gap": 0.002},
    "all": {"max_disparity": 0.1, "min_balance": 0.8, "min_cluster_size": 0.15, "max_cluster_size": 0.2},
}


@pytest.fixture(params=CONVERTERS)
def to_backend(request):
    return CONVERTERS[request.param]


@cache
def make_problem(name):
    X, sensitive_features = make_dataset(
        {"small": 1200, "large": 150_000, "duplicates": 150_000, "wide": 30_000}[name], 200 if name == "wide" else 3
    )
    return (np.round(X / 2) if name == "duplicates" else X), sensitive_features


@cache
def compute_numba_inertia(name, targets):
    X, sensitive_features = make_problem(name)
    return FairKMeans(6, random_state=0, **TARGETS[targets]).fit(X, sensitive_features=sensitive_features).inertia_


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize("name", ["small", "large", "duplicates", "wide"])
def test_targets_hold_and_inertia_matches_numba(to_backend, name, targets):
    (X, sensitive_features), options = make_problem(name), TARGETS[targets]
    model = FairKMeans(6, random_state=0, **options).fit(to_backend(X), sensitive_features=sensitive_features)
    labels = np.asarray(model.labels_)
    assert (
        reference.compute_budget_use(
            labels, sensitive_features, 6, options.get("max_disparity"), options.get("max_gap")
        )
        <= 1
    )
    if targets == "disparity":
        assert reference.compute_default_balance_excess(labels, sensitive_features, 0.03) <= 5
    assert model.inertia_ <= 1.001 * reference.compute_inertia_at_means(X, labels)
    if targets == "all":
        assert reference.compute_balance_violation(labels, sensitive_features, 0.8) <= 1
        assert 0.15 * len(X) <= np.bincount(labels).min() and np.bincount(labels).max() <= 0.2 * len(X)
    assert model.inertia_ == pytest.approx(((X - model.cluster_centers_[labels]) ** 2).sum(), rel=1e-5)
    assert model.certificate_ <= model.inertia_ <= 1.01 * compute_numba_inertia(name, targets)


def test_predict_transform_and_rebalance_match_reference(to_backend):
    X, sensitive_features = make_dataset(6000)
    model = FairKMeans(6, random_state=0).fit(X[:3000], sensitive_features=sensitive_features[:3000])
    X, sensitive_features, weights = X[3000:] + 0.3, sensitive_features[3000:], np.random.default_rng(0).random(3000)
    cells = [model.cell_names_.index(f"a0={a}, a1={b}") for a, b in sensitive_features.to_numpy()]
    distances = reference.compute_squared_distances(X, model.cluster_centers_)
    np.testing.assert_array_equal(
        model.predict(to_backend(X), sensitive_features=sensitive_features),
        (distances + model.prices_[cells]).argmin(axis=1),
    )
    np.testing.assert_allclose(model.transform(to_backend(X)), np.sqrt(distances), rtol=1e-4)
    labels = model.rebalance(to_backend(X), sensitive_features=sensitive_features, sample_weight=weights)
    assert reference.compute_budget_use(labels, sensitive_features, 6, 0.05, weights=weights) <= 1


@pytest.mark.parametrize(("n_features", "n_clusters", "n_levels"), [(1, 1, 1), (7, 10, 3), (33, 37, 100)])
def test_soft_assignment_statistics_match_numpy(to_backend, n_features, n_clusters, n_levels):
    rng = np.random.default_rng(0)
    X, cells, weights = rng.normal(size=(2000, n_features)), np.arange(2000) % n_levels, rng.random(2000)
    centers, prices, temperature = X[:n_clusters] / 2, rng.normal(size=(n_levels, n_clusters)), 0.3
    backend = Dataset.from_inputs(to_backend(X), cells, weights).backend
    transform = AffineTransform(np.zeros(n_features), 1.0, np.float32)
    statistics = backend.map_reduce(
        lambda chunk: chunk.compute_statistics(transform, centers, prices, temperature),
        SufficientStatistics.from_batches,
    )

    scores, weights = (
        -(reference.compute_squared_distances(X, centers) + prices[cells]) / temperature,
        weights / weights.mean(),
    )
    weighted = special.softmax(scores, axis=1) * weights[:, None]
    np.testing.assert_allclose(statistics.counts, np.eye(n_levels)[cells].T @ weighted, atol=0.01)
    np.testing.assert_allclose(statistics.feature_sums, weighted.T @ X, atol=0.01)
    np.testing.assert_allclose(
        statistics.soft_minima,
        np.bincount(cells, -temperature * special.logsumexp(scores, axis=1) * weights),
        atol=0.01,
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_value_error_names_row(to_backend, bad):
    X, sensitive_features = make_dataset()
    model = FairKMeans(3, n_init=1).fit(X, sensitive_features=sensitive_features)
    X[1234, 1] = bad
    for method in (model.predict, model.fit):
        with pytest.raises(ValueError, match=r"NaN, infinity .* row 1,234"):
            method(to_backend(X), sensitive_features=sensitive_features)


def test_sparse_input_is_not_densified():
    X = sparse.random_array((20_000, 50_000), density=4e-4, format="csr", rng=0)
    tracemalloc.start()
    model = FairKMeans(4, n_init=1, random_state=0).fit(X, sensitive_features=np.arange(20_000) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.disparity_ <= 0.05
    assert peak < 200e6  # A dense X would take 8 GB.


def test_device_parameter_matches_tensor_input():
    torch = pytest.importorskip("torch")
    X, sensitive_features = make_dataset()
    by_name = FairKMeans(4, device="cpu", random_state=0).fit_predict(X, sensitive_features=sensitive_features)
    tensors = torch.tensor(X, requires_grad=True), torch.tensor(sensitive_features.to_numpy())
    np.testing.assert_array_equal(
        by_name, FairKMeans(4, random_state=0).fit_predict(tensors[0], sensitive_features=tensors[1])
    )


def test_unavailable_device_raises():
    pytest.importorskip("torch")
    X, sensitive_features = make_dataset()
    with pytest.raises(ValueError, match="device='cuda:99' is not available"):
        FairKMeans(4, device="cuda:99").fit(X, sensitive_features=sensitive_features)


def test_numpy_fit_imports_no_optional_dependency():
    script = (
        "import sys, covafc; covafc.FairKMeans(2).fit([[0], [1], [2], [3]], sensitive_features=list('abab')); "
        "print(sorted({'torch', 'dask', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_sparse_column_with_large_offset_keeps_precision():
    X, sensitive_features = make_dataset(600)
    rows = sparse.csr_array(np.c_[X, np.full(600, 1.7e9)])
    baseline, with_offset = (
        FairKMeans(4, random_state=0).fit(features, sensitive_features=sensitive_features) for features in (X, rows)
    )
    assert with_offset.inertia_ == pytest.approx(baseline.inertia_, rel=0.01)


def test_cached_distances_follow_modified_centers():
    X = np.random.default_rng(0).normal(size=(50, 40))
    (chunk,), centers = Dataset.from_inputs(X).backend.chunks, X[:2].copy()
    chunk.compute_distances(np.arange(50), centers)
    centers += 1
    np.testing.assert_allclose(
        chunk.compute_distances(np.arange(50), centers), reference.compute_squared_distances(X, centers)
    )


def test_residual_sums_match_numpy(to_backend):
    rng = np.random.default_rng(0)
    X, labels, centers = rng.normal(size=(500, 3)), rng.integers(0, 4, 500, np.int32), rng.normal(size=(4, 3))
    weights, backend = rng.random(500), Dataset.from_inputs(to_backend(X)).backend

    def sum_chunk(chunk):
        rows = slice(chunk.start, chunk.start + len(chunk.cells))
        return chunk.sum_residuals(labels[rows], weights[rows], centers)

    expected = (np.eye(4)[labels].T * weights) @ (X - centers[labels])
    np.testing.assert_allclose(backend.map_reduce(sum_chunk, sum), expected, atol=1e-4)
