"""Train and serve multilayer perceptrons on a CPU, with fused Numba kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _source_tree  # noqa: F401  (first: the other modules import the kernels)
from .io import files, migration
from .model import MLP
from .spec.distortion import Distortion
from .spec.embeddings import Categorical, Periodic, PiecewiseLinear
from .spec.layers import Dense, Normal, Uniform
from .spec.losses import Loss
from .spec.optimizers import SGD, Adam
from .training.history import History
from .training.loop import DivergenceError
from .training.stopping import EarlyStopping

if TYPE_CHECKING:
    from . import datasets, distributed, reference
    from .estimators import MLPClassifier, MLPRegressor
    from .exchange import from_sklearn, from_torch, to_onnx, to_torch
    from .tabular import TabularClassifier, TabularRegressor

__version__ = "0.2.0"
__all__ = [
    "MLP",
    "SGD",
    "Adam",
    "Categorical",
    "Dense",
    "Distortion",
    "DivergenceError",
    "EarlyStopping",
    "History",
    "Loss",
    "MLPClassifier",
    "MLPRegressor",
    "Normal",
    "Periodic",
    "PiecewiseLinear",
    "TabularClassifier",
    "TabularRegressor",
    "Uniform",
    "datasets",
    "distributed",
    "from_sklearn",
    "from_torch",
    "load",
    "reference",
    "to_onnx",
    "to_torch",
]

# These cost a second or more to import, so they are imported on first use.
_LAZY = {
    "estimators": ("MLPClassifier", "MLPRegressor"),
    "exchange": ("from_sklearn", "from_torch", "to_onnx", "to_torch"),
    "tabular": ("TabularClassifier", "TabularRegressor"),
}

# A pickle names a class by its module. This one will not move.
for _class in (
    MLP,
    SGD,
    Adam,
    Dense,
    Distortion,
    DivergenceError,
    EarlyStopping,
    History,
    Loss,
    Normal,
    Categorical,
    Periodic,
    PiecewiseLinear,
    Uniform,
):
    _class.__module__ = __name__
migration.install()


def __getattr__(name: str) -> Any:
    if name in ("datasets", "distributed", "reference"):
        return importlib.import_module(f".{name}", __name__)
    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load(path: files.FilePath) -> Any:
    """The model or estimator that `save` wrote."""
    package = {"estimator": ".estimators", "tabular": ".tabular"}.get(files.kind_of(path))
    return MLP.load(path) if package is None else importlib.import_module(package, __name__).load(path)
