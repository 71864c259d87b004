import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from covafc._backends.base import AffineTransform
from covafc._backends.numba_backend import NumbaBackend
from covafc._penalty_solver.numba_update import NumbaAssignments
from tests.reference import project_by_bisection


def create_assignments(backend_name, X, cells, weights, shape):
    transform = AffineTransform(np.zeros(X.shape[1]), dtype=np.float32 if backend_name == "float32" else np.float64)
    if backend_name != "torch":
        matrix = sparse.csr_array(X) if backend_name == "sparse" else X
        return NumbaAssignments(NumbaBackend(matrix, cells, weights, shape[0]), transform, shape)
    pytest.importorskip("torch")
    from covafc._backends.torch_backend import TorchBackend
    from covafc._penalty_solver.torch_update import TorchAssignments

    return TorchAssignments(TorchBackend(X, cells, weights, shape[0], "cpu"), transform, shape)


@pytest.mark.parametrize("backend_name", ["float32", "float64", "sparse", "torch"])
@pytest.mark.parametrize(("n_rows", "n_cells", "n_clusters"), [(1, 1, 1), (37, 50, 3), (960, 2, 5), (1500, 90, 17)])
def test_update_matches_projected_gradient_reference(backend_name, n_rows, n_cells, n_clusters):
    rng = np.random.default_rng(0)
    X, centers = rng.normal(size=(n_rows, 3)), rng.normal(size=(n_clusters, 3))
    cells, weights = rng.integers(0, n_cells, n_rows, np.int32), rng.random(n_rows)
    assignments = create_assignments(backend_name, X, cells, weights, (n_cells, n_clusters))
    tolerances = {"atol": 1e-4 if backend_name == "float32" else 1e-9, "rtol": 1e-5}

    for steps in ([np.inf, 0.2, 0.05], [0.3, 0.3, 0.3, 0.3], [0.1, np.inf]):
        centers = centers + rng.normal(scale=0.1, size=centers.shape)
        distances = cdist(X, centers, "sqeuclidean")
        assignments.set_centers(centers)
        for step in steps:
            # Small prices skip most rows, and the large ones that follow reactivate them.
            prices = rng.normal(scale=rng.choice([0.01, 1]), size=(n_cells, n_clusters))
            gradient = distances + prices[cells]
            if step == np.inf:
                expected = np.eye(n_clusters)[gradient.argmin(axis=1)]
            else:
                expected = project_by_bisection(expected - step * gradient)
            counts, weighted = assignments.update_rows(prices, step), expected * weights[:, None]
            np.testing.assert_allclose(assignments.to_numpy(), expected, **tolerances)
            np.testing.assert_allclose(counts, np.eye(n_cells)[cells].T @ weighted, **tolerances)
        totals = assignments.compute_totals()
        np.testing.assert_allclose(totals.feature_sums, weighted.T @ X, **tolerances)
        np.testing.assert_allclose(totals.inertia, (weighted * distances).sum(), **tolerances)
