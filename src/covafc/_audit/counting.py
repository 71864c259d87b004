"""Construction of contingency tables from labels or soft assignments, in memory or in Dask partitions."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np

from covafc._fairness.columns import factorize_column
from covafc._fairness.contingency import CellStatistics, ContingencyTable, check_table_size, count_rows
from covafc._fairness.encoding import Cells, check_discrete, encode_cells, factorize_rows
from covafc._fairness.groups import Groups
from covafc._utils.messages import Message, Parameter
from covafc._utils.parallel import use_thread_pool
from covafc._utils.typing import FloatArray, Labels, Level, SampleWeight, SensitiveFeatures
from covafc._utils.validation import check_indexes, check_sample_weight, is_dask_collection


def build_contingency_table(
    labels: Labels,
    sensitive_features: SensitiveFeatures | None,
    *,
    marginals: int = 1,
    sample_weight: SampleWeight | None = None,
    n_clusters: int | None = None,
) -> tuple[ContingencyTable, tuple[Level, ...]]:
    """Return the contingency table of `labels`, and the label of each of its columns.

    By default, the labels are arbitrary values and the columns are those that occur, sorted. With `n_clusters`, they
    are the cluster indices of a fitted model: empty clusters get a column too, and the attributes, which `fit` has
    validated, may be absent or have few rows per level.
    """
    if n_clusters is None:
        check_attributes_given(sensitive_features)
    validate_marginals(marginals)
    check_indexes(labels=labels, sensitive_features=sensitive_features, sample_weight=sample_weight)
    if any(map(is_dask_collection, (labels, sensitive_features, sample_weight))):
        from covafc._backends.dask_inputs import count_partitions  # Dask is optional.

        cells, statistics, distinct_labels, counts = count_partitions(labels, sensitive_features, sample_weight)
    else:
        cells, statistics, distinct_labels, counts = _count_in_memory(labels, sensitive_features, sample_weight)

    if n_clusters is None:
        check_discrete(cells, int(statistics.row_counts.sum()))
        clusters = tuple(sorted(distinct_labels, key=_get_sort_key))
    else:
        clusters = tuple(range(n_clusters))
    groups = _build_groups(cells, marginals, len(clusters))
    return ContingencyTable(groups, statistics, _reindex_columns(counts, distinct_labels, clusters)), clusters


def build_soft_contingency_table(
    assignments: FloatArray,
    sensitive_features: SensitiveFeatures,
    *,
    marginals: int = 1,
    sample_weight: SampleWeight | None = None,
) -> ContingencyTable:
    """Return the expected contingency table under validated probabilities of shape (n_rows, n_clusters)."""
    check_attributes_given(sensitive_features)
    validate_marginals(marginals)
    n_rows, n_clusters = assignments.shape
    with use_thread_pool():
        cells, row_cells = encode_cells(sensitive_features, n_rows)
    weights = check_sample_weight(sample_weight, n_rows)
    check_discrete(cells, n_rows)
    groups = _build_groups(cells, marginals, n_clusters)
    columns = [np.bincount(row_cells, column if weights is None else column * weights) for column in assignments.T]
    return ContingencyTable(groups, CellStatistics.from_rows(row_cells, weights, len(cells)), np.column_stack(columns))


def check_attributes_given(sensitive_features: SensitiveFeatures | None) -> None:
    if sensitive_features is None:
        raise ValueError("sensitive_features is required, got None. Pass the attributes that define the groups.")


def validate_marginals(marginals: int) -> None:
    if not isinstance(marginals, Integral) or marginals < 0:
        raise ValueError(Message(Parameter("marginals"), f" must be a non-negative integer; got {marginals!r}."))


def _count_in_memory(
    labels: Labels, sensitive_features: SensitiveFeatures | None, sample_weight: SampleWeight | None
) -> tuple[Cells, CellStatistics, Sequence[Level], FloatArray]:
    """Return the cells, their statistics, the distinct labels, and the counts of shape (n_cells, n_labels)."""
    label_codes, label_levels = factorize_column(labels)
    if not (n_rows := len(label_codes)):
        raise ValueError("labels is empty; at least one row is required.")
    with use_thread_pool():
        cells, row_cells = encode_cells(sensitive_features, n_rows)
    row_clusters, first_rows = factorize_rows([label_codes], n_rows)
    check_table_size(len(cells), len(first_rows))
    weights = check_sample_weight(sample_weight, n_rows)
    counts = count_rows(row_cells, row_clusters, weights, (len(cells), len(first_rows)))
    distinct_labels = [label_levels[code] for code in label_codes[first_rows]]
    return cells, CellStatistics.from_rows(row_cells, weights, len(cells)), distinct_labels, counts


def _build_groups(cells: Cells, marginals: int, n_clusters: int) -> Groups:
    groups = Groups.from_cells(cells, marginals)
    check_table_size(len(groups), n_clusters)
    return groups


def _reindex_columns(counts: FloatArray, labels: Sequence[Level], clusters: Sequence[Level]) -> FloatArray:
    """Rearrange `counts`, whose columns are `labels`, to have the columns `clusters`. Absent clusters get zeros."""
    column_indices = {cluster: index for index, cluster in enumerate(clusters)}
    if unknown_labels := [label for label in labels if label not in column_indices]:
        raise ValueError(f"Expected labels from 0 to {len(clusters) - 1}; got {unknown_labels[0]!r}.")
    reindexed = np.zeros((len(counts), len(clusters)))
    reindexed[:, [column_indices[label] for label in labels]] = counts
    return reindexed


def _get_sort_key(label: Level) -> tuple[int, float | str]:
    """Sort numbers by value, then other labels by their text, and the missing label last."""
    if isinstance(label, (int, float)):
        return 0, label
    return (2, "") if label is None else (1, str(label))
