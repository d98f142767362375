"""The file format: safetensors, with a JSON header in its metadata. docs/file-format.md describes it."""

import contextlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..data.rows import State

FORMAT_VERSION = 1
MAX_HEADER_BYTES = 90_000_000  # safetensors reads at most 100 MB, but its older versions write more
FilePath = str | os.PathLike[str]


def prefixed(prefix: str, arrays: State) -> State:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: State) -> State:
    """The arrays that `prefixed` put under `prefix`."""
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def check_writable(path: FilePath) -> None:
    """Fail before long work, rather than after it."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise IsADirectoryError(f"cannot write {path}: it is not a regular file")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: the folder is read-only")
    if target.exists() and not os.access(target, os.W_OK):  # a rename would pass over the file's protection
        raise PermissionError(f"cannot write {path}: the file is read-only")


def replace_file(path: FilePath, content: bytes) -> None:
    """Write `content`, so that at every moment `path` holds either all of it or what it held before."""
    check_writable(path)
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write(path: FilePath, kind: str, header: dict[str, Any], arrays: State) -> None:
    from safetensors.numpy import save

    metadata = {
        "format": "fastmlp",
        "format_version": str(FORMAT_VERSION),
        "kind": kind,
        "header": json.dumps(header),
    }
    if len(json.dumps(metadata)) > MAX_HEADER_BYTES:
        raise ValueError(f"cannot write {path}: the metadata and names exceed {MAX_HEADER_BYTES:,} bytes")
    replace_file(path, save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, metadata))


@contextlib.contextmanager
def _opened(path: FilePath) -> Iterator[tuple[Any, dict[str, str]]]:
    from safetensors import SafetensorError, safe_open

    Path(path).open("rb").close()  # the usual errors for a missing file or a folder
    try:
        with safe_open(os.fspath(path), "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "fastmlp":
                raise ValueError("it is a safetensors file, but fastmlp did not write it")
            if (version := int(metadata["format_version"])) != FORMAT_VERSION:
                advice = (
                    "a newer fastmlp wrote it, so upgrade"
                    if version > FORMAT_VERSION
                    else "no release wrote that"
                )
                raise ValueError(f"it has format version {version}: {advice}")
            yield file, metadata
    except SafetensorError as error:
        raise ValueError(f"cannot load {path}: it is truncated or not a fastmlp model ({error})") from None
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (AttributeError, IndexError, KeyError, OverflowError, RecursionError, TypeError) as error:
        raise ValueError(f"cannot load {path}: its header is inconsistent ({error!r})") from None


def kind_of(path: FilePath) -> str:
    with _opened(path) as (_, metadata):
        return metadata["kind"]


@contextlib.contextmanager
def reading(path: FilePath, kind: str) -> Iterator[tuple[dict[str, Any], State]]:
    """The header and arrays. An error in the block is reported as a fault of the file."""
    with _opened(path) as (file, metadata):
        if metadata["kind"] != kind:
            raise ValueError(f"it holds a model of kind {metadata['kind']!r}, not {kind!r}")
        yield json.loads(metadata["header"]), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
