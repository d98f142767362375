"""Checks of single settings. Each returns a plain Python value."""

import math
import numbers
from collections.abc import Sequence
from typing import Any


def whole(name: str, value: Any, least: int = 1, most: int = 2**62) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    number = int(value)
    if not least <= number <= most:
        bound = f"at least {least}" if number < least else f"at most {most:,}"
        raise ValueError(f"{name} must be {bound}, not {value}")
    return number


def real(name: str, value: Any, low: float = 0.0, high: float = math.inf, ends: str = "[)") -> float:
    """A number between `low` and `high`; `ends` says, as in an interval, which of them are allowed."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not (low < number < high or (number == low and ends[0] == "[") or (number == high and ends[1] == "]")):
        raise ValueError(f"{name} must be in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}")
    return number


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def settle(instance: Any, **values: Any) -> None:
    """Store checked values in a frozen dataclass."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)
