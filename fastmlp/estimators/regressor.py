"""`MLPRegressor`: one or several real targets."""

from typing import Any, Self

import numpy as np
from sklearn import neural_network
from sklearn.base import RegressorMixin

from ..data import checks
from ..data.names import aligned
from ..data.rows import Array
from ..spec.losses import Loss
from ..spec.network import Spec
from .base import Estimator
from .settings import cached_loss


class MLPRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """`sklearn.neural_network.MLPRegressor` on the compiled kernels.

    It has that class's parameters, methods and attributes, and the same `random_state` gives the same
    model. Only the additions are listed here; docs/migration.md has every difference.

    Parameters
    ----------
    loss : str, default="squared_error"
        Besides "poisson", also "absolute_error", "huber" and "quantile".
    activation : str, default="relu"
        Also "leaky_relu", "silu" and "gelu".
    batch_norm : bool, default=False
        Normalise each hidden layer before its activation.
    dropout : float, default=0.0
        The share of each hidden layer's outputs that a training step drops.
    delta : float, default=1.0
        The error at which the "huber" loss turns from quadratic to linear.
    quantile : float, default=0.5
        The level that the "quantile" loss estimates.
    threads : int, default=None
        The most threads to use; None for as many as help and are available. Results do not depend on it.
    precision : "full" or "fast", default="full"
        "fast" lets training on float32 rows round the operands of its products to 12 bits.
    """

    __module__ = "fastmlp"  # the name that pickles hold
    _counterpart = neural_network.MLPRegressor
    _takes_labels = False

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        batch_norm: bool = False,
        dropout: float = 0.0,
        delta: float = 1.0,
        quantile: float = 0.5,
        threads: int | None = None,
        precision: str = "full",
    ) -> None:
        self._store(locals())

    def _loss(self) -> Loss:
        settings = {"huber": {"delta": self.delta}, "quantile": {"quantile": self.quantile}}
        return cached_loss(self.loss, **settings.get(self.loss, {}))

    def _learn_outputs(self, y: Any, classes: Any) -> None:
        self.n_outputs_, self.out_activation_ = 1 if y.ndim == 1 else y.shape[1], self._loss().link

    def _targets(self, name: str, y: Any, spec: Spec) -> Array:
        return checks.targets(name, y, y.shape[0], spec)

    def _validation_score(self, outputs: Array, y: Array, weights: Array | None) -> float:
        """The mean R^2 of the outputs. A constant target scores 1 if it is met, else 0."""
        y, shares = y.astype(float), np.ones(len(y)) if weights is None else weights.astype(float)
        with np.errstate(all="ignore"):
            predicted = np.exp(outputs) if self.out_activation_ == "exp" else outputs
            residual, y = np.einsum("i,ij", shares, (y - predicted) ** 2), y - y[0]  # a constant becomes 0
            spread = np.einsum("i,ij", shares, (y - np.einsum("i,ij", shares, y) / shares.sum()) ** 2)
            return float(np.where(spread > 0, 1 - residual / spread, residual == 0).mean())

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one pass over the rows."""
        return self._fit(X, y, sample_weight, True)

    def predict(self, X: Any) -> Array:
        """Each row's value, or its values if there are several targets."""
        outputs = self._outputs(X)
        return outputs.ravel() if outputs.shape[1] == 1 else outputs

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R^2 of `predict`."""
        return float(super().score(X, aligned("y", y, self._names.targets), sample_weight))
