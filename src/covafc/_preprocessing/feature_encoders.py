"""Encoders of one column as numeric features. They store aggregates only, never a rare value."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from sklearn.preprocessing import StandardScaler

from covafc._preprocessing.options import Scale
from covafc._table.column import ColumnStatistics, NumericType
from covafc._table.parsing import SECONDS_PER_DAY
from covafc._utils.typing import FloatArray, IntArray

type FeatureEncoder = NumericEncoder | CategoricalEncoder

MAX_ROBUST_Z_SCORE = 4.0
MIN_LEVEL_FRACTION = 0.01  # Pooling rarer levels bounds the number of features.
MIN_LEVEL_ROWS = 5  # Pooling rarer levels keeps identifying values out of the saved model.

_WINSORIZED_TAIL_FRACTION = 0.01
_MIN_WINSORIZED_ROWS = 10


@dataclass(frozen=True, kw_only=True)
class NumericEncoder:
    """Encodes a number, or a date in days, as ``clip((value - mean) / scale, -clip_limit, clip_limit)``.

    Missing values are imputed with `median`. Robust scaling computes `mean` and `scale` from winsorized values.
    """

    column_name: str
    numeric_type: NumericType
    median: float
    mean: float = 0.0
    scale: float = 1.0
    clip_limit: float | None = None

    @classmethod
    def fit(cls, column: ColumnStatistics, numeric_type: NumericType, values: FloatArray, scale: Scale) -> Self | None:
        """Fit to `values`, the parsed `column.values`. Return None if they are constant."""
        is_present = ~np.isnan(values)
        # Sorting and merging makes the floating-point sums independent of the row order and of the text format.
        distinct_values, inverse = np.unique(values[is_present], return_inverse=True)
        if len(distinct_values) < 2:
            return None
        counts = np.bincount(inverse, column.counts[is_present])
        n_rows = counts.sum()
        n_tail_rows = np.ceil(_WINSORIZED_TAIL_FRACTION * n_rows) if n_rows >= _MIN_WINSORIZED_ROWS else 0
        ranks = [n_tail_rows + 1, n_rows / 2, n_rows - n_tail_rows]
        lower, median, upper = distinct_values[np.searchsorted(counts.cumsum(), ranks)]
        if scale == "none":
            return cls(column_name=column.name, numeric_type=numeric_type, median=float(median))
        if scale == "robust" and lower < upper:
            distinct_values = distinct_values.clip(lower, upper)
        scaler = StandardScaler().fit(distinct_values[:, None], sample_weight=counts)
        return cls(
            column_name=column.name,
            numeric_type=numeric_type,
            median=float(median),
            mean=float(scaler.mean_[0]),
            scale=float(scaler.scale_[0]),
            clip_limit=MAX_ROBUST_Z_SCORE if scale == "robust" else None,
        )

    @property
    def feature_names(self) -> list[str]:
        return [self.column_name]

    @property
    def is_unscaled(self) -> bool:
        return self.mean == 0 and self.scale == 1

    def transform(self, values: FloatArray) -> FloatArray:
        """Return the features of `values`, with shape (n_values, 1)."""
        scaled = (np.where(np.isnan(values), self.median, values) - self.mean) / self.scale
        return (scaled if self.clip_limit is None else scaled.clip(-self.clip_limit, self.clip_limit))[:, None]

    def inverse_transform(self, features: FloatArray) -> dict[str, pl.Series]:
        """Convert features to the original unit, or to datetimes."""
        values = pl.Series(features[:, 0], dtype=pl.Float64) * self.scale + self.mean
        if self.numeric_type == "date":
            values = ((values * SECONDS_PER_DAY).round() * 1000).cast(pl.Int64).cast(pl.Datetime("ms"))
        return {self.column_name: values}


@dataclass(frozen=True, kw_only=True)
class CategoricalEncoder:
    """One-hot encodes the frequent levels, with one more indicator for all other levels if `has_rare_levels`.

    An active indicator equals `indicator_value`. The key None denotes missing values.
    """

    column_name: str
    level_keys: list[str | None]
    display_values: list[str | None]
    has_rare_levels: bool
    indicator_value: float

    @classmethod
    def fit(cls, column: ColumnStatistics, scale: Scale) -> Self | None:
        """Fit to the levels of `column`. Return None if only one level remains after pooling."""
        n_rows = column.n_rows
        frequent_levels = column.levels.filter(pl.col("n_rows") >= max(MIN_LEVEL_ROWS, MIN_LEVEL_FRACTION * n_rows))
        counts = frequent_levels["n_rows"].to_numpy()
        proportions = np.append(counts, n_rows - counts.sum()) / n_rows
        if np.count_nonzero(proportions) < 2:
            return None
        # Unit indicators have a total variance of 1 - sum(proportions**2). Scale it to 1, like a standardized number.
        indicator_value = 1.0 if scale == "none" else (1 - proportions @ proportions) ** -0.5
        if scale == "robust":  # The distance between two levels is indicator_value * sqrt(2).
            indicator_value = min(indicator_value, MAX_ROBUST_Z_SCORE / 2**0.5)
        return cls(
            column_name=column.name,
            level_keys=frequent_levels["key"].to_list(),
            display_values=[None if key is None else value for key, value, _ in frequent_levels.iter_rows()],
            has_rare_levels=bool(proportions[-1]),
            indicator_value=float(indicator_value),
        )

    @property
    def unknown_index(self) -> int:
        """The level index of rare and unseen levels."""
        return len(self.level_keys)

    @property
    def level_names(self) -> list[str]:
        """The name of each level index, including `unknown_index`."""
        return [*(value or "(missing)" for value in self.display_values), "(other)"]

    @property
    def feature_names(self) -> list[str]:
        n_features = len(self.level_keys) + self.has_rare_levels
        return [f"{self.column_name}={name}" for name in self.level_names[:n_features]]

    def find_level_indices(self, column: ColumnStatistics) -> IntArray:
        """Return the level index of each of `column.values`."""
        indices = {key: index for index, key in enumerate(self.level_keys)}
        return np.array([indices.get(key, len(indices)) for key in column.level_keys.to_list()], np.int64)

    def build_indicators(self) -> FloatArray:
        """Return the features of each level index. Unless `has_rare_levels`, those of `unknown_index` are zero."""
        return np.eye(len(self.level_names), len(self.feature_names)) * self.indicator_value

    def inverse_transform(self, features: FloatArray) -> dict[str, pl.Series]:
        """Convert features to the proportion of each level."""
        return dict(zip(self.feature_names, map(pl.Series, features.T / self.indicator_value), strict=True))
