"""K-means with a checked fairness guarantee."""

from __future__ import annotations

import warnings
from numbers import Integral, Real
from typing import ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from covafc._estimators.base import BaseFairClusterer
from covafc._estimators.problem import Problem, prepare_batch, prepare_problem
from covafc._fairness.constraint_builder import build_constraints
from covafc._fairness.constraints import Constraints
from covafc._fairness.encoding import check_attributes_present
from covafc._fairness.price_table import PriceTable
from covafc._fairness.targets import AutoTarget, Targets
from covafc._solver.calibration import MAX_PREDICT_BUDGET_USE
from covafc._solver.fit import SolverOptions, rebalance_labels, solve_clustering
from covafc._utils.messages import Message, Parameter
from covafc._utils.parallel import use_thread_pool
from covafc._utils.sklearn_compat import Interval, StrOptions, validate_parameters
from covafc._utils.typing import (
    BackendLabels,
    Device,
    FeatureMatrix,
    FloatArray,
    RandomState,
    SampleWeight,
    SensitiveFeatures,
)
from covafc.exceptions import PredictWarning


class FairKMeans(BaseFairClusterer):
    """K-means in which every group is distributed over the clusters about as the population is.

    `fit` checks its labels against the targets, and raises `TargetNotReached` if it cannot satisfy them.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters, at most 2,048.
    max_disparity : float, "auto" or None, default="auto"
        The maximum fraction of any group that would have to change cluster for the group to have the population's
        distribution. Rows are indivisible, so a group may always deviate by `n_clusters` rows in total. "auto" is 0.05
        unless `max_gap` is set. None disables this target.
    max_gap : float, default=None
        The maximum gap of any group: twice its disparity, times its fraction of all rows.
    marginals : int, default=1
        The groups are the combinations of all attributes, and the combinations of up to this many attributes.
    min_balance : float, "auto" or None, default="auto"
        Every cluster holds between `min_balance` and `1 / min_balance` times its proportional count of every group.
        For a float, the range is rounded outward to whole rows, and if groups overlap, a count may be one more row
        outside it. "auto" applies only with a disparity target `t`: the ratio is `min(0.8, 1 / (1 + 5 * t))`, and a
        count may be 5 rows outside the range. None disables this target.
    min_cluster_size : int or float, default=None
        The minimum size of a cluster. An integer is a row count, and a float is a fraction. With `sample_weight`, it
        must be a fraction of the total weight.
    max_cluster_size : int or float, default=None
        The maximum size of a cluster, in the same units.
    min_center_rows : int, default=1
        The minimum number of training rows with positive weight in each cluster. Raise it if the model is shared, so
        that no center reveals one row. Unlike `min_cluster_size`, it does not apply to `rebalance` or to audits.
    init : {"k-means++", "random"} or array-like of shape (n_clusters, n_features), default="k-means++"
        The initialization. An array is the only start, and its rows keep their cluster indices.
    n_init : int or "auto", default="auto"
        The number of starts. "auto" runs five starts, and then ten trials that each move one center of the best result.
    max_iter : int, default=100
        The maximum number of center updates in each stage of a start.
    tol : float, default=1e-4
        The centers have converged when an update lowers the cost by less than this fraction.
    random_state : int, RandomState instance or None, default=None
        The seed. An integer gives the same labels for any number of threads.
    verbose : int, default=0
        Whether to print progress to standard error. Progress always goes to the logger "covafc" at level INFO.
    device : str or torch.device, default=None
        The PyTorch device for the passes over the rows, such as "cuda". By default a tensor stays on its device.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The labels that satisfy the targets. `predict` differs from them on a few near-ties.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The means of the clusters, in float64. On large data they are approximate, and `inertia_` is within 0.1% of its
        value at the exact means.
    inertia_ : float
        The weighted sum of the squared distances from the rows to their centers.
    certificate_ : float
        A lower bound on the inertia of any labels that satisfy the targets with these centers.
    gap_ : float
        The largest gap of any group.
    disparity_ : float
        The largest disparity of the groups for which the target is enforced, or NaN if there is none.
    audit_ : Audit
        The audit of `labels_`.
    predict_audit_ : Audit
        The audit of `predict` on the training rows.
    prices_ : ndarray of shape (n_cells, n_clusters)
        The term that is added to the squared distances of the rows in each cell.
    cell_names_ : list of str
        The name of each row of `prices_`.
    rule_ : object
        The prices by group. Together with the centers, it is all that `predict` uses.
    n_iter_ : int
        The number of center updates in the longest stage.
    n_features_in_ : int
        The number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The feature names seen during `fit`. Defined only if `X` has string column names.

    See Also
    --------
    COVAFC : The paper's algorithm, which takes a penalty instead of a target.
    Segmenter : Fits this estimator to a raw table.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> sex = rng.choice(["F", "M"], 1000)
    >>> X = rng.normal(size=(1000, 2)) + (sex == "F")[:, None]
    >>> model = FairKMeans(n_clusters=3, max_disparity=0.05, random_state=0).fit(X, sensitive_features=sex)
    >>> model.disparity_ <= 0.05
    True
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {
        "n_clusters": [Interval(Integral, 1, None, closed="left")],
        "max_disparity": [Real, StrOptions({"auto"}), None],
        "max_gap": [Real, None],
        "marginals": [Interval(Integral, 0, None, closed="left")],
        "min_balance": [Real, StrOptions({"auto"}), None],
        "min_cluster_size": [Real, None],
        "max_cluster_size": [Real, None],
        "min_center_rows": [Interval(Integral, 1, None, closed="left")],
        "init": [StrOptions({"k-means++", "random"}), "array-like"],
        "n_init": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
        "device": "no_validation",
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        max_disparity: AutoTarget = "auto",
        max_gap: float | None = None,
        marginals: int = 1,
        min_balance: AutoTarget = "auto",
        min_cluster_size: float | None = None,
        max_cluster_size: float | None = None,
        min_center_rows: int = 1,
        init: str | ArrayLike = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        random_state: RandomState = None,
        verbose: int = 0,
        device: Device | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_disparity = max_disparity
        self.max_gap = max_gap
        self.marginals = marginals
        self.min_balance = min_balance
        self.min_cluster_size = min_cluster_size
        self.max_cluster_size = max_cluster_size
        self.min_center_rows = min_center_rows
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose
        self.device = device

    def fit(
        self,
        X: FeatureMatrix,
        y: object = None,
        *,
        sensitive_features: SensitiveFeatures | None = None,
        sample_weight: SampleWeight | None = None,
    ) -> Self:
        """Compute centers, prices, and labels that satisfy the targets.

        Parameters
        ----------
        X : {array-like, sparse matrix, tensor, Dask collection} of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.
        sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows, default=None
            The attributes, such as sex and race. Required unless all targets on groups are disabled.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row, in both the inertia and the group counts.

        Returns
        -------
        self : FairKMeans
            The fitted estimator.

        Raises
        ------
        TargetNotReached
            If no labels that satisfy the targets are found. The estimator is then unchanged.
        """
        with use_thread_pool():
            fit_problem(self, prepare_problem(self, X, sensitive_features, sample_weight))
        if (budget_use := self.predict_audit_.enforced_budget_use) > MAX_PREDICT_BUDGET_USE:
            problem = (
                "The fitted labels meet the target by reassigning single rows. Prediction cannot, "
                f"and on the training rows it uses {budget_use:.2f} times a group's budget. For new batches, "
            )
            warnings.warn(
                Message(problem, Parameter("rebalance"), " keeps the guarantee."), PredictWarning, stacklevel=2
            )
        return self

    def rebalance(
        self,
        X: FeatureMatrix,
        *,
        sensitive_features: SensitiveFeatures | None = None,
        sample_weight: SampleWeight | None = None,
    ) -> BackendLabels:
        """Label a batch so that it satisfies the targets, starting from the labels of `predict`.

        If those satisfy the targets, they are returned. Otherwise the labels minimize the squared distance plus stored
        price subject to the targets, so the label of a row depends on its batch. The model is not modified.

        Parameters
        ----------
        X : {array-like, sparse matrix, tensor, Dask collection} of shape (n_samples, n_features)
            The rows to label.
        sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows, default=None
            The same attributes as in `fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The cluster index of each row. Some clusters may be empty.

        Raises
        ------
        TargetNotReached
            If no labels that satisfy the targets are found.
        """
        validate_parameters(self)
        with use_thread_pool():
            batch = prepare_batch(self, X, sensitive_features, sample_weight)
            check_attributes_present(batch.dataset.cells)
            model = self._get_assignment_model(batch.dataset.cells)
            constraints = _build_feasible_constraints(batch, self._targets, len(model.centers))
            return rebalance_labels(
                batch.dataset.backend, constraints, model, self._draw_seed(), self._progress_callback
            )

    @property
    def _targets(self) -> Targets:
        return Targets.from_parameters(
            self.max_disparity, self.max_gap, self.min_balance, self.min_cluster_size, self.max_cluster_size
        )

    @property
    def _is_fairness_enabled(self) -> bool:
        return self._targets.requires_attributes


def fit_problem(model: FairKMeans, problem: Problem) -> FairKMeans:
    """Fit `model` to encoded rows, and return it. Call this inside `use_thread_pool`."""
    validate_parameters(model)
    backend, targets = problem.dataset.backend, model._targets
    if model.min_center_rows * model.n_clusters > backend.shape[0]:
        minimum, n_rows = Parameter("min_center_rows", model.min_center_rows), backend.shape[0]
        raise ValueError(
            Message(
                minimum, " is infeasible with ", Parameter("n_clusters", model.n_clusters), f" and {n_rows:,} rows."
            )
        )
    options = SolverOptions(
        init=model._validate_init(backend.shape[1]),
        n_init=model.n_init,
        max_iter=model.max_iter,
        tol=model.tol,
        min_cluster_rows=model.min_center_rows,
        seed=model._draw_seed(),
        report_progress=model._progress_callback,
    )
    constraints = _build_feasible_constraints(problem, targets, model.n_clusters)
    solution = solve_clustering(backend, constraints, options)
    labeling = solution.labeling
    model._set_fitted_attributes(
        problem,
        labels=labeling.labels,
        centers=labeling.centers.copy(),
        price_table=PriceTable.from_duals(constraints, labeling.duals, labeling.temperature),
        inertia=labeling.inertia,
        audit=problem.create_audit(labeling.counts, targets),
    )
    model.predict_audit_ = problem.create_audit(labeling.predicted_counts, targets)
    model.certificate_, model.n_iter_ = labeling.lower_bound * problem.dataset.mean_weight, solution.n_iter
    if not solution.converged:
        message = f"The centers did not converge in max_iter={model.max_iter} iterations. The targets are still met."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return model


def restore_model(model: FairKMeans, centers: FloatArray, price_table: PriceTable) -> FairKMeans:
    """Give `model` saved centers and prices, which suffice for `predict` and `rebalance`, and return it."""
    model.cluster_centers_, model.rule_, model.n_features_in_ = centers, price_table, centers.shape[1]
    return model


def _build_feasible_constraints(problem: Problem, targets: Targets, n_clusters: int) -> Constraints:
    statistics = problem.dataset.cell_statistics
    targets.check_size_feasibility(statistics.total_weight, n_clusters, is_weighted=statistics.is_weighted)
    return build_constraints(problem.groups, statistics, targets, n_clusters)
