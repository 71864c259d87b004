import numpy as np
import pytest

from benchmarks.baselines.grouping import build_membership_matrices, encode_cells
from benchmarks.baselines.rounding import round_assignments


@pytest.mark.parametrize(("marginals", "max_count_error"), [(0, 1), (1, 4 * 3 + 3)], ids=["disjoint", "overlapping"])
@pytest.mark.parametrize("seed", range(3))
def test_rounding_preserves_counts_without_increasing_cost(dataset, marginals, max_count_error, seed):
    _, sensitive = dataset
    rng = np.random.default_rng(seed)
    assignments, distances = rng.dirichlet(np.ones(4), 300), rng.random((300, 4))
    cells = encode_cells(sensitive)
    membership = np.vstack(build_membership_matrices(sensitive, cells, marginals))

    change = np.eye(4)[round_assignments(assignments, distances, cells, membership)] - assignments

    assert (change * distances).sum() <= 0
    assert abs(membership[:, cells] @ change).max() < max_count_error
    assert abs(change.sum(axis=0)).max() < max_count_error
