"""A mergeable summary of all rows of a column, in bounded memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from covafc._table.column import ColumnStatistics, normalize_dtype
from covafc._utils.typing import BoolArray, IntArray

MAX_EXACT_VALUES = 20_000  # Up to this many distinct values, preprocessing equals that of an in-memory table.

_N_QUANTILE_BINS = 10_000
_N_EXACT_TAIL_VALUES = 200  # Kept at each end, since outliers dominate the standard deviation.
_MAX_DIGIT_PATTERNS = 2_000  # Numbers and dates have far fewer patterns; free text has unboundedly many.
_N_MINIMUM_HASHES = 4096  # The relative standard error of the distinct count is 1 / sqrt(4096), or 1.6%.
_MIN_UNIQUE_ESTIMATE_RATIO = 0.9


@dataclass(frozen=True, eq=False)
class ColumnSketch:
    """Exact value counts, or an equal-frequency histogram if there are more than `MAX_EXACT_VALUES` values.

    A bin does not mix digit patterns, such as 1,5 and 1.5 or 3 km and 3 mi, so a single malformed value is retained.

    Attributes
    ----------
    value_counts : polars.DataFrame
        Each `value`, or the median of each bin, with its `n_rows`.
    minimum_hashes : ndarray
        The smallest hashes of the distinct values, for a k-minimum-values estimate of their number.
    is_exact : bool
        Whether `value_counts` lists every distinct value.
    has_duplicates : bool
        Whether a repeated value was observed. False does not prove uniqueness unless `is_exact`.
    """

    value_counts: pl.DataFrame
    minimum_hashes: NDArray[np.uint64]
    is_exact: bool
    has_duplicates: bool

    @classmethod
    def from_series(cls, series: pl.Series) -> Self:
        """Summarize one chunk of a column."""
        runs = normalize_dtype(series).sort().rle().struct.unnest()
        value_counts = runs.select("value", n_rows=pl.col("len").cast(pl.Int64))
        hashes = value_counts["value"].hash().bottom_k(_N_MINIMUM_HASHES).sort().to_numpy()
        return cls(value_counts, hashes, is_exact=True, has_duplicates=len(value_counts) < len(series))._limit_size()

    @classmethod
    def from_sketches(cls, sketches: Sequence[Self]) -> Self:
        """Combine the sketches of several chunks."""
        all_counts = pl.concat(sketch.value_counts for sketch in sketches)
        value_counts = all_counts.group_by("value").agg(pl.col("n_rows").sum()).sort("value")
        return cls(
            value_counts,
            np.unique(np.concatenate([sketch.minimum_hashes for sketch in sketches]))[:_N_MINIMUM_HASHES],
            is_exact=all(sketch.is_exact for sketch in sketches),
            has_duplicates=len(value_counts) < len(all_counts) or any(sketch.has_duplicates for sketch in sketches),
        )._limit_size()

    @property
    def n_rows(self) -> int:
        return int(self.value_counts["n_rows"].sum())

    @property
    def n_distinct(self) -> int:
        """The number of distinct values. An estimate equals `n_rows` only if the column appears to be unique."""
        if self.is_exact:
            return len(self.value_counts)
        estimate = round((_N_MINIMUM_HASHES - 1) * 2.0**64 / float(self.minimum_hashes[-1]))
        if not self.has_duplicates and estimate > _MIN_UNIQUE_ESTIMATE_RATIO * self.n_rows:
            return self.n_rows
        return min(estimate, self.n_rows - 1)

    def _limit_size(self) -> Self:
        if len(self.value_counts) <= MAX_EXACT_VALUES:
            return self
        return replace(self, value_counts=_merge_into_bins(self.value_counts), is_exact=False)


class SketchedColumn(ColumnStatistics):
    """The statistics of a column on disk.

    `search_rows` scans the files for the first row with one of the given values, and returns its location and value.
    """

    def __init__(
        self,
        name: str,
        sketch: ColumnSketch,
        search_rows: Callable[[pl.Series], tuple[str, object]],
        missing_tokens: Sequence[str],
    ) -> None:
        self.name = name
        self.values = sketch.value_counts["value"]
        self.counts = sketch.value_counts["n_rows"].to_numpy()
        self.n_rows = sketch.n_rows
        self.n_distinct = sketch.n_distinct
        self.missing_tokens = missing_tokens
        self.is_exact = sketch.is_exact
        self._search_rows = search_rows

    def find_first(self, mask: BoolArray) -> tuple[str, object]:
        return self._search_rows(self.values.filter(mask))


def _merge_into_bins(value_counts: pl.DataFrame) -> pl.DataFrame:
    """Merge sorted values into bins of about equal row count, each represented by its median."""
    pattern_ids = _factorize_digit_patterns(value_counts["value"])
    if pattern_ids.any():  # Within one pattern, lexicographic order equals numeric order.
        order = pattern_ids.argsort(kind="stable")
        value_counts, pattern_ids = value_counts[order], pattern_ids[order]
    counts = value_counts["n_rows"].to_numpy()
    end_ranks = counts.cumsum()
    start_ranks = end_ranks - counts
    bin_rows = int(end_ranks[-1]) // _N_QUANTILE_BINS + 1
    is_singleton = counts >= bin_rows
    is_singleton[:_N_EXACT_TAIL_VALUES] = is_singleton[-_N_EXACT_TAIL_VALUES:] = True
    starts_bin = (np.diff(start_ranks // bin_rows) > 0) | (np.diff(pattern_ids) > 0)
    starts_bin |= is_singleton[1:] | is_singleton[:-1]
    bin_edges = np.append(start_ranks[np.append(True, starts_bin)], end_ranks[-1])
    median_indices = np.searchsorted(end_ranks, (bin_edges[:-1] + bin_edges[1:]) // 2, side="right")
    return pl.DataFrame({"value": value_counts["value"].gather(median_indices), "n_rows": np.diff(bin_edges)})


def _factorize_digit_patterns(values: pl.Series) -> IntArray:
    """Number the texts by their pattern, in which every digit but a leading zero is 9. Rare patterns share an id."""
    if values.dtype != pl.String:
        return np.zeros(len(values), np.int8)
    patterns = values.str.replace(r"^(\W*)0", "${1}\0").str.replace_many(list("0123456789"), ["9"] * 10)
    pattern_counts = patterns.alias("pattern").value_counts().sort("count", "pattern", descending=True)
    frequent = pattern_counts["pattern"].head(_MAX_DIGIT_PATTERNS)
    ids = patterns.replace_strict(frequent, range(len(frequent)), default=_MAX_DIGIT_PATTERNS, return_dtype=pl.Int16)
    return ids.to_numpy()
