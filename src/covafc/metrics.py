"""Fairness metrics as functions of labels and sensitive attributes, in the notation of the COVA-FC paper.

They use the same contingency table as `covafc.audit`. Below, `pi_m` is the fraction of rows in group m, `p(k)` the
fraction of rows in cluster k, and `p(k | m)` the fraction of group m in cluster k.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from covafc._audit.counting import build_contingency_table, build_soft_contingency_table
from covafc._fairness.groups import Groups
from covafc._utils.typing import BoolArray, FloatArray, Labels, SampleWeight, SensitiveFeatures
from covafc._utils.validation import check_in_memory, check_indexes, move_to_host

__all__ = ["balance", "covariance_surrogate", "disparity", "gap", "soft_gap"]

_PROBABILITY_SUM_ATOL = 1e-3

type GroupSelection = Literal["both", "cells", "marginals"]


def gap(
    labels: Labels,
    *,
    sensitive_features: SensitiveFeatures,
    over: GroupSelection = "both",
    marginals: int = 1,
    summed: bool = False,
    sample_weight: SampleWeight | None = None,
) -> float:
    """Compute the gap: the maximum over the groups of `pi_m * sum_k |p(k | m) - p(k)|`.

    The paper's SP is `over="cells"`, and its MP(r) is `over="marginals", marginals=r`.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        The cluster of each row, as any hashable values.
    sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows
        The attributes, such as sex and race.
    over : {"both", "cells", "marginals"}, default="both"
        The groups to evaluate. "cells" are the combinations of all attributes, and "marginals" the combinations of
        exactly `marginals` attributes. "both" is the cells and all orders up to `marginals`, as in the estimators.
    marginals : int, default=1
        The order of the marginal groups.
    summed : bool, default=False
        Whether to return the sum of the groups' gaps instead of their maximum.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.

    Returns
    -------
    gap : float
        Zero at parity. Unless `summed`, it is at most 0.5.

    Examples
    --------
    >>> sex = ["F", "F", "M", "M"]
    >>> gap([0, 0, 1, 1], sensitive_features=sex), gap([0, 1, 0, 1], sensitive_features=sex)
    (0.5, 0.0)
    >>> gap([0, 0, 1, 1], sensitive_features=sex, summed=True)
    1.0
    """
    order = _get_max_order(over, marginals)
    table, _ = build_contingency_table(labels, sensitive_features, marginals=order, sample_weight=sample_weight)
    gaps = table.gaps[_select_groups(table.groups, over, marginals)]
    return float(gaps.sum() if summed else gaps.max())


def disparity(
    labels: Labels,
    *,
    sensitive_features: SensitiveFeatures,
    over: GroupSelection = "both",
    marginals: int = 1,
    sample_weight: SampleWeight | None = None,
) -> float:
    """Compute the disparity: the maximum over the groups of the total variation `sum_k |p(k | m) - p(k)| / 2`.

    It is the fraction of a group that would have to change cluster for the group to have the population's
    distribution. Unlike `Audit.disparity`, it includes the groups that are too small for a target to be enforced.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        The cluster of each row, as any hashable values.
    sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows
        The attributes, such as sex and race.
    over : {"both", "cells", "marginals"}, default="both"
        The groups to evaluate, as in `gap`.
    marginals : int, default=1
        The order of the marginal groups.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.

    Returns
    -------
    disparity : float
        From 0 at parity to 1.

    Examples
    --------
    >>> disparity([0, 0, 0, 1], sensitive_features=["M", "M", "M", "F"])
    0.75
    """
    order = _get_max_order(over, marginals)
    table, _ = build_contingency_table(labels, sensitive_features, marginals=order, sample_weight=sample_weight)
    return float(table.disparities[_select_groups(table.groups, over, marginals)].max())


def balance(
    labels: Labels,
    *,
    sensitive_features: SensitiveFeatures,
    over: GroupSelection = "both",
    marginals: int = 1,
    sample_weight: SampleWeight | None = None,
) -> float:
    """Compute the balance: the minimum over groups and clusters of `p(k | m) / p(k)` and of its inverse.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        The cluster of each row, as any hashable values.
    sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows
        The attributes, such as sex and race.
    over : {"both", "cells", "marginals"}, default="both"
        The groups to evaluate, as in `gap`.
    marginals : int, default=1
        The order of the marginal groups.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.

    Returns
    -------
    balance : float
        1 at parity, and 0 if a group is absent from a cluster.

    Examples
    --------
    >>> balance([0, 0, 0, 1, 0, 1, 1, 1], sensitive_features=["F"] * 4 + ["M"] * 4)
    0.5
    """
    order = _get_max_order(over, marginals)
    table, _ = build_contingency_table(labels, sensitive_features, marginals=order, sample_weight=sample_weight)
    return float(table.balances[_select_groups(table.groups, over, marginals)].min())


def soft_gap(
    assignments: ArrayLike,
    *,
    sensitive_features: SensitiveFeatures,
    over: GroupSelection = "both",
    marginals: int = 1,
    summed: bool = False,
    sample_weight: SampleWeight | None = None,
) -> float:
    """Compute the gap of soft assignments. It does not bound the gap of their argmax.

    Parameters
    ----------
    assignments : array-like of shape (n_samples, n_clusters)
        The probability of each cluster for each row.
    sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows
        The attributes, such as sex and race.
    over : {"both", "cells", "marginals"}, default="both"
        The groups to evaluate, as in `gap`.
    marginals : int, default=1
        The order of the marginal groups.
    summed : bool, default=False
        Whether to return the sum of the groups' gaps instead of their maximum.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.

    Returns
    -------
    gap : float
        The gap of the expected counts.

    Raises
    ------
    ValueError
        If a row of `assignments` is not a probability distribution.

    Examples
    --------
    >>> soft_gap([[0.625, 0.375], [0.375, 0.625]], sensitive_features=["F", "M"])
    0.125
    """
    check_in_memory(assignments=assignments, sensitive_features=sensitive_features, sample_weight=sample_weight)
    check_indexes(assignments=assignments, sensitive_features=sensitive_features, sample_weight=sample_weight)
    probabilities, order = _check_assignments(assignments), _get_max_order(over, marginals)
    table = build_soft_contingency_table(
        probabilities, sensitive_features, marginals=order, sample_weight=sample_weight
    )
    gaps = table.gaps[_select_groups(table.groups, over, marginals)]
    return float(gaps.sum() if summed else gaps.max())


def covariance_surrogate(
    labels: Labels,
    *,
    sensitive_features: SensitiveFeatures,
    over: GroupSelection = "both",
    marginals: int = 1,
    sample_weight: SampleWeight | None = None,
) -> float:
    """Compute the paper's CR: half the maximum covariance of `sum_k beta_k A_ik` with `sum_m v_m c_im`.

    `A` holds the assignments, `c_im` is 1 if row i is in group m and -1 otherwise, `beta` is in [-1, 1]^K, and `v` is
    in the simplex. The covariance is bilinear, so its maximum is at one group and the signs of that group's imbalance.
    CR therefore equals `gap` for labels (the paper's Theorem 3.1), and `soft_gap` for soft assignments.

    Parameters
    ----------
    labels : array-like of shape (n_samples,) or (n_samples, n_clusters)
        The cluster of each row, or soft assignments.
    sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows
        The attributes, such as sex and race.
    over : {"both", "cells", "marginals"}, default="both"
        The groups to evaluate, as in `gap`.
    marginals : int, default=1
        The order of the marginal groups.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.

    Returns
    -------
    covariance_surrogate : float
        From 0 at parity to 0.5.

    Examples
    --------
    >>> covariance_surrogate([0, 1], sensitive_features=["F", "M"])
    0.5
    >>> covariance_surrogate([[0.5, 0.5], [0.5, 0.5]], sensitive_features=["F", "M"])
    0.0
    """
    metric = soft_gap if np.ndim(labels) == 2 else gap
    return metric(
        labels, sensitive_features=sensitive_features, over=over, marginals=marginals, sample_weight=sample_weight
    )


def _get_max_order(over: GroupSelection, marginals: int) -> int:
    """Validate `over`, and return the highest order of marginals that it requires."""
    if over not in ("both", "cells", "marginals"):
        raise ValueError(f'over must be "both", "cells" or "marginals"; got {over!r}.')
    return 0 if over == "cells" else marginals


def _select_groups(groups: Groups, over: GroupSelection, marginals: int) -> BoolArray:
    """Return the mask of the groups that `over` selects, among those up to the order `_get_max_order`."""
    if over != "marginals":
        return np.ones(len(groups), bool)
    if not 1 <= marginals <= (n_attributes := len(groups.cells.attributes)):
        raise ValueError(
            f'over="marginals" requires marginals from 1 to the number of attributes, {n_attributes}; got {marginals}.'
        )
    return groups.orders == marginals


def _check_assignments(assignments: ArrayLike) -> FloatArray:
    if (n_dimensions := np.ndim(assignments)) != 2:
        raise ValueError(
            f"assignments must have shape (n_samples, n_clusters); got ndim={n_dimensions}. For labels, use gap."
        )
    probabilities = check_array(move_to_host(assignments), dtype=[np.float64, np.float32], input_name="assignments")
    is_invalid = (probabilities < 0).any(axis=1) | (abs(probabilities.sum(axis=1) - 1) > _PROBABILITY_SUM_ATOL)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise ValueError(
            f"Each row of assignments must be non-negative and sum to 1, but row {row:,} is {probabilities[row]}."
        )
    return probabilities
