"""Feature columns in their original units, as inputs of cluster profiles and proxy detection."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from covafc._utils.typing import Container, FloatArray, HostMatrix, IntArray

MAX_INSPECTED_COLUMNS = 500  # Of a wider matrix, the columns with the largest variance are used.

type FeatureKind = Literal["number", "date", "category"]


@dataclass(frozen=True, eq=False)
class FeatureColumn:
    """One feature. `values` holds numbers, days since 1970, or indices into `levels`. A missing number is NaN."""

    name: str
    kind: FeatureKind
    values: FloatArray | IntArray
    levels: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class MatrixColumns:
    """A reusable iterable over the columns of a matrix. A sparse matrix is densified one column at a time."""

    matrix: FloatArray | sparse.csc_array
    names: Sequence[str]
    indices: IntArray

    @classmethod
    def from_matrix(cls, X: HostMatrix, names: Sequence[str]) -> Self:
        indices = np.arange(len(names))
        if len(indices) > MAX_INSPECTED_COLUMNS:
            variances = StandardScaler(with_mean=False).fit(X).var_
            indices = np.sort(np.argsort(-variances)[:MAX_INSPECTED_COLUMNS])
        return cls(sparse.csc_array(X) if sparse.issparse(X) else X, names, indices)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[FeatureColumn]:
        for index in self.indices:
            column: Container = self.matrix[:, index]
            yield FeatureColumn(
                str(self.names[index]), "number", column.toarray() if sparse.issparse(column) else column
            )
