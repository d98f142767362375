"""An estimator's attributes as JSON. Whatever JSON lacks becomes an object whose one key names its type."""

import math
from typing import Any

import numpy as np


def encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        entries = value.astype(np.int64) if value.dtype.kind in "mM" else value
        return {"array": [encoded(entries.tolist()), "U" if value.dtype.kind == "U" else value.dtype.str]}
    if isinstance(value, np.generic):
        return encoded(value.item())
    if isinstance(value, np.random.RandomState):
        return {"RandomState": encoded(value.get_state())}
    if isinstance(value, dict):
        return {"dict": [[encoded(key), encoded(item)] for key, item in value.items()]}
    if isinstance(value, tuple | range):
        return {"tuple": encoded(list(value))}
    if isinstance(value, list):
        return [encoded(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"cannot save {value!r}: a file holds only numbers, text, arrays and containers of them")


def _array(parts: list[Any]) -> Any:
    entries, dtype = parts
    if np.dtype(dtype).itemsize > 16:  # or a short file could ask for any amount of memory
        raise ValueError(f"it has an array of type {dtype}")
    return np.array(entries, dtype)


def _random_state(state: Any) -> np.random.RandomState:
    rng = np.random.RandomState()
    rng.set_state(state)
    return rng


_TYPES: dict[str, Any] = {
    "array": _array,
    "RandomState": _random_state,
    "dict": dict,
    "tuple": tuple,
    "float": float,
}


def decoded(value: Any) -> Any:
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        return _TYPES[kind](decoded(content))
    return [decoded(item) for item in value] if isinstance(value, list) else value
