"""`precision="fast"`: the narrow products against their twin, and when they are used."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastmlp import MLP, SGD, Adam, Dense, DivergenceError, reference
from fastmlp.data.rows import Data
from fastmlp.kernels.compiler.target import NARROW_PAYS
from fastmlp.model import learner_of
from fastmlp.precision import narrow_layers
from tests import support
from tests.support import assert_close, assert_same

narrows = pytest.mark.skipif(not NARROW_PAYS, reason="this CPU stays in float32")
WIDTHS = st.sampled_from([96, 97, 111, 112, 129, 160, 511, 513, 545, 1030])


def change(cls, widths, X, y, precision="fast", batch_norm=False, **settings):
    """What one step does to the weights."""
    layers = [Dense(units, "tanh", batch_norm=batch_norm) for units in widths[1:-1]] + [Dense(widths[-1])]
    model = cls(widths[0], layers, "squared_error", precision=precision, **{"optimizer": SGD(1)} | settings)
    before = model.state_dict()
    model.partial_fit(X, y, len(X), shuffle=False)
    return {name: after - before[name] for name, after in model.state_dict().items() if "weight" in name}


def distance(left, right):
    return max(np.linalg.norm(left[name] - right[name]) / np.linalg.norm(right[name]) for name in left)


@narrows
@settings(max_examples=25)
@given(
    widths=st.tuples(WIDTHS, WIDTHS, WIDTHS),
    rows=st.sampled_from([32, 33, 47, 101, 256, 383, 385, 641]),
    momentum=st.sampled_from([0, 0.9]),
)
def test_a_step_follows_the_twin_more_closely_than_float32(widths, rows, momentum):
    rng = np.random.default_rng(rows)
    X, y = (rng.standard_normal((rows, width), np.float32) for width in (widths[0], widths[-1]))
    options = {"batch_norm": rows > 101, "optimizer": SGD(1, momentum)}
    fast, twin = (change(cls, widths, X, y, **options) for cls in (MLP, reference.MLP))
    error = distance(fast, change(reference.MLP, widths, X, y, "full", **options))
    assert distance(fast, twin) < error / 3
    assert error < 3e-3


@narrows
@pytest.mark.parametrize("size", [1e-12, 1, 1e9])
def test_the_largest_sums_do_not_overflow(size):
    """Every operand is at the end of its range, and of one sign."""
    X = np.full((383, 1100), size, np.float32) * np.float32([[1], [-1], [0.5]] * 128)[:383]
    losses = []
    for precision in "full", "fast":
        model = MLP(1100, [Dense(96)], "squared_error", SGD(0), precision=precision)
        model.load_state_dict({"0.weight": np.full((1100, 96), 1 / size), "0.bias": np.zeros(96)})
        losses.append(model.partial_fit(X, np.zeros((383, 96)), 383)["loss"])
    assert narrow_layers(learner_of(model).spec, Data(X), 383) == {0}
    assert_close(*losses, 1e-4)


@pytest.mark.parametrize(("batch_size", "batch_norm"), [(50, False), (700, True), (1400, False)])
def test_any_number_of_threads_gives_the_same_bits(monkeypatch, batch_size, batch_norm):
    support.eager_threads(monkeypatch.setattr)
    (X, y), states = support.problem(1420, 130), []
    layers = [Dense(150, "relu", batch_norm=batch_norm), Dense(97, "silu", dropout=0.1), Dense(3)]
    for threads in 1, 2, 5:
        model = MLP(130, layers, threads=threads, precision="fast")
        model.fit(X, y, 1, batch_size)
        states.append(model.state_dict())
        assert_same(states[-1], states[0])


def test_a_divergence_is_not_rounded_out_of_sight():
    model = MLP(100, [Dense(100), Dense(100)], "squared_error", SGD(1e6), precision="fast")
    X = support.problem(640, 100)[0]
    with pytest.raises(DivergenceError):
        model.fit(X, X, 1, 32)


@pytest.mark.parametrize(
    ("alter", "expected"),
    [
        (lambda X: X, {0, 1}),
        (lambda X: X * (X > 1), {1}),
        (lambda X: X * np.geomspace(1, 1000, 100), set()),
        (lambda X: X + np.eye(100)[0] * 2000, set()),
    ],
    ids=["dense", "sparse", "mixed sizes", "a year"],
)
def test_which_layers_are_narrowed(alter, expected):
    model = MLP(100, [Dense(128), Dense(128), Dense(3)], optimizer=Adam(), precision="fast")
    data, spec = Data(alter(support.problem(500, 100)[0])), learner_of(model).spec
    assert narrow_layers(spec, data, 64) == expected
    assert narrow_layers(spec, data, 31) == set()
