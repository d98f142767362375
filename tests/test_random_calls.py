"""The public API under random shapes, types, layouts and orders of calls, good and bad."""

import copy
import pickle

import numpy as np
import pytest
from scipy import sparse

from fastmlp import MLP, Dense, reference
from fastmlp.model import learner_of
from tests import sequences, support
from tests.sequences import losses
from tests.support import assert_close, assert_same, everything, pick

FORMS = (
    np.asarray,
    np.asfortranarray,
    np.ndarray.tolist,
    sparse.csr_array,
    sparse.coo_matrix,
    lambda X: X.astype(">f8"),
    lambda X: X.astype(np.float16),
    lambda X: (X > 0).astype(np.uint8),
    lambda X: X.astype(np.int32),
    lambda X: X > 0,
    lambda X: X[::-1],
    lambda X: np.hstack([X, X])[:, : X.shape[1]],
    lambda X: np.hstack([X, X])[:, ::2],
    lambda X: np.broadcast_to(X[:, :1], X.shape),
    lambda X: X[:, :, None],
)
FAULTS = (
    lambda a: a[:-1],
    lambda a: a[:0],
    lambda a: a[..., 1:],
    lambda a: a[None],
    lambda a: a.T,
    lambda a: a - 3,
    lambda a: np.where(a == a.max(), np.nan, a),
    lambda a: a.astype(str),
    lambda a: None,
    lambda a: 3,
)


def random_call(rng, model, folder):
    """A function of a model that returns a result, or another model to go on with."""
    rows, depth = pick(rng, (1, 2, 9, 17, 40, 65, 270)), len(model.layers)
    X = support.features(rng, rows, model.inputs, pick(rng, support.KINDS[:4]))[0]
    y, weights = support.targets(rng, rows, model), pick(rng, (None, rng.integers(4, size=rows)))
    X = pick(rng, FAULTS if rng.random() < 0.1 else FORMS)(X)
    if rng.random() < 0.1:
        y = pick(rng, FAULTS)(y)
    batch_size = pick(rng, (0, 1, 16, 16, 33, 300))
    layer, optimizer = int(rng.integers(-depth, depth + 1)), pick(rng, support.OPTIMIZERS)
    options = {"shuffle": bool(rng.integers(2)), "sample_weight": weights}
    validation, schedule = pick(rng, (None, 0.3, (X, y))), pick(rng, ("constant", "cosine"))

    def reload(model):
        model.save(folder / "model")
        return type(model).load(folder / "model")

    return pick(
        rng,
        (
            lambda m: losses(m.fit(X, y, 2, batch_size, validation=validation, schedule=schedule, **options)),
            lambda m: losses(m.partial_fit(X, y, batch_size, **options)),
            lambda m: losses(m.partial_fit(X, y, **options)),
            lambda m: losses(m.evaluate(X, y, weights)),
            lambda m: m.predict_proba(X),
            lambda m: m.predict(X).shape if m.loss.classifies else m.predict(X),
            lambda m: m.layer_output(X, layer),
            lambda m: m.gradients(X, y, weights, batch_statistics=options["shuffle"]),
            lambda m: m.input_gradients(X, y),
            lambda m: m.input_gradients(X, output=layer),
            lambda m: m.load_state_dict({name: a * 0.9 for name, a in m.state_dict().items()}),
            lambda m: setattr(m, "optimizer", optimizer),
            lambda m: setattr(m, "threads", batch_size % 5),
            lambda m: pickle.loads(pickle.dumps(m)),
            copy.deepcopy,
            reload,
        ),
    )


@pytest.mark.parametrize("seed", range(100))
def test_each_call_equals_the_reference_or_raises(seed, tmp_path):
    rng, dtype = np.random.default_rng(seed), support.DTYPES[seed % 4 > 0]
    layers = [
        Dense(
            int(rng.integers(2, 70)),
            pick(rng, support.SMOOTH),
            batch_norm=bool(rng.random() < 0.3),
            dropout=pick(rng, (0, 0.2)),
        )
        for _ in range(rng.integers(1, 4))
    ]
    settings = {"loss": pick(rng, support.SMOOTH_LOSSES), "rescale": pick(rng, ((1, 0), (1, 0), (0.5, 0.1)))}
    models = [
        *support.twins(pick(rng, (1, 5, 64, 90)), layers, dtype, optimizer=support.OPTIMIZERS[4], **settings)
    ]
    bound, answered = 1e-7 if dtype == "float64" else 2e-3, 0
    for step in range(30):
        call, before = random_call(rng, models[0], tmp_path), everything(models[0])
        try:
            expected = call(models[1])
        except (TypeError, ValueError) as error:
            with pytest.raises(type(error)):
                call(models[0])
            if not isinstance(error, FloatingPointError):
                assert_same(everything(models[0]), before)
            continue
        actual, answered = call(models[0]), answered + 1
        if isinstance(expected, reference.MLP):
            assert type(actual) is MLP
            models = [actual, expected]
        elif expected is not None:
            assert_close(actual, expected, bound, f"call {step}")
        assert_close(*map(everything, models), bound, f"after call {step}")
        # Start each call from one state, so that rounding cannot build up.
        learner_of(models[1]).adopt(*learner_of(models[0]).pack())
    assert answered > 10


@pytest.mark.parametrize("seed", range(12))
def test_the_features_work_together(seed, tmp_path, monkeypatch):
    sequences.hasten(monkeypatch.setattr)
    dtype, threads = "float64" if seed < 6 else "float32", 16 if seed == 1 else 2 + seed % 2
    assert sequences.check_sequence(seed, dtype, threads, tmp_path) > 9
