"""Making entries and plugins callable. Each is loaded or compiled when it is first needed."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, get_args

from numba.core import types

# Every entry is imported here, so that the check below comes after the last of the kernels' files is read.
from . import DIGEST, distort, gather, lone, predict, read_digest, scan, tables, train  # noqa: F401
from .compiler import jit
from .compiler.memory import RecordType
from .layout import Record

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
