"""Trade-off curves of cost against unfairness, computed by warm-started fits at decreasing targets."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from sklearn.base import clone

from covafc._audit.audit import Audit
from covafc._audit.counting import check_attributes_given
from covafc._estimators.fair_kmeans import FairKMeans, fit_problem
from covafc._estimators.problem import Problem, prepare_problem
from covafc._fairness.targets import DEFAULT_DISPARITY, AutoTarget, Targets
from covafc._inspection.silhouette import SilhouetteSample
from covafc._utils.messages import Message, Parameter
from covafc._utils.parallel import use_thread_pool
from covafc._utils.sklearn_compat import validate_parameters
from covafc._utils.typing import FeatureMatrix, SampleWeight, SensitiveFeatures
from covafc.exceptions import TargetNotReached

if TYPE_CHECKING:
    from matplotlib.axes import Axes

logger = logging.getLogger("covafc")

type Measure = Literal["disparity", "gap"]
type FittedModel = Any  # A FairKMeans, or a Segmenter, which a higher layer defines.

DEFAULT_TARGETS = {"disparity": DEFAULT_DISPARITY, "gap": 0.01}  # A default curve that starts above it includes it.
TIGHTEST_TARGETS = {"disparity": 0.01, "gap": 0.002}  # The last target of a default curve.


@dataclass(frozen=True, eq=False)
class TradeoffPoint:
    """One fit on a trade-off curve.

    Attributes
    ----------
    n_clusters : int
        The number of clusters, which identifies the curve.
    target : float or None
        The target on the curve's measure. It is None for the first point.
    cost : float
        The weighted mean squared distance from a row to its center.
    audit : Audit
        The audit of the model's labels.
    model : FairKMeans or Segmenter
        The fitted model.
    """

    n_clusters: int
    target: float | None
    cost: float
    audit: Audit
    model: FittedModel

    @property
    def disparity(self) -> float:
        """The smallest `max_disparity` that the labels meet, apart from its default balance."""
        exceeds_min_budget = replace(self.audit, targets=Targets(max_disparity=0)).is_over_budget
        return float(self.audit.table.disparities[exceeds_min_budget].max(initial=0))

    @property
    def enforced_fraction(self) -> float:
        """The fraction of rows that the target covers, or NaN without a target."""
        if self.target is None:
            return np.nan
        return self.audit.scope.covered_fraction if self.audit.scope.n_enforced_groups else 0.0

    def meets_target(self, measure: Measure, target: float | None) -> bool:
        """Return whether the labels meet `target`, with the balance that a fit at that target would have."""
        max_disparity, max_gap = (target, None) if measure == "disparity" else (None, target)
        min_balance: AutoTarget = self.model.min_balance
        return replace(self.audit, targets=Targets.from_parameters(max_disparity, max_gap, min_balance)).meets_targets


@dataclass(frozen=True, eq=False, repr=False)
class Tradeoff:
    """A curve of cost against unfairness for each number of clusters.

    `covafc.tradeoff` and `Segmenter.tradeoff` return it. It prints as the table of `to_frame`.

    Attributes
    ----------
    measure : {"disparity", "gap"}
        The metric that the targets bound.
    points : tuple of TradeoffPoint
        The fits, curve by curve, each from the loosest target to the tightest.
    missed : tuple of (int, float)
        The number of clusters and the target of each fit that did not reach its target.
    silhouette_sample : SilhouetteSample
        The rows, at most 1,000, from which silhouette scores are estimated.
    settings : dict
        The arguments that reproduce the curves.
    """

    measure: Measure
    points: tuple[TradeoffPoint, ...]
    missed: tuple[tuple[int, float], ...]
    silhouette_sample: SilhouetteSample
    settings: dict[str, object]

    def model(self, target: float | None, n_clusters: int | None = None) -> FittedModel:
        """Return the model of the loosest point whose labels meet a target.

        Unless the curve was computed with another `min_balance`, a disparity target includes its default balance.

        Parameters
        ----------
        target : float or None
            The maximum of `measure`. None selects the first point of the curve.
        n_clusters : int, default=None
            The curve to search. It may be omitted if there is only one.

        Returns
        -------
        model : FairKMeans or Segmenter
            The fitted model. It is a `Segmenter` if `Segmenter.tradeoff` computed the curve.

        Raises
        ------
        ValueError
            If `n_clusters` does not identify a curve, or no point meets `target`.
        """
        cluster_counts = list(dict.fromkeys(point.n_clusters for point in self.points))
        if n_clusters is None and len(cluster_counts) == 1:
            n_clusters = cluster_counts[0]
        if n_clusters not in cluster_counts:
            raise ValueError(f"n_clusters must be one of {cluster_counts}; got {n_clusters}.")
        for point in self.points:
            if point.n_clusters == n_clusters and point.meets_target(self.measure, target):
                return point.model
        problem = f"No point meets a {self.measure} of {target:g}. Compute the curve with this value in "
        raise ValueError(Message(problem, Parameter("targets"), "."))

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the points.

        Returns
        -------
        frame : pandas.DataFrame
            One row for each point, with these columns:

            - `n_clusters`, `target`: the curve and the target, which is NaN for the first point.
            - `cost`, `cost_rise`: the mean squared distance, and its relative increase over the first point.
            - `disparity`, `gap`: the smallest `max_disparity` and `max_gap` that the labels meet.
            - `held`: the fraction of rows that the target covers. See `Audit.scope`.
            - `silhouette`: the mean silhouette of `silhouette_sample`, or NaN if it is undefined.
        """
        frame = pd.DataFrame(
            {
                "n_clusters": point.n_clusters,
                "target": np.nan if point.target is None else point.target,
                "cost": point.cost,
                "disparity": point.disparity,
                "gap": point.audit.gap,
                "held": point.enforced_fraction,
                "silhouette": silhouette,
            }
            for point, silhouette in zip(self.points, self._silhouette_scores, strict=True)
        )
        baseline_costs = frame.groupby("n_clusters")["cost"].transform("first")
        frame.insert(3, "cost_rise", frame["cost"] / baseline_costs.where(baseline_costs > 0) - 1)
        return frame

    def plot(self, ax: Axes | None = None, *, score: Literal["cost", "silhouette"] = "cost") -> Axes:
        """Plot a score against `measure`, with a line for each number of clusters.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, a new figure is created.
        score : {"cost", "silhouette"}, default="cost"
            The column of `to_frame` on the vertical axis.

        Returns
        -------
        ax : matplotlib.axes.Axes
            The axes that were drawn on.

        Raises
        ------
        ValueError
            If `score` is unknown.
        """
        from covafc._audit.plotting import plot_curves  # Defers the import of Matplotlib.

        if score not in ("cost", "silhouette"):
            raise ValueError(f'score must be "cost" or "silhouette"; got {score!r}.')
        return plot_curves(ax, self.to_frame(), self.measure, score)

    @cached_property
    def _silhouette_scores(self) -> list[float]:
        return self.silhouette_sample.compute_scores(point.model.labels_ for point in self.points)

    def __repr__(self) -> str:
        return self.to_frame().round(4).to_string(index=False)


