"""Unconstrained K-means as the baseline of a fair fit."""

from scipy.optimize import linear_sum_assignment

from covafc._estimators.base import BaseFairClusterer
from covafc._estimators.fair_kmeans import FairKMeans
from covafc._fairness.contingency import count_rows
from covafc._utils.typing import FeatureMatrix, IntArray, SampleWeight

SHARED_PARAMETERS = ("init", "n_init", "random_state", "device")


def fit_baseline(model: BaseFairClusterer, X: FeatureMatrix, sample_weight: SampleWeight | None = None) -> FairKMeans:
    """Fit K-means without targets, with the initialization and seed of `model`."""
    parameters = {name: value for name, value in model.get_params().items() if name in SHARED_PARAMETERS}
    return FairKMeans(model.n_clusters, max_disparity=None, **parameters).fit(X, sample_weight=sample_weight)


def align_labels(labels: IntArray, reference_labels: IntArray, n_clusters: int) -> IntArray:
    """Permute the cluster indices of `labels` to maximize the number of rows that agree with `reference_labels`.

    >>> import numpy as np
    >>> align_labels(np.array([0, 0, 1, 1]), np.array([1, 1, 1, 0]), 2).tolist()
    [1, 1, 0, 0]
    """
    confusion_matrix = count_rows(labels, reference_labels, None, (n_clusters, n_clusters))
    _, permutation = linear_sum_assignment(confusion_matrix, maximize=True)
    return permutation[labels]
