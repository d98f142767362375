"""The ways in which `fastmlp train` can train on images."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..data.rows import Array
from ..datasets import Dataset
from ..model import MLP
from ..spec.layers import Dense, Normal, Uniform
from ..spec.losses import Loss
from ..spec.optimizers import SGD, Adam, Optimizer
from ..training.passes import INITIALISE, stream


def edge_filters(shape: tuple[int, int], count: int, rng: np.random.Generator) -> Array:
    """pixels x count: random Gabor filters of length 1, each a few stripes in a small patch of the image."""
    rows, columns = np.indices(shape).reshape(2, -1, 1)
    y = (rows + 0.5) / shape[0] - rng.uniform(0.16, 0.84, count)
    x = (columns + 0.5) / shape[1] - rng.uniform(0.2, 0.8, count)
    (angle, phase), period = rng.uniform(0, 2 * np.pi, (2, count)), rng.uniform(0.21, 0.43, count)
    stripes = np.cos(2 * np.pi * (y * np.sin(angle) + x * np.cos(angle)) / period + phase)
    filters = stripes * np.exp(-(y**2 + x**2) / (2 * 0.09**2))
    return np.asarray(filters / np.linalg.norm(filters, axis=0))


@dataclass(frozen=True)
class Recipe:
    widths: tuple[int, ...]  # of the hidden layers
    optimizer: Optimizer
    epochs: int
    batch_size: int
    activation: str | None = "relu"
    batch_norm: bool = True
    output: str | None = None  # the last layer's activation; "hidden" makes it like the hidden layers
    init: str = "auto"  # or "uniform", U(-1, 1); or "normal", with variances 1 / units and 0.01 for biases
    edges: float = 0.0  # start the first hidden layer as `edge_filters` of this length
    loss: Loss = field(default_factory=lambda: Loss("cross_entropy"))
    schedule: str = "constant"
    warmup: float = 0.0
    precision: str = "full"
    pixel_mean: float = 0.0  # of pixels from 0 to 1
    pixel_std: float = 1.0
    distortion: Mapping[str, float] | None = None  # the settings of a `Distortion`
    train_share: float | None = None  # pool all images, and train on a random share of them
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # what differs for a data set

    def _dense(self, units: int, activation: str | None, **settings: Any) -> Dense:
        inits = {"uniform": Uniform(1.0), "normal": Normal(units**-0.5, 0.1)}
        return Dense(units, activation, init=inits.get(self.init, self.init), **settings)  # type: ignore[arg-type]

    def build(self, shape: tuple[int, int], classes: int, max_pixel: int, **options: Any) -> MLP:
        """An untrained model of raw pixels."""
        layers = [self._dense(units, self.activation, batch_norm=self.batch_norm) for units in self.widths]
        alike = self.output == "hidden"
        layers.append(self._dense(classes, self.activation if alike else self.output, batch_norm=alike))
        rescale = (1 / max_pixel / self.pixel_std, 0 - self.pixel_mean / self.pixel_std)
        model = MLP(
            math.prod(shape),
            layers,
            self.loss,
            self.optimizer,
            rescale=rescale,
            precision=self.precision,
            **options,
        )
        state = model.state_dict()
        if self.edges and self.widths:
            rng = stream(model.seed, INITIALISE, 1)
            state["0.weight"] = self.edges * edge_filters(shape, self.widths[0], rng)
        if alike and self.activation == "relu":
            # From beta = 0, about every other seed drives one class's output below zero for good.
            state[f"{len(self.widths)}.beta"] += 1
        model.load_state_dict(state)
        return model

    def with_rate(self, lr: float) -> "Recipe":
        """Gamma and beta keep their rate's ratio to that of the weights."""
        old = self.optimizer
        return replace(self, optimizer=replace(old, lr=lr, norm_lr=old.norm_lr and old.norm_lr * lr / old.lr))


RECIPES = {
    "default": Recipe(
        widths=(200, 200),
        optimizer=Adam(8e-3, weight_decay=0.05),
        epochs=5,
        batch_size=128,
        loss=Loss("cross_entropy", label_smoothing=0.05),
        schedule="linear",
        warmup=0.05,
        variants={"digits": {"epochs": 20, "batch_size": 64}},
    ),
    "batchnorm": Recipe(
        widths=(200, 200),
        optimizer=SGD(0.01, norm_lr=0.16),
        epochs=5,
        batch_size=32,
        output="hidden",
        init="uniform",
        pixel_mean=0.1307,
        pixel_std=0.3081,
    ),
    "per-sample": Recipe(
        widths=(128,),
        optimizer=SGD(0.01),
        epochs=150,
        batch_size=1,
        batch_norm=False,
        output="sigmoid",
        init="normal",
        loss=Loss("squared_error"),
        train_share=0.2,
    ),
    "best": Recipe(
        widths=(512, 256, 128),
        optimizer=Adam(5e-3, weight_decay=0.05),
        epochs=26,
        batch_size=256,
        activation="silu",
        edges=8.0,
        loss=Loss("cross_entropy", label_smoothing=0.05),
        schedule="linear",
        warmup=0.1,
        precision="fast",
        distortion={"rotation": 10, "zoom": 0.1, "shear": 0.1, "shift": 1.5, "elastic": 1.5},
        variants={
            "fashion-mnist": {
                "widths": (512, 256),
                "optimizer": Adam(4e-3, weight_decay=0.1),
                "epochs": 24,
                "activation": "relu",
                "loss": Loss("cross_entropy", label_smoothing=0.1),
                "distortion": {"rotation": 2, "zoom": 0.03, "shear": 0.02, "shift": 0.6, "elastic": 0.4},
            },
            "digits": {
                "batch_size": 64,
                "distortion": {"rotation": 8, "zoom": 0.08, "shear": 0.08, "shift": 0.4, "elastic": 0.3},
            },
        },
    ),
}


def recipe_for(name: str, dataset: str) -> Recipe:
    return replace(RECIPES[name], **RECIPES[name].variants.get(dataset, {}))


def resplit(data: Dataset, train_share: float | None, seed: int) -> Dataset:
    """Pool all images and draw that share of them for training. None keeps the published split."""
    if train_share is None:
        return data
    X, y = np.concatenate(data[::2]), np.concatenate(data[1::2])
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [round(train_share * len(y))])
    return X[train], y[train], X[test], y[test]
