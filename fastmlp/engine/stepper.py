"""One step a call, for `partial_fit` and `step`: all that a call would set up is set up once."""

import copy
import ctypes
import math
from typing import Any

import numpy as np

from ..backend import Gradient, Sums
from ..data.rows import Array, Data, Rows, is_csr
from ..kernels import layout
from ..kernels.entries import compiled, plug_in
from ..kernels.lone import TAKEN, UNDONE, Lone, lone_step
from ..kernels.ops.own_losses import ask_for_gradient
from ..kernels.train import settle, train
from .buffers import address, allocate
from .plan import Plan

_TARGET_RANGES = {layout.BINARY: (0, 1), layout.POISSON: (0, math.inf)}


def _room_like(array: Array, dtype: Any = None, length: int = 0) -> Array:
    room = allocate(length or array.size, dtype or array.dtype)
    room[: array.size] = array.reshape(-1)[: len(room)]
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


class Stepper:
    """Runs a plan of one step on each batch that it is given. After a failure it is of no further use."""

    def __init__(self, plan: Plan, data: Data, scales: Array, form: object, moves_all: bool) -> None:
        """`plan` points at `data`, from `own_copy`, and at `scales`. `form` is what later batches share."""
        self.plan, self.X, self.weights, self.scales, self.form = plan, data.X, data.weights, scales, form
        self.csr, self.targets = is_csr(data.X), data.y
        self.entries = len(data.X.data) if self.csr else 0
        self.lone = lone = Lone(plan.address, len(plan.workers), inputs=data.X.shape[1])
        lone.low, lone.high = _TARGET_RANGES.get(plan.loss.kind, (-math.inf, math.inf))
        self.columns = plan.space.array(self.entries, np.int64)
        lone.columns = address(self.columns)
        if plan.loss.kind == layout.CROSS_ENTROPY:
            self.targets = plan.space.array(len(data), np.int64)
            lone.labels = address(self.targets)
        self._equip_guard(moves_all)
        assert self.targets is not None
        shape, self.target_kinds = self.targets.shape, "biu" if lone.labels else "biuf"
        self.target_shapes = (shape, shape[:1]) if self.targets.size == len(data) else (shape,)
        self.rows_form: object = data.X.shape, data.X.dtype
        spec = plan.space.parameters.spec
        if data.weights is not None or plan.loss.kind > layout.LINEAR or spec.precision != "full":
            self.rows_form = None  # each batch needs more than the kernel's checks
        plan.totals.fill(0)  # it may have run before
        plug_in(train, plan.space.dtype)
        self.workers, plan.address = plan.address, ctypes.addressof(lone)
        plan.kernel, self.alone = compiled(lone_step, plan.space.dtype), len(plan.workers) == 1

    def _equip_guard(self, moves_all: bool) -> None:
        plan, lone, space, parameters = self.plan, self.lone, self.plan.space, self.plan.space.parameters
        lone.state, lone.stride, lone.stop = parameters.address, parameters.stride, parameters.size
        lone.slots, self.window = 1 + parameters.spec.optimizer.moments, 0
        few = 0 < self.entries < lone.inputs and not (plan.strategy.shards or plan.strategy.clips)
        if few and not (moves_all and plan.loss.ask):
            lone.start, lone.width = parameters.places["0.weight"].stop, parameters.panels[1] * space.lanes
            lone.saved_rows = space.new(self.entries * lone.slots * lone.width)
        if lone.width and moves_all:
            lone.saved_applied, first = space.new(self.entries, np.int64), plan.workers[0].input.backlog
            self.window = first.window
            for worker in plan.workers:  # any number of threads must be able to go on from any other
                backlog = worker.input.backlog
                backlog.applied, backlog.rules, backlog.stays_open = first.applied, first.rules, True
        lone.saved = space.new(lone.stop - lone.start)

    def takes(self, X: Any, y: Any) -> bool:
        """Whether the caller's arrays need no more than the kernel's checks."""
        if type(X) is not type(self.X) or (X.shape, X.dtype) != self.rows_form:
            return False
        return type(y) is np.ndarray and y.shape in self.target_shapes and y.dtype.kind in self.target_kinds

    def load(self, X: Rows, y: Array | None) -> bool:
        """Copy a batch of this form in, unless it has too many entries."""
        own = self.X
        if self.csr:
            count = len(X.data)
            consistent = len(X.indptr) == len(own.indptr) and count == len(X.indices) == X.indptr[-1]
            if not (consistent and count <= self.entries and X.indices.dtype.kind == "i"):
                return False
            own.indptr[:], self.columns[:count], own.data[:count] = X.indptr, X.indices, X.data
        else:
            own[...] = X
        if y is not None:
            self.targets[...] = y.reshape(self.target_shapes[0])  # type: ignore[index]
        return True

    def weigh(self, data: Data) -> None:
        if self.weights is not None:
            self.weights[...], self.scales[0] = data.weights, 1 / data.total_weight

    def step(self, gradient: Gradient | None) -> Sums | None:
        """Train on the loaded batch. None if it is not sound."""
        plan, lone = self.plan, self.lone
        if self.window and lone.owed == self.window:
            self.settle()
        self.gradient = gradient
        if self.alone:
            plan.kernel(plan.address, 1, 1)
        else:
            plan.steps.next = 0
            plan.turn()
        self.gradient = None
        if lone.outcome == TAKEN:
            return lone.loss, lone.hits
        self._require_no_fault()
        return (math.nan, 0) if lone.outcome == UNDONE else None

    def _require_no_fault(self) -> None:
        self.plan.require_no_fault()

    def settle(self) -> None:
        """Apply the updates that were put off."""
        kernel, lone = compiled(settle, self.plan.space.dtype), self.lone
        for worker in self.plan.workers:
            worker.input.backlog.steps = lone.owed
        try:
            kernel(self.workers, self.plan.governor.current)
        finally:  # no sooner: other threads predict as soon as nothing is owed
            lone.owed = 0


class Asker(Stepper):
    """A stepper whose kernel stops after the forward pass, and asks `gradient` for the way back."""

    def __init__(self, plan: Plan, data: Data, scales: Array, form: object, moves_all: bool) -> None:
        plug_in(ask_for_gradient, plan.space.dtype)
        self.callback = ctypes.CFUNCTYPE(ctypes.c_int64)(self._answer)
        plan.loss.ask = ctypes.cast(self.callback, ctypes.c_void_p).value or 0
        super().__init__(plan, data, scales, form, moves_all)
        outputs, self.units = plan.space.outputs[: len(data)], plan.space.parameters.spec.outputs
        self.outputs = outputs[:, 0, : self.units] if outputs.shape[1] == 1 else outputs
        self.error: BaseException | None = None
        scales[0] = 1

    def takes(self, X: Any, y: Any) -> bool:
        return y is None and type(X) is type(self.X) and (X.shape, X.dtype) == self.rows_form

    def _answer(self) -> int:
        try:
            outputs = self.outputs
            outputs = outputs if outputs.ndim == 2 else outputs.reshape(len(outputs), -1)[:, : self.units]
            self.targets[...] = self.gradient(outputs)  # type: ignore[index, misc]
            self.plan.loss.fault = 0
        except BaseException as error:  # it cannot pass through the kernel
            self.error = error
        return 0

    def _require_no_fault(self) -> None:
        if self.plan.loss.fault:
            raise self.error or KeyboardInterrupt  # which can strike before `_answer` is ready to catch it
