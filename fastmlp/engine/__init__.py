"""The compiled backend: it lays out memory for the kernels and runs them on threads."""

from .engine import Engine

__all__ = ["Engine"]
