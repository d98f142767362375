"""What the classifier and the regressor share: fitting, predicting and converting."""

import contextlib
import copy
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ..backend import Conventions
from ..data.names import Names, aligned
from ..data.rows import Array, Data, Rows, State
from ..io import files, migration, values
from ..learner import Learner
from ..model import MLP, as_model
from ..quantization import Quantization, quantize
from ..spec.network import Spec
from . import inputs, lbfgs, stochastic
from .parameters import check_parameters
from .settings import Settings
from .weights import COEFS, INTERCEPTS, Weights, rebuilt


def _weight_list(kind: int, name: str, meaning: str) -> property:
    def read(self: "Estimator") -> Sequence[Array]:
        if "_weights" not in self.__dict__:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if self.quantization:
            raise AttributeError(f"a quantised estimator has no {name}: use the one that it came from")
        return self._weights.shown()[kind]

    def assign(self: "Estimator", arrays: Sequence[Array]) -> None:
        weights = self.__dict__.get("_weights") or Weights(None)
        if weights.learner.spec.batch_norm if weights.learner else self.batch_norm:
            raise ValueError(f"{name} cannot be assigned with batch_norm=True, which is folded into it")
        self._weights = weights.assigned(kind, arrays)

    return property(read, assign, doc=meaning)


class Estimator(Settings):
    _counterpart: ClassVar[type]  # scikit-learn's class
    _takes_labels: ClassVar[bool]
    _weights: Weights
    _names = Names()  # of the columns that `feature_names_in_` does not cover

    coefs_ = _weight_list(COEFS, "coefs_", "Each layer's weight matrix, inputs x units.")
    intercepts_ = _weight_list(INTERCEPTS, "intercepts_", "Each layer's biases.")

    def _learn_outputs(self, y: Any, classes: Any) -> None:
        """Set `n_outputs_`, `out_activation_` and whatever else the first targets decide."""
        raise NotImplementedError

    def _targets(self, name: str, y: Any, spec: Spec) -> Array:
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

    def _network(self) -> Learner:
        if "_weights" not in self.__dict__:
            check_is_fitted(self)
        learner = self._weights.current(self._build)
        link = learner.spec.loss.link
        if self.__dict__.get("out_activation_", link) != link:
            raise ValueError(
                f"out_activation_ was set to {self.out_activation_!r}, but the loss needs {link!r}. "
                "For the values before it, set it back and call to_model().layer_output(X)"
            )
        if learner.threads != self.threads:
            learner.threads = self.threads
        return learner

    def _outputs(self, X: Any, link: str | None = None) -> Array:
        """A link function, by default the loss's own, of the last layer's output."""
        learner, X = self._network(), inputs.rows_to_predict(self, aligned("X", X, self._names.features))
        spec = learner.spec
        try:
            outputs = learner.outputs(X, len(spec.layers), link or spec.loss.link)
        except ValueError:
            inputs.explain(self, X=X)
            raise
        if link or np.promote_types(X.dtype, outputs.dtype) == outputs.dtype:
            return outputs
        outputs = outputs.astype(np.float64)
        if spec.loss.link == "softmax":  # rows must sum to one at the wider precision
            outputs /= outputs.sum(axis=1, keepdims=True)
        return outputs

    def _read(self, X: Any, y: Any, first: bool) -> tuple[Rows, Any]:
        """Rows and targets that have passed scikit-learn's checks, with their columns matched by name."""
        rows, targets = (X, y) if first else self._names.align(X, y)[:2]
        rows, targets = inputs.rows_to_fit(self, rows, targets, first, self._takes_labels)
        if first:
            self._names = Names().after(None if hasattr(self, "feature_names_in_") else X, y)
        return rows, targets

    def _data(
        self, learner: Learner, X: Rows, y: Any, sample_weight: Any, role: str = ""
    ) -> tuple[Data, float]:
        """Data that the kernels can trust, and what its weights were divided by."""
        try:
            rows, targets = learner.rows(f"X{role}", X), self._targets(f"y{role}", y, learner.spec)
        except ValueError:
            inputs.explain(self, **{f"X{role}": X, f"y{role}": y})
            raise
        name = f"sample_weight{role}"
        weights, unit = inputs.row_weights(name, sample_weight, self._class_weight(), targets, learner.spec)
        return Data(rows, targets, weights), unit

    def _first_network(self, X: Rows, rng: np.random.RandomState) -> Learner:
        for name in [name for name in self.__dict__ if name in _RECORDS]:
            delattr(self, name)
        widths = [X.shape[1], *self._hidden_sizes(), self.n_outputs_]
        self.n_layers_, self.t_ = len(widths), 0
        self._weights = Weights(self._initialised(widths, "float32" if X.dtype == "f4" else "float64", rng))
        return self._network()

    def _continued_network(self) -> Learner:
        """The fitted weights, under the activation, dropout and loss that the parameters name now."""
        learner = self._network()
        learner.require_float("be trained further")
        spec = learner.spec
        layers = self._layers(spec.widths)
        if layers[0].batch_norm != spec.batch_norm:
            raise ValueError("training cannot continue after a change of batch_norm")
        if (layers, self._loss()) != (spec.layers, spec.loss):
            self._weights = Weights(rebuilt(learner, self._build, spec.widths, spec.dtype))
            self.out_activation_ = self._loss().link
            return self._network()
        return learner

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
            check_parameters(self, self._counterpart)
        self._check_combination(incremental, validation)
        try:
            X, y = self._read(X, y, first)
            rng = check_random_state(self.random_state) if first or not incremental else self.random_state
            if first or (self._takes_labels and "classes_" not in before):  # weights may have been assigned
                self._learn_outputs(y, classes)
            elif not incremental:
                self._check_warm_start(y)
            learner = self._first_network(X, rng) if first else self._continued_network()
            (data, unit), held = self._data(learner, X, y, sample_weight), None
            if validation is not None:
                X, y = self._read(*validation[:2], first=False)
                held, _ = self._data(learner, X, y, validation[2], "_val")
            if learner.spec.precision != self.precision:
                learner.redefine(precision=self.precision)
            penalty = float(self.alpha) / unit
            if learner.conventions.penalty != penalty or not learner.conventions.late_eps:
                learner.conventions = Conventions(penalty, True, -math.log(np.finfo(learner.spec.dtype).eps))
            # A first fit has no weights to go back to, and the loop itself undoes a lone pass.
            with (
                learner.changing(),
                contextlib.nullcontext() if first or incremental else learner.undone_on_error(),
            ):
                if self.solver == "lbfgs":
                    lbfgs.solve(self, learner, data)
                else:
                    stochastic.solve(self, learner, data, held, rng, incremental)
                if not incremental:
                    learner.note_error(data)
        except BaseException:
            self.__dict__ = before
            raise
        self._weights = self._weights.trained(learner)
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

    def _pack(self) -> tuple[dict[str, Any], dict[str, Any], State]:
        """The attributes that are plain values, and the weights as JSON and arrays."""
        attributes = {name: tuple(value) if name in _TUPLES else value for name, value in vars(self).items()}
        header, arrays = self._weights.pack() if attributes.pop("_weights", None) else ({}, {})
        return attributes, header, arrays

    def _unpack(self, attributes: dict[str, Any], header: dict[str, Any], arrays: State) -> None:
        for name, value in attributes.items():
            self.__dict__[name] = _TUPLES[name](*value) if name in _TUPLES else value
        if header:
            self._weights = Weights.unpack(header, arrays)

    def save(self, path: files.FilePath) -> None:
        """Write the parameters, the fitted attributes and the network to one file, atomically."""
        self._network()
        attributes, header, arrays = self._pack()
        header |= {"classifier": self._takes_labels, "attributes": values.encoded(attributes)}
        files.write(path, "estimator", header, arrays)

    def __getstate__(self) -> dict[str, Any]:
        return {"packed": self._pack()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._unpack(*(state["packed"] if "packed" in state else migration.estimator_state(state)))

    def quantize(self, X: Any, y: Any = None) -> Self:
        """A read-only copy with 8-bit weights, fitted to sample rows. docs/serving.md describes it."""
        learner = self._network()
        if y is None or self._takes_labels:
            X, y = inputs.rows_to_predict(self, aligned("X", X, self._names.features)), None
        else:
            X, y = self._read(X, y, first=False)
        attributes = {name: value for name, value in vars(self).items() if name != "_weights"}
        small = type(self).__new__(type(self))
        small.__dict__ = copy.deepcopy(attributes) | {"_weights": Weights(quantize(learner, X, y))}
        return small

    @property
    def quantization(self) -> Quantization | None:
        """What `quantize` did to make this estimator, if it did."""
        learner = self._weights.learner if self.__sklearn_is_fitted__() else None
        return learner.quantization if learner else None

    def to_model(self) -> MLP:
        """An independent copy of the fitted network. Two classes have one logistic output."""
        model = as_model(copy.deepcopy(self._network()), MLP)
        model.feature_names, model.target_names = self._names.features, self._names.targets
        if hasattr(self, "feature_names_in_"):
            model.feature_names = list(self.feature_names_in_)
        return model

    @classmethod
    def from_sklearn(cls, fitted: Any) -> Self:
        """A copy of a fitted scikit-learn estimator of the same name. Its optimizer starts afresh."""
        if not isinstance(fitted, cls._counterpart):
            raise TypeError(f"expected scikit-learn's {cls._counterpart.__name__}, not {type(fitted)}")
        check_is_fitted(fitted, "coefs_")
        known, source = cls().get_params(), vars(fitted)
        estimator = cls(**copy.deepcopy({name: source[name] for name in known if name in source}))
        for name, value in source.items():
            if name.endswith("_") or name == "_no_improvement_count":
                setattr(estimator, name, copy.deepcopy(value))
        estimator._sparse_labels = "_label_binarizer" in source and source["_label_binarizer"].sparse_input_
        estimator._weights = Weights(estimator._network())
        return estimator


_TUPLES = {"_names": Names, "_rate_rule": stochastic.RateRule}  # packed without their class
_RECORDS = frozenset(
    ("loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_", "_rate_rule")
)
