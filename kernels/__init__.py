"""Everything that Numba compiles. `layout` describes the memory; Python calls it through `entries`."""

import hashlib
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable

if __name__ != "fastmlp.kernels":
    raise ImportError("import this package as fastmlp.kernels: its cached code is linked by that name")


def _sources(folder: Traversable) -> Iterator[bytes]:
    for item in sorted(folder.iterdir(), key=lambda item: item.name):
        if item.name.endswith((".py", ".pyc")):
            yield item.read_bytes()
        elif item.is_dir() and item.name != "__pycache__":
            yield from _sources(item)


def read_digest() -> str | None:
    """Of all the code here, in a folder or an archive. None if it cannot be read, as in a frozen program."""
    code = b"".join(_sources(resources.files(__name__)))
    return hashlib.sha256(code).hexdigest() if code else None


DIGEST = read_digest()  # taken before any module here is imported; `entries` checks it after the last
