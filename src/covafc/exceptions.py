"""Exceptions and warnings of covafc."""

__all__ = ["PredictWarning", "SoftGapWarning", "TargetNotReached"]


class TargetNotReached(ValueError):
    """Raised when the solver finds no labels that satisfy the targets.

    The message names the most violated constraint and the value that was reached. The solver is a heuristic, so this
    error does not prove that the targets are infeasible.

    Examples
    --------
    >>> from covafc import FairKMeans
    >>> FairKMeans(2, max_gap=0.0).fit([[0.0], [1.0], [2.0]], sensitive_features=["F", "M", "M"])
    Traceback (most recent call last):
    covafc.exceptions.TargetNotReached: ...
    """


class PredictWarning(UserWarning):
    """Emitted by `FairKMeans.fit` when `predict` exceeds a budget by more than 10% on the training rows.

    `labels_` still satisfies the targets. Use `rebalance` to label new batches under the same guarantee.
    """


class SoftGapWarning(UserWarning):
    """Emitted by `COVAFC.fit` when the gap of `labels_` is much larger than the gap of the soft assignments."""
