"""Validation and encoding of an estimator's inputs. Everything below this layer takes validated arrays."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from covafc._audit.audit import Audit
from covafc._backends.dataset import Dataset
from covafc._fairness.contingency import ContingencyTable, check_table_size
from covafc._fairness.encoding import check_attributes_present, check_discrete
from covafc._fairness.groups import Groups
from covafc._fairness.targets import Targets
from covafc._utils.messages import Message, Parameter
from covafc._utils.sklearn_compat import validate_parameters
from covafc._utils.typing import Container, Device, FeatureMatrix, FloatArray, SampleWeight, SensitiveFeatures
from covafc._utils.validation import check_indexes, is_dask_collection, is_tensor

MAX_CLUSTERS = 2048


class FairClusterer(Protocol):
    """The parameters that determine how an estimator reads its inputs."""

    n_clusters: int
    marginals: int
    device: Device | None

    def _requires_attributes(self, *, is_training: bool) -> bool: ...


@dataclass(frozen=True, eq=False)
class Problem:
    """Encoded rows. Several models with the same `marginals` and at most `max_clusters` clusters can share them."""

    dataset: Dataset
    marginals: int
    max_clusters: int
    feature_names: np.ndarray | None

    @cached_property
    def groups(self) -> Groups:
        groups = Groups.from_cells(self.dataset.cells, self.marginals)
        check_table_size(len(groups), self.max_clusters)
        return groups

    def create_audit(self, counts: FloatArray, targets: Targets) -> Audit:
        """Audit `counts`, which are in the dataset's normalized weights, in the user's weights."""
        mean_weight = self.dataset.mean_weight
        statistics = self.dataset.cell_statistics.scale_weights(mean_weight)
        return Audit(
            ContingencyTable(self.groups, statistics, counts * mean_weight), tuple(range(counts.shape[1])), targets
        )


def prepare_problem(
    model: FairClusterer,
    X: FeatureMatrix,
    sensitive_features: SensitiveFeatures | None,
    sample_weight: SampleWeight | None,
) -> Problem:
    """Validate the parameters of `model` and its training data. `model` is not modified."""
    validate_parameters(model)
    n_clusters = Parameter("n_clusters", model.n_clusters)
    if model.n_clusters > MAX_CLUSTERS:
        raise ValueError(Message(n_clusters, f" exceeds the limit of {MAX_CLUSTERS:,}."))
    problem = _encode_inputs(copy(model), X, sensitive_features, sample_weight, is_training=True)
    if (n_rows := problem.dataset.backend.shape[0]) < model.n_clusters:
        raise ValueError(Message(f"There are too few rows (n_samples={n_rows}) for ", n_clusters, "."))
    check_attributes_present(problem.dataset.cells)
    check_discrete(problem.dataset.cells, n_rows)
    return problem


def prepare_batch(
    model: FairClusterer,
    X: FeatureMatrix,
    sensitive_features: SensitiveFeatures | None,
    sample_weight: SampleWeight | None = None,
) -> Problem:
    """Validate rows against the fitted `model`."""
    check_is_fitted(model)
    return _encode_inputs(model, X, sensitive_features, sample_weight, is_training=False)


def validate_features(model: FairClusterer, X: Container, *, reset: bool = False) -> Container:
    """Return `X` as a float matrix, a tensor or a Dask collection. `reset` is that of `validate_data`."""
    if is_tensor(X) or is_dask_collection(X):  # These are not converted, and only their columns are checked here.
        if len(X.shape) != 2:
            raise ValueError(f"X must have two dimensions, rows and features, but has {len(X.shape)}.")
        header = X._meta if hasattr(X, "columns") else np.empty((0, X.shape[1]))
        validate_data(model, header, reset=reset, skip_check_array=True)
        return X
    is_float_matrix = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in (np.float64, np.float32)
    if is_float_matrix and not reset and _has_unnamed_features(model, X.shape[1]):
        return X  # `validate_data` has nothing to check, and is a large part of a call on one row.
    return validate_data(
        model,
        X,
        reset=reset,
        skip_check_array=is_float_matrix,
        accept_sparse="csr",
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,  # The first pass of the solver detects non-finite values.
    )


def _has_unnamed_features(model: FairClusterer, n_features: int) -> bool:
    return getattr(model, "n_features_in_", None) == n_features and not hasattr(model, "feature_names_in_")


def _encode_inputs(
    model: FairClusterer,
    X: FeatureMatrix,
    sensitive_features: SensitiveFeatures | None,
    sample_weight: SampleWeight | None,
    *,
    is_training: bool,
) -> Problem:
    if sensitive_features is None and model._requires_attributes(is_training=is_training):
        raise ValueError(
            "sensitive_features is missing, and the labels would not be fair without it. Pass it by keyword, as in "
            'fit(X, sensitive_features=df[["sex", "race"]]). In a Pipeline, first call '
            "sklearn.set_config(enable_metadata_routing=True). To cluster without attributes, set max_disparity=None."
        )
    check_indexes(X=X, sensitive_features=sensitive_features, sample_weight=sample_weight)
    features = validate_features(model, X, reset=is_training)
    dataset = Dataset.from_inputs(features, sensitive_features, sample_weight, model.device)
    return Problem(dataset, model.marginals, model.n_clusters, getattr(model, "feature_names_in_", None))
