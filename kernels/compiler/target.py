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
    "avx2": Tiles(32, (6, 4, 2, 1), 1, 6, 4),
    "neon": Tiles(16, (6, 4, 2, 1), 1, 6, 4),
    "sse": Tiles(16, (2, 1), 1, 3, 2),
}

TARGET = cpu_target.target_context.codegen().magic_tuple()  # triple, CPU name, features
X86 = TARGET[0].startswith("x86_64")
AVX512 = "+avx512f" in TARGET[2].split(",")


def _choose() -> str:
    if not X86:
        return "neon"
    return "avx512" if AVX512 else "avx2" if "+avx" in TARGET[2].split(",") else "sse"


NAME = os.environ.get("FASTMLP_TILES") or _choose()
if NAME not in TABLE:
    raise ValueError(f"FASTMLP_TILES must be one of {', '.join(TABLE)}, not {NAME!r}")
TILES = TABLE[NAME]
if NAME == "avx512" and TARGET[1] == "znver4":  # takes two cycles over a 512-bit register
    TILES = TILES._replace(in_flight=4)
