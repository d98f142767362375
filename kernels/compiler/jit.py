"""How kernels are compiled. This file and `cache` hold all use of Numba's private API.

Numba optimises and emits a function again inside each of its callers. Here only an `entry` is
optimised and emitted, once, with all that it calls: that keeps a cold start short.
"""

import ctypes
import functools
import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from llvmlite import binding, ir
from numba.core import cgutils, compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import lower_builtin
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global

from . import cache
from .interrupts import uninterrupted

Function = TypeVar("Function", bound=Callable[..., Any])

_LINKERS: dict[Any, Callable[..., Any]] = {}  # for each kernel, how to link it into a caller
_SOCKETS: dict[str, ctypes.c_int64] = {}

# A child forked in mid-compilation would inherit a lock that nobody releases.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _Callee(JITCodeLibrary):  # type: ignore[misc]
    """Unoptimised LLVM code that exists only to be linked into an entry."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def finalize(self) -> None:
        self._finalized = True


class _Entry(JITCodeLibrary):  # type: ignore[misc]
    """Linked and optimised in one pass, where Numba takes many. The kernels are vectorised already."""

    _linking_libraries: list[Any]

    def finalize(self) -> None:
        callees_first: dict[Any, None] = {}

        def visit(library: Any) -> None:
            if library not in callees_first:
                for callee in library._linking_libraries if isinstance(library, _Callee) else ():
                    visit(callee)
                callees_first[library] = None

        for library in self._linking_libraries:
            visit(library)
        self._linking_libraries = list(reversed(callees_first))  # the linker drops what nobody has called yet
        super().finalize()

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization = tuning.slp_vectorization = False
        passes = binding.create_pass_builder(self._codegen._tm, tuning)
        passes.getModulePassManager().run(self._final_module, passes)


def _compile(function: Any, arguments: tuple[Any, ...], library: Any, **options: bool) -> Any:
    flags = compiler.Flags()
    flags.error_model = "numpy"  # an exception would strand the other threads at a barrier
    flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.boundscheck = False
    for name, value in options.items():
        setattr(flags, name, value)
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compiler.compile_extra(*contexts, function, arguments, None, flags, {}, library=library)


def declare(key: Any, result: Callable[..., Any]) -> None:
    """Type calls of `key`: `result` maps argument types to the result's, or to None for no match."""

    def generic(_: Any, arguments: Any, keywords: Any) -> Any:
        arguments = [types.unliteral(argument) for argument in arguments]
        returned = result(*arguments)
        return None if returned is None else returned(*arguments)

    infer_global(key, types.Function(type("Typing", (AbstractTemplate,), {"key": key, "generic": generic})))


def primitive(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """An intrinsic from a function `(builder, *values)` that emits LLVM IR.

    `result` is a Numba type, or a function from the arguments' types to one.
    """

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        declare(emit, lambda *arguments: result if isinstance(result, types.Type) else result(*arguments))

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, *values)
            return context.get_dummy_value() if signature.return_type == types.none else value

        lower_builtin(emit, types.VarArg(types.Any))(lower)
        return emit

    return register


def kernel(function: Function, *, attribute: str = "noinline") -> Function:
    """Make `function` callable from compiled code, as a function of its own."""

    @functools.cache
    def compiled(*arguments: Any) -> Any:
        library = _Callee(cpu_target.target_context.codegen(), function.__name__)
        return _compile(function, arguments, library, no_compile=True, no_cpython_wrapper=True)

    def link(context: Any, *arguments: Any) -> Any:
        callee = compiled(*arguments)
        callee.library.get_function(callee.fndesc.mangled_name).add_function_attribute(attribute)
        context.add_linking_libs([callee.library])
        return callee.fndesc

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        description = link(context, *signature.args)
        return context.call_internal_no_propagate(builder, description, signature, values)[1]

    _LINKERS[function] = link
    declare(function, lambda *arguments: compiled(*arguments).signature.return_type)
    lower_builtin(function, types.VarArg(types.Any))(lower)
    return function


