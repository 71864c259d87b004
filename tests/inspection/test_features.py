import numpy as np
import pytest
from scipy import sparse

from covafc._inspection.features import MAX_INSPECTED_COLUMNS, MatrixColumns


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_wide_matrix_keeps_columns_with_largest_variance(convert):
    scales = np.arange(MAX_INSPECTED_COLUMNS + 3.0)
    columns = list(MatrixColumns.from_matrix(convert(np.outer([0, 1], scales)), [f"x{s:.0f}" for s in scales]))
    assert len(columns) == MAX_INSPECTED_COLUMNS
    assert (columns[0].name, columns[0].values.tolist()) == ("x3", [0, 3])
