"""Primitives for threads and the processor's state: atomics, yielding, sleeping, cores, denormals."""

import ctypes
import sys
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types

from .jit import primitive
from .target import TARGET, X86
from .vector import I8, I32, I64, call

# Bound by name: an address in the code could not be cached. Python's own locks need no GIL.
if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
_functions = {
    "yield": _yield,
    "acquire": ctypes.pythonapi.PyThread_acquire_lock,
    "release": ctypes.pythonapi.PyThread_release_lock,
}
ARM = TARGET[0].startswith(("aarch64", "arm64"))
LINUX = sys.platform == "linux"
if LINUX:
    for _name in "getcpu", "getaffinity", "setaffinity":
        _functions[_name] = getattr(ctypes.CDLL(None), f"sched_{_name}")
for _name, _function in _functions.items():
    binding.add_symbol(f"fastmlp_{_name}", ctypes.cast(_function, ctypes.c_void_p).value)

FLUSH_DENORMALS = 0x8040  # the FTZ and DAZ bits of MXCSR
MOST_CORES = 1024  # the bits of a set of cores


@primitive(types.int64)
def atomic_add(builder: Any, pointer: Any, amount: Any) -> Any:
    """Returns the value before."""
    return builder.atomic_rmw("add", pointer, amount, "acq_rel")


@primitive(types.int64)
def atomic_load(builder: Any, pointer: Any) -> Any:
    return builder.load_atomic(pointer, "seq_cst", 8)


@primitive(types.none)
def atomic_store(builder: Any, pointer: Any, value: Any) -> None:
    """Whoever sees the value also sees all that this thread wrote before it."""
    builder.store_atomic(value, pointer, "release", 8)


@primitive(types.boolean)
def compare_and_swap(builder: Any, pointer: Any, expected: Any, value: Any) -> Any:
    """Store `value` if `expected` is there. Returns whether it was."""
    return builder.extract_value(builder.cmpxchg(pointer, expected, value, "seq_cst"), 1)


@primitive(types.none)
def pause(builder: Any) -> None:
    if X86:
        call(builder, "llvm.x86.sse2.pause", ir.VoidType())
    elif ARM:  # its `yield` takes no time, and waits are counted in pauses
        call(builder, "llvm.aarch64.isb", ir.VoidType(), I32(15))


@primitive(types.none)
def yield_core(builder: Any) -> None:
    call(builder, "fastmlp_yield", I32)


@primitive(types.none)
def acquire(builder: Any, lock: Any) -> None:
    """Sleep until the lock is released, and hold it."""
    call(builder, "fastmlp_acquire", I32, lock, I32(1))


@primitive(types.none)
def release(builder: Any, lock: Any) -> None:
    call(builder, "fastmlp_release", ir.VoidType(), lock)


@primitive(types.int64)
def current_core(builder: Any) -> Any:
    """Negative where it is not known."""
    return builder.sext(call(builder, "fastmlp_getcpu", I32), I64) if LINUX else I64(-1)


@primitive(types.none)
def keep_off(builder: Any, thread: Any, core: Any) -> None:
    """Let the thread of that system id run wherever this one may, but for one core. It may fail quietly."""
    if LINUX:
        cores = cgutils.alloca_once(builder, ir.ArrayType(I64, MOST_CORES // 64), zfill=True)
        call(builder, "fastmlp_getaffinity", I32, I32(0), I64(MOST_CORES // 8), cores)
        word = builder.gep(cores, [I64(0), builder.udiv(builder.urem(core, I64(MOST_CORES)), I64(64))])
        bit = builder.shl(I64(1), builder.urem(core, I64(64)))
        builder.store(builder.and_(builder.load(word), builder.not_(bit)), word)
        call(builder, "fastmlp_setaffinity", I32, builder.trunc(thread, I32), I64(MOST_CORES // 8), cores)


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
    restore_float_mode(builder, builder.or_(mode, I32(FLUSH_DENORMALS)))
    return mode