def inline(function: Function) -> Function:
    """Make `function` callable from compiled code, expanded at each call."""
    return kernel(function, attribute="alwaysinline")


def address_of(function: Callable[..., None], *arguments: Any) -> int:
    """In compiled code: the address of a kernel, as compiled for arguments like these, for `call_at`."""
    raise TypeError("only compiled code has addresses")


def _lower_address_of(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    function, *arguments = signature.args
    description = _LINKERS[function.typing_key](context, *arguments)
    return builder.ptrtoint(context.declare_function(builder.module, description), ir.IntType(64))


declare(address_of, lambda *arguments: types.int64)
lower_builtin(address_of, types.VarArg(types.Any))(_lower_address_of)


@primitive(types.none)
def call_at(builder: Any, address: Any, *values: Any) -> None:
    """Call the kernel at an address. It returns nothing, and an address may stand for a record."""
    unused = [cgutils.alloca_once(builder, cgutils.voidptr_t) for _ in ("result", "exception")]
    signature = ir.FunctionType(ir.IntType(32), [value.type for value in (*unused, *values)])
    builder.call(builder.inttoptr(address, signature.as_pointer()), [*unused, *values])


@primitive(types.int64)
def call_c(builder: Any, address: Any, *values: Any) -> Any:
    """Call the C function at an address. It returns an int64."""
    signature = ir.FunctionType(ir.IntType(64), [value.type for value in values])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), values)


def plugin(function: Function) -> Function:
    """Like `kernel`, but compiled apart from its callers, so that only its users wait for it.

    It returns nothing. Python must `plug_in` it, for the types of its arguments, before a call is reached.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = _socket(function, signature.args)
        socket = builder.module.globals.get(name) or ir.GlobalVariable(builder.module, ir.IntType(64), name)
        call_at(builder, builder.load(socket), *values)
        return context.get_dummy_value()

    for real in "float32", "float64":  # bound by name: an address in the code could not be cached
        name = f"fastmlp_{function.__name__}_{real}"
        _SOCKETS[name] = ctypes.c_int64()
        binding.add_symbol(name, ctypes.addressof(_SOCKETS[name]))
    declare(function, lambda *arguments: types.none)
    lower_builtin(function, types.VarArg(types.Any))(lower)
    return function


def _socket(function: Callable[..., None], arguments: Sequence[Any]) -> str:
    """The name of the word that holds a plugin's address. Its first argument is a record."""
    return f"fastmlp_{function.__name__}_{arguments[0].real}"


def plug_in(function: Callable[..., None], *arguments: Any) -> None:
    with in_compiler():
        compiled = _load_or_compile(function, arguments)
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    _SOCKETS[_socket(function, arguments)].value = address


@contextmanager
def in_compiler() -> Iterator[None]:
    """One thread at a time, with Ctrl-C held off: in llvmlite's callbacks it would abort the process."""
    with uninterrupted(), global_compiler_lock:
        yield


@contextmanager
def _no_collection() -> Iterator[None]:
    """The compiler makes millions of objects, and scanning them would take a sixth of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@functools.cache  # which also keeps the library alive, as an entry point does not
def _load_or_compile(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    key = cache.key(function.__module__, function.__name__, *map(str, arguments))
    compiled = cache.load(key)
    if compiled is None:
        if sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm  # writes above a progress bar

            tqdm.write(f"fastmlp: compiling '{function.__name__}' for this CPU (once)...", sys.stderr)
        library = _Entry(cpu_target.target_context.codegen(), function.__name__)
        library.enable_object_caching()
        with _no_collection():
            compiled = _compile(function, arguments, library, release_gil=True)
        cache.store(key, compiled)
    return compiled


def entry(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """Machine code for `function` that releases the GIL. It does not check its arguments' types."""
    with in_compiler():
        call: Callable[..., Any] = _load_or_compile(function, arguments).entry_point
    return call
