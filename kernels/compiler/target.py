"""The hardware table: which register tiles suit the CPU that Numba compiles for."""

import os
from typing import NamedTuple

from numba.core.registry import cpu_target


class Tiles(NamedTuple):
    """Tile shapes, in rows by panels. A panel is 64 bytes wide on every CPU."""

    register_bytes: int
    heights: tuple[int, ...]  # tallest first, ending in 1
    width: int  # the widest dense tile
    sparse_width: int  # the widest tile of one sparse row
    in_flight: int  # a narrower sparse tile takes as long as this many panels: it waits for its own sums


TABLE = {
    "avx512": Tiles(64, (8, 4, 2, 1), 3, 8, 8),
    "avx2": Tiles(32, (6, 4, 2, 1), 1, 7, 4),
    "neon": Tiles(16, (6, 4, 2, 1), 1, 6, 4),
    "sse": Tiles(16, (2, 1), 1, 3, 2),
}

TARGET = cpu_target.target_context.codegen().magic_tuple()  # triple, CPU name, features
X86 = TARGET[0].startswith("x86_64")
FEATURES = {feature[1:] for feature in TARGET[2].split(",") if feature.startswith("+")}
AVX512 = "avx512f" in FEATURES


def _choose() -> str:
    if not X86:
        return "neon"
    return "avx512" if AVX512 else "avx2" if "avx" in FEATURES else "sse"


NAME = os.environ.get("FASTMLP_TILES") or _choose()
if NAME not in TABLE:
    raise ValueError(f"FASTMLP_TILES must be one of {', '.join(TABLE)}, not {NAME!r}")
TILES = TABLE[NAME]
if NAME == "avx512" and TARGET[1] == "znver4":  # takes two cycles over a 512-bit register
    TILES = TILES._replace(in_flight=4)


# Products of 16-bit integers beat float32 with VNNI, or on 256 bits where the addition has a pipe to spare.
VNNI = ("avx512vnni" if NAME == "avx512" else "avxvnni") in FEATURES
NARROW_PAYS = VNNI or (NAME == "avx2" and "avx2" in FEATURES and TARGET[1] not in ("znver1", "znver2"))


def _int8_form() -> str:
    if NAME in ("avx512", "avx2") and "avx2" in FEATURES:
        return "vnni" if VNNI else "avx2"
    return "dotprod" if "dotprod" in FEATURES or TARGET[1].startswith("apple-m") else "portable"


INT8_FORM = _int8_form()  # the instructions that multiply 8-bit integers; see `int8`
