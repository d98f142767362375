"""Conformal prediction intervals, whose width follows the row.

Small networks learn the size of the out-of-fold errors. A row's score is its error over that size, and an
interval spans the middle scores of the rows with a similar prediction.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..data.rows import Array
from ..model import MLP
from ..spec.layers import Dense, Uniform
from ..spec.optimizers import Adam
from ..training.stopping import EarlyStopping

BANDS, BAND_ROWS = 3, 200  # ranges of the prediction have scores of their own, if each has so many rows
LEAST_LATEST = 100  # rows with which the latest stretch of time alone gives the scores
STEPS, BATCH = 250, 64
LEAST_SIZE = 0.02  # of the mean error


def _features(X: Array, predicted: Array, gains: Array) -> Array:
    return np.concatenate([X * gains, np.arcsinh(predicted)], axis=1, dtype=np.float32)


def _size(networks: list[MLP], features: Array) -> Array:
    logs = np.mean([network.layer_output(features) for network in networks], axis=0, dtype=float)
    return np.exp(logs) + LEAST_SIZE  # type: ignore[no-any-return]


def _middle(scores: Array, level: float) -> Array | None:
    """The scores between which a new row's lies with at least that chance, if there are enough to tell."""
    outside = math.floor((len(scores) + 1) * (1 - level) / 2 + 1e-9)
    return np.sort(scores)[[outside - 1, -outside]] if outside else None


@dataclass
class Intervals:
    networks: list[MLP]
    gains: Array  # on their inputs
    predicted: Array  # (rows, targets), out of fold
    scores: Array  # (rows, targets)

    @classmethod
    def fit(
        cls,
        X: Array,
        gains: Array,
        predicted: Array,
        errors: Array,
        sides: Array,
        latest: Array | None,
        seed: int,
    ) -> "Intervals":
        """Rows of one of the `sides` get their size from a network that has not learnt from them."""
        features, sizes = _features(X, predicted, gains), np.abs(errors)
        sizes /= sizes.mean(axis=0) + 1e-30
        networks, scores = [], np.empty_like(errors)
        for side in np.unique(sides).tolist():
            held = sides == side
            kept = held if held.all() else ~held
            layers = [Dense(32, "silu", init=Uniform(0.05)), Dense(errors.shape[1], init=Uniform(0.01))]
            network = MLP(
                features.shape[1], layers, "poisson", Adam(5e-3, weight_decay=1), seed=seed + side, threads=1
            )
            network.fit(
                features[kept],
                sizes[kept],
                min(math.ceil(STEPS * BATCH / kept.sum()), 30),
                BATCH,
                validation=(features[held], sizes[held]),
                schedule="linear",
                early_stopping=EarlyStopping(5),
                progress=False,
            )
            networks.append(network)
            scores[held] = errors[held] / _size([network], features[held])
        rows = latest if latest is not None and latest.sum() >= LEAST_LATEST else slice(None)
        return cls(networks, gains, predicted[rows], scores[rows])

    def around(self, X: Array, predicted: Array, level: float) -> Array:
        """(rows, targets, 2), on the scale of `predicted`."""
        limits = np.empty((*predicted.shape, 2))
        for k, (known, scores) in enumerate(zip(self.predicted.T, self.scores.T, strict=True)):
            if (overall := _middle(scores, level)) is None:
                raise ValueError(
                    f"the model was judged on {len(scores):,} rows, and an interval of level {level:g} needs "
                    f"{math.ceil(2 / (1 - level) - 1 - 1e-6):,}: ask for a lower level"
                )
            cuts = np.quantile(known, np.arange(1, BANDS) / BANDS)
            for band in range(BANDS):
                alike = scores[np.digitize(known, cuts) == band]
                own = _middle(alike, level) if len(alike) >= BAND_ROWS else None
                limits[np.digitize(predicted[:, k], cuts) == band, k] = overall if own is None else own
        sizes = _size(self.networks, _features(X, predicted, self.gains))
        return predicted[..., None] + sizes[..., None] * limits
