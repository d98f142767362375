"""Everything that Numba compiles. `layout` describes the memory; `train` and `predict` are the entries."""

import hashlib
from pathlib import Path

if __name__ != "fastmlp.kernels":
    raise ImportError("import this package as fastmlp.kernels: its cached code is linked by that name")


def read_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


DIGEST = read_digest()  # taken before any module here is imported; `entries` checks it after the last
