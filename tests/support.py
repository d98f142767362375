"""What the core's tests share: twin models, the bounds on their difference, random cases and subprocesses."""

import itertools
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
from scipy import sparse

from fastmlp import MLP, SGD, Adam, Dense, Loss, reference
from fastmlp.model import learner_of

ROOT = Path(__file__).resolve().parents[1]
DTYPES = ("float32", "float64")
GENERIC_CPU = {"NUMBA_CPU_NAME": "generic", "FASTMLP_TILES": ""}
ACTIVATIONS = (None, "relu", "sigmoid", "tanh", "leaky_relu", "silu", "gelu")
SMOOTH = (None, "sigmoid", "tanh", "silu")
LOSSES = (
    Loss("cross_entropy"),
    Loss("cross_entropy", label_smoothing=0.2),
    Loss("binary_cross_entropy"),
    Loss("binary_cross_entropy", label_smoothing=0.2),
    Loss("squared_error"),
    Loss("huber", delta=0.4),
    Loss("poisson"),
    Loss("absolute_error"),
    Loss("quantile", quantile=0.8),
)
SMOOTH_LOSSES = LOSSES[:-2]
# Adam's eps is large because a gradient that is zero but for rounding would otherwise get a full step.
OPTIMIZERS = (
    SGD(0.02),
    SGD(0.02, weight_decay=0.3, norm_lr=0.05),
    SGD(0.005, 0.9, weight_decay=0.1),
    SGD(0.005, 0.8, nesterov=True, norm_lr=0.02),
    Adam(0.003, eps=1e-3),
    Adam(0.003, (0.7, 0.9), 1e-3, weight_decay=0.5, norm_lr=0.01),
)
KINDS = ("dense", "zeros", "background", "constants", "csr", "uint8", "uint8 shifted", "fortran")
INPUTS, WIDE_INPUTS = (1, 3, 16, 17, 64, 70, 130), (256, 257, 271, 300, 401)
BATCHES, WIDE_BATCHES = (1, 2, 3, 5, 7, 8, 16, 17, 33, 64, 130, 300, 600), (8, 16, 31, 63, 64, 65, 130, 700)
UNITS, WIDE_UNITS = (2, 7, 8, 9, 15, 16, 17, 32, 33, 48, 49, 65, 97, 130), (9, 48, 49, 80, 113, 128, 150)
# Seeds of wide random runs, by the path that their training takes in either float type.
WIDE_SEEDS = {
    "dense": (1,),
    "dense halves": (0, 8, 9, 13, 16),
    "background halves": (3, 6, 26, 54, 59),
    "background halves shards": (10,),
    "csr shards": (4,),
    "csr halves": (44, 68),
    "csr deferred": (60, 116),
    "csr halves deferred": (12, 36, 92),
}

# The largest difference from the float64 reference, as a share of the array's largest value (or of 0.1).
ONE_PASS = {"float32": 2e-5, "float64": 1e-9}
WHOLE_RUN = {"float32": 1e-4, "float64": 1e-9}


def assert_close(actual, expected, bound, name=""):
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        for key in expected:
            assert_close(actual[key], expected[key], bound, f"{name} {key}")
        return
    assert np.shape(actual) == np.shape(expected), name
    error = np.abs(np.subtract(actual, expected, dtype=float)).max() / max(np.abs(expected).max(), 0.1)
    assert error <= bound, f"{name} is off by {error:.2g}"


def assert_same(actual, expected):
    """Two dicts of arrays, bit for bit."""
    assert list(actual) == list(expected)
    for key in expected:
        np.testing.assert_array_equal(actual[key], expected[key], err_msg=key, strict=True)


def everything(model):
    """The weights, the optimizer's moments and the positions in the random streams."""
    header, arrays = learner_of(model).pack()
    return arrays | {name: np.array(header[name]) for name in ("steps", "passes")}


def unsettle(model):
    """Move biases, gamma, beta and the statistics off 0 and 1, where they would hide a mistake."""
    rng, state = np.random.default_rng(model.seed), model.state_dict()
    for name, array in state.items():
        if array.ndim == 1:
            low, high = (0.6, 1.4) if name.endswith(("gamma", "var")) else (-0.3, 0.3)
            state[name] = rng.uniform(low, high, len(array)).astype(np.float32)
    model.load_state_dict(state)
    return model


def twins(inputs, layers, dtype="float64", **settings):
    """The same network on the kernels, and on the reference in float64."""
    return (
        unsettle(MLP(inputs, layers, dtype=dtype, **settings)),
        unsettle(reference.MLP(inputs, layers, dtype="float64", **settings)),
    )


def features(rng, rows, columns, kind="dense"):
    """Values that float32 holds exactly, in a form that takes one of the input paths, and their `rescale`."""
    X = rng.normal(size=(rows, columns))
    if kind not in ("dense", "fortran"):
        X *= rng.random(X.shape) < 0.15
    if kind.startswith("uint8"):
        return np.minimum(abs(X) * 80, 255).astype(np.uint8), (0.0125, -0.25 * (kind != "uint8"))
    X += {"background": -0.4, "constants": rng.normal(size=columns) / 3}.get(kind, 0)
    return {"csr": sparse.csr_array, "fortran": np.asfortranarray}.get(kind, np.asarray)(X.astype("f4")), (
        1,
        0,
    )


