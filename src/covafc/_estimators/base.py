"""The base of both estimators: the fitted attributes, and prediction from centers and prices."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from covafc._audit.audit import Audit
from covafc._backends.base import RowChunk
from covafc._backends.dataset import Dataset
from covafc._estimators.problem import Problem, prepare_batch, validate_features
from covafc._fairness.encoding import Cells
from covafc._fairness.price_table import PriceTable
from covafc._solver.prediction import AssignmentModel, predict_labels, predict_with_totals
from covafc._utils.arrays import freeze_array
from covafc._utils.parallel import use_thread_pool
from covafc._utils.progress import ProgressCallback, log_progress, print_progress
from covafc._utils.typing import (
    BackendLabels,
    Container,
    Device,
    FeatureMatrix,
    FloatArray,
    RandomState,
    SampleWeight,
    SensitiveFeatures,
)
from covafc._utils.validation import check_finite, is_dask_collection, move_to_host


class BaseFairClusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator, ABC):
    """A clustering that assigns a row to the center with the minimum squared distance plus price."""

    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    __metadata_request__predict: ClassVar = {"sensitive_features": True}
    __metadata_request__score: ClassVar = {"sensitive_features": True}

    n_clusters: int
    marginals: int
    init: str | ArrayLike
    random_state: RandomState
    verbose: int
    device: Device | None

    cluster_centers_: FloatArray
    rule_: PriceTable

    @property
    @abstractmethod
    def _is_fairness_enabled(self) -> bool:
        """Whether the parameters make the labels depend on the sensitive attributes."""

    def predict(self, X: FeatureMatrix, *, sensitive_features: SensitiveFeatures | None = None) -> BackendLabels:
        """Assign each row to the minimum of its squared distance plus stored price. These labels carry no guarantee.

        The label of a row does not depend on the other rows, except that identical rows that are nearly tied between
        clusters are split among them, as in `labels_`.

        Parameters
        ----------
        X : {array-like, sparse matrix, tensor, Dask collection} of shape (n_samples, n_features)
            The rows to label.
        sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows, default=None
            The same attributes as in `fit`. A combination of levels that `fit` did not see gets the prices of its
            marginals.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The cluster index of each row. It is a Dask array if `X` is a Dask collection.
        """
        with use_thread_pool():
            dataset = prepare_batch(self, X, sensitive_features).dataset
            return predict_labels(dataset.backend, self._get_assignment_model(dataset.cells))

    def score(
        self,
        X: FeatureMatrix,
        y: object = None,
        *,
        sensitive_features: SensitiveFeatures | None = None,
        sample_weight: SampleWeight | None = None,
    ) -> float:
        """Return the negative inertia of the labels from `predict`.

        Parameters
        ----------
        X : {array-like, sparse matrix, tensor, Dask collection} of shape (n_samples, n_features)
            The rows to score.
        y : None
            Ignored.
        sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows, default=None
            The same attributes as in `fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        score : float
            The negative weighted sum of the squared distances from the rows to their centers.
        """
        with use_thread_pool():
            dataset = prepare_batch(self, X, sensitive_features, sample_weight).dataset
            _, totals = predict_with_totals(dataset.backend, self._get_assignment_model(dataset.cells))
            return -totals.inertia * dataset.mean_weight

    def transform(self, X: FeatureMatrix) -> Container:
        """Return the distance from each row to each center. The arg min is the nearest center, not the fair label.

        Parameters
        ----------
        X : {array-like, sparse matrix, tensor, Dask collection} of shape (n_samples, n_features)
            The rows to transform.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
            Euclidean distances. It is a lazy Dask array if `X` is a Dask collection.
        """
        check_is_fitted(self)
        features = validate_features(self, X)
        compute_distances = partial(_compute_euclidean_distances, centers=self.cluster_centers_)
        if is_dask_collection(features):
            from covafc._backends.dask_inputs import map_rows

            return map_rows(features, compute_distances, len(self.cluster_centers_))
        return compute_distances(features)

    @property
    def prices_(self) -> FloatArray:
        """ndarray of shape (n_cells, n_clusters): the term that is added to the squared distances of each cell."""
        check_is_fitted(self)
        return self.rule_.compute_prices(self.rule_.cells)

    @property
    def cell_names_(self) -> list[str]:
        """list of str: the name of each row of `prices_`."""
        check_is_fitted(self)
        return [self.rule_.cells.format_pattern(codes) for codes in self.rule_.cells.codes]

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    @property
    def _progress_callback(self) -> ProgressCallback:
        return print_progress if self.verbose else log_progress

    def _requires_attributes(self, *, is_training: bool) -> bool:
        return self._is_fairness_enabled or (not is_training and len(self.rule_.patterns) > 0)

    def _validate_init(self, n_features: int) -> str | FloatArray:
        if isinstance(self.init, str):
            return self.init
        centers = check_array(move_to_host(self.init), dtype=np.float64, order="C", copy=True, input_name="init")
        if centers.shape != (expected := (self.n_clusters, n_features)):
            raise ValueError(f"init has shape {centers.shape}, but (n_clusters, n_features) is {expected}.")
        return centers

    def _draw_seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    def _set_fitted_attributes(
        self,
        problem: Problem,
        *,
        labels: BackendLabels,
        centers: FloatArray,
        price_table: PriceTable,
        inertia: float,
        audit: Audit,
    ) -> None:
        """Call this after the solver has succeeded, so that a failed fit leaves the previous model intact."""
        self.n_features_in_ = centers.shape[1]
        if problem.feature_names is not None:
            self.feature_names_in_ = problem.feature_names
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self.labels_, self.cluster_centers_, self.rule_ = labels, centers, price_table
        self.inertia_ = inertia * problem.dataset.mean_weight
        self.audit_, self.gap_, self.disparity_ = audit, audit.gap, audit.disparity

    def _get_assignment_model(self, cells: Cells) -> AssignmentModel:
        centers = freeze_array(self.cluster_centers_)
        return AssignmentModel(centers, self.rule_.compute_prices(cells), self.rule_.temperature)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "rule_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _compute_euclidean_distances(X: Container, centers: FloatArray) -> FloatArray:
    def compute_chunk(chunk: RowChunk) -> FloatArray:
        squared_distances = chunk.compute_distances(np.arange(len(chunk.cells)), centers)
        check_finite(squared_distances[:, 0], chunk.start)
        return np.sqrt(squared_distances).astype(np.float32 if X.dtype == np.float32 else np.float64)

    with use_thread_pool():
        return Dataset.from_inputs(X).backend.map_reduce(compute_chunk, lambda batches: np.vstack(list(batches)))
