"""Tables: reading files, and models that take data frames."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .estimators import TabularClassifier, TabularRegressor, load

__all__ = ["TabularClassifier", "TabularRegressor", "load"]


def __getattr__(name: str) -> Any:
    """Reading a table does not need scikit-learn, which takes a second to import."""
    if name in __all__:
        return getattr(importlib.import_module(".estimators", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
