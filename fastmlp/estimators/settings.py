"""What both estimators take and record, and the network that their parameters describe."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ..data.rows import Array, State
from ..learner import Learner
from ..spec import options
from ..spec.layers import Dense
from ..spec.losses import Loss
from ..spec.network import Spec
from ..spec.optimizers import Adam
from .parameters import ACTIVATIONS

NOT_FINITE = (
    "Solver produced non-finite parameter weights. Scale the features and targets, "
    "or lower learning_rate_init."
)


cached_loss = functools.lru_cache(maxsize=64, typed=True)(Loss)  # each partial_fit asks, as for the layers


@functools.lru_cache(maxsize=64, typed=True)
def _chain(units: tuple[int, ...], activation: str, batch_norm: bool, dropout: float) -> tuple[Dense, ...]:
    name = ACTIVATIONS[options.one_of("activation", activation, list(ACTIVATIONS))]
    hidden = (Dense(size, name, batch_norm=batch_norm, dropout=dropout) for size in units[:-1])
    return *hidden, Dense(units[-1])


class Settings(BaseEstimator):  # type: ignore[misc]
    n_iter_: int
    t_: int
    loss_: float
    loss_curve_: list[float]
    best_loss_: float | None
    validation_scores_: list[float] | None
    best_validation_score_: float | None

    def _store(self, arguments: dict[str, Any]) -> None:
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _hidden_sizes(self) -> list[int]:
        given = self.hidden_layer_sizes
        return list(given) if hasattr(given, "__iter__") else [given]

    def _layers(self, widths: Sequence[int]) -> tuple[Dense, ...]:
        return _chain(tuple(widths[1:]), self.activation, self.batch_norm, self.dropout)

    def _build(self, widths: Sequence[int], dtype: Any, seed: int = 0) -> Learner:
        """A network whose weights are yet to be written."""
        return Learner(Spec(widths[0], self._layers(widths), self._loss(), Adam(), dtype, seed))

    def _initialised(self, widths: Sequence[int], dtype: Any, rng: np.random.RandomState) -> Learner:
        """Glorot's uniform weights and biases, drawn in scikit-learn's order."""
        noisy = self.dropout or self.batch_norm  # otherwise the stream must stay in step with scikit-learn's
        learner = self._build(widths, dtype, int(rng.randint(2**31)) if noisy else 0)
        for i, layer in enumerate(learner.spec.layers):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / (widths[i] + layer.units))
            state: State = {f"{i}.weight": rng.uniform(-bound, bound, (widths[i], layer.units))}
            if layer.batch_norm:
                state[f"{i}.gamma"] = state[f"{i}.running_var"] = np.ones(layer.units)
            else:
                state[f"{i}.bias"] = rng.uniform(-bound, bound, layer.units)
            learner.write(state)
        return learner

    def _validation_score(self, outputs: Array, y: Array, weights: Array | None) -> float:
        """`score`, from the last layer's output and the kernels' form of the targets."""
        raise NotImplementedError


def reported_share(learner: Learner) -> float:
    """scikit-learn descends the sum of the squared errors over outputs, and reports their mean."""
    return 1 / learner.spec.outputs if learner.spec.loss.name == "squared_error" else 1.0
