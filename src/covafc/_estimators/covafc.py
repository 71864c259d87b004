"""The algorithm of the COVA-FC paper, as an estimator."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from covafc._backends.local import LocalBackend
from covafc._estimators.base import BaseFairClusterer
from covafc._estimators.problem import Problem, prepare_problem
from covafc._fairness.targets import Targets
from covafc._penalty_solver.fit import minimize_penalized_cost
from covafc._penalty_solver.options import PenaltyOptions, PublishedSchedule
from covafc._penalty_solver.penalty import CovariancePenalty
from covafc._solver.prediction import predict_with_totals
from covafc._utils.messages import Message, Parameter
from covafc._utils.parallel import use_thread_pool
from covafc._utils.sklearn_compat import Interval, StrOptions
from covafc._utils.typing import Device, FeatureMatrix, RandomState, SampleWeight, SensitiveFeatures
from covafc._utils.validation import is_dask_collection
from covafc.exceptions import SoftGapWarning

# `fit` emits a SoftGapWarning if gap_ > SOFT_GAP_FACTOR * soft_gap_ + SOFT_GAP_ATOL.
SOFT_GAP_FACTOR = 2
SOFT_GAP_ATOL = 0.005
AVERAGING_MAX_ITER = 100
PUBLISHED_MAX_ITER = 30
PUBLISHED_VARIANTS = {"signs": "shared", "group_weights": "worst", "assignments": "hard"}


class COVAFC(BaseFairClusterer):
    """COVA-FC (Lee et al., arXiv 2607.18119): soft K-means plus `alpha` times a covariance that measures the gap.

    The labels carry no guarantee. For a guarantee, use `FairKMeans`.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters, at most 2,048.
    alpha : float, default=10.0
        The paper's lambda, in units of squared distance. The loss is the mean cost plus `alpha` times the soft gap.
    marginals : int, default=1
        The groups are the combinations of all attributes, and the combinations of up to this many attributes.
    averaging : bool, default=True
        If True, the duals `lambda * v * beta` accumulate the covariances, and the assignments are a function of them.
        This optimizer is not in the paper, and is stable at any `alpha`. `averaging=False, signs="shared"` selects the
        published schedule. The next six parameters apply only if `averaging` is False.
    signs : {"per_group", "shared"}, default="per_group"
        One sign vector `beta` for each group, or one for all groups, as published, which stalls at larger gaps.
    group_weights : {"simplex", "worst"}, default="simplex"
        Update the weights `v` by projected gradient ascent, or put all weight on the worst group.
    assignments : {"soft", "hard"}, default="soft"
        Update the assignments by projected gradient steps, or assign every row to its best cluster once per iteration.
    inner_steps : int, default=100
        The number of assignment steps in each iteration. `beta` and `v` are updated before each.
    step_size : float, default=0.7
        The sum of the assignment steps of one iteration, times the K-means cost. The steps are shortened if
        they would diverge at `alpha`.
    weight_step : float, default=100.0
        The step size of the ascent on `v`, whose gradient is the gap of each group.
    init : {"k-means++", "random"} or array-like of shape (n_clusters, n_features), default="k-means++"
        The initialization of the K-means runs. An array is used as the starting centers, unchanged.
    n_init : int, default=10
        The number of unconstrained K-means runs. With averaging each is a start, and otherwise only the best.
    max_iter : int or "auto", default="auto"
        With averaging, the maximum number of center updates at each temperature ("auto": 100). Otherwise the number of
        iterations, all of which run, because the loss is not monotone ("auto": 30).
    random_state : int, RandomState instance or None, default=None
        The seed. An integer gives the same labels for any number of threads.
    verbose : int, default=0
        Whether to print progress to standard error. Progress always goes to the logger "covafc" at level INFO.
    device : str or torch.device, default=None
        The PyTorch device for the passes over all rows, such as "cuda". By default a tensor stays on its device.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The arg max of `assignments_`. With averaging, identical rows of a cell are split in proportion to their
        assignment. Each otherwise empty cluster gets one row.
    assignments_ : ndarray of shape (n_samples, n_clusters)
        The soft assignments. Each row sums to 1.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The weighted means of `labels_`. If `predict` would not reproduce the labels with the exact means, they are
        centers whose inertia is within 0.1% of that at the means.
    inertia_ : float
        The weighted sum of the squared distances from the rows to the centers of their labels.
    gap_ : float
        The largest gap of any group under `labels_`.
    disparity_ : float
        The largest disparity of any group under `labels_`.
    soft_gap_ : float
        The gap of `assignments_`, which is the paper's CR.
    alpha_ : float
        The penalty weight that was applied: `alpha`, or without averaging at most the largest stable value.
    loss_curve_ : ndarray of shape (n_iter_,)
        The soft cost plus `alpha_` times the soft gap, in each iteration. With averaging it is estimated on a sample,
        and includes the entropy term that smooths the assignments.
    audit_ : Audit
        The audit of `labels_`.
    predict_audit_ : Audit
        The audit of `predict` on the training rows.
    prices_ : ndarray of shape (n_cells, n_clusters)
        The term that is added to the squared distances of the rows in each cell.
    cell_names_ : list of str
        The name of each row of `prices_`.
    rule_ : object
        The prices by group: the duals `lambda * v * beta` that are optimal for the final centers.
    n_iter_ : int
        The number of iterations that led to the result.
    n_features_in_ : int
        The number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The feature names seen during `fit`. Defined only if `X` has string column names.

    See Also
    --------
    FairKMeans : Takes a target instead of a penalty, and checks its labels against it.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> sex = rng.choice(["F", "M"], 1000)
    >>> X = rng.normal(size=(1000, 2)) + (sex == "F")[:, None]
    >>> model = COVAFC(n_clusters=3, alpha=10, random_state=0).fit(X, sensitive_features=sex)
    >>> model.gap_ < 0.02, model.assignments_.shape
    (True, (1000, 3))
    """

    _parameter_constraints: ClassVar[dict[str, object]] = {
        "n_clusters": [Interval(Integral, 1, None, closed="left")],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "marginals": [Interval(Integral, 0, None, closed="left")],
        "signs": [StrOptions({"shared", "per_group"})],
        "group_weights": [StrOptions({"simplex", "worst"})],
        "assignments": [StrOptions({"soft", "hard"})],
        "averaging": ["boolean"],
        "inner_steps": [Interval(Integral, 1, None, closed="left")],
        "step_size": [Interval(Real, 0, 1, closed="right")],
        "weight_step": [Interval(Real, 0, None, closed="neither")],
        "init": [StrOptions({"k-means++", "random"}), "array-like"],
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
        "device": "no_validation",
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        alpha: float = 10.0,
        marginals: int = 1,
        signs: str = "per_group",
        group_weights: str = "simplex",
        assignments: str = "soft",
        averaging: bool = True,
        inner_steps: int = 100,
        step_size: float = 0.7,
        weight_step: float = 100.0,
        init: str | ArrayLike = "k-means++",
        n_init: int = 10,
        max_iter: int | str = "auto",
        random_state: RandomState = None,
        verbose: int = 0,
        device: Device | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.alpha = alpha
        self.marginals = marginals
        self.signs = signs
        self.group_weights = group_weights
        self.assignments = assignments
        self.averaging = averaging
        self.inner_steps = inner_steps
        self.step_size = step_size
        self.weight_step = weight_step
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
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
        """Minimize the loss over the soft assignments and centers, and round the assignments to labels.

        Parameters
        ----------
        X : {array-like, sparse matrix, tensor} of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.
        sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows, default=None
            The attributes, such as sex and race. Required unless `alpha` is 0.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row, in both the cost and the group counts.

        Returns
        -------
        self : COVAFC
            The fitted estimator.
        """
        if is_dask_collection(X):
            raise ValueError(
                "COVAFC stores a soft assignment for every row, so it does not accept Dask collections. "
                "Call compute() first, or use FairKMeans."
            )
        with use_thread_pool():
            self._fit_problem(prepare_problem(self, X, sensitive_features, sample_weight))
        for message, category in self._collect_warnings():
            warnings.warn(message, category, stacklevel=2)
        return self

    def _collect_warnings(self) -> Iterator[tuple[Message, type[Warning]]]:
        published, default = Parameter("averaging", False), Parameter("averaging", True)
        for name, value in PUBLISHED_VARIANTS.items():
            if self.averaging and getattr(self, name) == value:
                yield Message(Parameter(name, value), " has no effect unless ", published, "."), UserWarning
        if self.alpha_ < self.alpha:
            yield (
                Message(
                    Parameter("alpha", self.alpha),
                    f" exceeds the stable range of the published schedule, so {self.alpha_:.3g} was applied. Lower ",
                    Parameter("step_size"),
                    " and raise ",
                    Parameter("max_iter"),
                    ", or use ",
                    default,
                    ".",
                ),
                ConvergenceWarning,
            )
        rounding_gap = self.n_clusters / len(self.labels_)  # One row in each cluster.
        if self.gap_ > SOFT_GAP_FACTOR * self.soft_gap_ + max(SOFT_GAP_ATOL, rounding_gap):
            yield (
                Message(
                    f"The labels have a gap of {self.gap_:.4f}, but the soft assignments reached {self.soft_gap_:.4f}: "
                    "the arg max does not preserve the counts of fractional assignments. Use ",
                    Parameter("max_gap"),
                    " of FairKMeans, which checks the labels.",
                ),
                SoftGapWarning,
            )

    @property
    def _is_fairness_enabled(self) -> bool:
        return self.alpha > 0

    def _fit_problem(self, problem: Problem) -> None:
        dataset, backend = problem.dataset, problem.dataset.backend
        assert isinstance(backend, LocalBackend)
        penalty = CovariancePenalty(problem.groups, dataset.cell_statistics)
        schedule = PublishedSchedule(
            has_group_signs=self.signs == "per_group",
            weight_step_size=np.inf if self.group_weights == "worst" else self.weight_step,
            is_hard=self.assignments == "hard",
            step_size=self.step_size,
            n_inner_steps=self.inner_steps,
        )
        default_max_iter = AVERAGING_MAX_ITER if self.averaging else PUBLISHED_MAX_ITER
        options = PenaltyOptions(
            n_clusters=self.n_clusters,
            alpha=float(self.alpha),
            schedule=None if self.averaging else schedule,
            init=self._validate_init(backend.shape[1]),
            n_init=self.n_init,
            max_iter=default_max_iter if isinstance(self.max_iter, str) else self.max_iter,
            seed=self._draw_seed(),
            report_progress=self._progress_callback,
        )
        result = minimize_penalized_cost(backend, penalty, options)
        self._set_fitted_attributes(
            problem,
            labels=result.labels,
            centers=result.centers,
            price_table=result.price_table,
            inertia=result.inertia,
            audit=problem.create_audit(result.counts, Targets()),
        )
        self.alpha_, self.assignments_, self.soft_gap_ = result.alpha, result.assignments, result.soft_gap
        self.loss_curve_, self.n_iter_ = result.losses, len(result.losses)

        predicted_counts = predict_with_totals(backend, self._get_assignment_model(dataset.cells))[1].counts
        self.predict_audit_ = problem.create_audit(predicted_counts, Targets())
