"""The inside of a model: its state, the lock that guards it, and what the rest of fastmlp does with it."""

import contextlib
import copy
import dataclasses
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .backend import MOMENTS, Backend, Conventions, Gradient, LossError, Sums, Totals
from .data import checks, scaling
from .data.names import Names, aligned
from .data.rows import Array, Data, Rows, State, Steps, as_dense, split_targets
from .io.packing import checked_names, checked_slots
from .spec import options
from .spec.distortion import Distortion
from .spec.losses import RowLoss
from .spec.network import SCALE_FREE_LOSSES, Spec, to_json
from .training import calibration, own_gradients, passes

if TYPE_CHECKING:
    from .quantization import Quantization

MAX_THREADS = 256
NOTED_ROWS = 1024
Metric = Callable[[Any, Any], float]
MakeBackend = Callable[[Spec], Backend]


def make_engine(spec: Spec) -> Backend:
    from .engine import Engine  # imports Numba

    return Engine(spec)


class Learner:
    """What `MLP`, the estimators and the Dask tasks are built on. Only it and `training` use a backend."""

    quantization: "Quantization | None" = None

    def __init__(self, spec: Spec, make_backend: MakeBackend = make_engine) -> None:
        spec.require_room()
        self.backend, self.make_backend = make_backend(spec), make_backend
        self.passes = 0  # over data; the position in the stream of shuffles
        self.names = Names()
        self.metadata: dict[str, Any] = {}  # the caller's own JSON, saved with the model
        self.fitted_error: float | None = None  # see `note_error`
        self.lock, self._edition, self._dtype = threading.RLock(), 0, np.dtype(spec.dtype)
        self._stepped = -1  # the edition that the last lone step left
        self._asking = False  # `step` is waiting for the caller's gradient
        self._tried: RowLoss | None = None  # the loss function whose gradient has been checked
        _LIVING.add(self)

    def initialise(self) -> None:
        """Draw the first weights from the seed."""
        for part in self.spec.initial_state(passes.stream(self.spec.seed, passes.INITIALISE)):
            self.write(part)

    def _begin_change(self) -> int:
        if self._asking:
            raise RuntimeError("the gradient function of `step` may use the model, but not change it")
        return self._edition

    def require_float(self, action: str) -> None:
        """Refuse, if the model is quantised."""

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Take the turn to change the model. `_edition` is odd meanwhile, which makes readers wait."""
        with self.lock:
            outer = self._begin_change()
            try:
                self._edition |= 1
                yield
            finally:
                self._edition = outer + 2

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """Put the weights back if the block fails."""
        before = self.backend.snapshot()
        try:
            yield
        except BaseException:
            self.backend.restore(before)
            raise

    # Settings

    @property
    def spec(self) -> Spec:
        return self.backend.spec

    def redefine(self, **settings: Any) -> None:
        """Replace fields of the spec that leave its shapes alone. Another kind of optimizer starts afresh."""
        with self.changing():
            old, new = self.spec, dataclasses.replace(self.spec, **settings)
            if new.scales_targets != old.scales_targets:
                raise ValueError(
                    "under standardize=True, a loss that scales its targets needs another that does"
                )
            self.backend.redefine(new)
            if self.spec.optimizer.moments != old.optimizer.moments:
                self.reset_optimizer()

    @property
    def threads(self) -> int | None:
        return self.backend.threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self.backend.threads = None if threads is None else options.whole("threads", threads, 1, MAX_THREADS)
        self._stepped = -1

    @property
    def loss_function(self) -> RowLoss | None:
        return self.backend.loss_function

    @loss_function.setter
    def loss_function(self, function: RowLoss | None) -> None:
        self.backend.loss_function = function

    @property
    def conventions(self) -> Conventions:
        return self.backend.conventions

    @conventions.setter
    def conventions(self, conventions: Conventions) -> None:
        self.backend.conventions = conventions

    # State

    def read(self, slot: int = 0) -> State:
        """Copies of the parameters and running statistics, or with slot 1 or 2 of that moment."""
        with self.lock:
            return self.backend.read(slot)

    def write(self, state: State, slot: int = 0) -> None:
        """Overwrite the arrays that `state` names, unchecked."""
        with self.changing():
            self.backend.write(state, slot)
            self.fitted_error = None

    def live_state(self) -> State:
        """Like `read`, but views: writing to them changes the model, and training changes them."""
        with self.changing():
            return self.backend.live_state()  # type: ignore[attr-defined, no-any-return]

    def reclaim(self) -> bool:
        """Go back to the faster layout, unless a view from `live_state` is still alive."""
        with self.changing():
            return self.backend.reclaim()  # type: ignore[attr-defined, no-any-return]

    def blend(self, other: "Learner", share: float) -> None:
        """Move the state a share of the way to that of another model of the same network."""
        other.require_float("give its weights")
        self.require_float("take weights")
        if self.spec.network != other.spec.network or type(self.backend) is not type(other.backend):
            raise ValueError("the two models must have the same inputs, layers, scaling and dtype")
        with other.lock:  # one lock at a time, or two threads could wait for each other
            snapshot = other.backend.snapshot()
            scaling = other.spec.standardize and other.backend.read(0, tuple(other.spec.scaling_shapes))
        with self.changing():
            self.backend.blend(snapshot, share)
            self.fitted_error = None
            if scaling:  # it is not trained, so it is taken whole
                self.backend.write(scaling)
            self.names = self.names if any(self.names) else other.names

    def reset_optimizer(self) -> None:
        self.backend.reset_optimizer()

    def is_finite(self) -> bool:
        return self.backend.state_is_finite()

    # The caller's data

    def rows(self, name: str, X: Any) -> Rows:
        """The caller's features, already aligned, as rows that the backend can trust."""
        spec = self.backend.spec
        X = checks.features(name, X, spec)
        plain = type(X) is np.ndarray and X.dtype is self._dtype and abs(spec.rescale[0]) <= 1
        if not ((plain and checks.surely_finite(X)) or self.backend.is_finite(X)):
            checks.refuse_features(name, X, spec)
        return X

    def checked(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        class_weight: Any = None,
        role: str = "",
        names: Names | None = None,
    ) -> Data:
        """The caller's arrays as data that the backend can trust. `names` stand in for the model's own."""
        spec, names = self.backend.spec, names or self.names
        if names.features or names.targets:
            X, y, sample_weight = names.align(X, y, sample_weight, role)
        data = checks.dataset(spec, self.rows(f"{role}X", X), y, sample_weight, class_weight, role)
        if spec.loss.name == "function":
            self.try_loss(data)
        return data

    def try_loss(self, data: Data) -> None:
        """On its first use, refuse a loss function that fails or whose gradient is wrong."""
        function = self.loss_function
        if function is None:
            raise ValueError(
                "this model's loss is a function, which is not saved: set `model.loss = function`"
            )
        if function is not self._tried and data.y is not None:
            rows = data.counted()[: own_gradients.ROWS]
            if len(rows):
                outputs = self.outputs(data.X[rows], len(self.spec.layers), "identity")
                own_gradients.check_gradient(function, self.backend.row_loss(function), outputs, data.y[rows])
                self._tried = function

    # Arithmetic

    def outputs(self, X: Any, depth: int, link: str) -> Array:
        """A link function of the output of the first `depth` layers, for the caller's features."""
        backend, edition = self.backend, self._edition
        spec = backend.spec
        if not 0 < depth <= len(spec.layers):
            raise ValueError(f"depth must be from 1 to {len(spec.layers)}, not {depth}")
        plain = type(X) is np.ndarray and X.dtype is self._dtype and X.ndim == 2
        if not (plain and X.shape[1] == spec.inputs and len(X)):
            X = checks.features("X", aligned("X", X, self.names.features), spec)
        result = None if edition & 1 else backend.outputs(X, depth, link)
        if result is None or edition != self._edition:  # another thread may have been changing the weights
            with self.lock:
                backend.settle()
                result = backend.outputs(X, depth, link)
            if result is None:
                checks.refuse_features("X", X, spec)
        return result

    def score(self, data: Data) -> Totals:
        """The mean loss and accuracy of the model as it predicts."""
        with self.lock:
            return self.backend.score(data)

    def note_error(self, data: Data) -> None:
        """After a fit of one target, keep its RMSE on some rows, or a bound below that, for `quantize`."""
        spec = self.spec
        if spec.loss.name in SCALE_FREE_LOSSES and spec.outputs == 1:
            rows = data.counted()
            loss = self.score(data.select(rows[:: len(rows) // NOTED_ROWS + 1])).loss
            error = math.sqrt(2 * loss) if spec.loss.name in ("squared_error", "huber") else loss
            if spec.scales_targets:
                error *= abs(self.backend.read(0, ("target.spread",))["target.spread"].item())
            self.fitted_error = error if math.isfinite(error) else None

    def figures(self, data: Data, metrics: Mapping[str, Metric]) -> dict[str, float]:
        """The loss, accuracy and other metrics of checked data."""
        totals, spec = self.score(data), self.spec
        figures = {"loss": totals.loss}
        if spec.loss.classifies:
            # An exact count, or early stopping would take rounding noise for an improvement.
            labels = len(data) * (1 if spec.loss.name == "cross_entropy" else spec.outputs)
            exact = round(totals.hits * labels) / labels
            figures["accuracy"] = exact if data.weights is None else totals.hits
        return figures | measured(metrics, *self.targets_and_predictions(data)) if metrics else figures

    def targets_and_predictions(self, data: Data) -> list[Array]:
        """What a metric compares."""
        spec, rows = self.spec, data.index(slice(None))
        assert data.y is not None
        predicted = self.outputs(data.X[rows], len(spec.layers), spec.loss.link)
        return [split_targets(data.y[rows], spec)[0], predicted]

    def gradients(self, data: Data, batch_statistics: bool) -> tuple[float, State]:
        """The mean loss, dropout off, and its gradient for each parameter."""
        with self.changing():
            return self.backend.gradients(data, batch_statistics)

    def learn_scaling(self, measure: Callable[[], scaling.Measured]) -> State:
        """Under `standardize`, take the means and spreads of the first training rows.

        Returns the arrays that this replaced, to be put back if no training comes of it.
        """
        if not self.spec.standardize or self.backend.read(0, ("input.learned",))["input.learned"][0]:
            return {}
        replaced = self.backend.read(0, tuple(self.spec.scaling_shapes))
        self.write(scaling.scaling_state(self.spec, measure()))
        return replaced

    def train_pass(self, data: Data, steps: Steps, distortion: Distortion | None = None) -> Iterator[Totals]:
        """Train on the rows in their order, yielding the totals so far now and then."""
        self.fitted_error = None
        return passes.run_pass(self.backend, data, steps, distortion)

    def train_batch(self, data: Data, gradient: Gradient | None = None) -> Sums:
        """One step on all the rows. If it diverges, its loss is NaN and the weights are as they were."""
        if not data.direct:
            data = Data(as_dense(data.X, self.spec.dtype), data.y, data.weights)
        with self.lock:
            unscaled, sums = self.learn_scaling(lambda: scaling.measure(self.spec, data)), (math.nan, 0.0)
            try:
                sums = self._lone_step(self.backend.train_batch, (data, gradient)) or sums
            finally:
                if unscaled and math.isnan(sums[0]):
                    self.write(unscaled)
            return sums

    def repeat_batch(self, X: Any, y: Any, gradient: Gradient | None = None) -> Sums | None:
        """The same for the caller's arrays, and sooner, if they are like those of a step just before."""
        with self.lock:
            if self._edition != self._stepped:
                return None
            return self._lone_step(self.backend.repeat_batch, (X, y, gradient))

    def _lone_step(self, take: Callable[..., Sums | None], arguments: tuple[Any, ...]) -> Sums | None:
        outer = self._begin_change()  # as in `changing`, without the cost of a generator
        try:
            self._edition, self._asking, self.fitted_error = outer | 1, arguments[-1] is not None, None
            sums = take(*arguments)
        except LossError:
            if not self._asking:
                self.reset_optimizer()
            raise
        finally:
            self._edition, self._asking = outer + 2, False
        if sums is not None:
            self._stepped = outer + 2
            if math.isnan(sums[0]):
                self.reset_optimizer()
        return sums

    def train_epoch(self, data: Data, course: passes.Course, epoch: int) -> Iterator[Totals]:
        """One pass over the rows, as the epoch of that index in the course."""
        steps = course.steps(len(data), self.spec.batch_norm, epoch)
        if course.shuffle and len(data) > 1:
            order = passes.stream(self.spec.seed, passes.SHUFFLE, self.passes).permutation(len(data))
            data = data.select(order)
        if course.batch_size == 1 and data.weights is not None:  # a mean over one row would cancel its weight
            steps.scales = np.full(len(data), len(data) / data.total_weight)
        else:
            steps.scales = passes.batch_scales(data, steps)
        self.passes += 1
        try:
            yield from self.train_pass(data, steps, course.distortion)
        except MemoryError:  # refused before the first step
            self.passes -= 1
            raise

    def calibrate(self, data: Data, distortion: Distortion | None = None) -> None:
        """Bring BatchNorm's statistics up to date with the weights."""
        calibration.calibrate(self.backend, data, distortion)

    # As JSON and arrays

    def header(self, optimizer_state: bool = True) -> dict[str, Any]:
        """All of the model but its arrays. Checked, or `save` could write a file that does not load."""
        spec, names = self.spec, checked_names(self.names, self.spec)
        return {
            "spec": to_json(spec),
            "optimizer_state": optimizer_state,
            "steps": self.backend.steps_taken * optimizer_state,
            "passes": self.passes,
            "fitted_error": self.fitted_error,
            "feature_names": names.features,
            "target_names": names.targets,
            "metadata": copy.deepcopy({**self.metadata}),
        }

    def pack(self, optimizer_state: bool = True) -> tuple[dict[str, Any], State]:
        """The whole model as JSON and arrays."""
        with self.lock:
            arrays = self.read()
            for slot, moment in enumerate(MOMENTS[: self.spec.optimizer.moments * optimizer_state], 1):
                arrays |= {f"{name}.{moment}": array for name, array in self.read(slot).items()}
            return self.header(optimizer_state), arrays

    @classmethod
    def unpack(
        cls, header: dict[str, Any], arrays: State, make_backend: MakeBackend = make_engine
    ) -> "Learner":
        """The model that `pack` described. Its arrays are checked before anything is allocated."""
        if "quantization" in header:
            from .quantization import QuantizedLearner

            return QuantizedLearner.opened(header, arrays, make_backend)
        spec, slots = checked_slots(header, arrays)
        learner = cls(spec, make_backend)
        learner._take(header, slots)
        return learner

    def adopt(self, header: dict[str, Any], arrays: State) -> None:
        """Take the state of a packed model of the same shapes, and keep the settings."""
        slots = checked_slots(header, arrays)[1]
        with self.changing():
            self._take(header, slots)

    def _take(self, header: dict[str, Any], slots: list[State]) -> None:
        spec, metadata = self.spec, dict(header["metadata"])
        steps, done = (options.whole(name, header[name], 0) for name in ("steps", "passes"))
        names = checked_names(Names(header["feature_names"], header.get("target_names")), spec)
        error = header.get("fitted_error")
        self.fitted_error = None if error is None else options.real("fitted_error", error, 0, math.inf)
        for slot, state in enumerate(slots):
            self.backend.write(state, slot)
        self.backend.steps_taken, self.passes, self.names, self.metadata = steps, done, names, metadata

    def __deepcopy__(self, memo: Any) -> "Learner":
        twin = Learner.unpack(*self.pack(), self.make_backend)
        twin.threads, twin.loss_function = self.threads, self.loss_function
        return twin


def measured(metrics: Mapping[str, Metric], y: Array, predicted: Array) -> dict[str, float]:
    """Each metric's value. It gets copies, which it may edit."""
    pair = [values[:, 0] if values.shape[1:] == (1,) else values for values in (y, predicted)]
    return {name: float(metric(*map(np.copy, pair))) for name, metric in metrics.items()}


_LIVING: "weakref.WeakSet[Learner]" = weakref.WeakSet()


def _renew_locks() -> None:
    """A forked child has none of the parent's other threads, so nobody would release their locks."""
    for learner in _LIVING:
        learner.lock, learner._asking = threading.RLock(), False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
