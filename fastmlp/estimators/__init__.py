"""scikit-learn's `MLPClassifier` and `MLPRegressor`, on the compiled kernels."""

from .classifier import MLPClassifier
from .regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
