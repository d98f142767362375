"""The IDX array format of MNIST, gzipped or not."""

import gzip
import io
import math
import os
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_BYTES = 2**30
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def unpacked(file: io.BufferedReader) -> io.BufferedIOBase:
    """The file's content, whether it is gzipped or not."""
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file


def read_idx(path: str | os.PathLike[str]) -> NDArray[Any]:
    """Read an IDX file of at most 1 GiB unpacked. A damaged or foreign file raises `ValueError`."""
    with open(path, "rb") as file:
        stream = unpacked(file)
        try:
            zero, code, ndim = struct.unpack(">HBB", stream.read(4))
            if zero or code not in _DTYPES or not 1 <= ndim <= 4:
                raise ValueError(f"{path} is not an IDX file")
            shape = struct.unpack(f">{ndim}I", stream.read(4 * ndim))
            dtype = np.dtype(_DTYPES[code])
            size = math.prod(shape) * dtype.itemsize
            if not 0 < size <= MAX_BYTES:
                raise ValueError(f"{path} claims an array of shape {shape}: it must hold 1 byte to 1 GiB")
            # Memory grows with the bytes that are there, and reading stops one byte past the claim.
            data = bytearray()
            while block := stream.read(min(2**20, size + 1 - len(data))):
                data += block
        except (struct.error, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is truncated or damaged") from error
    if len(data) != size:
        fault = "is truncated" if len(data) < size else "holds more data than its header says"
        raise ValueError(f"{path} {fault}: an array of shape {shape} takes {size:,} bytes")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
