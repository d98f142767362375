"""Run as a program: check the kernels against the reference with every buffer beside a forbidden page."""

import ctypes
import itertools
import mmap
import sys
import weakref
from pathlib import Path

import numpy as np
from scipy import sparse

from fastmlp import MLP, SGD, Dense, Distortion, reference
from fastmlp.data import checks
from fastmlp.engine import buffers
from fastmlp.model import learner_of
from tests import modern, support

LIBC = ctypes.CDLL(None)


class GuardedNumPy:
    """NumPy, but for the functions through which the engine gets arrays that the kernels touch."""

    at_end = True  # whether an array ends at a forbidden page, or starts after one
    allocations = 0

    def __init__(self):
        self.made = weakref.WeakValueDictionary()

    def __getattr__(self, name):
        return getattr(np, name)

    def empty(self, shape, dtype):
        self.allocations += 1
        page, size = mmap.PAGESIZE, int(np.prod(shape)) * np.dtype(dtype).itemsize
        room = -(-size // page) * page
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page, mmap.MAP_PRIVATE), np.uint8)
        for start in 0, page + room:
            assert LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
        start = page + (room - size) * self.at_end
        self.made[memory.ctypes.data + start, size] = memory
        return memory[start : start + size].view(dtype).reshape(shape)

    def ascontiguousarray(self, array, dtype=None):
        as_asked = array.flags.c_contiguous and array.dtype == (dtype or array.dtype)
        if as_asked and (array.ctypes.data, array.nbytes) in self.made:
            return array  # as NumPy would: the engine may write to it later
        copy = self.empty(array.shape, dtype or array.dtype)
        copy[...] = array
        return copy

    def place(self, array):
        """The caller's array. The parts of a sparse matrix are guarded when the checks convert them."""
        movable = isinstance(array, np.ndarray) and array.flags.c_contiguous
        return self.ascontiguousarray(array) if movable else array


def install():
    guard, allocate, row_weights = GuardedNumPy(), buffers.allocate, checks.row_weights
    for name, module in list(sys.modules.items()):
        if name.startswith("fastmlp.engine") or module is checks:
            if getattr(module, "allocate", None) is allocate:
                module.allocate = guard.empty
            if hasattr(module, "np"):
                module.np = guard
    checks.row_weights = lambda *arguments: guard.place(row_weights(*arguments))
    return guard


def check_paths(guard, dtype):
    """What random runs seldom reach: every width of the sparse tiles, live weights, and warps."""
    rng = np.random.default_rng(0)
    for i, units in enumerate(range(9, 290, 14)):
        X, rescale = support.features(rng, 270 + i, 72, support.KINDS[1 + i % 6])
        layers = [Dense(units, "tanh", batch_norm=i % 4 == 0), Dense(3)]
        settings = {"optimizer": support.OPTIMIZERS[i % 5], "rescale": rescale}
        fast, slow = support.twins(72, layers, dtype, **settings)
        X, y, results = guard.place(X), guard.place(support.targets(rng, 270 + i, fast)), []
        if i % 3 == 0:
            learner_of(fast).backend.live_state()
        for model in fast, slow:
            model.fit(X, y, 1, (47, 64, 300, 4, 130, 300)[i % 6])
            model.fit(X[-20:], y[-20:], 1, distort=Distortion((8, 9) if i % 2 else (4, 18)))
            results.append(model.state_dict() | {"all": model.predict_proba(X), "one": model.predict(X[-1:])})
        support.assert_close(*results, support.WHOLE_RUN[dtype], f"{units} units:")


def check_objectives(guard, dtype):
    """Soft targets, masks, clipping, and lone steps on dense and sparse rows."""
    rng = np.random.default_rng(0)
    for i, (rows, inputs, outputs) in enumerate([(1, 5, 2), (7, 900, 17), (33, 900, 9), (270, 40, 16)] * 2):
        X = rng.normal(size=(rows, inputs)) * (rng.random((rows, inputs)) < 0.01 + 5 / inputs)
        X = sparse.csr_array(X.astype(dtype)) if inputs == 900 else guard.place(X.astype(dtype))
        y, weights = (
            guard.place(rng.dirichlet(np.ones(outputs), rows).astype(dtype)),
            rng.random((rows, outputs)),
        )
        loss, weights = ("cross_entropy", None) if i < 4 else ("squared_error", weights)
        optimizer = SGD(0.1, 0.9 * (i < 6), clip_norm=0.1 if i % 4 > 1 else None)
        models = support.twins(
            inputs, [Dense(19, "tanh"), Dense(outputs)], dtype, loss=loss, optimizer=optimizer
        )
        for model in models:
            model.fit(X, y, 1, rows, sample_weight=weights)
            for _ in range(3):
                model.partial_fit(X, y, rows, sample_weight=weights)
            model.step(X, lambda z: z / len(z))
        support.assert_close(*(model.state_dict() for model in models), support.WHOLE_RUN[dtype])


def check_narrow(guard):
    for inputs, units, rows in (96, 97, 33), (545, 113, 383), (130, 520, 641):
        X, y = map(guard.place, support.problem(rows, inputs))
        layers = [Dense(units, "tanh", batch_norm=True), Dense(96, "tanh"), Dense(3)]
        models = support.twins(inputs, layers, "float32", optimizer=support.OPTIMIZERS[2], precision="fast")
        for model in models:
            model.partial_fit(X, y, rows)
        support.assert_close(*(model.state_dict() for model in models), 1e-3)


def main(dtype, runs):
    guard = install()
    for guard.at_end in True, False:
        check_paths(guard, dtype)
        check_objectives(guard, dtype)
        if dtype == "float32":
            check_narrow(guard)
    support.eager_threads(setattr)
    for seed, guard.at_end in zip(range(runs), itertools.cycle((True, True, False))):
        support.check_random_run(seed, dtype, threads=3 if seed % 7 == 0 else 1, place=guard.place)
    counts, ends = itertools.cycle((2, 3, 5, 2, 3, 16, 2, 3)), itertools.cycle((True, True, False))
    for seed in itertools.chain(*support.WIDE_SEEDS.values()):
        guard.at_end = next(ends)
        support.check_random_run(seed, dtype, wide=True, threads=next(counts), place=guard.place)
    for seed, guard.at_end in zip(range(runs // 2), itertools.cycle((True, True, False))):
        modern.check_random_run(seed, dtype, threads=3 if seed % 7 == 0 else 1, place=guard.place)
    assert guard.allocations > 50 * runs


def check_sequences(folder, seeds):
    from tests import sequences  # needs pytest, which the emulated Python has not got

    guard = install()
    sequences.hasten(setattr)
    for seed, guard.at_end in zip(seeds, itertools.cycle((True, True, False, True, True))):
        sequences.check_sequence(seed, "float32", 2 + seed % 2, Path(folder), guard.place)
    assert guard.allocations > 500 * len(seeds)


def overrun():
    """Tell the kernels of one row more than there is."""
    X = install().place(np.ones((4, 5), np.float32))
    assert reference.MLP(5, [Dense(2)]).predict(X).shape == (4,)
    MLP(5, [Dense(2)]).predict(np.lib.stride_tricks.as_strided(X, (5, 5)))
