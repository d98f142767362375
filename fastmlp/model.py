"""`MLP`: the public face of a model. docs/api.md describes every member."""

import copy
import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from . import derivatives
from .backend import Backend
from .data import checks, scaling
from .data.names import Names, aligned
from .data.rows import Array, Data, State
from .io import files
from .learner import Learner, Metric, make_engine
from .spec import options
from .spec.distortion import Distortion, check_distortion
from .spec.embeddings import Embedding
from .spec.layers import Dense
from .spec.losses import Loss, RowLoss, loss_and_function
from .spec.network import Spec
from .spec.optimizers import Adam, Optimizer
from .training import passes
from .training.history import History
from .training.local import local_feed
from .training.loop import ADVICE, DivergenceError
from .training.run import Callback, Feed, Run
from .training.schedules import Schedule
from .training.stopping import EarlyStopping

if TYPE_CHECKING:
    from .quantization import Quantization

_LONE_DIVERGENCE = f"training diverged in this step; the model keeps its earlier weights. {ADVICE}"


class Model(ABC):
    """A multilayer perceptron, on whichever backend a subclass names."""

    @staticmethod
    @abstractmethod
    def _make_backend(spec: Spec) -> Backend: ...

    def __init__(
        self,
        inputs: int,
        layers: Sequence[Dense],
        loss: str | Loss | RowLoss = "cross_entropy",
        optimizer: Optimizer | None = None,
        dtype: Any = "float32",
        seed: int | None = 0,
        threads: int | None = None,
        rescale: tuple[float, float] = (1.0, 0.0),
        *,
        precision: str = "full",
        embeddings: Sequence[Embedding] = (),
        standardize: bool = False,
    ) -> None:
        loss, function = loss_and_function(loss)
        optimizer = Adam() if optimizer is None else optimizer
        seed = secrets.randbits(63) if seed is None else seed
        spec = Spec(inputs, layers, loss, optimizer, dtype, seed, rescale, embeddings, standardize, precision)  # type: ignore[arg-type]
        self._learner = Learner(spec, self._make_backend)
        self._learner.threads, self._learner.loss_function = threads, function
        self._learner.initialise()

    # Definition

    @property
    def inputs(self) -> int:
        return self._learner.spec.inputs

    @property
    def layers(self) -> tuple[Dense, ...]:
        return self._learner.spec.layers

    @property
    def loss(self) -> Loss:
        """May be replaced. A function of your own shows as `Loss("function")`."""
        return self._learner.spec.loss

    @loss.setter
    def loss(self, given: str | Loss | RowLoss) -> None:
        loss, function = loss_and_function(given)
        with self._learner.changing():
            self._learner.redefine(loss=loss)
            self._learner.loss_function = function

    @property
    def dtype(self) -> str:
        return self._learner.spec.dtype

    @property
    def seed(self) -> int:
        return self._learner.spec.seed

    @property
    def rescale(self) -> tuple[float, float]:
        return self._learner.spec.rescale

    @property
    def embeddings(self) -> tuple[Embedding, ...]:
        return self._learner.spec.embeddings

    @property
    def standardize(self) -> bool:
        return self._learner.spec.standardize

    @property
    def optimizer(self) -> Optimizer:
        """May be replaced. One of the same kind carries on with the moments; another starts afresh."""
        return self._learner.spec.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        self._learner.redefine(optimizer=optimizer)

    @property
    def precision(self) -> str:
        """With "fast", training may round the operands of its products to 12 bits."""
        return self._learner.spec.precision

    @precision.setter
    def precision(self, precision: str) -> None:
        self._learner.redefine(precision=precision)

    @property
    def threads(self) -> int | None:
        """The most threads to use; None for as many as are available. Results do not depend on it."""
        return self._learner.threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self._learner.threads = threads

    @property
    def feature_names(self) -> list[str] | None:
        """The columns of the first table trained on. Later tables are matched to them."""
        return self._learner.names.features

    @feature_names.setter
    def feature_names(self, names: list[str] | None) -> None:
        self._learner.names = Names(names, self.target_names)

    @property
    def target_names(self) -> list[str] | None:
        """The same for a table of several targets."""
        return self._learner.names.targets

    @target_names.setter
    def target_names(self, names: list[str] | None) -> None:
        self._learner.names = Names(self.feature_names, names)

    @property
    def metadata(self) -> dict[str, Any]:
        """Your own JSON values, which are saved with the model."""
        return self._learner.metadata

    @metadata.setter
    def metadata(self, metadata: dict[str, Any]) -> None:
        self._learner.metadata = metadata

    # Training

    def fit(
        self,
        X: Any,
        y: Any,
        epochs: int = 10,
        batch_size: int = 32,
        *,
        validation: Any = None,
        shuffle: bool = True,
        sample_weight: Any = None,
        class_weight: Any = None,
        schedule: str | Callable[[float], float] = "constant",
        warmup: float = 0.0,
        distort: Distortion | None = None,
        early_stopping: EarlyStopping | bool | None = None,
        metrics: Mapping[str, Metric] | None = None,
        callback: Callback | None = None,
        checkpoint: files.FilePath | None = None,
        resume: bool = False,
        progress: bool | None = None,
    ) -> History:
        """Train from the current weights. docs/api.md describes each option."""
        learner = self._learner
        course = passes.Course(epochs, batch_size, shuffle, Schedule(schedule, warmup), distort)
        check_distortion(distort, self.inputs)
        run = Run(learner, course.epochs, validation, early_stopping, metrics, callback, checkpoint, resume)
        names = run.names(X, y)
        data = learner.checked(X, y, sample_weight, class_weight, names=names)
        feed = local_feed(run, course, data, names)
        history = run.execute(self, feed, names, progress)
        assert feed.data is not None
        learner.note_error(feed.data)
        return history

    def partial_fit(
        self,
        X: Any,
        y: Any,
        batch_size: int = 32,
        *,
        shuffle: bool = True,
        sample_weight: Any = None,
        class_weight: Any = None,
    ) -> History:
        """Exactly one pass, which leaves BatchNorm with its running averages."""
        learner, batch_size = self._learner, options.whole("batch_size", batch_size)
        shuffle, sums = options.flag("shuffle", shuffle), None
        rows = len(y) if type(y) is np.ndarray and y.ndim else 0
        if 0 < rows <= batch_size and sample_weight is None and class_weight is None:
            sums = learner.repeat_batch(X, y)
        if sums is None:
            data, names = learner.checked(X, y, sample_weight, class_weight), learner.names.after(X, y)
            if (rows := len(data)) > batch_size:
                train = partial(learner.train_epoch, data, passes.Course(1, batch_size, shuffle))
                feed = Feed(rows, train, partial(scaling.measure, learner.spec, data), data=data)
                return Run(learner, 1).execute(self, feed, names, progress=False)
            sums, learner.names = learner.train_batch(data), names  # one batch needs no shuffle
        loss, hits = sums
        learner.passes += 1
        if math.isnan(loss):
            raise DivergenceError(_LONE_DIVERGENCE)
        if learner.backend.spec.loss.classifies:
            return History(loss=[loss / rows], accuracy=[hits / rows])
        return History(loss=[loss / rows])

    def step(self, X: Any, gradient: Callable[[Array], Any]) -> Array:
        """One optimizer step. `gradient` maps the outputs, which are returned, to their gradient."""
        learner = self._learner
        if not callable(gradient):
            raise TypeError(f"gradient must be a function of the outputs, not {type(gradient).__name__}")
        spec, found = learner.backend.spec, []

        def checked_gradient(outputs: Array) -> Array:
            if spec.scales_targets:
                mean, spread = learner.backend.read(0, ("target.mean", "target.spread")).values()
                outputs = outputs * spread + mean
            found.append(outputs := outputs.copy())
            return checks.gradient(gradient(outputs.copy()), outputs.shape, spec.dtype)

        sums = learner.repeat_batch(X, None, checked_gradient)
        if sums is None:
            data = Data(learner.rows("X", aligned("X", X, learner.names.features)), dense=spec.dense_input)
            sums, learner.names = learner.train_batch(data, checked_gradient), learner.names.after(X, None)
        if math.isnan(sums[0]):
            raise DivergenceError(_LONE_DIVERGENCE)
        return found[0]

    def blend(self, other: "Model", share: float = 1.0) -> None:
        """Move the weights a share of the way to those of a model with the same network; 1 copies them."""
        self._learner.blend(learner_of(other), options.real("share", share, 0, 1, "[]"))

    # Use

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class or, for binary_cross_entropy, of each label."""
        spec = self._learner.backend.spec
        if not spec.loss.classifies:
            raise ValueError(f"predict_proba needs a classification loss, not {spec.loss.name}; use predict")
        return self._learner.outputs(X, len(spec.layers), spec.loss.link)

    def predict(self, X: Any) -> Array:
        """Labels for the classification losses, else values. One output gives shape (rows,)."""
        learner = self._learner
        spec = learner.backend.spec
        if spec.loss.name == "cross_entropy":
            result = learner.outputs(X, len(spec.layers), "argmax").astype(np.int64)
        elif spec.loss.classifies:
            result = (learner.outputs(X, len(spec.layers), "identity") > 0).astype(np.int64)
        else:
            result = learner.outputs(X, len(spec.layers), spec.loss.link)
        return result[:, 0] if result.shape[1] == 1 else result

    def layer_output(self, X: Any, layer: int = -1) -> Array:
        """A layer's output after its activation, as in prediction. The last layer's are the logits."""
        depth = len(self.layers)
        index = options.whole("layer", layer, -depth, depth - 1) % depth
        return self._learner.outputs(X, index + 1, "identity")

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> dict[str, float]:
        """The mean "loss" and, for the classification losses, the "accuracy"."""
        return self._learner.figures(self._learner.checked(X, y, sample_weight), {})

    def gradients(
        self, X: Any, y: Any, sample_weight: Any = None, *, batch_statistics: bool = False
    ) -> State:
        """The gradient of `evaluate`'s loss for each parameter, under the names of `state_dict`.

        With `batch_statistics`, BatchNorm treats the rows as one training batch.
        """
        data = self._learner.checked(X, y, sample_weight)
        if batch_statistics and self._learner.spec.batch_norm and len(data) == 1:
            raise ValueError("batch_statistics needs at least two rows")
        return self._learner.gradients(data, batch_statistics)[1]

    def input_gradients(self, X: Any, y: Any = None, *, output: int | None = None) -> Array:
        """For each row, the gradient in X of its loss against `y`, or of the last layer's unit `output`."""
        if (y is None) == (output is None):
            raise TypeError("input_gradients takes either y or output=")
        if output is None:
            return derivatives.input_gradients(self._learner, self._learner.checked(X, y), linear=False)
        output = options.whole("output", output, 0, self._learner.spec.outputs - 1)
        return derivatives.jacobian(self._learner, X, [output])[:, 0]

    def jacobian(self, X: Any) -> Array:
        """For each row, the derivative of each output of the last layer in each input."""
        return derivatives.jacobian(self._learner, X, range(self._learner.spec.outputs))

    def quantize(self, X: Any, y: Any = None) -> Self:
        """A read-only copy with 8-bit weights, fitted to sample rows. docs/serving.md describes it."""
        from .quantization import quantize

        return as_model(quantize(self._learner, X, y), type(self))

    @property
    def quantization(self) -> "Quantization | None":
        """What `quantize` did to make this model, if it did."""
        return self._learner.quantization

    # State

    def state_dict(self) -> State:
        """Copies of the parameters, BatchNorm's statistics and any learned scaling."""
        return self._learner.read()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace every array that `state_dict` names. The optimizer's state stays."""
        self._learner.require_float("take other weights")
        self._learner.write(checks.state(state, self._learner.spec.shapes, self.dtype))

    def save(self, path: files.FilePath) -> None:
        """Write architecture, weights, optimizer state and random state, atomically."""
        files.write(path, "mlp", *self._learner.pack())

    @classmethod
    def load(cls, path: files.FilePath) -> Self:
        """The model that `save` wrote."""
        with files.reading(path, "mlp") as packed:
            return as_model(Learner.unpack(*packed, cls._make_backend), cls)

    def __getstate__(self) -> dict[str, Any]:
        return {"packed": self._learner.pack(), "threads": self.threads}

    def __setstate__(self, state: dict[str, Any]) -> None:
        header, arrays = state["packed"]
        self._learner = Learner.unpack(header, arrays, self._make_backend)
        self.threads = state["threads"]

    def __deepcopy__(self, memo: Any) -> Self:
        return as_model(copy.deepcopy(self._learner), type(self))

    def __repr__(self) -> str:
        summary = self._learner.spec.summary()
        return f"{summary}\n  {self.quantization}" if self.quantization else summary


class MLP(Model):
    """A multilayer perceptron on the compiled kernels. docs/api.md describes the arguments."""

    _make_backend = staticmethod(make_engine)


AnyModel = TypeVar("AnyModel", bound=Model)


def learner_of(model: Model) -> Learner:
    """The inside of a model, for the rest of fastmlp."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a fastmlp.MLP, not {type(model).__name__}")
    return model._learner


def as_model(learner: Learner, kind: type[AnyModel]) -> AnyModel:
    """A public model around `learner`."""
    model = kind.__new__(kind)
    model._learner = learner
    return model
