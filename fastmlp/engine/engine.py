"""The backend's operations as jobs for the kernels."""

import math
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backend import BN_MOMENTUM, Backend, Gradient, Sums, Totals, blend_into
from ..data.rows import (
    PIECE_VALUES,
    Array,
    Data,
    Rows,
    State,
    Steps,
    as_dense,
    direct_pieces,
    is_by_column,
    is_csr,
    is_direct,
    row_slices,
)
from ..kernels import layout
from ..kernels.compiler.target import NARROW_PAYS
from ..precision import narrow_layers
from ..spec.distortion import Distortion
from ..spec.losses import RowLoss
from ..spec.network import Spec
from . import buffers, scanning, sources, strategy, threads
from .buffers import address, ceil_div
from .gathering import dense_rows
from .int8 import Int8Parameters
from .objective import describe_loss, describe_optimizer
from .own_loss import compiled_loss
from .parameters import Parameters
from .plan import Plan
from .serving import Serving
from .stepper import Asker, Stepper, own_copy
from .warping import warp

SUM_ROWS = 16_384  # the rows of a step when steps only add up


class Engine(Backend):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._version = np.zeros(1, np.int64)  # counts changes to the weights; see `layout.Background`
        self._lent: weakref.ref[Array] | None = None  # to the state, since `live_state`
        self._use(Int8Parameters(spec) if spec.int8_layers else Parameters(spec))

    def _use(self, parameters: Parameters) -> None:
        self._parameters, self._plans = parameters, dict[int, Plan]()
        self._serving: Serving | None = None
        self._stepper: Stepper | None = None

    def _changed(self) -> None:
        if self._version[0] >= 0:
            self._version[0] += 1

    def _arrange(self, by_row: frozenset[int]) -> None:
        self.settle()
        old = self._parameters
        if by_row != old.by_row:
            new = Parameters(self.spec, by_row)
            for slot in range(1 + self.spec.optimizer.moments):
                for name in self.spec.shapes:
                    new.view(new.slots[slot], name)[...] = old.view(old.slots[slot], name)
            self._use(new)

    def reclaim(self) -> bool:
        """Go back to the faster layout, unless a view from `live_state` is still alive."""
        if self._lent is not None:
            if self._lent() is not None:
                return False
            self._arrange(self._own_by_row)
            self._use(self._parameters)
            self._lent, self._version[0] = None, 0
        return True

    def live_state(self) -> State:
        """Like `read`, but views: writing to them changes the model, and training changes them."""
        if self._lent is None:
            self._own_by_row = self._parameters.by_row
        self._arrange(frozenset(range(len(self.spec.layers))))
        flat = self._lent() if self._lent else None
        if flat is None:  # NumPy makes this the base of every view, since its own base is no array
            flat = np.frombuffer(self._parameters.slots[0].data, self.spec.dtype)
        self._lent, self._version[0] = weakref.ref(flat), -1
        views = {name: self._parameters.view(flat, name) for name in self.spec.shapes}
        return {
            name: view.reshape(len(view), -1)[:, : self.spec.shapes[name][1]] if view.ndim > 2 else view
            for name, view in views.items()
        }

    def read(self, slot: int = 0, names: tuple[str, ...] = ()) -> State:
        self.settle()
        names = names or (self.spec.parameter_names if slot else tuple(self.spec.shapes))
        return self._parameters.read(self._parameters.slots[slot], names)

    def write(self, state: State, slot: int = 0) -> None:
        self.settle()
        self._parameters.write(self._parameters.slots[slot], state)
        self._changed()

    def snapshot(self) -> tuple[Parameters, Array]:
        self.settle()
        return self._parameters, self._parameters.slots[0].copy()

    def _flat(self, snapshot: tuple[Parameters, Array]) -> Array:
        """A snapshot in this model's layout."""
        parameters, flat = snapshot
        if parameters.by_row == self._parameters.by_row:
            return flat
        own = np.zeros_like(flat)
        self._parameters.write(own, parameters.read(flat, tuple(self.spec.shapes)))
        return own

    def blend(self, snapshot: tuple[Parameters, Array], share: float) -> None:
        self.settle()
        blend_into(self._parameters.slots[0], self._flat(snapshot), share)
        self._changed()

    def redefine(self, spec: Spec) -> None:
        self.settle()
        loss, kind = self.spec.loss, self._kind_of_step()
        self.spec = self._parameters.spec = spec
        if spec.loss != loss:  # whose settings the plans hold
            self._use(self._parameters)
        elif self._stepper is None or kind != self._kind_of_step():
            self._stepper = None
        else:  # a caller may set the rate before every step
            self._set_optimizer(self._stepper.plan.job)

    def _kind_of_step(self) -> object:
        """What a stepper's buffers and checks take from the settings."""
        spec = self.spec
        return spec.precision, spec.optimizer.moments, spec.optimizer.clip_norm is None, self._moves_all()

    def row_loss(self, function: RowLoss) -> RowLoss:
        return compiled_loss(function).call

    def restore(self, snapshot: tuple[Parameters, Array]) -> None:
        self.settle()
        self._parameters.slots[0] = self._flat(snapshot)  # with the padding, which divergence spoils too
        self._changed()
        self._use(self._parameters)  # drop the workspaces, which may hold NaN as well

    def reset_optimizer(self) -> None:
        self.settle()
        self._parameters.slots[1:] = 0
        self.steps_taken = 0

    def state_is_finite(self) -> bool:
        self.settle()
        slots = self._parameters.slots[: 1 + self.spec.optimizer.moments]
        return scanning.is_finite(slots, self.spec.dtype, 1, self.threads)

    def is_finite(self, X: Rows) -> bool:
        if is_csr(X) or X.dtype.kind != "f":
            return True
        X = X.T if is_by_column(X) else X
        if is_direct(X):
            return scanning.is_finite(X, self.spec.dtype, self.spec.rescale[0], self.threads)
        return all(self.is_finite(as_dense(X[rows], self.spec.dtype)) for rows in row_slices(*X.shape))

    def gather(self, X: Rows, rows: Array | slice) -> Array:
        return dense_rows(X, rows, self.spec.dtype, self.threads)

    def outputs(self, X: Rows, depth: int, link: str) -> Array | None:
        if (stepper := self._stepper) is not None and stepper.lone.owed:
            return None
        serving = self._serving
        if serving is None or serving.parameters is not self._parameters:
            serving = self._serving = Serving(self._parameters, self._version)
        return serving.outputs(X, depth, link, self.threads)

    def _plan(
        self, mode: int, norm: int, data: Data, steps: Steps, linear: bool = False, recurs: bool = False
    ) -> Plan:
        """A plan whose job points at the data. `linear`: its targets are the gradient of the outputs."""
        self.settle()
        spec, training = self.spec, mode == layout.TRAIN
        if training and strategy.trains_by_row(self._parameters, data, steps):
            self._arrange(self._parameters.by_row | {0})
        moves_all, clips = training and self._moves_all(), training and spec.optimizer.clip_norm is not None
        narrow, background = frozenset[int](), None
        if NARROW_PAYS and (training or mode == layout.STATISTICS):
            narrow = narrow_layers(spec, data, steps.batch_size)
        if 0 not in narrow:
            plain = training and not (moves_all or clips)
            background = strategy.find_background(self._parameters, data, steps, mode, plain)
        chosen = strategy.choose(
            self._parameters,
            data,
            steps,
            mode,
            norm,
            narrow=narrow,
            background=background is not None,
            moves_all=moves_all,
            clips=clips,
            whole=linear,
            recurs=recurs,
            requested=self.threads,
        )
        plan = self._plans.pop(mode, None)
        if plan is None or plan.strategy != chosen or plan.space.parameters is not self._parameters:
            del plan  # free its memory first
            plan = Plan(self._parameters, chosen)
        job, source = plan.job, plan.job.source
        plan.inputs = [data, steps, background, sources.describe(source, data.X, data.subset)]
        if mode >= layout.SCORE:
            plan.inputs.append(describe_loss(job.loss, self, data, len(plan.workers), linear))
        plan.targets = data.y
        source.scale, source.shift, source.center = *spec.rescale, plan.space.zeros
        if background is not None:
            source.shift, source.center = 0, address(background.center)
        for worker in plan.workers:
            worker.input.background.row = address(background and background.row)
        job.steps = layout.Steps(
            steps.batch_size, steps.count, 0, 0, 0, address(steps.rates), address(steps.scales)
        )
        return plan

    def _run(self, plan: Plan) -> Iterator[Totals]:
        """An interrupted plan is not kept."""
        yield from plan.run()
        self._plans[plan.job.mode] = plan

    def _finish(self, plan: Plan) -> Totals:
        *_, totals = self._run(plan)
        return totals

    def _moves_all(self) -> bool:
        """Whether a step changes weights that have no gradient."""
        optimizer = self.spec.optimizer
        return bool(optimizer.moments or optimizer.weight_decay or self.conventions.penalty)

    def _training_plan(self, data: Data, steps: Steps, **kind: bool) -> Plan:
        norm = layout.BATCH if steps.batch_size > 1 else layout.RUNNING
        plan = self._plan(layout.TRAIN, norm, data, steps, **kind)
        job = plan.job
        self._set_optimizer(job)
        job.momentum, job.seed, job.steps.before = BN_MOMENTUM, self.spec.seed % 2**32, self.steps_taken
        return plan

    def _set_optimizer(self, job: layout.Job) -> None:
        job.optimizer = describe_optimizer(self, self._parameters.stride)
        job.clip.norm = self.spec.optimizer.clip_norm or 0

    def _new_stepper(self, data: Data, form: object, asks: bool) -> Stepper:
        self._stepper = None  # free its memory first
        targets = np.zeros((len(data), self.spec.outputs), self.spec.dtype) if data.y is None else data.y
        own, scales = own_copy(data, targets), np.full(1, 1 / len(data))
        plan = self._training_plan(own, Steps(len(data), 1, scales=scales), linear=asks, recurs=True)
        return (Asker if asks else Stepper)(plan, own, scales, form, self._moves_all())

    def train_batch(self, data: Data, gradient: Gradient | None) -> Sums:
        spec, X, y, stepper = self.spec, data.X, data.y, self._stepper
        narrow = spec.precision != "full" and narrow_layers(spec, data, X.shape[0])
        function = self.loss_function and compiled_loss(self.loss_function)
        arrays = X.shape, X.dtype, type(X), y is None or y.shape, data.weights is None
        form = arrays, narrow, function, self.threads
        if stepper is None or stepper.form != form or not stepper.load(X, y):
            self.settle()
            stepper = self._stepper = self._new_stepper(data, form, gradient is not None)
            stepper.load(X, y)
        stepper.weigh(data)
        stepper.lone.checked = True
        sums = self._step(stepper, gradient)
        assert sums is not None
        return sums

    def repeat_batch(self, X: Any, y: Any, gradient: Gradient | None) -> Sums | None:
        stepper = self._stepper
        if stepper is None or not (stepper.takes(X, y) and stepper.load(X, y)):
            return None
        stepper.lone.checked = False
        return self._step(stepper, gradient)

    def _step(self, stepper: Stepper, gradient: Gradient | None) -> Sums | None:
        steps = stepper.plan.steps
        steps.before = before = self.steps_taken
        try:
            return stepper.step(gradient)
        finally:  # also on Ctrl-C
            self.steps_taken = steps.before
            self._changed()
            if self.steps_taken == before:
                self.settle()
                self._stepper = None

    def settle(self) -> None:
        if self._stepper is not None and self._stepper.lone.owed:
            self._stepper.settle()

    def train(self, data: Data, steps: Steps) -> Iterator[Totals]:
        plan = self._training_plan(data, steps)
        job = plan.job
        turns = self._run(plan)
        while True:
            try:
                totals = next(turns, None)
            finally:  # also on Ctrl-C
                self.steps_taken = job.steps.before + job.steps.next
                self._changed()
            if totals is None:
                return
            yield totals

    def _sum_steps(self, data: Data, batch_size: int) -> Iterator[tuple[Data, Steps]]:
        """Steps whose losses and gradients add up to the mean over all the rows."""
        batch_size = min(batch_size, len(data))
        count = ceil_div(len(data), batch_size)
        steps = Steps(batch_size, count, scales=np.full(count, 1 / data.total_weight))
        return direct_pieces(data, steps, self.gather)

    def _sum_rows(self, data: Data) -> int:
        """Rows for a step that neither outlasts a turn by much nor converts too many values at once."""
        by_time = int(threads.LONG / strategy.row_seconds(self._parameters))
        by_size = SUM_ROWS if data.direct else max(PIECE_VALUES // self.spec.inputs, 1)
        return min(SUM_ROWS, max(by_time, 512), by_size)

    def score(self, data: Data) -> Totals:
        pieces = self._sum_steps(data, self._sum_rows(data))
        totals = [self._finish(self._plan(layout.SCORE, layout.FOLDED, *piece)) for piece in pieces]
        return Totals(len(data), math.fsum(t.loss for t in totals), min(math.fsum(t.hits for t in totals), 1))

    def gradients(self, data: Data, batch_statistics: bool) -> tuple[float, State]:
        whole = batch_statistics and self.spec.batch_norm
        gradient, loss = buffers.allocate(self._parameters.size, self.spec.dtype), 0.0
        for piece in self._sum_steps(data, len(data) if whole else self._sum_rows(data)):
            plan = self._plan(layout.GRADIENT, layout.BATCH if whole else layout.RUNNING, *piece)
            plan.job.optimizer.rule = layout.Rule(layout.COLLECT, self._parameters.distance_to(gradient))
            loss += self._finish(plan).loss
        return loss, self._parameters.read(gradient, self.spec.parameter_names)

    def input_gradients(self, data: Data, linear: bool) -> Array:
        one_step = Steps(len(data), 1, scales=np.ones(1))
        plan = self._plan(layout.INPUT_GRADIENT, layout.RUNNING, data, one_step, linear)
        self._finish(plan)
        assert plan.space.input_gradient is not None
        return plan.space.input_gradient[: len(data)].reshape(len(data), -1)[:, : self.spec.inputs].copy()

    def batch_statistics(self, data: Data) -> State:
        for piece in self._sum_steps(data, len(data)):
            plan = self._plan(layout.STATISTICS, layout.BATCH, *piece)
            plan.job.momentum = 1
            self._finish(plan)
        names = tuple(name for name in self.spec.shapes if "running" in name)
        return self._parameters.read(self._parameters.slots[0], names)

    def distort(self, data: Data, distortion: Distortion, seed: int) -> Array:
        return warp(data, distortion, seed, self.spec.dtype, self.threads)
