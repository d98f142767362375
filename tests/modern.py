"""Networks with LayerNorm, GELU, skips, embeddings and learned scaling, for the tests that share them."""

import dataclasses

import numpy as np

from fastmlp import MLP, Categorical, Dense, Periodic, PiecewiseLinear, reference
from tests import support
from tests.support import pick


def unsettle(model):
    """Move all that starts at 0 or 1, but leave the scaling to be learned."""
    scaling = {name: a for name, a in model.state_dict().items() if name.startswith(("input.", "target."))}
    model.load_state_dict(support.unsettle(model).state_dict() | scaling)
    return model


def modern_network(cls, dtype, rows=40, **settings):
    """A regressor with every kind of layer and embedding, which has learned its scaling; and its data."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 5)) * [1, 30, 1, 0.01, 1] + [0, 1000, 0, 1, 0]
    X[:, 2] = rng.choice([0, 1, 2, 3, 3, -1, 4, 1.5], rows)
    y = rng.normal(size=(rows, 2)) * [1, 50] + [0, 200]
    embeddings = [
        Periodic(1, 3, frequencies=19, scale=0.5),
        Categorical(2, 4, 2),
        PiecewiseLinear(0, (-1, 0, 0.5), 2),
    ]
    layers = [
        Dense(11, "gelu", layer_norm=True, skip=1),
        Dense(20, "leaky_relu", negative_slope=0.3, batch_norm=True),
        Dense(11, "relu", skip=2),
        Dense(11, "tanh", layer_norm=True, skip=3),
        Dense(2),
    ]
    model = cls(5, layers, "huber", dtype=dtype, embeddings=embeddings, standardize=True, **settings)
    X, y = X.astype(np.float32).astype(dtype), y.astype(np.float32).astype(dtype)
    unsettle(model).partial_fit(X, y, batch_size=rows)
    return model, X, y


def random_embeddings(rng, X):
    """Some of the columns get one, and those with a table get codes."""
    embeddings = []
    for column in rng.permutation(X.shape[1])[: pick(rng, (0, 0, 1, 4, 99))].tolist():
        units, count = pick(rng, (1, 3, 8, 17)), pick(rng, (1, 2, 7, 8, 16, 17, 40))
        edges = (np.arange(count + 1) + rng.random(count + 1) / 2) * (4 / count) - 2
        kinds = [
            Categorical(column, count, units),
            PiecewiseLinear(column, edges.astype(np.float32), units),
            Periodic(column, units, frequencies=count, scale=0.3),
        ]
        embeddings.append(pick(rng, kinds))
        if embeddings[-1] is kinds[0]:
            X[:, column] = rng.choice([*range(-1, count + 1), 0.5], len(X))
    return embeddings


def _random_layers(rng, inputs, smooth, batch_norm):
    """Widths repeat, so that skips nest, overlap, share a source and start at the input."""
    widths, layers = [inputs], []
    for _ in range(rng.integers(1, 6)):
        units = max(pick(rng, (*widths, *widths, pick(rng, support.UNITS[1:]))), 7)
        reach = [back for back, width in enumerate(reversed(widths), 1) if width == units]
        activation = pick(rng, ("gelu", *(support.SMOOTH if smooth else support.ACTIVATIONS)))
        norm = pick(rng, ({}, {"layer_norm": True}, {"layer_norm": True}, {"batch_norm": batch_norm}))
        slope = {"negative_slope": pick(rng, (0.2, -1.5))} if activation == "leaky_relu" else {}
        dropout, skip = pick(rng, (0, 0, 0.25)), pick(rng, (0, *reach, *reach))
        layers.append(Dense(units, activation, dropout=dropout, skip=skip, **norm, **slope))
        widths.append(units)
    return layers


def random_run(seed, cls, dtype, *, smooth=False, threads=1, place=lambda array: array):
    """Like `support.random_run`, with these layers."""
    rng = np.random.default_rng(seed)
    batch_size, kind = pick(rng, support.BATCHES), pick(rng, ("dense", "dense", "background", "csr"))
    rows = max(batch_size * int(rng.integers(1, 4)) + pick(rng, (0, 0, 1, 9)), 9)
    X, _ = support.features(rng, rows, pick(rng, (1, 3, 16, 17, 33) if kind == "dense" else (70, 260)), kind)
    embeddings = random_embeddings(rng, X) if kind == "dense" else []
    features = X.shape[1] + sum(one.units - isinstance(one, Categorical) for one in embeddings)
    layers = _random_layers(rng, features, smooth, batch_norm=batch_size > 15 and features > 3)
    loss, optimizer = pick(rng, support.SMOOTH_LOSSES[:-1]), pick(rng, support.OPTIMIZERS[2:])
    optimizer = dataclasses.replace(optimizer, clip_norm=0.5 if seed % 4 == 0 else None)
    settings = {"embeddings": embeddings, "standardize": rng.random() < 0.4}
    model = unsettle(cls(X.shape[1], layers, loss, optimizer, dtype, seed, threads, **settings))
    X, y = place(X), place(support.targets(rng, rows, model))
    history = model.fit(X, y, 1 + (batch_size > 8), batch_size, validation=(X, y))
    model.partial_fit(X[-1:], y[-1:])
    stepped = model.step(X[:17], lambda outputs: np.sin(outputs) / outputs.size)
    return {
        **model.state_dict(),
        "outputs of a step": stepped,
        **{name: np.array(history[name]) for name in ("loss", "val_loss")},
        **{f"gradient of {name}": array for name, array in model.gradients(X, y).items()},
        "output": model.layer_output(X),
        "one row": model.layer_output(X[-1:]),
        "hidden": model.layer_output(X, 0),
        "input gradient": model.input_gradients(X, y),
        "jacobian": model.jacobian(X[:3]),
    }


def check_random_run(seed, dtype, **settings):
    smooth = dtype == "float32"
    expected = random_run(seed, reference.MLP, "float64", smooth=smooth)
    actual = random_run(seed, MLP, dtype, smooth=smooth, **settings)
    support.assert_close(actual, expected, support.WHOLE_RUN[dtype], f"seed {seed}")
