"""Run as a program: products of 8-bit integers against the reference, beside forbidden pages."""

import numpy as np

from fastmlp import MLP, Dense, reference
from fastmlp.learner import make_engine
from fastmlp.model import as_model, learner_of
from fastmlp.quantization import Quantization, QuantizedLearner
from fastmlp.quantization.report import DIVERGENCE
from fastmlp.quantization.rounding import Rounded, excess
from tests.support import pick


def twins(rounded, activation=None):
    """One int8 layer on the kernels, and on the reference."""
    inputs, units = rounded.weight.shape
    spec = learner_of(reference.MLP(inputs, [Dense(units, activation)], "squared_error")).spec
    report = Quantization(("int8",), DIVERGENCE, 0, 0, 1)
    arrays = {f"0.{name}": array for name, array in rounded._asdict().items()}
    backends = make_engine, reference.Reference
    return [as_model(QuantizedLearner(spec, report, arrays, backend), MLP) for backend in backends]


def check_random_layer(seed, place):
    rng = np.random.default_rng(seed)
    inputs, units = (
        pick(rng, (1, 3, 4, 17, 63, 64, 65, 128, 131, 300)),
        pick(rng, (1, 15, 16, 33, 48, 70, 130)),
    )
    rows = pick(rng, (1, 2, 3, 5, 6, 7, 8, 9, 14, 17, 50, 200))
    sizes, means = 10 ** rng.uniform(-6, 6, inputs), rng.choice([0, 20], inputs)
    sample, X = ((rng.standard_t(3, (count, inputs)) + means) * sizes for count in (40, rows))
    rounded = Rounded.of(rng.standard_t(3, (inputs, units)) / sizes[:, None], rng.normal(size=units), sample)
    fast, slow = twins(rounded, pick(rng, (None, "relu", "silu")))
    fast.threads, X = pick(rng, (1, 2, 3)), place(X.astype(np.float32))
    actual, expected = fast.layer_output(X), slow.layer_output(X)
    errors = abs(actual - expected).max(axis=1) / (abs(expected).max() + abs(rounded.bias).max())
    # A value that lies on a half may round either way.
    assert (errors > 2e-6).sum() <= 1 + rows // 50, f"seed {seed}"
    assert errors.max() < 5e-3, f"seed {seed}"


def check_extremes():
    """Each row points along one unit's weights, or against them, with both at their bounds."""
    rng, inputs = np.random.default_rng(0), 64 * 5
    shapes = rng.choice([-1, 1], (inputs, 64)) * (rng.random((inputs, 64)) < np.linspace(0.03, 1, 64))
    shapes[:, :3] = np.resize([[1, -1, 1], [1, -1, 1], [1, -1, 0], [1, -1, 0]], (inputs, 3))
    shapes[:, 3:5] = 0
    shapes[:2, 3:5] = [[1, 1], [1, -1]]
    weight = np.trunc(shapes / excess(shapes)).astype(np.int8)
    zeros, ones = np.zeros(inputs, np.float32), np.ones(inputs, np.float32)
    fast, slow = twins(Rounded(weight, zeros[:64], zeros, ones, ones[:64]))
    X = np.vstack([shapes.T, -shapes.T]).astype(np.float32)
    np.testing.assert_allclose(fast.layer_output(X), slow.layer_output(X), rtol=1e-6)


def main(runs):
    from tests import support
    from tests.kernels import guarded

    guard = guarded.install()
    support.eager_threads(setattr)
    check_extremes()
    for seed in range(runs):
        guard.at_end = seed % 3 > 0
        check_random_layer(seed, guard.place)
    assert guard.allocations > 10 * runs
