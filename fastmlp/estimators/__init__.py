"""scikit-learn's `MLPClassifier` and `MLPRegressor`, on the compiled kernels."""

from ..io import files, values
from .classifier import MLPClassifier
from .regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor", "load"]


def load(path: files.FilePath) -> MLPClassifier | MLPRegressor:
    """The estimator that `save` wrote."""
    with files.reading(path, "estimator") as (header, arrays):
        estimator = MLPClassifier() if header["classifier"] else MLPRegressor()
        estimator._unpack(values.decoded(header["attributes"]), header, arrays)
        estimator._network()  # refuses parts that do not fit together
        return estimator
