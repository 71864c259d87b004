from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from covafc._backends.base import AffineTransform, WeightedIndices
from covafc._backends.dataset import Dataset
from covafc._fairness.constraint_builder import build_constraints
from covafc._fairness.constraints import Constraints
from covafc._fairness.groups import Groups
from covafc._fairness.targets import Targets
from covafc._solver.coreset import Coreset
from covafc._solver.state import SolverState
from tests.generators import make_dataset


@dataclass
class FixedCenterProblem:
    X: np.ndarray
    sensitive_features: pd.DataFrame
    dataset: Dataset
    constraints: Constraints
    centers: np.ndarray

    def create_state(self, temperature):
        """Return the solver's state with zero duals, on all rows and in float64."""
        n_rows, identity = len(self.X), AffineTransform(np.zeros(self.X.shape[1]))
        rows = WeightedIndices(np.arange(n_rows), self.dataset.backend.cells, np.ones(n_rows), np.ones(n_rows))
        coreset = Coreset(self.X, rows, identity, len(self.centers), np.ones(self.constraints.n_cells))
        return SolverState.from_centers(coreset, self.constraints, self.centers, temperature, cost=5.0)


@pytest.fixture
def make_problem():
    """A function that builds an assignment problem whose centers are its first rows."""

    def build_problem(n_rows=300, n_clusters=4, levels=(2, 3), seed=0, **targets):
        X, sensitive_features = make_dataset(n_rows, levels=levels, seed=seed, shift=2)
        dataset = Dataset.from_inputs(X, sensitive_features)
        groups = Groups.from_cells(dataset.cells, marginals=1)
        constraints = build_constraints(groups, dataset.cell_statistics, Targets(**targets), n_clusters)
        return FixedCenterProblem(X, sensitive_features, dataset, constraints, X[:n_clusters].copy())

    return build_problem
