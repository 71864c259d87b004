import numpy as np
import pandas as pd

from benchmarks.baselines.grouping import build_membership_matrices, deduplicate_rows, encode_cells


def test_missing_value_is_level_of_cells_and_marginals():
    sensitive = pd.DataFrame({"sex": ["f", "m", "f", "f"], "town": ["a", "a", None, "a"]})
    cells = encode_cells(sensitive)
    matrices = build_membership_matrices(sensitive, cells, marginals=1)
    assert [matrix[:, cells].tolist() for matrix in matrices] == [
        [[1, 0, 0, 1], [0, 0, 1, 0], [0, 1, 0, 0]],
        [[1, 0, 1, 1], [0, 1, 0, 0]],
        [[1, 1, 0, 1], [0, 0, 1, 0]],
    ]


def test_duplicate_rows_merge_only_within_cell():
    indices, multiplicities, inverse = deduplicate_rows(np.array([[5.0], [5.0], [7.0], [5.0]]), np.array([1, 0, 0, 1]))
    assert indices.tolist() == [1, 2, 0]
    assert multiplicities.tolist() == [1, 1, 2]
    assert inverse.tolist() == [2, 0, 1, 2]
