"""The compiled functions that Python calls, each loaded or compiled when it is first needed."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, get_args

from numba.core import types

from . import DIGEST, read_digest
from .compiler import jit
from .compiler.memory import RecordType
from .distort import distort
from .gather import gather
from .layout import Record
from .lone import lone_step
from .parallel.pool import retire, serve, spin
from .predict import predict
from .scan import scan
from .train import settle, train

__all__ = [
    "compiled",
    "distort",
    "gather",
    "lone_step",
    "plug_in",
    "predict",
    "retire",
    "scan",
    "serve",
    "settle",
    "spin",
    "train",
]

if read_digest() != DIGEST:  # the modules in memory may be a mix of old and new
    raise ImportError("fastmlp's files have changed since it was imported: restart Python")


def _argument_types(function: Callable[..., Any], dtype: str) -> list[Any]:
    """From the annotations: a record, an int, a float, a tuple of ints or (`Any`) a matrix of reals."""
    real, plain = getattr(types, dtype), {int: types.int64, float: types.float64}

    def numba_type(hint: Any) -> Any:
        if get_args(hint)[-1:] == ("matrix",):  # of a type of its own
            return getattr(types, get_args(hint)[1])[:, :]
        if count := len(getattr(hint, "__args__", ())):
            return types.UniTuple(types.int64, count)
        return RecordType(hint, real) if issubclass(hint, Record) else plain.get(hint, real[:, :])

    return [numba_type(parameter.annotation) for parameter in inspect.signature(function).parameters.values()]


@functools.cache
def compiled(function: Callable[..., Any], dtype: str = "float32") -> Callable[..., Any]:
    """An entry, for a float type. Records are passed by address."""
    return jit.entry(function, *_argument_types(function, dtype))


@functools.cache
def plug_in(function: Callable[..., None], dtype: str) -> None:
    """Make a `jit.plugin` ready to be called."""
    jit.plug_in(function, *_argument_types(function, dtype))
