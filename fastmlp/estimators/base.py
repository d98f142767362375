"""What the classifier and the regressor share: fitting, predicting and converting."""

import copy
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ..backend import Conventions
from ..data.rows import Array, Data, Rows
from ..model import MLP
from . import inputs, lbfgs, stochastic
from .settings import Settings
from .weights import COEFS, INTERCEPTS, Weights, rebuilt


def _weight_list(kind: int, name: str, meaning: str) -> property:
    def read(self: "Estimator") -> Sequence[Array]:
        if "_weights" not in self.__dict__:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._weights.shown()[kind]

    def assign(self: "Estimator", arrays: Sequence[Array]) -> None:
        weights = self.__dict__.get("_weights") or Weights(None)
        if weights.model.backend.spec.batch_norm if weights.model else self.batch_norm:
            raise ValueError(f"{name} cannot be assigned with batch_norm=True, which is folded into it")
        self._weights = weights.assigned(kind, arrays)

    return property(read, assign, doc=meaning)


class Estimator(Settings):
    _counterpart: ClassVar[type]  # scikit-learn's class
    _takes_labels: ClassVar[bool]
    _weights: Weights

    coefs_ = _weight_list(COEFS, "coefs_", "Each layer's weight matrix, inputs x units.")
    intercepts_ = _weight_list(INTERCEPTS, "intercepts_", "Each layer's biases.")

    def _learn_outputs(self, y: Any, classes: Any) -> None:
        """Set `n_outputs_`, `out_activation_` and whatever else the first targets decide."""
        raise NotImplementedError

    def _targets(self, name: str, y: Any, model: MLP) -> Array:
        """The targets as the kernels read them."""
        raise NotImplementedError

    def _class_weight(self) -> Any:
        """`class_weight`, with positions in `classes_` for labels."""
        return None

    def _check_warm_start(self, y: Any) -> None:
        """Refuse targets that `fit` cannot continue on."""

    def __sklearn_is_fitted__(self) -> bool:
        return "_weights" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _network(self) -> MLP:
        if "_weights" not in self.__dict__:
            check_is_fitted(self)
        model = self._weights.current(self._build)
        link = model.backend.spec.loss.link
        if self.__dict__.get("out_activation_", link) != link:
            raise ValueError(
                f"out_activation_ was set to {self.out_activation_!r}, but the loss needs {link!r}. "
                "For the values before it, set it back and call to_model().layer_output(X)"
            )
        if model.backend.threads != self.threads:
            model.threads = self.threads
        return model

    def _outputs(self, X: Any, link: str | None = None) -> Array:
        """A link function, by default the loss's own, of the last layer's output."""
        model, X = self._network(), inputs.rows_to_predict(self, X)
        spec = model.backend.spec
        try:
            outputs = model.outputs(X, len(spec.layers), link or spec.loss.link)
        except ValueError:
            inputs.explain(self, X=X)
            raise
        if link or np.promote_types(X.dtype, outputs.dtype) == outputs.dtype:
            return outputs
        outputs = outputs.astype(np.float64)
        if spec.loss.link == "softmax":  # rows must sum to one at the wider precision
            outputs /= outputs.sum(axis=1, keepdims=True)
        return outputs

    def _data(self, model: MLP, X: Rows, y: Any, sample_weight: Any, role: str = "") -> tuple[Data, float]:
        """Data that the kernels can trust, and what its weights were divided by."""
        try:
            rows, targets = inputs.trusted_rows(f"X{role}", X, model), self._targets(f"y{role}", y, model)
        except ValueError:
            inputs.explain(self, **{f"X{role}": X, f"y{role}": y})
            raise
        name = f"sample_weight{role}"
        weights, unit = inputs.row_weights(name, sample_weight, self._class_weight(), targets, model)
        return Data(rows, targets, weights), unit

    def _first_network(self, X: Rows, rng: np.random.RandomState) -> MLP:
        for name in [name for name in self.__dict__ if name in _RECORDS]:
            delattr(self, name)
        widths = [X.shape[1], *self._hidden_sizes(), self.n_outputs_]
        self.n_layers_, self.t_ = len(widths), 0
        self._weights = Weights(self._initialised(widths, "float32" if X.dtype == "f4" else "float64", rng))
        return self._network()

    def _continued_network(self) -> MLP:
        """The fitted weights, under the activation, dropout and loss that the parameters name now."""
        model = self._network()
        spec = model.backend.spec
        layers = self._layers(spec.widths)
        if layers[0].batch_norm != spec.batch_norm:
            raise ValueError("training cannot continue after a change of batch_norm")
        if (layers, self._loss()) != (spec.layers, spec.loss):
            self._weights = Weights(rebuilt(model, self._build, spec.widths, spec.dtype))
            self.out_activation_ = self._loss().link
            return self._network()
        return model

    def _check_combination(self, incremental: bool, validation: tuple[Any, Any, Any] | None) -> None:
        if incremental and self.early_stopping and self.solver != "lbfgs":
            raise ValueError("partial_fit does not support early_stopping=True")
        if validation is not None and (validation[0] is None or validation[1] is None):
            raise ValueError("X_val and y_val must be given together")
        if self.solver == "lbfgs" and (self.dropout or validation is not None):
            raise ValueError("dropout and X_val need the solver 'adam' or 'sgd', not 'lbfgs'")

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        incremental: bool,
        validation: tuple[Any, Any, Any] | None = None,
        classes: Any = None,
    ) -> Self:
        """Train or, on any failure, leave the attributes and the weights as they were."""
        before = self.__dict__.copy()
        first = "_weights" not in before or not (incremental or self.warm_start)
        if first or not incremental:
            self._validate_params()
        self._check_combination(incremental, validation)
        try:
            X, y = inputs.rows_to_fit(self, X, y, first, self._takes_labels)
            rng = check_random_state(self.random_state) if first or not incremental else self.random_state
            if first or (self._takes_labels and "classes_" not in before):  # weights may have been assigned
                self._learn_outputs(y, classes)
            elif not incremental:
                self._check_warm_start(y)
            model = self._first_network(X, rng) if first else self._continued_network()
            (data, unit), held = self._data(model, X, y, sample_weight), None
            if validation is not None:
                X, y = inputs.rows_to_fit(self, *validation[:2], False, self._takes_labels)
                held, _ = self._data(model, X, y, validation[2], "_val")
            backend, penalty = model.backend, float(self.alpha) / unit
            if backend.conventions.penalty != penalty or not backend.conventions.late_eps:
                backend.conventions = Conventions(penalty, True, -math.log(np.finfo(model.dtype).eps))
            with model.changing():
                snapshot = None if first else backend.snapshot()
                try:
                    if self.solver == "lbfgs":
                        lbfgs.solve(self, model, data)
                        stochastic.require_finite(model)
                    else:
                        stochastic.solve(self, model, data, held, rng, incremental)
                except BaseException:
                    if snapshot is not None:
                        backend.restore(snapshot)
                        if not backend.state_is_finite():
                            backend.reset_optimizer()
                    raise
        except BaseException:
            self.__dict__ = before
            raise
        self._weights = self._weights.trained(model)
        return self

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on dense or sparse rows, from new weights unless `warm_start` is set.

        `X_val` and `y_val` are scored after each epoch into `validation_scores_`. With `early_stopping`
        they decide when to stop, and no rows of `X` are held out.
        """
        validation = X_val, y_val, sample_weight_val
        given = any(part is not None for part in validation)
        return self._fit(X, y, sample_weight, False, validation if given else None)

    def to_model(self) -> MLP:
        """An independent copy of the fitted network. Two classes have one logistic output."""
        model = MLP.unpack(*self._network().pack())
        model.threads = self.threads
        if hasattr(self, "feature_names_in_"):
            model.feature_names = list(self.feature_names_in_)
        return model

    @classmethod
    def from_sklearn(cls, fitted: Any) -> Self:
        """A copy of a fitted scikit-learn estimator of the same name. Its optimizer starts afresh."""
        if not isinstance(fitted, cls._counterpart):
            raise TypeError(f"expected scikit-learn's {cls._counterpart.__name__}, not {type(fitted)}")
        check_is_fitted(fitted, "coefs_")
        known, source = cls._get_param_names(), vars(fitted)
        estimator = cls(**copy.deepcopy({name: source[name] for name in known if name in source}))
        for name, value in source.items():
            if name.endswith("_") or name in ("_label_binarizer", "_no_improvement_count"):
                setattr(estimator, name, copy.deepcopy(value))
        estimator._weights = Weights(estimator._network())
        return estimator


_RECORDS = frozenset(
    ("loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_", "_rate_rule")
)