def tradeoff(
    X: FeatureMatrix,
    *,
    sensitive_features: SensitiveFeatures | None,
    n_clusters: int | Sequence[int] = 8,
    measure: Measure = "disparity",
    targets: Iterable[float] | None = None,
    n_points: int = 12,
    sample_weight: SampleWeight | None = None,
    **parameters: Any,
) -> Tradeoff:
    """Compute the cost of fairness by fitting `FairKMeans` at decreasing targets.

    A curve begins without a target on `measure`, and each later fit starts from the centers of the previous one. Along
    a curve, the cost never decreases. By default, each disparity target includes its balance, as in `FairKMeans`.

    Parameters
    ----------
    X : {array-like, sparse matrix, tensor, Dask collection} of shape (n_samples, n_features)
        The training rows.
    sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows
        The attributes, such as sex and race.
    n_clusters : int or list of int, default=8
        The number of clusters of each curve.
    measure : {"disparity", "gap"}, default="disparity"
        Whether the targets are values of `max_disparity` or of `max_gap`.
    targets : list of float, default=None
        The targets, in any order. By default, they decrease geometrically from the value of the first point to a
        disparity of 0.01 or a gap of 0.002.
    n_points : int, default=12
        The number of points of a curve, including the first, if `targets` is None.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.
    **parameters : dict
        Other parameters of `FairKMeans` for every fit, such as `marginals`, `min_balance` and `random_state`.

    Returns
    -------
    curve : Tradeoff
        The points and their fitted models.

    Raises
    ------
    TargetNotReached
        If the first fit of a curve does not reach the targets in `parameters`.

    Warns
    -----
    UserWarning
        If one of `targets` is not reached. It is omitted from the curve and listed in `Tradeoff.missed`.
    ConvergenceWarning
        If the centers of a fit do not converge in `max_iter` iterations.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> sex = rng.choice(["F", "M"], 2000)
    >>> X = rng.normal(size=(2000, 2)) + (sex == "F")[:, None]
    >>> curve = tradeoff(X, sensitive_features=sex, n_clusters=3, random_state=0)
    >>> curve.to_frame()["cost"].is_monotonic_increasing
    True
    >>> curve.model(0.05).disparity_ <= 0.05
    True
    """
    if measure not in DEFAULT_TARGETS:
        raise ValueError(Message(Parameter("measure"), f' must be "disparity" or "gap"; got {measure!r}.'))
    if f"max_{measure}" in parameters:
        hint = Message(" varies along the curve. Pass its values in ", Parameter("targets"), ".")
        raise ValueError(Message(Parameter(f"max_{measure}"), hint))
    if not isinstance(n_points, Integral) or n_points < 2:
        raise ValueError(Message(Parameter("n_points"), f" must be an integer of 2 or more; got {n_points!r}."))
    check_attributes_given(sensitive_features)
    sorted_targets = None if targets is None else _check_targets(targets, measure)
    cluster_counts = list(dict.fromkeys(n_clusters if isinstance(n_clusters, Iterable) else [n_clusters]))
    if not cluster_counts:
        raise ValueError(Message(Parameter("n_clusters"), " is empty; expected one or more integers."))
    baselines = [FairKMeans(count, **{"max_disparity": None} | parameters) for count in cluster_counts]
    for baseline in baselines:
        validate_parameters(baseline)

    with use_thread_pool():
        largest_model = max(baselines, key=lambda baseline: baseline.n_clusters)
        fitter = _CurveFitter(prepare_problem(largest_model, X, sensitive_features, sample_weight), measure)
        points = [point for baseline in baselines for point in fitter.fit_curve(baseline, sorted_targets, n_points)]
        silhouette_sample = SilhouetteSample.from_backend(fitter.problem.dataset.backend)
    if fitter.missed:
        missed = ", ".join(f"{target:g} with {count} clusters" for count, target in fitter.missed)
        warnings.warn(f"Not reached, and omitted from the curve: a {measure} of {missed}.", stacklevel=2)
    settings = {
        "n_clusters": cluster_counts,
        "measure": measure,
        "targets": sorted_targets,
        "n_points": n_points,
        "min_balance": "auto",
        "random_state": None,
        **parameters,
    }
    return Tradeoff(measure, tuple(points), tuple(fitter.missed), silhouette_sample, settings)


