"""Compiled code on disk, and what a process pays for at its start."""

import shutil

import pytest

from fastmlp import MLP, Dense
from fastmlp.kernels.compiler import jit
from fastmlp.kernels.entries import compiled
from fastmlp.kernels.gather import gather
from fastmlp.kernels.train import settle
from tests.support import ROOT, check_random_run, finish, problem, python, start_python

PREDICT = """
from fastmlp import MLP
from fastmlp import Dense
model = MLP(1, [Dense(1, "tanh")], "squared_error")
model.load_state_dict({"0.weight": [[1]], "0.bias": [0]})
print(round(float(model.predict([[-100]])[0]), 3))
"""
# Scanning is the entry that compiles fastest.
SCAN = """
import numpy as np
from fastmlp import MLP
from fastmlp import Dense
from fastmlp.model import learner_of
backend = learner_of(MLP(2, [Dense(2)])).backend
print(backend.is_finite(np.ones((3, 2))), backend.is_finite(np.full((3, 2), np.nan)))
"""
# Ctrl-C, just as LLVM calls back into Python: for code from the cache, or with code that it has made.
INTERRUPT = """
import signal
from llvmlite.binding import ExecutionEngine
from fastmlp.engine import own_loss, scanning
import numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)
find = ExecutionEngine._find_module_ptr
for work in (
    lambda: scanning.is_finite(np.ones((3, 2)), "float32", 1, 1),
    lambda: own_loss.compiled_loss(lambda z, y, grad: 2.0).call(*np.ones((3, 1))),
):
    ExecutionEngine._find_module_ptr = lambda *given: signal.raise_signal(signal.SIGINT) or find(*given)
    try:
        work()
    except KeyboardInterrupt:
        ExecutionEngine._find_module_ptr = find
        print(work(), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
FORBID_COMPILING = "from fastmlp.kernels.compiler import jit; jit._compile = None\n"


@pytest.fixture
def tree(tmp_path):
    """A copy of the package, laid out as it is installed."""
    ignored = shutil.ignore_patterns("__pycache__", "kernels")
    shutil.copytree(ROOT / "fastmlp", tmp_path / "tree/fastmlp", ignore=ignored)
    shutil.copytree(ROOT / "kernels", tmp_path / "tree/fastmlp/kernels", ignore=ignored)
    return tmp_path / "tree"


def test_an_edit_to_a_constant_of_a_callee_is_never_stale(tree, tmp_path):
    settings = {"root": tree, "NUMBA_CACHE_DIR": tmp_path / "cache", "PYTHONDONTWRITEBYTECODE": 1}
    assert python(PREDICT, **settings) == "-1.0"
    assert python(FORBID_COMPILING + PREDICT, **settings) == "-1.0"
    source = tree / "fastmlp/kernels/compiler/maths.py"
    source.write_text(source.read_text().replace("(expm1 + 2.0)", "(expm1 + 1.5)"))
    assert python(PREDICT, **settings) == "-2.0"


def test_two_versions_in_archives_have_different_keys(tree, tmp_path):
    digests = set()
    for version in "12":
        with (tree / "fastmlp/kernels/ops/dense.py").open("a") as source:
            source.write(f"# {version}\n")
        archive = shutil.make_archive(tmp_path / version, "zip", tree)
        code = "import fastmlp.kernels as kernels; assert '.zip' in kernels.__file__; print(kernels.DIGEST)"
        digests.add(python(code, root=tmp_path, PYTHONPATH=archive))
    assert len(digests - {"None"}) == 2


def test_an_upgrade_under_a_running_process_cannot_poison_the_cache(tree, tmp_path):
    upgrade = "import fastmlp; open('fastmlp/kernels/layout.py', 'a').write('# newer')\n"
    process = start_python(upgrade + SCAN, root=tree, NUMBA_CACHE_DIR=tmp_path / "cache")
    assert "restart Python" in process.communicate()[1]
    assert not (tmp_path / "cache").exists()


def test_four_processes_on_a_cold_cache_and_then_a_damaged_one(tmp_path):
    processes = [start_python(SCAN, NUMBA_CACHE_DIR=tmp_path) for _ in range(4)]
    assert [finish(process) for process in processes] == ["True False"] * 4
    (file,) = (tmp_path / "fastmlp").iterdir()
    whole = file.read_bytes()
    for damaged in whole[: len(whole) // 2], whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]:
        file.write_bytes(damaged)
        assert python(SCAN, NUMBA_CACHE_DIR=tmp_path) == "True False"
        assert file.read_bytes() != damaged
    assert python(FORBID_COMPILING + SCAN, NUMBA_CACHE_DIR=tmp_path) == "True False"


def test_ctrl_c_inside_the_compiler_waits_for_its_end():
    assert python(INTERRUPT).split() == ["True", "True", "2.0", "True"]


def test_nowhere_to_write(tree, tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder inside a file
    before = set(tree.rglob("*"))
    settings = {"NUMBA_CACHE_DIR": tmp_path / "file/cache", "PYTHONDONTWRITEBYTECODE": 1}
    assert python(SCAN, root=tree, **settings) == "True False"
    assert set(tree.rglob("*")) == before, "nothing may be written into the install"


def test_only_a_terminal_is_told_of_compiling(tmp_path):
    terminal = "import sys; sys.stderr.isatty = lambda: True\n"
    assert "compiling" in start_python(terminal + SCAN, NUMBA_CACHE_DIR=tmp_path / "a").communicate()[1]
    assert start_python(SCAN, NUMBA_CACHE_DIR=tmp_path / "b").communicate()[1] == ""


def test_a_new_architecture_compiles_nothing(monkeypatch):
    X, y = problem()
    model = MLP(6, [Dense(3)], dtype="float64")
    model.fit(X, y, 1)
    model.partial_fit(X[:1], y[:1])
    model.predict(X)
    for entry in settle, gather:  # these follow from the kind of data
        compiled(entry, "float64")
    monkeypatch.setattr(jit, "_compile", None)
    monkeypatch.setattr(jit, "entry", None)
    for seed in range(16):
        check_random_run(seed, "float64")


def test_import_is_light():
    loaded = set(python("import sys, fastmlp; print(*sys.modules)").split())
    assert "fastmlp.model" in loaded
    assert not loaded & {"numba", "llvmlite", "sklearn", "scipy", "pandas", "torch", "matplotlib", "dask"}


def test_the_bare_name_is_refused():
    assert "import this package as fastmlp.kernels" in start_python("import kernels").communicate()[1]
