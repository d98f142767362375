"""The file format: safetensors, with a JSON header in its metadata. docs/file-format.md describes it."""

import contextlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..data.rows import State

FORMAT_VERSION = 2
MAX_HEADER_BYTES = 90_000_000  # safetensors reads at most 100 MB
RENAME_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)  # in seconds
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


def _rename(draft: Path, target: Path) -> None:
    """On Windows this fails while a scanner or an indexer has either file open, which is seldom long."""
    for pause in RENAME_PAUSES:
        with contextlib.suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(pause)
    try:
        draft.replace(target)
    except PermissionError as error:
        cause = "another program, such as a virus scanner, may have it open"
        raise PermissionError(f"cannot replace {target} ({error.strerror}): {cause}") from None


def replace_file(path: FilePath, *parts: bytes | memoryview) -> None:
    """Write the parts, so that at every moment `path` holds either all of them or what it held before."""
    check_writable(path)
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        _rename(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def write(path: FilePath, kind: str, header: dict[str, Any], arrays: State) -> None:
    """safetensors' own writer would order the metadata at random, and copy every array twice."""
    metadata = {
        "format": "fastmlp",
        "format_version": str(FORMAT_VERSION),
        "kind": kind,
        "header": json.dumps(header),
    }
    index: dict[str, Any] = {"__metadata__": metadata}
    parts, end = [], 0
    for name in sorted(arrays, key=lambda name: (-arrays[name].itemsize, name)):  # keeps each one aligned
        array = np.ascontiguousarray(arrays[name])
        code = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        index[name] = {"dtype": code, "shape": array.shape, "data_offsets": (end, end + array.nbytes)}
        end += array.nbytes
        parts.append(array.reshape(-1).data)
    text = json.dumps(index, separators=(",", ":")).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(f"cannot write {path}: the metadata and names exceed {MAX_HEADER_BYTES:,} bytes")
    text += b" " * (-len(text) % 8)
    replace_file(path, len(text).to_bytes(8, "little"), text, *parts)


@contextlib.contextmanager
def _opened(path: FilePath) -> Iterator[tuple[Any, dict[str, str]]]:
    from safetensors import SafetensorError, safe_open

    Path(path).open("rb").close()  # the usual errors for a missing file or a folder
    try:
        with safe_open(os.fspath(path), "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "fastmlp":
                raise ValueError("it is a safetensors file, but fastmlp did not write it")
            if not 1 <= (version := int(metadata["format_version"])) <= FORMAT_VERSION:
                advice = "a newer fastmlp wrote it, so upgrade" if version > 0 else "no release wrote that"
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
