"""The only module that uses private scikit-learn APIs. Parameter validation has no public equivalent."""

from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, StrOptions

__all__ = ["Interval", "StrOptions", "validate_parameters"]


def validate_parameters(estimator: BaseEstimator) -> None:
    """Check the parameters of `estimator` against its `_parameter_constraints`."""
    estimator._validate_params()
