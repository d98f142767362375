"""Choosing between the kernels and NumPy for the steps around the networks."""

import importlib
from typing import Any


class HasSteps:
    compiled = True  # NumPy is slower, but has answered for a few rows before Numba could be imported

    @property
    def _steps(self) -> Any:
        """A module with an `Encoder`, a `Searcher` and a `Mixer`."""
        return importlib.import_module(f"..{'engine' if self.compiled else 'reference'}.tables", __package__)
