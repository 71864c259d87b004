"""The result of preprocessing."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from covafc._audit.counting import build_contingency_table
from covafc._fairness.contingency import CellStatistics, ContingencyTable
from covafc._fairness.encoding import Cells
from covafc._preprocessing.attribute_encoders import describe_empty_attribute
from covafc._table.column import ColumnStatistics
from covafc._table.table import Table
from covafc._utils.typing import BackendLabels, Container, FloatArray, IntArray

type BatchLabeler = Callable[[FloatArray, Container | None, FloatArray | None], IntArray]


@dataclass(frozen=True)
class Adjustments:
    """The number of rows, by column, that could not be encoded exactly. Columns without such rows are absent.

    Attributes
    ----------
    n_imputed : Counter
        Missing numbers and dates that were set to the median.
    n_unknown : Counter
        Categories without an indicator of their own, because they were rare or absent in the training data.
    n_clipped : Counter
        Numbers and dates that robust scaling clipped.
    n_missing_levels : Counter
        Missing values of sensitive columns.
    """

    n_imputed: Counter[str] = field(default_factory=Counter)
    n_unknown: Counter[str] = field(default_factory=Counter)
    n_clipped: Counter[str] = field(default_factory=Counter)
    n_missing_levels: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: Adjustments) -> Adjustments:
        return Adjustments(
            self.n_imputed + other.n_imputed,
            self.n_unknown + other.n_unknown,
            self.n_clipped + other.n_clipped,
            self.n_missing_levels + other.n_missing_levels,
        )


@dataclass(frozen=True, eq=False)
class PreprocessedData[Array: Container, Frame: Container](ABC):
    """The inputs of an estimator, in memory or as Dask collections.

    Attributes
    ----------
    features : array of shape (n_rows, n_features)
        The feature matrix.
    attributes : data frame or None
        One categorical column for each sensitive column.
    weights : array of shape (n_rows,) or None
        The sample weights.
    adjustments : Adjustments
        Counts of the imputed, unknown and clipped values.
    """

    features: Array
    attributes: Frame | None
    weights: Array | None
    adjustments: Adjustments

    @abstractmethod
    def get_attribute_column(self, name: str) -> ColumnStatistics:
        """Return the statistics of one sensitive column."""

    @abstractmethod
    def label_in_order(self, label_batch: BatchLabeler) -> BackendLabels:
        """Call `label_batch` on the features, attributes and weights of each chunk in turn, and join the labels."""

    def check_attributes_present(self) -> None:
        """Raise a ValueError if a sensitive column is missing in every row, since any labels would pass its targets."""
        for name, n_missing in self.adjustments.n_missing_levels.items():
            if n_missing == len(self.features):
                raise ValueError(describe_empty_attribute(name))

    def count_cells(self) -> tuple[Cells, CellStatistics]:
        """Return the combinations of sensitive levels and their sizes."""
        labels = np.zeros_like(self.features[:, 0], dtype=np.int8)  # For Dask features, this is a Dask array.
        table = self.count_labels(labels, n_clusters=1, marginals=0)
        return table.groups.cells, table.cell_statistics

    def count_labels(self, labels: Container, *, n_clusters: int, marginals: int) -> ContingencyTable:
        """Return the contingency table of a fitted model's labels for these rows, including empty clusters."""
        if (n_labels := len(labels)) != len(self.features):
            raise ValueError(f"Expected {len(self.features):,} labels, one for each row; got {n_labels:,}.")
        table, _ = build_contingency_table(
            labels, self.attributes, marginals=marginals, sample_weight=self.weights, n_clusters=n_clusters
        )
        return table


class InMemoryData(PreprocessedData[FloatArray, pl.DataFrame]):
    """Preprocessed rows as NumPy arrays and a Polars frame."""

    def get_attribute_column(self, name: str) -> ColumnStatistics:
        return Table(pl.DataFrame(self.attributes)).get_column(name)

    def label_in_order(self, label_batch: BatchLabeler) -> IntArray:
        if self.attributes is not None and len(self.features) == 1:  # Converting a frame takes longer than one row.
            return label_batch(self.features, self.attributes.to_dict(as_series=False), self.weights)
        return label_batch(self.features, self.attributes, self.weights)
