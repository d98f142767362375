"""Every row of the tile table, and a CPU without extensions, under guard pages."""

import signal
import sys

import pytest

from fastmlp.kernels.compiler import target
from tests.support import DTYPES, GENERIC_CPU, finish, python, start_python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="guard pages need mprotect")

GENERIC_TILES = "sse" if target.X86 else "neon"
HASWELL = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma", "FASTMLP_TILES": ""}
CHECK = """
import sys
from fastmlp.kernels.compiler import target
from tests.kernels import guarded
guarded.main(sys.argv[1], int(sys.argv[2]))
print(target.NAME, target.TARGET[1])
"""


@pytest.mark.parametrize("dtype", DTYPES)
def test_this_cpu_equals_the_reference_and_stays_in_bounds(dtype):
    assert python(CHECK, dtype, 160).split()[0] == target.NAME


def test_the_features_stay_in_bounds_together(tmp_path):
    python(f"from tests.kernels import guarded; guarded.check_sequences({str(tmp_path)!r}, range(18, 24))")


def test_a_generic_cpu():
    assert python(CHECK, "float64", 48, **GENERIC_CPU) == f"{GENERIC_TILES} generic"


@pytest.mark.parametrize("tiles", sorted(target.TABLE.keys() - {target.NAME, GENERIC_TILES}))
def test_the_other_tiles(tiles):
    """One type each, since each pair is a compilation of its own."""
    settings = HASWELL if tiles == "avx2" and target.AVX512 else {"FASTMLP_TILES": tiles}
    assert python(CHECK, "float32" if tiles == "avx2" else "float64", 48, **settings).split()[0] == tiles


def test_the_guard_pages_catch_an_overrun():
    code = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    code += "from tests.kernels import guarded; guarded.overrun()"
    finish(start_python(code), -(signal.SIGBUS if sys.platform == "darwin" else signal.SIGSEGV))


def test_an_unknown_tile_name_is_refused():
    process = start_python("import fastmlp.kernels.compiler.target", FASTMLP_TILES="avx3")
    assert "FASTMLP_TILES must be one of" in process.communicate()[1]
