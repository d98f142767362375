"""The compiled functions that Python calls, each loaded or compiled when it is first needed."""

import functools
from collections.abc import Callable
from typing import Any

from numba.core import types

from . import DIGEST, distort, inputs, jit, predict, read_digest, train
from .layout import Distortion, Server, Source, Worker
from .memory import RecordType

if read_digest() != DIGEST:  # the modules in memory may be a mix of old and new
    raise ImportError("fastmlp's files have changed since it was imported: restart Python")


@functools.cache
def compiled(name: str, dtype: str) -> Callable[..., Any]:
    """The entry `name` for a float type. Records are passed by address."""
    real, number = getattr(types, dtype), types.int64
    function, *arguments = {
        "train": (train.train, RecordType(Worker, real), number),
        "predict": (predict.predict, RecordType(Server, real), real[:, :], real[:, :], number, number),
        "scan": (inputs.scan, RecordType(Source, real), number),
        "distort": (distort.distort, RecordType(Distortion, real), number, number, real[:]),
    }[name]
    return jit.entry(function, *arguments)
