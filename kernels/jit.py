"""How kernels are compiled. This file and `cache` hold all use of Numba's private API.

Numba optimises and emits a function again inside each of its callers. Here only an `entry` is
optimised and emitted, once, with all that it calls: that keeps a cold start short.
"""

import functools
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from llvmlite import binding
from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import lower_builtin
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global

from . import cache

Function = TypeVar("Function", bound=Callable[..., Any])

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

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Entry(JITCodeLibrary):  # type: ignore[misc]
    """Optimised in one pass, where Numba takes two. The kernels are vectorised already."""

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

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = compiled(*signature.args)
        callee.library.get_function(callee.fndesc.mangled_name).add_function_attribute(attribute)
        context.add_linking_libs([callee.library])
        return context.call_internal_no_propagate(builder, callee.fndesc, signature, values)[1]

    declare(function, lambda *arguments: compiled(*arguments).signature.return_type)
    lower_builtin(function, types.VarArg(types.Any))(lower)
    return function


def inline(function: Function) -> Function:
    """Make `function` callable from compiled code, expanded at each call."""
    return kernel(function, attribute="alwaysinline")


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


def entry(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """Machine code for `function` that releases the GIL. It does not check its arguments' types."""
    key = cache.key(function.__module__, function.__name__, *map(str, arguments))
    with global_compiler_lock:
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
    _ALIVE.append(compiled)
    call: Callable[..., Any] = compiled.entry_point
    return call


_ALIVE: list[Any] = []  # an entry point does not keep its own library alive