def targets(rng, rows, model):
    outputs = model.layers[-1].units
    if model.loss.name == "cross_entropy":
        return rng.integers(outputs, size=rows, dtype=np.int32)
    y = rng.random((rows, outputs), np.float32)
    return np.floor(3 * y) if model.loss.name == "poisson" else y


def problem(rows=96, columns=6, classes=3, seed=0):
    """Rows whose class a linear model can tell."""
    X = np.random.default_rng(seed).normal(size=(rows, columns)).astype(np.float32)
    return X, X[:, :classes].argmax(axis=1)


def small(cls=MLP, **settings):
    """A network for `problem` with BatchNorm, dropout and Adam, so with every kind of state."""
    layers = [Dense(20, "relu", batch_norm=True, dropout=0.2), Dense(3)]
    return cls(6, layers, **{"optimizer": Adam(0.01)} | settings)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_run(seed, cls, dtype, *, smooth=False, wide=False, threads=1, place=lambda array: array):
    """Train a seeded random network for a few steps, and return all that it can compute.

    `smooth` avoids kinks, where float32 may rightly land on the other side, and ill-conditioned BatchNorm.
    `wide` has the inputs to be halved, the rows for a background to be found, and layers that repay masks.
    """
    rng = np.random.default_rng(seed)
    kind, inputs = KINDS[seed % len(KINDS)], pick(rng, WIDE_INPUTS if wide else INPUTS)
    batch_size = pick(rng, WIDE_BATCHES if wide else BATCHES)
    rows = max(batch_size * int(rng.integers(1, 5)) + pick(rng, (0, 0, 1, 9)), 9)
    rows += batch_size * (260 // batch_size) * (wide and rows < 260)
    batch_norm = rng.random() < 0.5 and batch_size > (15 if smooth else 4) and inputs > 3
    layers = [
        Dense(
            pick(rng, WIDE_UNITS if wide and depth else UNITS[: 14 if depth else 9]),
            pick(rng, SMOOTH if smooth else ACTIVATIONS[:6] + ("relu",) * 4 * wide),
            batch_norm=bool(batch_norm and rng.random() < 0.7),
            dropout=pick(rng, (0, 0.25, 0.75) if wide and depth else (0, 0, 0.25)),
        )
        for depth in range(rng.integers(4), -1, -1)
    ]
    X, rescale = features(rng, rows, inputs, kind)
    loss, optimizer = pick(rng, SMOOTH_LOSSES if smooth else LOSSES), pick(rng, OPTIMIZERS)
    model = unsettle(cls(inputs, layers, loss, optimizer, dtype, seed, threads, rescale))
    X, y, weights = place(X), place(targets(rng, rows, model)), pick(rng, (None, rng.random(rows) + 0.1))
    history = model.fit(
        X, y, 2, batch_size, sample_weight=weights, schedule="cosine", warmup=0.3, validation=(X, y)
    )
    model.partial_fit(X[-1:], y[-1:])
    gradients = model.gradients(X, y, weights, batch_statistics=bool(seed // len(KINDS) % 2))
    return {
        **model.state_dict(),
        **{name: np.array(history[name]) for name in ("loss", "val_loss")},
        **{f"gradient of {name}": array for name, array in gradients.items()},
        "link": learner_of(model).outputs(X, len(layers), loss.link),
        "one row": model.layer_output(X[-1:]),
        "hidden": model.layer_output(X, 0),
        "input gradient": model.input_gradients(X, y),
    }


def check_random_run(seed, dtype, wide=False, **settings):
    smooth = dtype == "float32"
    expected = random_run(seed, reference.MLP, "float64", smooth=smooth, wide=wide)
    actual = random_run(seed, MLP, dtype, smooth=smooth, wide=wide, **settings)
    assert_close(actual, expected, WHOLE_RUN[dtype], f"seed {seed}")


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def eager_threads(setattr):
    """Share the smallest job: a step on all the threads, a step on fewer, then a full turn on all."""
    from fastmlp.engine import pacing, serving, strategy, threads

    class Restless(threads.Governor):
        def __init__(self, most, *rest):
            super().__init__(most, *rest)
            self.turns = itertools.cycle([(most, 0), ((most + 1) // 2, 0), (most, 10**6)])

        def choose(self):
            return next(self.turns)

        def report(self, *figures):
            pass

    class Keen(pacing.Pacer):
        def begin(self):
            return threads.reserved(self.requested, 1), 0

    setattr(threads, "Governor", Restless)
    setattr(serving, "Pacer", Keen)
    setattr(serving, "SHARE_SECONDS", 1e-12)
    setattr(serving, "perf_counter", lambda: 0)  # every call is in a run
    setattr(serving, "COPIED_VALUES", 0)
    setattr(threads, "THREAD_SECONDS", 1e-12)
    setattr(strategy, "THREAD_STEP_SECONDS", 1e-12)


def start_python(code, *arguments, root=ROOT, **environment):
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", code, *map(str, arguments)],
        cwd=root,
        env=os.environ | {"PYTHONPATH": str(root)} | {key: str(value) for key, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    """The standard output of a process that must end with `status`."""
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, errors[-3000:]
    return output.strip()


def python(code, *arguments, **settings):
    return finish(start_python(code, *arguments, **settings))
