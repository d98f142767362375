"""`MLPClassifier`: labels in, labels and probabilities out."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import neural_network
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import is_multilabel, unique_labels

from ..data import checks
from ..data.names import aligned
from ..data.rows import Array
from ..spec.losses import Loss
from ..spec.network import Spec
from .base import Estimator
from .inputs import class_factors
from .settings import cached_loss


def _is_stochastic(estimator: "MLPClassifier") -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError(
            "partial_fit is only available for stochastic optimizers. lbfgs is not stochastic."
        )
    return True


def _positions(name: str, y: Array, classes: Array) -> Array:
    """Where each label stands among the sorted classes."""
    try:
        positions = classes.searchsorted(y)
        if (classes.take(positions, mode="clip") == y).all():
            return positions
    except TypeError:  # text against numbers
        pass
    raise ValueError(
        f"`{name}` has classes not in `self.classes_`. `self.classes_` has {classes}. "
        f"'{name}' has {unique_labels(y)}."
    )


class MLPClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """`sklearn.neural_network.MLPClassifier` on the compiled kernels.

    It has that class's parameters, methods and attributes, and the same `random_state` gives the same
    model. Only the additions are listed here; docs/migration.md has every difference.

    Parameters
    ----------
    activation : str, default="relu"
        Also "leaky_relu", "silu" and "gelu".
    batch_norm : bool, default=False
        Normalise each hidden layer before its activation.
    dropout : float, default=0.0
        The share of each hidden layer's outputs that a training step drops.
    class_weight : "balanced" or dict, default=None
        A factor on each row's weight, by its label.
    label_smoothing : float, default=0.0
        The share of each target that is spread evenly over the classes.
    threads : int, default=None
        The most threads to use; None for as many as help and are available. Results do not depend on it.
    precision : "full" or "fast", default="full"
        "fast" lets training on float32 rows round the operands of its products to 12 bits.
    """

    __module__ = "fastmlp"  # the name that pickles hold
    _counterpart = neural_network.MLPClassifier
    _takes_labels = True
    loss = "log_loss"
    classes_: Array
    _sparse_labels = False  # multi-label targets came as a sparse matrix, and so do predictions

    def __init__(
        self,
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
        class_weight: str | dict[Any, float] | None = None,
        label_smoothing: float = 0.0,
        threads: int | None = None,
        precision: str = "full",
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _loss(self) -> Loss:
        name = "cross_entropy" if self.out_activation_ == "softmax" else "binary_cross_entropy"
        return cached_loss(name, label_smoothing=self.label_smoothing)

    def _learn_outputs(self, y: Any, classes: Any) -> None:
        binarizer = LabelBinarizer().fit(y if classes is None or y.ndim == 2 else classes)
        found, kind, self._sparse_labels = binarizer.classes_, binarizer.y_type_, binarizer.sparse_input_
        self.classes_ = found if classes is None else unique_labels(classes)
        self.n_outputs_ = 1 if kind == "binary" else len(found)
        self.out_activation_ = "softmax" if kind == "multiclass" else "logistic"

    def _check_warm_start(self, y: Any) -> None:
        classes = unique_labels(y)
        if set(classes) != set(self.classes_):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous call to fit. "
                f"Previously got {self.classes_}, `y` has {classes}"
            )

    def _targets(self, name: str, y: Any, spec: Spec) -> Array:
        softmax = self.out_activation_ == "softmax"
        if not softmax and spec.outputs > 1:
            flags = checks.numbers(name, y)
            if y.ndim == 1 or not (((flags == 0) | (flags == 1)).all() or is_multilabel(y)):
                raise ValueError(
                    f"{name} must have a column of 0 and 1 for each of the {spec.outputs} labels"
                )
            return checks.targets(name, flags != 0, len(flags), spec)
        if y.ndim != 1:
            raise ValueError("The object was not fitted with multilabel input.")
        if softmax and len(self.classes_) != spec.outputs:
            raise ValueError(f"classes_ has {len(self.classes_)} labels for {spec.outputs} outputs")
        positions = _positions(name, y, self.classes_)
        return positions.astype(np.int32) if softmax else positions.astype(spec.dtype)[:, None]

    def _class_weight(self) -> Any:
        given = self.class_weight
        return dict(enumerate(class_factors(given, self.classes_))) if isinstance(given, dict) else given

    def _validation_score(self, outputs: Array, y: Array, weights: Array | None) -> float:
        hits = outputs.argmax(axis=1) == y if y.ndim == 1 else ((outputs > 0) == y).all(axis=1)
        return float(np.average(hits, weights=None if weights is None else weights.astype(float)))

    @available_if(_is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one pass over the rows. The first call needs `classes`: every label that will occur."""
        if "classes_" not in self.__dict__ or "_weights" not in self.__dict__:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
        elif classes is not None and not (
            np.array_equal(classes, self.classes_) or np.array_equal(unique_labels(classes), self.classes_)
        ):
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                f"was: {self.classes_!r}"
            )
        if self.class_weight == "balanced":
            raise ValueError(
                "partial_fit cannot balance classes of which it sees only a batch. Pass class_weight as a "
                "dict, which sklearn.utils.class_weight.compute_class_weight can fill"
            )
        return self._fit(X, y, sample_weight, True, classes=classes)

    def predict(self, X: Any) -> Any:
        """Each row's label or, after multi-label training, its 0 or 1 for each label."""
        if getattr(self, "out_activation_", None) == "softmax":
            positions = self._outputs(X, "argmax")
        else:
            positions = self._outputs(X, "logistic") > 0.5
            if positions.shape[1] > 1:
                return (
                    sparse.csr_matrix(positions, dtype=int) if self._sparse_labels else positions.astype(int)
                )
        return self.classes_.take(positions.ravel().astype(np.intp), mode="clip")  # there may be one class

    def predict_proba(self, X: Any) -> Array:
        """Each row's probability for each of `classes_`."""
        outputs = self._outputs(X)
        return np.concatenate((1 - outputs, outputs), axis=1) if outputs.shape[1] == 1 else outputs

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        probabilities = self.predict_proba(X)
        return np.log(probabilities, out=probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that `predict` gets right."""
        return float(super().score(X, aligned("y", y, self._names.targets), sample_weight))
