"""What a model does: fit, predict, evaluate and differentiate, on either backend."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from .backend import Backend, Totals
from .data import checks
from .data.rows import Array, Data, State, as_dense, compact, row_slices
from .io.files import FilePath
from .spec import options
from .spec.distortion import Distortion, check_distortion
from .spec.network import Spec, require_memory
from .stateful import Stateful
from .training import passes
from .training.history import History
from .training.run import Callback, Metric, Run
from .training.schedules import Schedule
from .training.stopping import EarlyStopping, hold_out, stopping_options


def _column_names(X: Any) -> list[str] | None:
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


class Model(Stateful):
    def _aligned(self, X: Any, expected: list[str] | None = None) -> Any:
        """A data frame with its columns in the order of training."""
        expected = self.feature_names or expected
        names = expected and _column_names(X)
        if names is None or expected is None or names == expected or len(names) != len(expected):
            return X
        if sorted(names) != sorted(set(expected)):
            raise ValueError(f"X has the columns {names}; the model was trained on {expected}")
        return X[expected]

    def checked(
        self, X: Any, y: Any, sample_weight: Any = None, class_weight: Any = None, role: str = ""
    ) -> Data:
        """The caller's arrays as data that the backend can trust."""
        spec = self.backend.spec
        data = checks.dataset(spec, self._aligned(X), y, sample_weight, class_weight, role)
        if not self.backend.is_finite(data.X):
            checks.refuse_features(f"{role}X", data.X, spec)
        return data

    def _split(self, data: Data, validation: Any, names: list[str] | None) -> tuple[Data, Data | None]:
        if validation is None:
            return data, None
        if isinstance(validation, float):
            return hold_out(data, validation, passes.stream(self.seed, passes.SPLIT))
        X, y, weights = validation
        return data, self.checked(self._aligned(X, names), y, weights, role="validation ")

    def run_epoch(
        self,
        data: Data,
        batch_size: int,
        shuffle: bool,
        schedule: Schedule,
        epochs: int,
        distortion: Distortion | None,
        epoch: int,
    ) -> Iterator[Totals]:
        """One pass over checked data, as epoch `epoch` of `epochs` on the schedule."""
        rows = len(data)
        steps = passes.plan_steps(rows, batch_size, self.backend.spec.batch_norm)
        steps.rates = schedule.factors(epoch * steps.count, steps.count, epochs * steps.count)
        if shuffle and rows > 1:
            data = data.select(passes.stream(self.seed, passes.SHUFFLE, self.passes).permutation(rows))
        if batch_size == 1 and data.weights is not None:  # a mean over one row would cancel its weight
            steps.scales = np.full(rows, rows / data.total_weight)
        else:
            steps.scales = passes.batch_scales(data, steps)
        self.passes += 1
        try:
            yield from passes.run_pass(self.backend, data, steps, distortion)
        except MemoryError:  # refused before the first step
            self.passes -= 1
            raise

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
        checkpoint: FilePath | None = None,
        resume: bool = False,
        progress: bool | None = None,
    ) -> History:
        """Train from the current weights. docs/api.md describes each option."""
        epochs, batch_size = options.whole("epochs", epochs), options.whole("batch_size", batch_size)
        shuffle, resume = options.flag("shuffle", shuffle), options.flag("resume", resume)
        early_stopping, validation = stopping_options(early_stopping, validation)
        check_distortion(distort, self.inputs)
        data = self.checked(X, y, sample_weight, class_weight)
        if epochs > 1:
            data.X = compact(data.X)
        data, held = self._split(data, validation, _column_names(X))
        passes.check_batches(len(data), batch_size, self.backend.spec.batch_norm)
        train = partial(
            self.run_epoch, data, batch_size, shuffle, Schedule(schedule, warmup), epochs, distort
        )
        calibrate = partial(passes.calibrate, self.backend, data, distort)
        validate = None if held is None else partial(self.figures, held, metrics or {})
        run = Run(
            self, epochs, len(data), train, calibrate, validate, data, early_stopping, callback, checkpoint
        )
        run.check(metrics or {})
        with self.changing():
            if resume:
                run.resume()
            self.feature_names = self.feature_names or _column_names(X)
            return run.execute(progress)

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
        batch_size, shuffle = options.whole("batch_size", batch_size), options.flag("shuffle", shuffle)
        data = self.checked(X, y, sample_weight, class_weight)
        train = partial(self.run_epoch, data, batch_size, shuffle, _CONSTANT, 1, None)
        with self.changing():
            history = Run(self, 1, len(data), train, lambda: None, data=data).execute(progress=False)
            self.feature_names = self.feature_names or _column_names(X)
            return history

    def outputs(self, X: Any, depth: int, link: str) -> Array:
        """A link function of the output of the first `depth` layers."""
        backend, edition = self.backend, self._edition
        spec = backend.spec
        if not 0 < depth <= len(spec.layers):
            raise ValueError(f"depth must be from 1 to {len(spec.layers)}, not {depth}")
        plain = type(X) is np.ndarray and X.dtype is self._dtype and X.ndim == 2
        if not (plain and X.shape[1] == spec.inputs and len(X)):
            X = checks.features("X", self._aligned(X), spec)
        result = None if edition & 1 else backend.outputs(X, depth, link)
        if result is None or edition != self._edition:  # another thread may have been changing the weights
            with self._lock:
                result = backend.outputs(X, depth, link)
            if result is None:
                checks.refuse_features("X", X, spec)
        return result

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class or, for binary_cross_entropy, of each label."""
        spec = self.backend.spec
        if not spec.loss.classifies:
            raise ValueError(f"predict_proba needs a classification loss, not {spec.loss.name}; use predict")
        return self.outputs(X, len(spec.layers), spec.loss.link)

    def predict(self, X: Any) -> Array:
        """Labels for the classification losses, else values. One output gives shape (rows,)."""
        spec = self.backend.spec
        if spec.loss.name == "cross_entropy":
            result = self.outputs(X, len(spec.layers), "argmax").astype(np.int64)
        elif spec.loss.classifies:
            result = (self.outputs(X, len(spec.layers), "identity") > 0).astype(np.int64)
        else:
            result = self.outputs(X, len(spec.layers), spec.loss.link)
        return result[:, 0] if result.shape[1] == 1 else result

    def layer_output(self, X: Any, layer: int = -1) -> Array:
        """A layer's output after its activation, as in prediction. The last layer's are the logits."""
        depth = len(self.layers)
        return self.outputs(X, options.whole("layer", layer, -depth, depth - 1) % depth + 1, "identity")

    def figures(self, data: Data, metrics: Mapping[str, Metric]) -> dict[str, float]:
        """The loss, accuracy and other metrics of checked data."""
        totals = self.backend.score(data)
        figures = {"loss": totals.loss}
        if self.loss.classifies and data.y is not None:
            # An exact count, or early stopping would take rounding noise for an improvement.
            labels = len(data) * (data.y.size // len(data.y))
            exact = round(totals.hits * labels) / labels
            figures["accuracy"] = exact if data.weights is None else totals.hits
        if metrics and data.y is not None:
            rows = data.index(slice(None))
            predicted = self.outputs(data.X[rows], len(self.layers), self.loss.link)
            pair = [
                values[:, 0] if values.shape[1:] == (1,) else values for values in (data.y[rows], predicted)
            ]
            figures |= {name: float(metric(*pair)) for name, metric in metrics.items()}
        return figures

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> dict[str, float]:
        """The mean "loss" and, for the classification losses, the "accuracy"."""
        data = self.checked(X, y, sample_weight)
        with self._lock:
            return self.figures(data, {})

    def gradients(
        self, X: Any, y: Any, sample_weight: Any = None, *, batch_statistics: bool = False
    ) -> State:
        """The gradient of `evaluate`'s loss for each parameter, under the names of `state_dict`.

        With `batch_statistics`, BatchNorm treats the rows as one training batch.
        """
        data = self.checked(X, y, sample_weight)
        if batch_statistics and self.backend.spec.batch_norm and len(data) == 1:
            raise ValueError("batch_statistics needs at least two rows")
        with self.changing():
            return self.backend.gradients(data, batch_statistics)[1]

    def input_gradients(self, X: Any, y: Any = None, *, output: int | None = None) -> Array:
        """For each row, the gradient in X of its loss against `y`, or of the last layer's unit `output`."""
        spec = self.backend.spec
        if (y is None) == (output is None):
            raise TypeError("input_gradients takes either y or output=")
        if output is None:
            data = self.checked(X, y)
        else:
            data = Data(checks.features("X", self._aligned(X), spec))
            if not self.backend.is_finite(data.X):
                checks.refuse_features("X", data.X, spec)
            data.y = np.zeros((len(data), spec.outputs), spec.dtype)
            data.y[:, options.whole("output", output, 0, spec.outputs - 1)] = 1
        require_memory(len(data) * spec.inputs * self._dtype.itemsize, "the gradient of X")
        result = np.empty(data.X.shape, spec.dtype)
        with self._lock:
            for rows in row_slices(len(data), max(4 * max(spec.widths), 4096)):  # pieces that fit the cache
                piece = data.piece(rows, as_dense(data.X[rows], spec.dtype))
                result[rows] = self.backend.input_gradients(piece, output is not None) * spec.rescale[0]
        return result


_CONSTANT = Schedule()


class MLP(Model):
    """A multilayer perceptron on the compiled kernels. docs/api.md describes the arguments."""

    @staticmethod
    def _make_backend(spec: Spec) -> Backend:
        from .engine import Engine  # imports Numba

        return Engine(spec)