@dataclass(eq=False)
class _CurveFitter:
    """Fits curves to rows that are encoded once, and records the targets that are not reached."""

    problem: Problem
    measure: Measure
    missed: list[tuple[int, float]] = field(default_factory=list)

    def fit_curve(self, baseline: FairKMeans, targets: list[float] | None, n_points: int) -> list[TradeoffPoint]:
        """Fit the unfitted model `baseline`, and then a clone of it for each of the descending `targets`."""
        curve = [self._fit_point(baseline, None)]
        for target in targets or _compute_default_targets(curve[0], self.measure, n_points - 1):
            try:
                curve.append(self._fit_warm_started(baseline, curve[-1], target))
            except TargetNotReached:
                self.missed.append((baseline.n_clusters, target))
        # A cheaper point at a tighter target means that the looser fit is in a worse local minimum.
        for index in reversed(range(len(curve) - 1)):
            if curve[index + 1].cost < curve[index].cost:
                curve[index] = self._relax_point(baseline, curve[index + 1], curve[index].target)
        return curve

    def _relax_point(self, baseline: FairKMeans, point: TradeoffPoint, looser_target: float | None) -> TradeoffPoint:
        """Return the cheaper of `point`, whose labels also meet `looser_target`, and a refit from its centers."""
        candidates = [replace(point, target=looser_target)]
        with suppress(TargetNotReached):
            candidates.append(self._fit_warm_started(baseline, point, looser_target))
        return min(candidates, key=lambda candidate: candidate.cost)

    def _fit_warm_started(self, baseline: FairKMeans, start: TradeoffPoint, target: float | None) -> TradeoffPoint:
        overrides = {"init": start.model.cluster_centers_, f"max_{self.measure}": target}
        return self._fit_point(clone(baseline).set_params(**overrides), target)

    def _fit_point(self, model: FairKMeans, target: float | None) -> TradeoffPoint:
        logger.info("Fitting %d clusters with max_%s=%s", model.n_clusters, self.measure, target)
        fit_problem(model, self.problem)
        cost = model.inertia_ / model.audit_.table.total_weight
        return TradeoffPoint(model.n_clusters, target, cost, model.audit_, model)


def _check_targets(targets: Iterable[float], measure: Measure) -> list[float]:
    """Return the distinct targets in descending order."""
    values = list(targets) if isinstance(targets, Iterable) else [targets]
    if not values or None in values:
        expected = f" must be one or more fractions, such as [0.1, 0.05]; got {values}."
        raise ValueError(Message(Parameter("targets"), expected))
    for value in values:
        Targets.from_parameters(**{f"max_{measure}": value})  # Raises if the value is out of range.
    return sorted(set(map(float, values)), reverse=True)


def _compute_default_targets(baseline: TradeoffPoint, measure: Measure, n_targets: int) -> list[float]:
    """Return geometrically decreasing targets below the value of `baseline`, rounded to two significant digits."""
    loosest = baseline.audit.gap if measure == "gap" else baseline.disparity
    default, tightest = DEFAULT_TARGETS[measure], TIGHTEST_TARGETS[measure]
    targets = np.geomspace(max(loosest, 4 * tightest), tightest, n_targets + 1)[1:]
    if n_targets > 1 and loosest > default:  # Two geometric sequences that join at the default target.
        n_upper = int(np.clip(np.count_nonzero(targets >= default), 1, n_targets - 1))
        upper_targets = np.geomspace(loosest, default, n_upper + 1)[1:]
        lower_targets = np.geomspace(default, tightest, n_targets - n_upper + 1)[1:]
        targets = np.concatenate([upper_targets, lower_targets])
    elif n_targets > 1 and not baseline.meets_target(measure, default):  # Only the balance is violated.
        targets = np.geomspace(default, tightest, n_targets)
    return sorted({float(f"{target:.2g}") for target in targets}, reverse=True)
