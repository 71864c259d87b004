"""The rules that keep individual records out of a saved model."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from covafc._audit.suppression import select_visible_groups
from covafc._estimators.fair_kmeans import FairKMeans
from covafc._fairness.price_table import PriceTable
from covafc._fairness.targets import Targets
from covafc._preprocessing.data import PreprocessedData
from covafc._segmenter.drift import SampleStatistics

MIN_AGGREGATED_ROWS = 5


def choose_min_center_rows(targets: Targets, data: PreprocessedData, n_clusters: int) -> int:
    """Return `MIN_AGGREGATED_ROWS`, or 1 if `targets` request smaller clusters or `data` has too few rows."""
    n_rows = len(data.features) if data.weights is None else int((data.weights > 0).sum())
    is_feasible = n_rows >= MIN_AGGREGATED_ROWS * n_clusters
    return MIN_AGGREGATED_ROWS if is_feasible and not _requests_small_clusters(targets, len(data.features)) else 1


def has_unrequested_small_cluster(estimator: FairKMeans, data: PreprocessedData) -> bool:
    """Return whether a center of `estimator`, fitted to `data`, averages too few rows without the user's request."""
    is_requested = _requests_small_clusters(estimator.audit_.targets, len(data.features))
    if is_requested or estimator.min_center_rows >= MIN_AGGREGATED_ROWS:
        return False
    has_weight = None if data.weights is None else np.asarray(data.weights) > 0
    row_counts = np.bincount(np.asarray(estimator.labels_), has_weight, estimator.n_clusters)
    return bool(row_counts.min() < MIN_AGGREGATED_ROWS)


def drop_rare_cells(estimator: FairKMeans) -> PriceTable:
    """Return the price table without its list of rare combinations of levels. No price changes."""
    price_table = estimator.rule_
    if not hasattr(estimator, "audit_"):  # A loaded model has no row counts.
        return price_table
    is_frequent = estimator.audit_.table.cell_statistics.row_counts >= MIN_AGGREGATED_ROWS
    return replace(price_table, cells=replace(price_table.cells, codes=price_table.cells.codes[is_frequent]))


def suppress_small_groups(statistics: SampleStatistics, estimator: FairKMeans) -> SampleStatistics:
    """Drop the fractions of the small training groups, and of the groups from which theirs could be derived."""
    if not hasattr(estimator, "audit_"):  # Those of a loaded model were dropped when it was saved.
        return statistics
    table = estimator.audit_.table
    visible_names = set(
        map(table.groups.get_name, np.flatnonzero(select_visible_groups(table, MIN_AGGREGATED_ROWS)).tolist())
    )
    fractions = {name: fraction for name, fraction in statistics.group_fractions.items() if name in visible_names}
    return replace(statistics, group_fractions=fractions)


def _requests_small_clusters(targets: Targets, n_rows: int) -> bool:
    """A minimum counts only as a number of rows, so that a small fraction never weakens the protection by accident."""
    minimum, maximum = targets.min_cluster_size, targets.max_cluster_size
    if minimum is not None and minimum < MIN_AGGREGATED_ROWS and isinstance(minimum, Integral):
        return True
    return maximum is not None and maximum * (1 if isinstance(maximum, Integral) else n_rows) < MIN_AGGREGATED_ROWS
