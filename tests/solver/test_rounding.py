import numpy as np
import pytest
from scipy.special import softmax

from covafc._solver import rounding
from covafc._solver.prediction import AssignmentModel
from covafc._solver.rounding import round_assignments
from tests import reference


@pytest.mark.parametrize("n_clusters", [2, 7])
def test_error_diffusion_preserves_soft_counts(n_clusters):
    rng = np.random.default_rng(0)
    distances, cells = rng.random((3000, n_clusters)), rng.integers(0, 3, 3000, np.int32)
    model = AssignmentModel(np.empty((n_clusters, 0)), rng.random((3, n_clusters)), temperature=0.5)
    labels = model.round_rows(distances, cells, np.ones(3000))
    errors = np.eye(n_clusters)[labels] - softmax(-(distances + model.prices[cells]) / 0.5, axis=1)
    assert np.abs(np.eye(3)[cells].T @ errors).max() < 1.5


def test_error_diffusion_splits_ties_and_keeps_clear_minima():
    distances = np.array([[1.0, 1.0, 9.0]] * 10 + [[9.0, 9.0, 1.0]] * 3)
    model = AssignmentModel(np.empty((3, 0)), np.zeros((1, 3)), temperature=0.1)
    labels = model.round_rows(distances, np.zeros(13, np.int32), np.ones(13))
    assert np.bincount(labels[:10]).tolist() == [5, 5]
    assert labels[10:].tolist() == [2, 2, 2]


def test_rounding_totals_match_labels(make_problem, monkeypatch):
    monkeypatch.setattr(rounding, "UNIFORM_FREE_ROWS", 100)
    problem = make_problem(20_000, max_disparity=0.05)
    backend, n_cells = problem.dataset.backend, problem.constraints.n_cells
    model = AssignmentModel(problem.centers, np.random.default_rng(0).normal(size=(n_cells, 4)), temperature=0.1)
    labels, result = round_assignments(
        backend, problem.dataset.cell_statistics.row_counts, model, free_row_factor=1, seed=0
    )

    distances, free_rows = reference.compute_squared_distances(problem.X, problem.centers), result.free_rows
    scores, cell_indicators = distances + model.prices[backend.cells], np.eye(n_cells)[backend.cells].T
    fixed = np.setdiff1d(np.arange(20_000), free_rows.indices)
    np.testing.assert_allclose(result.compute_counts(), cell_indicators @ np.eye(4)[labels])
    np.testing.assert_allclose(result.predicted_counts, cell_indicators @ np.eye(4)[scores.argmin(axis=1)])
    np.testing.assert_allclose(free_rows.distances, distances[free_rows.indices], atol=1e-9)
    assert result.fixed_inertia == pytest.approx(distances[fixed, labels[fixed]].sum())
    assert result.min_score_sum == pytest.approx(scores.min(axis=1).sum())

    margins = np.diff(np.sort(scores)[:, :2])[:, 0]
    assert np.median(margins[free_rows.indices]) < np.median(margins) / 2
    assert (1 / free_rows.inclusion_probabilities).sum() == pytest.approx(20_000, rel=0.15)
