"""A scikit-learn scorer that ranks models first by targets and then by cost."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from covafc._audit.audit import Audit
from covafc._audit.counting import validate_marginals
from covafc._fairness.groups import Groups
from covafc._fairness.targets import AutoTarget, Targets
from covafc._utils.typing import FeatureMatrix, SampleWeight, SensitiveFeatures

# The logarithm of a float64 is below 710, so one violation outweighs the costs of over 1,000 cross-validation splits.
VIOLATION_SCORE = -1e6


@dataclass(frozen=True)
class FairScorer:
    """The callable that `make_fair_scorer` returns."""

    targets: Targets
    marginals: int

    def __call__(
        self,
        estimator: BaseEstimator,
        X: FeatureMatrix,
        y: object = None,
        *,
        sensitive_features: SensitiveFeatures | None = None,
        sample_weight: SampleWeight | None = None,
    ) -> float:
        """Score the fitted `estimator` on the held-out rows `X`. `y` is ignored."""
        arguments = {"sensitive_features": sensitive_features, "sample_weight": sample_weight}
        metadata = {name: value for name, value in arguments.items() if value is not None}
        while isinstance(estimator, Pipeline):
            if len(transformers := estimator[:-1]):
                requested_names = get_routing_for_object(transformers).consumes("transform", metadata)
                X = transformers.transform(X, **{name: metadata[name] for name in requested_names})
            estimator = estimator[-1]
        audit = self._replace_targets(estimator.audit_)
        if not audit.meets_targets:
            return VIOLATION_SCORE * (1 + audit.total_violation)
        return -math.log1p(-estimator.score(X, **metadata))

    def get_metadata_routing(self) -> MetadataRequest:
        """Request the attributes and the weights of the held-out rows."""
        request = MetadataRequest(owner=self)
        for name in ("sensitive_features", "sample_weight"):
            request.score.add_request(param=name, alias=True)
        return request

    def _replace_targets(self, audit: Audit) -> Audit:
        """Return the audit of the same labels against the groups and targets of this scorer."""
        cells = audit.table.groups.cells
        if self.targets.requires_attributes and not cells.attributes:
            raise ValueError(
                "The model was fitted without sensitive attributes, so its labels cannot be compared with the targets. "
                "Pass sensitive_features to fit, or set the parameter sensitive of a Segmenter."
            )
        table = replace(audit.table, groups=Groups.from_cells(cells, self.marginals))
        return replace(audit, table=table, targets=self.targets)


def make_fair_scorer(
    *,
    max_disparity: AutoTarget = "auto",
    max_gap: float | None = None,
    min_balance: AutoTarget = "auto",
    min_cluster_size: float | None = None,
    max_cluster_size: float | None = None,
    marginals: int = 1,
) -> FairScorer:
    """Create a scorer for model selection that prefers the cheapest model among those that meet the targets.

    The targets are checked on the training labels, `audit_`, which carry the guarantee. On a held-out split, sampling
    noise alone would violate them. A model that meets them scores ``-log(1 + inertia)`` of the held-out rows. Any other
    model scores ``-1e6 * (1 + violation)``, where the violation is `Audit.total_violation`.

    Parameters
    ----------
    max_disparity : float, "auto" or None, default="auto"
        The target on each group's disparity, as in `FairKMeans`. "auto" is 0.05 unless `max_gap` is set.
    max_gap : float, default=None
        The target on each group's gap.
    min_balance : float, "auto" or None, default="auto"
        The target on the composition of each cluster, as in `FairKMeans`.
    min_cluster_size, max_cluster_size : int or float, default=None
        The bounds on the size of a cluster. An integer is a row count, and a float is a fraction.
    marginals : int, default=1
        The groups are the combinations of all attributes, and the combinations of up to this many attributes. The
        parameter of the same name of the scored model has no effect on them.

    Returns
    -------
    scorer : callable
        The `scoring` argument of `GridSearchCV` or `cross_validate`, for a `FairKMeans`, `COVAFC` or `Segmenter`, or a
        `Pipeline` that ends in one. The first two require metadata routing, from which the scorer requests
        `sensitive_features` and `sample_weight`. A `Segmenter` reads both from its table.

    Raises
    ------
    ValueError
        If a target or `marginals` is out of range.

    Examples
    --------
    >>> import numpy as np
    >>> import sklearn
    >>> from sklearn.model_selection import GridSearchCV
    >>> from covafc import FairKMeans
    >>> rng = np.random.default_rng(0)
    >>> sex = rng.choice(["F", "M"], 1000)
    >>> X = rng.normal(size=(1000, 2)) + 2 * (sex == "F")[:, None]
    >>> grid, scorer = {"max_disparity": [0.3, 0.1, 0.01]}, make_fair_scorer(max_disparity=0.1)
    >>> with sklearn.config_context(enable_metadata_routing=True):
    ...     search = GridSearchCV(FairKMeans(2, random_state=0), grid, scoring=scorer, cv=2)
    ...     search.fit(X, sensitive_features=sex).best_params_
    {'max_disparity': 0.1}
    """
    validate_marginals(marginals)
    targets = Targets.from_parameters(max_disparity, max_gap, min_balance, min_cluster_size, max_cluster_size)
    return FairScorer(targets, marginals)
