"""Every row of the tile table, and a CPU without extensions, under guard pages."""

import signal
import sys

import pytest

from fastmlp.kernels import target
from tests.support import DTYPES, finish, python, start_python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="guard pages need mprotect")

CHECK = """
import sys
from fastmlp.kernels import target
from tests.kernels import guarded
guarded.main(sys.argv[1], int(sys.argv[2]))
print(target.NAME, target.TARGET[1])
"""


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tiles", target.TABLE)
def test_tiles_equal_the_reference_and_stay_in_bounds(tiles, dtype):
    runs = 160 if tiles == target.NAME else 48
    assert python(CHECK, dtype, runs, FASTMLP_TILES=tiles).split()[0] == tiles


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_generic_cpu(dtype):
    tiles = "sse" if target.X86 else "neon"
    assert python(CHECK, dtype, 48, NUMBA_CPU_NAME="generic", FASTMLP_TILES="") == f"{tiles} generic"


def test_the_guard_pages_catch_an_overrun():
    code = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    code += "from tests.kernels import guarded; guarded.overrun()"
    finish(start_python(code), -(signal.SIGBUS if sys.platform == "darwin" else signal.SIGSEGV))


def test_an_unknown_tile_name_is_refused():
    process = start_python("import fastmlp.kernels.target", FASTMLP_TILES="avx3")
    assert "FASTMLP_TILES must be one of" in process.communicate()[1]
