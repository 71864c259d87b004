"""The features in which each cluster differs most from the population."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from covafc._fairness.contingency import count_rows
from covafc._inspection.features import FeatureColumn, FeatureKind
from covafc._utils.typing import FloatArray, IntArray

MIN_ABSOLUTE_Z_SCORE = 0.25
MAX_FEATURES_PER_CLUSTER = 4


@dataclass(frozen=True)
class DistinguishingFeature:
    """A feature's mean in one cluster and in the population. For a category, the means are fractions of `level`."""

    name: str
    kind: FeatureKind
    level: str | None
    cluster_mean: float
    population_mean: float
    z_score: float  # The difference of the means, in standard deviations of the population.


def find_distinguishing_features(
    columns: Iterable[FeatureColumn], labels: IntArray, weights: FloatArray | None, n_clusters: int, min_rows: int
) -> list[list[DistinguishingFeature]]:
    """Return each cluster's features by descending absolute z-score. Means of fewer than `min_rows` are omitted."""
    weights = np.ones(len(labels)) if weights is None else weights
    candidates: list[list[DistinguishingFeature]] = [[] for _ in range(n_clusters)]
    for column in columns:
        for cluster, feature in _compare_cluster_means(column, labels, weights, n_clusters, min_rows):
            candidates[cluster].append(feature)
    return [
        sorted(features, key=lambda feature: -abs(feature.z_score))[:MAX_FEATURES_PER_CLUSTER]
        for features in candidates
    ]


def _compare_cluster_means(
    column: FeatureColumn, labels: IntArray, weights: FloatArray, n_clusters: int, min_rows: int
) -> Iterator[tuple[int, DistinguishingFeature]]:
    """Yield the clusters whose mean of `column` reaches `MIN_ABSOLUTE_Z_SCORE`, ignoring missing values."""
    is_observed = (weights > 0) & ~np.isnan(column.values)
    if not is_observed.any():
        return
    values, labels, weights = column.values[is_observed], labels[is_observed], weights[is_observed]
    if column.levels:
        sums = count_rows(labels, values.astype(np.intp), weights, (n_clusters, len(column.levels)))
        population_means = sums.sum(axis=0) / weights.sum()
        variances = population_means * (1 - population_means)
    else:
        sums = np.bincount(labels, weights * values, n_clusters)[:, None]
        population_means = sums.sum(axis=0) / weights.sum()
        is_varying = np.ptp(values) > 0  # Rounding error can give a constant column a positive variance.
        variances = np.average((values - population_means) ** 2, weights=weights, keepdims=True) * is_varying
    standard_deviations = np.sqrt(np.where(variances > 0, variances, np.inf))
    sizes, row_counts = np.bincount(labels, weights, n_clusters), np.bincount(labels, minlength=n_clusters)
    for cluster in np.flatnonzero(row_counts >= max(min_rows, 1)).tolist():
        cluster_means = sums[cluster] / sizes[cluster]
        z_scores = (cluster_means - population_means) / standard_deviations
        index = int(z_scores.argmax())  # The most overrepresented level. A numeric column has one entry.
        if abs(z_scores[index]) >= MIN_ABSOLUTE_Z_SCORE:
            feature = DistinguishingFeature(
                name=column.name,
                kind=column.kind,
                level=column.levels[index] if column.levels else None,
                cluster_mean=cluster_means[index],
                population_mean=population_means[index],
                z_score=z_scores[index],
            )
            yield cluster, feature
