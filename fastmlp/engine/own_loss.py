"""Compiling the caller's loss function, on its own and with every index checked."""

import dis
import functools
import pickle
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
from numba import types

from ..kernels.compiler.jit import in_compiler
from ..spec.losses import RowLoss

MOST_KEPT = 32
UNCHECKED = frozenset(("flat", "ctypes", "as_strided"))  # ways into an array on which Numba checks no index


class Compiled(NamedTuple):
    call: RowLoss  # from Python
    from_kernel: Any  # a C function; see `kernels.ops.own_losses.function_loss`


_KEPT: dict[object, Compiled] = {}


@functools.lru_cache(maxsize=MOST_KEPT)
def _names(code: CodeType) -> list[str]:
    """Those of the globals that it reads. `co_names` holds the names of attributes too."""
    own = []
    for one in dis.get_instructions(code):
        if one.opname == "LOAD_GLOBAL":
            own.append(one.argval)
        elif one.opname in ("LOAD_ATTR", "LOAD_METHOD") and one.argval in UNCHECKED:
            raise TypeError(f"an index into .{one.argval} cannot be checked, so index the array itself")
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return own + [name for part in inner for name in _names(part)]


def _surroundings(function: FunctionType) -> dict[str, Any]:
    """The globals and enclosed values that it uses. Numba makes constants of them."""
    code, cells = function.__code__, function.__closure__ or ()
    used = {name: function.__globals__[name] for name in _names(code) if name in function.__globals__}
    return used | {name: cell.cell_contents for name, cell in zip(code.co_freevars, cells, strict=True)}


def _plain(value: Any) -> FunctionType | None:
    """The Python function that a value is, or that Numba's decorator made it from."""
    value = getattr(value, "py_func", value)
    ours = isinstance(value, FunctionType) and not str(value.__module__).startswith(("numpy", "numba"))
    return value if ours else None


def _identity(value: Any) -> object:
    """Equal for two functions that compile alike, such as a Dask task's copy and the next task's."""
    if function := _plain(value):
        return function.__code__, *map(_identity, [function.__defaults__, *_surroundings(function).values()])
    return value if isinstance(value, ModuleType) else pickle.dumps(value)


def _checked(value: Any) -> Any:
    """A function with its indices checked, and those of the functions that it calls."""
    function = _plain(value)
    if function is None:
        return value
    code, used = function.__code__, {name: _checked(one) for name, one in _surroundings(function).items()}
    cells = tuple(CellType(used[name]) for name in code.co_freevars)
    twin = FunctionType(code, function.__globals__ | used, function.__name__, function.__defaults__, cells)
    return numba.njit(twin, boundscheck=True, error_model="numpy")


def _compile(function: RowLoss) -> Compiled:
    row_loss = _checked(function)

    def from_kernel(room: Any, outputs: int, columns: int) -> bool:
        values, slopes = numba.carray(room, 2 * outputs + columns + 1), outputs + columns
        try:
            values[-1] = row_loss(values[:outputs], values[outputs:slopes], values[slopes:-1])
        except Exception:
            return False
        return True

    signature = types.int64(types.CPointer(types.float64), types.int64, types.int64)
    with in_compiler():
        return Compiled(row_loss, numba.cfunc(signature)(from_kernel))


def compiled_loss(function: RowLoss) -> Compiled:
    """Compiled anew whenever a value that the function uses has changed."""
    try:
        if _plain(function) is None:
            raise TypeError("it is not a plain function")
        key = _identity(function)
        found = _KEPT.get(key) or _compile(function)
    except Exception as error:
        cause = "it calls itself" if isinstance(error, RecursionError) else error
        raise TypeError(
            f"Numba cannot compile the loss {getattr(function, '__name__', function)}. It must take three "
            f"arrays (z, y, grad), use only numbers, NumPy and math, and return a number: {cause}"
        ) from None
    _KEPT[key] = found
    for old in list(_KEPT)[:-MOST_KEPT]:
        _KEPT.pop(old, None)
    return found
