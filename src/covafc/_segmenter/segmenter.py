"""Fair clustering of a raw table."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin, clone
from sklearn.utils.validation import check_is_fitted

from covafc._audit.audit import Audit
from covafc._estimators.fair_kmeans import FairKMeans, restore_model
from covafc._fairness.price_table import PriceTable
from covafc._fairness.targets import AutoTarget, Targets
from covafc._inspection.burden import Burden, who_pays
from covafc._inspection.features import FeatureColumn
from covafc._inspection.tradeoff import Measure, Tradeoff, tradeoff
from covafc._preprocessing.data import PreprocessedData
from covafc._preprocessing.fit import fit_preprocessor
from covafc._preprocessing.options import ColumnOptions, Names, Scale, as_name_list
from covafc._preprocessing.preprocessor import Preprocessor, preprocess_table
from covafc._segmenter import disclosure
from covafc._segmenter.drift import Drift, SampleStatistics, compare_samples, describe_drift
from covafc._segmenter.serialization import SavedModel, read_model, write_model
from covafc._table.parse_options import ParseOptions
from covafc._table.table import DataFrame, Table, TableSource, as_table
from covafc._utils.messages import Message, Parameter
from covafc._utils.sklearn_compat import validate_parameters
from covafc._utils.typing import BackendLabels, FloatArray

type TableLike = DataFrame | TableSource

_SENSITIVE_REQUIRED = Message(t"{Parameter('sensitive')} is required: the columns that define the groups.")


class Segmenter(ClusterMixin, BaseEstimator):
    """Fair K-means on a raw table with numbers, text, dates and missing values.

    It infers the type of each column, encodes the columns as features, and fits `FairKMeans`. The `covafc` command
    runs this estimator, and its column and target options correspond to these parameters.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    sensitive : str or list of str, default=None
        The sensitive columns. Required, unless the only targets are cluster sizes or `max_disparity` is None.
    features : str or list of str, default=None
        The columns to cluster on. If None, all except sensitive, weight, identifier, free-text and constant columns.
    ignore : str or list of str, default=None
        Columns to exclude from the features.
    numeric : str or list of str, default=None
        Columns to read as numbers, regardless of the inferred type.
    categorical : str or list of str, default=None
        Columns to read as categories, regardless of the inferred type.
    dates : str or list of str, default=None
        Columns to read as dates, regardless of the inferred type.
    bins : dict of str to list of float, default=None
        Bin edges for numeric sensitive columns, such as ``{"age": [25, 40, 65]}``. An edge belongs to the upper bin.
    weights : str, default=None
        The column of sample weights.
    scale : {"robust", "standard", "none"}, default="robust"
        The feature scaling. "standard" is the z-score. "robust" computes the mean and the standard deviation after
        winsorizing 1% of each tail, and clips the z-score to [-4, 4].
    missing : str or list of str, default=None
        Texts that denote a missing value, in addition to built-in ones such as "", "n/a" and "?".
    decimal : {".", ","}, default=None
        The decimal mark for ambiguous text such as "1.234".
    date_order : {"dmy", "mdy"}, default=None
        The field order for ambiguous dates such as "01/02/2024".
    max_disparity : float, "auto" or None, default="auto"
        The largest fraction of any group that would have to move for its distribution over the clusters to equal the
        population's. "auto" is 0.05, or None if `max_gap` is set or only cluster sizes are bounded.
    max_gap : float, default=None
        The largest imbalance of any group, as a fraction of all rows. See `FairKMeans`.
    marginals : int, default=1
        Besides the combinations of all sensitive columns, constrain the groups defined by up to this many of them.
    min_balance : float, "auto" or None, default="auto"
        Each cluster contains between this factor and its inverse times its proportional count of each group. "auto"
        applies with a disparity target: at 0.05, the factor is 0.8, with an allowance of 5 rows. See `FairKMeans`.
    min_cluster_size : int or float, default=None
        The minimum cluster size, in rows (int) or as a fraction of the total weight (float). A fit puts at least 5
        rows in each cluster, unless this is an integer below 5, or `max_cluster_size` or the table rules that out.
    max_cluster_size : int or float, default=None
        The maximum cluster size, in the same units.
    n_init : int or "auto", default="auto"
        The number of initializations. See `FairKMeans`.
    random_state : int, RandomState instance or None, default=0
        The seed. It is fixed by default, so that repeated runs give the same labels.
    device : str, default=None
        A PyTorch device such as "cuda". If None, the fit runs on the CPU without PyTorch.

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        The cluster of each training row. A loaded model does not have this attribute.
    audit_ : Audit
        The fairness of `labels_`. A loaded model does not have this attribute.
    treatments_ : polars.DataFrame
        The `column`, `role` and `detail` of each input column.
    centers_ : polars.DataFrame
        One row per cluster, with numbers and dates in their original units and the proportion of each category.
    estimator_ : FairKMeans
        The estimator that was fitted to the features.
    preparation_ : Preprocessor
        The fitted column encoders.

    Examples
    --------
    >>> import polars as pl
    >>> people = pl.read_csv("examples/people.csv")
    >>> model = Segmenter(4, sensitive=["sex", "race"]).fit(people)
    >>> model.estimator_.disparity_ <= 0.05
    True
    >>> model.treatments_.row(0)
    ('id', 'left out', 'an id')
    >>> model.predict(people.head(3)).shape
    (3,)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        sensitive: Names = None,
        features: Names = None,
        ignore: Names = None,
        numeric: Names = None,
        categorical: Names = None,
        dates: Names = None,
        bins: Mapping[str, Sequence[float]] | None = None,
        weights: str | None = None,
        scale: Scale = "robust",
        missing: Names = None,
        decimal: str | None = None,
        date_order: str | None = None,
        max_disparity: AutoTarget = "auto",
        max_gap: float | None = None,
        marginals: int = 1,
        min_balance: AutoTarget = "auto",
        min_cluster_size: float | None = None,
        max_cluster_size: float | None = None,
        n_init: int | str = "auto",
        random_state: int | None = 0,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.sensitive = sensitive
        self.features = features
        self.ignore = ignore
        self.numeric = numeric
        self.categorical = categorical
        self.dates = dates
        self.bins = bins
        self.weights = weights
        self.scale = scale
        self.missing = missing
        self.decimal = decimal
        self.date_order = date_order
        self.max_disparity = max_disparity
        self.max_gap = max_gap
        self.marginals = marginals
        self.min_balance = min_balance
        self.min_cluster_size = min_cluster_size
        self.max_cluster_size = max_cluster_size
        self.n_init = n_init
        self.random_state = random_state
        self.device = device

    def fit(self, table: TableLike, y: object = None) -> Self:
        """Fit the column encoders and the clusters.

        Parameters
        ----------
        table : pandas.DataFrame or polars.DataFrame
            The training rows.
        y : ignored
            Present for compatibility with scikit-learn pipelines.

        Returns
        -------
        self : Segmenter
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter is invalid, a column is absent, a sensitive column is empty, or a value is invalid or
            ambiguous.
        TargetNotReached
            If the solver finds no labels that satisfy the targets.
        """
        self._fit_prepare(table)
        return self

    def fit_predict(self, table: TableLike, y: object = None) -> BackendLabels:
        """Fit the model, and return `labels_`, which satisfies the targets.

        Parameters
        ----------
        table : pandas.DataFrame or polars.DataFrame
            The training rows.
        y : ignored
            Present for compatibility with scikit-learn pipelines.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
            The cluster of each row.
        """
        return self.fit(table).labels_

    def refit(self, table: TableLike | PreprocessedData) -> Self:
        """Fit to new rows, starting from the current centers, so that the clusters keep their numbers.

        The feature encoders are reused, and new levels of the sensitive columns are added.

        Parameters
        ----------
        table : pandas.DataFrame, polars.DataFrame or the result of `prepare`
            The new training rows.

        Returns
        -------
        self : Segmenter
            The updated estimator.

        Raises
        ------
        ValueError
            If a sensitive column is missing in every row.
        TargetNotReached
            If the solver finds no labels that satisfy the targets. The model is then unchanged.
        """
        data = self._prepare_with_attributes(table)
        estimator = self._make_estimator().set_params(init=self.estimator_.cluster_centers_)
        return self._fit_estimator(estimator, self.preparation_.with_new_levels(data.get_attribute_column), data)

    def prepare(self, table: TableLike | PreprocessedData) -> PreprocessedData:
        """Encode a table with the fitted encoders.

        Parameters
        ----------
        table : pandas.DataFrame or polars.DataFrame
            Rows with the feature and sensitive columns, in any order. The weight column is optional.

        Returns
        -------
        data : PreprocessedData
            An object with `features` (ndarray of shape (n_rows, n_features)), `attributes` (polars.DataFrame or None)
            and `weights` (ndarray of shape (n_rows,) or None). The other methods accept it in place of `table`.
        """
        check_is_fitted(self)
        if isinstance(table, PreprocessedData):
            return table
        return preprocess_table(as_table(table), self._get_preprocessor(), self._get_parse_options())

    def predict(self, table: TableLike | PreprocessedData) -> BackendLabels:
        """Label each row independently, by the fitted centers and prices. The labels may violate the targets.

        A missing sensitive value is a level. No row affects another, so it may be missing in all rows of `table`.

        Parameters
        ----------
        table : pandas.DataFrame, polars.DataFrame or the result of `prepare`
            The rows to label.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
            The cluster of each row.
        """
        data = self.prepare(table)
        return self.estimator_.predict(data.features, sensitive_features=data.attributes)

    def score(self, table: TableLike | PreprocessedData, y: object = None) -> float:
        """Return the negative inertia of the labels from `predict`. To select a model, use `make_fair_scorer`.

        Parameters
        ----------
        table : pandas.DataFrame, polars.DataFrame or the result of `prepare`
            The rows to score.
        y : ignored
            Present for compatibility with scikit-learn pipelines.

        Returns
        -------
        score : float
            The negative weighted sum of the squared distances from the encoded rows to their centers.
        """
        data = self.prepare(table)
        return self.estimator_.score(data.features, sensitive_features=data.attributes, sample_weight=data.weights)

    def rebalance(self, table: TableLike | PreprocessedData) -> BackendLabels:
        """Label the rows jointly, with fixed centers, so that they satisfy the targets. The model is unchanged.

        Parameters
        ----------
        table : pandas.DataFrame, polars.DataFrame or the result of `prepare`
            The rows to label.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
            The cluster of each row.

        Raises
        ------
        ValueError
            If a sensitive column is missing in every row.
        TargetNotReached
            If the solver finds no labels that satisfy the targets.
        """
        data = self._prepare_with_attributes(table)
        estimator = self._create_predictor()
        return estimator.rebalance(data.features, sensitive_features=data.attributes, sample_weight=data.weights)

    def audit(self, table: TableLike | PreprocessedData, labels: ArrayLike) -> Audit:
        """Measure the fairness of labels against the groups and targets of this model.

        Parameters
        ----------
        table : pandas.DataFrame, polars.DataFrame or the result of `prepare`
            The labeled rows.
        labels : array-like of shape (n_rows,)
            Cluster indices from 0 to ``n_clusters - 1``.

        Returns
        -------
        audit : Audit
            The result. Unlike `covafc.audit`, it includes the clusters that have no rows in `table`.

        Raises
        ------
        ValueError
            If a sensitive column is missing in every row.
        """
        data = self._prepare_with_attributes(table)
        n_clusters = len(self.estimator_.cluster_centers_)
        contingency_table = data.count_labels(labels, n_clusters=n_clusters, marginals=self.marginals)
        return Audit(contingency_table, tuple(range(n_clusters)), self._resolve_targets())

    def measure_drift(self, table: TableLike | PreprocessedData) -> Drift:
        """Compare the cost, the cluster fractions and the group fractions of new rows with those of the training rows.

        Parameters
        ----------
        table : pandas.DataFrame, polars.DataFrame or the result of `prepare`
            The new rows.

        Returns
        -------
        drift : Drift
            Both sets of values, and whether a refit is due.

        Raises
        ------
        ValueError
            If the model comes from a file of format 1, which has no training statistics.
        """
        if (drift := self._compare_with_training(self.prepare(table))) is None:
            raise ValueError(describe_drift(None))
        return drift

    def who_pays(self, table: TableLike | PreprocessedData, labels: ArrayLike | None = None) -> Burden:
        """Attribute the cost of the targets to the groups, as `covafc.who_pays` does.

        Parameters
        ----------
        table : pandas.DataFrame, polars.DataFrame or the result of `prepare`
            The training rows, or new rows if `labels` is given.
        labels : array-like of shape (n_rows,), default=None
            The cluster of each row. If None, `labels_` is used.

        Returns
        -------
        burden : Burden
            The additional cost, overall and by group.
        """
        data = self.prepare(table)
        return who_pays(
            self.estimator_,
            data.features,
            sensitive_features=data.attributes,
            sample_weight=data.weights,
            labels=labels,
        )

    def tradeoff(
        self,
        table: TableLike,
        *,
        n_clusters: int | Sequence[int] | None = None,
        measure: Measure = "disparity",
        targets: Iterable[float] | None = None,
        n_points: int = 12,
    ) -> Tradeoff:
        """Compute the cost of successively tighter targets, as `covafc.tradeoff` does. This model is unchanged.

        Parameters
        ----------
        table : pandas.DataFrame or polars.DataFrame
            The training rows.
        n_clusters : int or list of int, default=None
            The number of clusters of each curve. If None, the parameter of this model.
        measure : {"disparity", "gap"}, default="disparity"
            The measure that `targets` bounds.
        targets : iterable of float, default=None
            The targets. If None, they are derived from the unconstrained clustering.
        n_points : int, default=12
            The number of points per curve if `targets` is None.

        Returns
        -------
        curve : Tradeoff
            The curves. The model of each point is a fitted `Segmenter`.
        """
        if not as_name_list(self.sensitive):
            raise ValueError(_SENSITIVE_REQUIRED)
        preprocessor, data = self._fit_preprocessor(table)
        n_clusters = self.n_clusters if n_clusters is None else n_clusters
        cluster_counts = list(n_clusters) if isinstance(n_clusters, Iterable) else [n_clusters]
        parameters = self.get_params() | {"n_clusters": cluster_counts}
        parameters["max_disparity"] = None if self.max_disparity == "auto" else self.max_disparity
        parameters.pop(f"max_{measure}", None)
        curve = tradeoff(
            data.features,
            sensitive_features=data.attributes,
            sample_weight=data.weights,
            measure=measure,
            targets=targets,
            n_points=n_points,
            min_center_rows=disclosure.choose_min_center_rows(
                self._resolve_targets(), data, max(cluster_counts, default=1)
            ),
            **{name: parameters[name] for name in parameters.keys() & FairKMeans().get_params()},
        )

        def wrap_estimator(estimator: FairKMeans) -> Segmenter:
            overrides = {name: getattr(estimator, name) for name in ("n_clusters", "max_disparity", "max_gap")}
            return clone(self).set_params(**overrides)._set_fitted_components(preprocessor, estimator, data)

        points = tuple(replace(point, model=wrap_estimator(point.model)) for point in curve.points)
        return replace(curve, points=points, settings=parameters | curve.settings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Atomically write the model as one JSON file, which contains no rows or labels.

        Parameters
        ----------
        path : str or path-like
            The output file. An existing file is replaced.

        Raises
        ------
        ValueError
            If a center is the mean of fewer than 5 rows, and the size bounds did not request that.
        """
        self._check_can_save()
        seed = self.random_state if isinstance(self.random_state, Integral) else None
        parameters = self.get_params() | {"random_state": seed, "device": None}  # The loading host may have no GPU.
        centers, price_table = self.estimator_.cluster_centers_, disclosure.drop_rare_cells(self.estimator_)
        statistics = self._get_training_statistics()
        write_model(SavedModel(parameters, self.preparation_, centers, price_table, statistics), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model that `save` wrote. No code from the file is executed.

        Parameters
        ----------
        path : str or path-like
            The model file.

        Returns
        -------
        model : Segmenter
            A fitted model without `labels_` and `audit_`.

        Raises
        ------
        ValueError
            If the file is not a covafc model, fails its checksum, or has a newer format.
        """
        saved = read_model(path)
        model = cls().set_params(**saved.parameters)
        model.preparation_, model.estimator_ = (
            saved.preprocessor,
            model._restore_estimator(saved.centers, saved.price_table),
        )
        model._training_statistics, model._can_save = saved.training_statistics, True
        return model

    @property
    def labels_(self) -> BackendLabels:
        """The cluster of each training row."""
        check_is_fitted(self)
        return self.estimator_.labels_

    @property
    def audit_(self) -> Audit:
        """The fairness of `labels_`."""
        check_is_fitted(self)
        return self.estimator_.audit_

    @property
    def treatments_(self) -> pl.DataFrame:
        """The role of each input column."""
        check_is_fitted(self)
        rows = [(name, role.value, detail) for name, (role, detail) in self.preparation_.treatments.items()]
        return pl.DataFrame(rows, schema=["column", "role", "detail"], orient="row")

    @property
    def centers_(self) -> pl.DataFrame:
        """The cluster centers in the original units."""
        check_is_fitted(self)
        return self.preparation_.inverse_transform(self.estimator_.cluster_centers_)

    def _set_fitted_components(self, preprocessor: Preprocessor, estimator: FairKMeans, data: PreprocessedData) -> Self:
        """Store the state of a fit to `data`."""
        self._training_statistics: SampleStatistics | None = SampleStatistics.from_rows(estimator, data)
        self.preparation_, self.estimator_ = preprocessor, estimator
        self._can_save = not disclosure.has_unrequested_small_cluster(estimator, data)
        return self

    def _get_training_statistics(self) -> SampleStatistics | None:
        """Return the statistics that may be disclosed, or None for a model of format 1."""
        statistics = self._training_statistics
        return statistics and disclosure.suppress_small_groups(statistics, self.estimator_)

    def _compare_with_training(self, data: PreprocessedData) -> Drift | None:
        statistics = self._get_training_statistics()
        return compare_samples(statistics, SampleStatistics.from_rows(self.estimator_, data)) if statistics else None

    def _check_can_save(self) -> None:
        """Raise a ValueError if a saved center would be close to one person's record."""
        check_is_fitted(self)
        if not self._can_save:
            raise ValueError(
                Message(
                    t"The model cannot be saved: with {Parameter('n_clusters', self.estimator_.n_clusters)}, a center "
                    t"is the mean of fewer than {disclosure.MIN_AGGREGATED_ROWS} rows, and could disclose a person's "
                    t"record. Fit it with at least {disclosure.MIN_AGGREGATED_ROWS} rows per cluster, or accept such "
                    t"centers with {Parameter('min_cluster_size', 1)} (without weights)."
                )
            )

    def _prepare_with_attributes(self, table: TableLike | PreprocessedData) -> PreprocessedData:
        """Encode rows on which the targets will be checked."""
        data = self.prepare(table)
        data.check_attributes_present()
        return data

    def _fit_prepare(self, table: TableLike) -> PreprocessedData:
        """Fit the model, and return the preprocessed training rows."""
        if self._resolve_targets().requires_attributes and not as_name_list(self.sensitive):
            raise ValueError(
                Message(t"{_SENSITIVE_REQUIRED} For unconstrained K-means, set {Parameter('max_disparity')} to None.")
            )
        preprocessor, data = self._fit_preprocessor(table)
        self._fit_estimator(self._make_estimator(), preprocessor, data)
        return data

    def _fit_preprocessor(self, table: TableLike) -> tuple[Preprocessor, PreprocessedData]:
        table = as_table(table)
        options = ColumnOptions(
            sensitive=self.sensitive,
            features=self.features,
            ignore=self.ignore,
            numeric=self.numeric,
            categorical=self.categorical,
            dates=self.dates,
            bins=self.bins,
            weights=self.weights,
            scale=self.scale,
            missing=self.missing,
            decimal=self.decimal,
            date_order=self.date_order,
        )
        preprocessor = fit_preprocessor(table, options)
        data = preprocess_table(table, preprocessor, options.parse_options)
        data.check_attributes_present()
        return preprocessor, data

    def _fit_estimator(self, estimator: FairKMeans, preprocessor: Preprocessor, data: PreprocessedData) -> Self:
        """Fit `estimator`, and store both components afterward, so that a failed fit leaves the model unchanged."""
        validate_parameters(estimator)
        min_center_rows = disclosure.choose_min_center_rows(self._resolve_targets(), data, self.n_clusters)
        estimator.set_params(min_center_rows=min_center_rows)
        estimator.fit(data.features, sensitive_features=data.attributes, sample_weight=data.weights)
        return self._set_fitted_components(preprocessor, estimator, data)

    def _make_estimator(self) -> FairKMeans:
        estimator = FairKMeans(
            self.n_clusters,
            marginals=self.marginals,
            n_init=self.n_init,
            random_state=self.random_state,
            device=self.device,
        )
        return estimator.set_params(**self._resolve_targets().to_parameters())

    def _create_predictor(self) -> FairKMeans:
        """Return an estimator with the fitted centers and prices, and with any targets that were set after the fit."""
        return self._restore_estimator(self.estimator_.cluster_centers_, self.estimator_.rule_)

    def _restore_estimator(self, centers: FloatArray, price_table: PriceTable) -> FairKMeans:
        """Return an estimator with the current targets that labels rows by `centers` and `price_table`."""
        return restore_model(self._make_estimator(), centers, price_table)

    def _resolve_targets(self) -> Targets:
        """Return the targets, with each "auto" replaced by its value."""
        has_size_bounds = self.min_cluster_size is not None or self.max_cluster_size is not None
        has_only_sizes = has_size_bounds and self.max_disparity == "auto" and not as_name_list(self.sensitive)
        return Targets.from_parameters(
            max_disparity=None if has_only_sizes else self.max_disparity,
            max_gap=self.max_gap,
            min_balance=self.min_balance,
            min_cluster_size=self.min_cluster_size,
            max_cluster_size=self.max_cluster_size,
        )

    def _get_preprocessor(self) -> Preprocessor:
        """Return the fitted preprocessor, extended by any `missing` tokens that were set after the fit."""
        if self.missing is None:
            return self.preparation_
        missing_tokens = list(dict.fromkeys(self.preparation_.missing_tokens + as_name_list(self.missing)))
        return replace(self.preparation_, missing_tokens=missing_tokens)

    def _get_parse_options(self) -> ParseOptions:
        return ParseOptions(self.decimal, self.date_order)

    def _get_expected_columns(self) -> list[str]:
        """Return the column names that an input file must have, for header detection."""
        if hasattr(self, "preparation_"):
            return self.preparation_.required_columns
        options = (self.sensitive, self.features, self.ignore, self.numeric, self.categorical, self.dates, self.weights)
        return [name for names in options for name in as_name_list(names)]

    def _read_variables(self, table: TableSource) -> list[FeatureColumn]:
        """Return the feature columns in their original units, for cluster profiles."""
        if not isinstance(table, Table):
            raise TypeError(f"Cluster profiles require a table in memory, got {type(table).__name__}.")
        return self._get_preprocessor().read_variables(table, self._get_parse_options())

    def _count_unseen_cell_rows(self, table: TableLike | PreprocessedData) -> int:
        """Count the rows whose combination of sensitive levels is not in the price table, being new or rare."""
        cells, statistics = self.prepare(table).count_cells()
        price_table = self.estimator_.rule_
        training_cells = set(map(tuple, price_table.cells.codes.tolist()))
        is_unseen = np.array([tuple(codes) not in training_cells for codes in price_table.recode_cells(cells).tolist()])
        return int(statistics.row_counts[is_unseen].sum())
