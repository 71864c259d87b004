"""The public interface of online assignment."""

import copy
import os
import threading
from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from covafc._audit.audit import Audit
from covafc._estimators.fair_kmeans import FairKMeans
from covafc._estimators.problem import prepare_batch
from covafc._online.dict_rows import prepare_dicts
from covafc._online.registry import CellRegistry
from covafc._online.serialization import RunRecord, StateFile
from covafc._online.state import StreamState
from covafc._segmenter.segmenter import Segmenter
from covafc._utils.arrays import freeze_array
from covafc._utils.parallel import use_thread_pool
from covafc._utils.typing import BackendLabels, Container, IntArray, SampleWeight, SensitiveFeatures
from covafc._utils.validation import check_indexes, check_sample_weight, is_dask_collection


class OnlineAssigner:
    """Labels arriving rows immediately, so that the model's targets hold over all rows so far.

    The targets are checked after every row, with an allowance of two rows. A row always gets a label: if no cluster
    keeps the targets within the allowance, as can happen with a small `max_gap` and many groups, it takes the closest
    one, and `audit_` records a miss. The labels do not depend on how the rows are split into calls. Calls from several
    threads are safe. `save` and `load` continue a stream in another process, and so does pickling.

    Parameters
    ----------
    model : FairKMeans or Segmenter
        A fitted model. Later changes to it do not affect the assigner. Size bounds apply if they are fractions.

    Attributes
    ----------
    audit_ : Audit
        The audit of all rows so far, without the training rows. Its `history` counts the misses.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> sex = rng.choice(["F", "M"], 2000)
    >>> X = rng.normal(size=(2000, 2)) + (sex == "F")[:, None]
    >>> assigner = OnlineAssigner(FairKMeans(3, random_state=0).fit(X[:1000], sensitive_features=sex[:1000]))
    >>> labels = [assigner.assign_labels(row, sensitive_features=level) for row, level in zip(X[1000:], sex[1000:])]
    >>> assigner.audit_.meets_targets, assigner.audit_.history.n_misses
    (True, 0)
    """

    def __init__(self, model: FairKMeans | Segmenter) -> None:
        if not isinstance(model, FairKMeans | Segmenter):
            raise TypeError(f"model must be a FairKMeans or a Segmenter, got {type(model).__name__}.")
        check_is_fitted(model)
        self._segmenter = None
        if isinstance(model, Segmenter):
            self._segmenter = copy.copy(model)
            self._segmenter.preparation_ = model.preparation_.without_inference()
        self._estimator = estimator = model._create_predictor() if isinstance(model, Segmenter) else copy.copy(model)
        self._centers = freeze_array(estimator.cluster_centers_)
        registry = CellRegistry.create_empty(
            estimator.rule_, estimator.marginals, checks_new_levels=not self._segmenter
        )
        self._state = StreamState.create_empty(registry, estimator._targets)
        self._runs: list[RunRecord] = []  # The journal of `covafc predict --state`, which `save` preserves.
        self._lock = threading.RLock()

    def assign_labels(
        self,
        X: Container,
        *,
        sensitive_features: SensitiveFeatures | None = None,
        sample_weight: SampleWeight | None = None,
    ) -> BackendLabels:
        """Label rows in order, and add them to the stream. If it raises, no row is added.

        Parameters
        ----------
        X : array-like, DataFrame, dict or list of dicts
            For a `FairKMeans`, features of shape (n_samples, n_features), or (n_features,) for one row. For a
            `Segmenter`, a table, one row as a dict, or a list of such dicts. A dict needs a key for each column,
            with None for a missing value.
        sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows, default=None
            For a `FairKMeans`, the same attributes as in `fit`; for one row, its levels. Levels may be new.
        sample_weight : array-like of shape (n_samples,), default=None
            For a `FairKMeans`, the weight of each row, on the same scale in all calls. The default is 1.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The cluster index of each row.
        """
        if isinstance(X, list) and not X:
            return np.empty(0, np.int32)
        if self._segmenter is None:
            return self._assign_features(X, sensitive_features, sample_weight)
        if sensitive_features is not None or sample_weight is not None:
            raise ValueError("A Segmenter reads the attributes and weights from X. Pass only X.")
        if isinstance(X, Mapping | list):
            X = prepare_dicts([X] if isinstance(X, Mapping) else X, self._segmenter.prepare)
        data = self._segmenter.prepare(X)
        with self._lock:
            previous_state = self._state
            try:
                return data.label_in_order(self._assign_features)
            except BaseException:
                self._state = previous_state
                raise

    def save(self, path: str | os.PathLike[str]) -> None:
        """Atomically write the state of the stream as one JSON file, which contains counts and no rows.

        Parameters
        ----------
        path : str or path-like
            The output file. An existing file is replaced.

        Raises
        ------
        ValueError
            If a level that did not occur in the training data is not a string, a finite number or missing.
        """
        with self._lock:
            self._get_state_file(path).write_state(self._state, self._runs)

    @classmethod
    def load(cls, path: str | os.PathLike[str], model: FairKMeans | Segmenter) -> Self:
        """Continue a stream that `save` wrote. The labels are those that the saved assigner would have given.

        Parameters
        ----------
        path : str or path-like
            The state file.
        model : FairKMeans or Segmenter
            The model of the stream. It may have been saved and loaded, or pickled.

        Returns
        -------
        assigner : OnlineAssigner
            An assigner that counts the earlier rows.

        Raises
        ------
        ValueError
            If the file is not a state, fails its checksum, has a newer format, or has another model or other targets.
        """
        assigner = cls(model)
        assigner._state, assigner._runs = assigner._get_state_file(path).read_state(assigner._state)
        return assigner

    @property
    def audit_(self) -> Audit:
        """The audit of all rows so far."""
        return self._state.create_audit()

    def _assign_features(
        self, X: Container, sensitive_features: SensitiveFeatures | None, sample_weight: SampleWeight | None
    ) -> IntArray:
        if is_dask_collection(X):
            raise ValueError("Online assignment is sequential, so X must be in memory. Pass one partition at a time.")
        if np.ndim(X) == 1:
            X, sensitive_features = _wrap_row(X), _wrap_row(sensitive_features)
        if sample_weight is not None:
            check_indexes(X=X, sample_weight=sample_weight)
        with use_thread_pool():
            dataset = prepare_batch(self._estimator, X, sensitive_features).dataset
            weights = check_sample_weight(sample_weight, dataset.backend.shape[0], allow_all_zero=True)
            with self._lock:
                self._state, labels = self._state.assign_rows(dataset, weights, self._centers)
        return labels

    def _get_state_file(self, path: str | os.PathLike[str]) -> StateFile:
        return StateFile(path, self._centers, self._segmenter.preparation_ if self._segmenter else None)

    def __getstate__(self) -> dict[str, object]:
        with self._lock:
            return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, attributes: dict[str, object]) -> None:
        vars(self).update(attributes, _lock=threading.RLock())
        self._centers = freeze_array(self._centers)


def _wrap_row(values: Container) -> Container:
    """Convert the values of one row to a batch of one row."""
    if isinstance(values, pd.Series):
        return values.to_frame().T.reset_index(drop=True)
    if isinstance(values, Mapping):
        return {name: [value] for name, value in values.items()}
    if isinstance(values, np.ndarray):
        return values[None]
    return None if values is None else [values]
