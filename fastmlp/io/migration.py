"""Opening the pickles of fastmlp 0.1, which name modules and inner classes that have since moved."""

import importlib
import sys
from types import ModuleType
from typing import Any

from ..data.rows import State

MOVED_MODULES = ("distortion", "history", "layers", "losses", "optimizers", "stopping")


def moved(name: str) -> Any:
    """A public class that a pickle looks for in its old module."""
    if not name[:1].isupper():
        raise AttributeError(name)
    return getattr(importlib.import_module("fastmlp"), name)


def install() -> None:
    """Stand in for the old modules."""
    for name in MOVED_MODULES:
        module = sys.modules[f"fastmlp.{name}"] = ModuleType(f"fastmlp.{name}")
        vars(module)["__getattr__"] = moved
    vars(sys.modules["fastmlp.training"])["DivergenceError"] = moved("DivergenceError")


def estimator_state(state: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any], State]:
    """An `MLPClassifier` or `MLPRegressor` as it is packed now, from its old attributes."""
    attributes: dict[str, Any] = state | {"precision": "full"}
    if binarizer := attributes.pop("_label_binarizer", None):
        attributes["_sparse_labels"] = binarizer.sparse_input_
    weights = attributes.pop("_weights", None)
    if weights is None:
        return attributes, {}, {}
    weights.learner = weights.model and weights.model._learner
    header, arrays = weights.pack()
    return attributes, header, arrays
