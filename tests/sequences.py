"""Seeded sequences of calls that mix every feature, on one thread, on several, and on the reference."""

import copy
import dataclasses
import pickle
import warnings

import numpy as np
import pytest
from scipy import sparse

import fastmlp.data.rows
from fastmlp import MLP, Categorical, Dense, DivergenceError, reference
from fastmlp.data import checks
from fastmlp.model import learner_of
from tests import modern, support
from tests.support import assert_close, assert_same, everything, pick

KINDS = ("dense", "embedded", "narrow", "background", "csr", "fortran")
INPUTS = {"narrow": (96, 130), "background": (70, 260), "csr": (300, 700), "fortran": (40, 100)}
BOUNDS = {"float32": 2e-3, "float64": 1e-7, "fast": 3e-2, "int8": 0.3}


def log_cosh(z, y, grad):
    total = 0.0
    for i in range(len(z)):
        total += np.log(np.cosh(z[i] - y[i]))
        grad[i] = np.tanh(z[i] - y[i])
    return total


def random_optimizer(rng):
    optimizer = pick(rng, (support.OPTIMIZERS[0], *support.OPTIMIZERS))
    return dataclasses.replace(optimizer, clip_norm=pick(rng, (None, None, None, 0.5)))


def random_loss(rng):
    return pick(rng, (log_cosh, *support.SMOOTH_LOSSES[:-1]))


def random_settings(rng, kind):
    inputs = pick(rng, INPUTS.get(kind, (5, 17, 33)))
    embeds = kind == "embedded" or (kind in ("narrow", "fortran") and rng.random() < 0.3)
    embeddings = modern.random_embeddings(rng, np.zeros((1, inputs)))[:5] if embeds else []
    widths = [inputs + sum(one.units - isinstance(one, Categorical) for one in embeddings)]
    choices = (96, 97, 130) if kind == "narrow" else (7, 17, 48, 65, 100)
    norms = ({}, {}, {"layer_norm": True}, {"batch_norm": rng.random() < 0.6})
    layers = []
    for _ in range(rng.integers(1, 5)):
        units = pick(rng, (*choices, *(width for width in widths * 2 if 7 <= width < 150)))
        reach = [back for back, width in enumerate(reversed(widths), 1) if width == units]
        options = {"dropout": pick(rng, (0, 0, 0.6)), "skip": pick(rng, (0, *reach)), **pick(rng, norms)}
        layers.append(Dense(units, pick(rng, ("gelu", *support.SMOOTH)), **options))
        widths.append(units)
    return {
        "inputs": inputs,
        "layers": layers + [Dense(pick(rng, (2, 3, 19)))] * (rng.random() < 0.7),
        "loss": random_loss(rng),
        "optimizer": random_optimizer(rng),
        "embeddings": embeddings,
        "standardize": rng.random() < (0.1 if kind in ("background", "csr") else 0.4),
        "precision": "fast" if kind == "narrow" else "full",
    }


def random_rows(rng, rows, model, kind):
    if kind == "csr":
        shape = rows, model.inputs
        return sparse.csr_array((rng.normal(size=shape) * (rng.random(shape) < 0.015)).astype("f4"))
    X = support.features(rng, rows, model.inputs, kind if kind in support.KINDS else "dense")[0]
    for one in model.embeddings:
        if isinstance(one, Categorical):
            X[:, one.column] = rng.integers(-1, one.levels + 1, rows)
    return X


def random_targets(rng, rows, model, soft):
    outputs = model.layers[-1].units
    if soft and model.loss.name == "cross_entropy":
        return rng.dirichlet(np.ones(outputs), rows).astype("f4")
    return support.targets(rng, rows, model)


def losses(figures):
    """Not the accuracy: rows of zeros give tied logits, between which rounding decides."""
    return {name: np.array(value) for name, value in figures.items() if "loss" in name}


