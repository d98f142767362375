"""The most arithmetic that one core can do, as a yardstick for benchmarks."""

import time
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from fastmlp.kernels.compiler.jit import entry, primitive
from fastmlp.kernels.compiler.target import TILES
from fastmlp.kernels.compiler.vector import broadcast, first_lane, fma

CHAINS = 12  # independent sums: enough to fill the FMA pipelines, few enough to stay in registers
LANES = TILES.register_bytes // 4


@primitive(types.float32)
def _chains(builder: Any, rounds: Any, factor: Any) -> Any:
    register = ir.VectorType(ir.FloatType(), LANES)
    factor = broadcast(builder, factor, register)
    sums = [
        cgutils.alloca_once_value(builder, broadcast(builder, rounds.type(i), register))
        for i in range(CHAINS)
    ]
    with cgutils.for_range(builder, rounds):
        for total in sums:
            builder.store(fma(builder, builder.load(total), factor, factor), total)
    result = factor
    for total in sums:
        result = builder.fadd(result, builder.load(total))
    for lane in range(LANES):  # every lane is used, so that none is optimised away
        result = builder.fadd(
            result, broadcast(builder, builder.extract_element(result, rounds.type(lane)), register)
        )
    return first_lane(builder, result)


def spin(rounds: int, factor: float) -> float:
    return float(_chains(rounds, factor))


def fma_peak(rounds: int = 2_000_000) -> float:
    """One core's float32 GFLOP/s on nothing but multiply-adds, the best of several runs."""
    kernel, seconds = entry(spin, types.int64, types.float64), []
    for _ in range(15):
        began = time.perf_counter()
        kernel(rounds, 0.5)
        seconds.append(time.perf_counter() - began)
    return 2 * CHAINS * LANES * rounds / min(seconds) / 1e9
