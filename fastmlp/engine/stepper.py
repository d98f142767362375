"""One step a call, for `partial_fit` and `step`: all that a call would set up is set up once."""

import copy
import ctypes
import math

import numpy as np

from ..backend import Gradient, Totals
from ..data.rows import Array, Data, is_csr
from ..kernels.entries import compiled, plug_in, settle
from ..kernels.ops.own_losses import ask_for_gradient
from . import scanning
from .buffers import allocate
from .plan import Plan


def _room_like(array: Array, dtype: object = None, length: int = 0) -> Array:
    room = allocate(length or array.size, dtype or array.dtype)
    room[: array.size] = array.reshape(-1)
    return room if length else room.reshape(array.shape)


def own_copy(data: Data, targets: Array) -> Data:
    """The batch in buffers that later batches of its form can be copied into."""
    if is_csr(data.X):
        X, entries = copy.copy(data.X), 1 << data.X.nnz.bit_length()
        X.data, X.indices = _room_like(X.data, None, entries), _room_like(X.indices, np.int32, entries)
        X.indptr = _room_like(X.indptr, np.int64)
    else:
        X = _room_like(data.X)
    weights = None if data.weights is None else _room_like(data.weights)
    # A background that was found in one batch would make a result depend on the batches before it.
    return Data(X, _room_like(targets), weights, notes=data.notes | {"background": None})


class _Guard:
    """A copy of what a step may change, to judge the step by and to undo it.

    A sparse step changes only some rows of the first weights, and those are all that is copied of them.
    """

    def __init__(self, plan: Plan, sparse: bool) -> None:
        parameters = plan.space.parameters
        slots, first = (
            parameters.slots[: 1 + parameters.spec.optimizer.moments],
            parameters.places["0.weight"],
        )
        rest = slots[:, first.stop if sparse else 0 : parameters.size]
        self.state, self.saved = rest[0], np.empty_like(rest[0])
        # A first moment that is not finite shows in its parameter.
        self.is_finite = scanning.prepared(rest[::2], parameters.spec.dtype)
        width = parameters.panels[1] * parameters.lanes
        self.rows = [slot[first].reshape(-1, width) for slot in slots] if sparse else []

    def save(self, inputs: Array | None) -> None:
        self.saved[:] = self.state
        if self.rows:
            self.inputs, self.saved_rows = inputs, [rows.take(inputs, axis=0) for rows in self.rows]

    def is_sound(self) -> bool:
        for rows in self.rows[::2]:
            if not scanning.is_finite(rows.take(self.inputs, axis=0), rows.dtype.name, 1, 1):
                return False
        return self.is_finite(1)

    def undo(self) -> None:
        self.state[:] = self.saved
        for rows, saved in zip(self.rows, self.saved_rows if self.rows else (), strict=True):
            rows[self.inputs] = saved


class Stepper:
    """Runs a plan of one step on each batch that it is given. After a failure it is of no further use."""

    def __init__(self, plan: Plan, data: Data, scales: Array, form: object, moves_all: bool) -> None:
        """`plan` points at `data`, from `own_copy`, and at `scales`."""
        self.plan, self.data, self.scales, self.form, self.csr = plan, data, scales, form, is_csr(data.X)
        self.steps, self.loss, self.rows = plan.job.steps, plan.job.loss, len(data)
        self.backlogs = [worker.input.backlog for worker in plan.workers]
        self.entries = len(data.X.data) if self.csr else 0
        few = 0 < self.entries < data.X.shape[1] and not (plan.strategy.shards or plan.strategy.clips)
        # Putting updates off across calls would put off their share of the reported penalty too.
        self.defers = few and moves_all and not (plan.job.optimizer.penalty or self.loss.ask)
        self.guard, self.owed = _Guard(plan, self.defers or (few and not moves_all)), 0
        if self.defers:  # any number of threads must be able to go on from any other
            self.applied = allocate(data.X.shape[1], np.int64)
            for backlog in self.backlogs:
                backlog.applied, backlog.rules = self.applied.ctypes.data, self.backlogs[0].rules
                backlog.stays_open = True

    def fits(self, data: Data, form: object) -> bool:
        return form == self.form and not (self.csr and data.X.nnz > self.entries)

    def _load(self, data: Data) -> Array | None:
        """Copy the batch in. Returns the columns of a sparse one's entries."""
        own, X = self.data, data.X
        if data.y is not None:
            own.y[...] = data.y  # type: ignore[index]
        if data.weights is not None:
            own.weights[...], self.scales[0] = data.weights, 1 / data.total_weight  # type: ignore[index]
        if not self.csr:
            own.X[...] = X
            return None
        count = X.nnz
        own.X.indptr[:], own.X.indices[:count], own.X.data[:count] = (
            X.indptr,
            X.indices[:count],
            X.data[:count],
        )
        return own.X.indices[:count]  # type: ignore[no-any-return]

    def step(self, data: Data, steps_before: int, gradient: Gradient | None) -> Totals | None:
        """None if the step diverged, and has been undone."""
        if self.defers and self.owed == self.backlogs[0].window:
            self.settle()
        inputs, self.gradient = self._load(data), gradient
        self.guard.save(inputs)
        if self.defers:
            applied = self.applied[inputs]
            self._tell_owed()
        self.steps.before, sound = steps_before, False
        try:
            totals = self.plan.run_lone_step()
            self._require_no_fault()
            sound = math.isfinite(totals.loss) and self.guard.is_sound()
        finally:
            self.gradient = None
            if sound:
                self.owed += self.defers
            else:
                self.guard.undo()
                if self.defers:
                    self.applied[inputs] = applied
        return totals if sound else None

    def _require_no_fault(self) -> None:
        self.plan.require_no_fault()

    def _tell_owed(self) -> None:
        for backlog in self.backlogs:
            backlog.steps = self.owed

    def settle(self) -> None:
        """Apply the updates that were put off."""
        if self.owed:
            kernel = compiled(settle, self.plan.space.dtype)
            self._tell_owed()
            self.owed = 0
            kernel(self.plan.address, max(self.plan.job.team.size, 1))


class Asker(Stepper):
    """A stepper whose kernel stops after the forward pass, and asks `gradient` for the way back."""

    def __init__(self, plan: Plan, data: Data, scales: Array, form: object, moves_all: bool) -> None:
        plug_in(ask_for_gradient, plan.space.dtype)
        self.callback = ctypes.CFUNCTYPE(ctypes.c_int64)(self._answer)
        plan.job.loss.ask = ctypes.cast(self.callback, ctypes.c_void_p).value or 0
        super().__init__(plan, data, scales, form, moves_all)
        self.outputs, self.units = plan.space.outputs[: len(data)], plan.space.parameters.spec.outputs
        self.error: BaseException | None = None
        scales[0] = 1

    def _answer(self) -> int:
        try:
            outputs = self.outputs.reshape(self.rows, -1)[:, : self.units].copy()
            self.data.y[...] = self.gradient(outputs)  # type: ignore[index, misc]
            self.loss.fault = 0
        except BaseException as error:  # it cannot pass through the kernel
            self.error = error
        return 0

    def _require_no_fault(self) -> None:
        if self.loss.fault:
            raise self.error or KeyboardInterrupt  # which can strike before `_answer` is ready to catch it
