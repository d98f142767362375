"""Compiled code on disk: one file a key, and the key covers everything that shapes the code."""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from numba.core import compiler, config, serialize
from numba.core.registry import cpu_target

from .. import DIGEST
from . import target

_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    """`NUMBA_CACHE_DIR` if it is set, else the user's cache folder."""
    root = os.environ.get("NUMBA_CACHE_DIR")
    return Path(root) / "fastmlp" if root else platformdirs.user_cache_path("fastmlp") / "kernels"


def key(*names: str) -> str:
    """A digest of the names, all of this package's source, the target and the compiler."""
    versions = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag, int(config.OPT)
    everything = repr((names, DIGEST, target.TARGET, target.TILES, versions))
    return hashlib.sha256(everything.encode()).hexdigest()[:40]


def load(key: str) -> Any:
    """The compiled function, or None if its file is missing or damaged."""
    try:
        content = (folder() / key).read_bytes()
    except OSError:
        return None
    payload = content[_DIGEST_BYTES:]
    if hashlib.sha256(key.encode() + payload).digest() != content[:_DIGEST_BYTES]:
        return None
    return compiler.CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))


def store(key: str, compiled: Any) -> None:
    """Write atomically. With nowhere to write, or no digest, the next process compiles again."""
    if DIGEST is None:
        return
    payload = serialize.dumps(compiled._reduce())
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder()) as scratch:
            draft = Path(scratch) / key
            draft.write_bytes(hashlib.sha256(key.encode() + payload).digest() + payload)
            draft.replace(folder() / key)
