"""Imports of packages that only an extra installs."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"this needs {package}: run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in a clone of fastmlp'
        ) from error
