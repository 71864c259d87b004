import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

from covafc._penalty_solver.projections import project_duals


@pytest.mark.parametrize("radius", [0, 0.5, 3, 100])
@pytest.mark.parametrize("min_shrinkage", [0, 0.7])
def test_dual_projection_matches_quadratic_program(radius, min_shrinkage):
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(4, 3)), rng.lognormal(size=(4, 3))

    def compute_objective(variables):  # The duals, and a bound on the magnitudes in each of their rows.
        return (weights.ravel() * (variables[:12] - points.ravel()) ** 2).sum() / 2 + min_shrinkage * variables[
            12:
        ].sum()

    row_bounds = np.eye(4).repeat(3, axis=0)
    constraints = [
        LinearConstraint(np.block([[np.eye(12), row_bounds], [-np.eye(12), row_bounds]]), lb=0),
        LinearConstraint(np.append(np.zeros(12), np.ones(4)), ub=radius),
    ]
    expected = minimize(compute_objective, np.zeros(16), method="SLSQP", constraints=constraints, tol=1e-12).x
    np.testing.assert_allclose(project_duals(points, weights, radius, min_shrinkage).ravel(), expected[:12], atol=1e-5)
