"""Detection of proxies: features that predict a sensitive attribute on their own."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from covafc._audit.null_distribution import compute_effective_sizes
from covafc._fairness.contingency import count_rows
from covafc._inspection.features import FeatureColumn
from covafc._utils.typing import FloatArray, IntArray

MAX_SAMPLE_ROWS = 50_000
N_QUANTILE_BINS = 10
MAX_BINS = 2 * N_QUANTILE_BINS  # Each quantile edge has a bin too. Missing values have the bin with this index.
MAX_PROXIES_PER_ATTRIBUTE = 3


class ProxyFeature(NamedTuple):
    """A feature, and the fraction of an attribute's Gini impurity that it explains."""

    name: str
    explained_fraction: float


def find_proxy_features(
    columns: Iterable[FeatureColumn], row_cells: IntArray, cell_codes: IntArray, weights: FloatArray | None
) -> list[list[ProxyFeature]]:
    """Return the strongest proxies of each attribute, by Goodman and Kruskal's tau on a sample of the rows.

    `cell_codes` has shape (n_cells, n_attributes), and `row_cells` indexes its rows.
    """
    sample = np.random.default_rng(0).permutation(len(row_cells))[:MAX_SAMPLE_ROWS]
    weights = np.ones(len(sample)) if weights is None else weights[sample]
    effective_size = compute_effective_sizes(weights.sum(keepdims=True), (weights**2).sum(keepdims=True)).item()
    attribute_codes = np.ascontiguousarray(cell_codes[row_cells[sample]].T)
    candidates: list[list[ProxyFeature]] = [[] for _ in attribute_codes]
    for column in columns:
        values = column.values[sample]
        bins = values.astype(np.intp) if column.levels else _discretize_values(values)
        for proxies, codes in zip(candidates, attribute_codes, strict=True):
            counts = count_rows(bins, codes, weights, (int(bins.max()) + 1, int(codes.max()) + 1))
            tau = _compute_goodman_kruskal_tau(counts[counts.any(axis=1)], effective_size)
            proxies.append(ProxyFeature(column.name, tau))
    return [
        sorted(proxies, key=lambda proxy: -proxy.explained_fraction)[:MAX_PROXIES_PER_ATTRIBUTE]
        for proxies in candidates
    ]


def _discretize_values(values: FloatArray | IntArray) -> IntArray:
    """Return quantile bin indices. A value equal to an edge has its own bin, so a zero-inflated column is split."""
    is_missing = np.isnan(values)
    observed = values[~is_missing]
    if len(distinct := np.unique(observed)) > MAX_BINS:
        edges = np.unique(np.quantile(observed, np.arange(1, N_QUANTILE_BINS) / N_QUANTILE_BINS, method="lower"))
        bins = edges.searchsorted(values, "left") + edges.searchsorted(values, "right")
    else:
        bins = distinct.searchsorted(values)
    return np.where(is_missing, MAX_BINS, bins)


def _compute_goodman_kruskal_tau(counts: FloatArray, effective_size: float) -> float:
    """Return tau for counts of non-empty bins by levels, corrected for the number of bins as in adjusted R-squared."""
    n_bins = len(counts)
    if effective_size <= n_bins or np.count_nonzero(counts.sum(axis=0)) < 2:
        return 0.0
    joint = counts / counts.sum()
    conditional_impurity = 1 - (joint**2 / joint.sum(axis=1, keepdims=True)).sum()
    marginal_impurity = 1 - (joint.sum(axis=0) ** 2).sum()
    unexplained = conditional_impurity / marginal_impurity * (effective_size - 1) / (effective_size - n_bins)
    return max(float(1 - unexplained), 0.0)
