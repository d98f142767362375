"""Primitives for threads and the processor's state: atomics, yielding, the clock, denormals."""

import ctypes
import sys
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types

from .jit import primitive
from .target import X86
from .vector import I8, I32, I64, call

# Bound by name: an address in the code could not be cached.
if sys.platform == "win32":
    _yield, _clock = ctypes.windll.kernel32.SwitchToThread, ctypes.cdll.ucrtbase._timespec64_get
else:
    _yield, _clock = ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).timespec_get
binding.add_symbol("fastmlp_yield", ctypes.cast(_yield, ctypes.c_void_p).value)
binding.add_symbol("fastmlp_clock", ctypes.cast(_clock, ctypes.c_void_p).value)

_FLUSH_DENORMALS = 0x8040  # the FTZ and DAZ bits of MXCSR


@primitive(types.int64)
def atomic_add(builder: Any, pointer: Any, amount: Any) -> Any:
    """Returns the value before."""
    return builder.atomic_rmw("add", pointer, amount, "acq_rel")


@primitive(types.int64)
def atomic_load(builder: Any, pointer: Any) -> Any:
    return builder.load_atomic(pointer, "acquire", 8)


@primitive(types.none)
def pause(builder: Any) -> None:
    if X86:
        call(builder, "llvm.x86.sse2.pause", ir.VoidType())


@primitive(types.none)
def yield_core(builder: Any) -> None:
    call(builder, "fastmlp_yield", I32)


@primitive(types.int64)
def time_ns(builder: Any) -> Any:
    """The clock of `time.time_ns`."""
    timespec = cgutils.alloca_once(builder, ir.LiteralStructType([I64, I64]), zfill=True)
    call(builder, "fastmlp_clock", I32, timespec, I32(1))
    seconds, nanoseconds = (builder.load(cgutils.gep(builder, timespec, 0, i)) for i in (0, 1))
    return builder.add(builder.mul(seconds, I64(10**9)), nanoseconds)


@primitive(types.none)
def restore_float_mode(builder: Any, mode: Any) -> None:
    if X86:
        slot = builder.bitcast(cgutils.alloca_once_value(builder, mode), I8.as_pointer())
        call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), slot)


@primitive(types.int32)
def flush_denormals(builder: Any) -> Any:
    """Treat denormals, which are slow on x86, as zero in this thread. Returns the mode to restore."""
    if not X86:
        return I32(0)
    slot = cgutils.alloca_once(builder, I32)
    call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), builder.bitcast(slot, I8.as_pointer()))
    mode = builder.load(slot)
    restore_float_mode(builder, builder.or_(mode, I32(_FLUSH_DENORMALS)))
    return mode