class Calls:
    """Functions of a model on one draw of rows and settings. Each returns arrays, a new model or nothing."""

    def __init__(self, rng, model, kind, size, folder, place):
        rows, outputs = pick(rng, (3 * size, 2 * size + 9, 270 + size)), model.layers[-1].units
        self.size, self.folder, self.flag, self.share = size, folder, rng.random() < 0.3, pick(rng, (0.3, 1))
        self.X = place(random_rows(rng, rows, model, kind))
        self.y = place(random_targets(rng, rows, model, soft=rng.random() < 0.3))
        by_output = rng.integers(1, 4, (rows, outputs)) * (np.arange(outputs) != 1)
        self.weights = pick(rng, (None, None, None, rng.random(rows) + 0.1, by_output))
        count = min(rows // size, pick(rng, (2, 5, 35 if kind == "csr" else 3)))  # 35 outlast a backlog
        self.parts = [slice(i * size, (i + 1) * size) for i in range(count)]
        self.validation = 0.9 if rows > 20 * size else pick(rng, (None, 0.3, (self.X, self.y)))
        self.optimizer, self.loss = random_optimizer(rng), random_loss(rng)

    def _train(self, model, part):
        weights = None if self.weights is None else self.weights[part]
        return model.partial_fit(self.X[part], self.y[part], self.size, sample_weight=weights)["loss"]

    def fit(self, model):
        options = {"validation": self.validation, "sample_weight": self.weights}
        return losses(model.fit(self.X, self.y, 3 if self.size > 99 else 1, self.size, **options))

    def one_pass(self, model):
        return {"loss": self._train(model, slice(3 * self.size + 9))}

    def batch_by_batch(self, model):
        return {"loss": [self._train(model, part) for part in self.parts]}

    def steps(self, model):
        def gradient(outputs):
            centre = model.layer_output(self.X[:1]).mean() if self.flag else 0
            return np.tanh(outputs - centre) / outputs.size

        return {"outputs": [model.step(self.X[part], gradient) for part in self.parts]}

    def use(self, model):
        outputs = {"all": model.layer_output(self.X), "few": model.layer_output(self.X[: self.size], 0)}
        return outputs | losses(model.evaluate(self.X, self.y, self.weights))

    def differentiate(self, model):
        slopes = {"jacobian": model.jacobian(self.X[:3]), "input": model.input_gradients(self.X, self.y)}
        return slopes | model.gradients(self.X, self.y, self.weights, batch_statistics=self.flag)

    def blend(self, model):
        other = copy.deepcopy(model)
        self._train(other, self.parts[0])
        model.blend(other, self.share)

    def diverge(self, model):
        kept = model.optimizer
        model.optimizer = dataclasses.replace(kept, lr=1e200, weight_decay=1e200)
        with pytest.raises(DivergenceError):
            model.fit(self.X, self.y, 1, 300) if self.flag else model.partial_fit(self.X[:20], self.y[:20])
        model.optimizer = kept

    def fail_in_a_step(self, model):
        with pytest.raises(ValueError, match="the gradient has NaN"):
            model.step(self.X[: self.size], lambda outputs: outputs * np.nan)

    def quantize(self, model):
        with warnings.catch_warnings(action="ignore"):  # that no layer could be narrowed
            small = pickle.loads(pickle.dumps(model.quantize(self.X)))
        return {"int8": small.layer_output(self.X), "few": small.layer_output(self.X[: self.size])}

    def assign_optimizer(self, model):
        model.optimizer = self.optimizer

    def assign_loss(self, model):
        model.loss = self.loss

    def assign_precision(self, model):
        model.precision = "full" if self.flag else "fast"

    def duplicate(self, model):
        if self.share < 1:
            return copy.deepcopy(model)
        model.save(self.folder / "model")
        twin = pickle.loads(pickle.dumps(model)) if self.flag else type(model).load(self.folder / "model")
        twin.threads, twin.loss = model.threads, log_cosh if model.loss.name == "function" else model.loss
        return twin


NAMES = [name for name in vars(Calls) if name[0] != "_"] + ["fit", "batch_by_batch"]


def outcome(call, model):
    try:
        return call(model)
    except (TypeError, ValueError) as error:
        return error


def hasten(setattr):
    """Small jobs take the ways of large ones: shared among threads, and gathered in pieces."""
    support.eager_threads(setattr)
    setattr(checks, "PIECE_VALUES", 500)
    setattr(fastmlp.data.rows, "PIECE_VALUES", 2**14)


def check_sequence(seed, dtype, threads, folder, place=lambda array: array):
    """Returns how many calls were answered. Reading a state settles it, so most calls go without."""
    rng, kind, answered = np.random.default_rng(seed), KINDS[seed % len(KINDS)], 0
    settings, kinds = random_settings(rng, kind), [(MLP, 1), (MLP, threads), (reference.MLP, 1)]
    models = [modern.unsettle(cls(**settings, dtype=dtype, threads=count)) for cls, count in kinds]
    least = 16 if any(layer.batch_norm for layer in settings["layers"]) else 1
    sizes = [max(pick(rng, choices), least) for choices in ((1, 1, 2, 9, 17), (8, 33, 64, 130, 600))]
    for _ in range(6):
        bound = BOUNDS[dtype]
        for name in rng.choice(NAMES, 3):
            rows = kind if rng.random() < 0.85 else pick(rng, ("dense", "csr", "background"))
            call = getattr(Calls(rng, models[0], rows, pick(rng, sizes), folder, place), name)
            if (models[0].precision, dtype) == ("fast", "float32"):
                bound = BOUNDS["fast"]
            alone, shared, expected = results = [outcome(call, model) for model in models]
            label = f"seed {seed}, {name}:"
            if any(isinstance(result, Exception) for result in results):
                assert type(alone) is type(shared) is type(expected), f"{label} {results}"
                continue
            answered += 1
            if isinstance(expected, reference.MLP):
                models = results
            elif expected is not None:
                assert_same(shared, alone)
                assert_close(alone, expected, BOUNDS["int8"] if "int8" in alone else bound, label)
        alone, shared, expected = map(everything, models)
        assert_same(shared, alone)
        assert_close(alone, expected, bound, f"after {label}")
        learner_of(models[2]).adopt(*learner_of(models[0]).pack())  # so that rounding cannot build up
    return answered
