"""The backend's operations as jobs for the kernels."""

import math
from collections.abc import Iterator

import numpy as np

from ..backend import Backend, Totals
from ..data.rows import (
    Array,
    Data,
    Rows,
    State,
    Steps,
    as_dense,
    direct_pieces,
    is_csr,
    is_direct,
    row_slices,
)
from ..kernels import layout
from ..spec.distortion import Distortion
from ..spec.network import Spec
from ..spec.optimizers import Adam
from . import buffers, sources, strategy, threads
from .buffers import address, ceil_div
from .parameters import Parameters
from .plan import Plan
from .scanning import Scanner
from .serving import Serving
from .warping import warp

BN_MOMENTUM = 0.1
SUM_ROWS = 16_384  # the rows of a step when steps only add up
BY_ROW_PANELS = 16  # one row at a time is faster on weights by row, but a wider dense tile would be slower


class Engine(Backend):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._version = np.zeros(1, np.int64)  # counts changes to the weights; see `layout.Server`
        self._scanner = Scanner(spec)
        self._use(Parameters(spec))

    def _use(self, parameters: Parameters) -> None:
        self._parameters, self._plans = parameters, dict[str, Plan]()
        self._serving: Serving | None = None

    def _changed(self) -> None:
        if self._version[0] >= 0:
            self._version[0] += 1

    def _arrange_by_row(self, layers: set[int]) -> None:
        old = self._parameters
        if not layers <= old.by_row:
            new = Parameters(self.spec, old.by_row | layers)
            for slot in range(1 + self.spec.optimizer.moments):
                for name in self.spec.shapes:
                    new.view(new.slots[slot], name)[...] = old.view(old.slots[slot], name)
            self._use(new)

    def live_state(self) -> State:
        """Like `read`, but views: writing to them changes the model, and training changes them."""
        self._arrange_by_row(set(range(len(self.spec.layers))))
        self._version[0] = -1
        views = {name: self._parameters.view(self._parameters.slots[0], name) for name in self.spec.shapes}
        return {
            name: view.reshape(len(view), -1)[:, : self.spec.shapes[name][1]] if view.ndim > 1 else view
            for name, view in views.items()
        }

    def read(self, slot: int = 0) -> State:
        names = self.spec.parameter_names if slot else tuple(self.spec.shapes)
        return self._parameters.read(self._parameters.slots[slot], names)

    def write(self, state: State, slot: int = 0) -> None:
        self._parameters.write(self._parameters.slots[slot], state)
        self._changed()

    def snapshot(self) -> tuple[Parameters, Array]:
        return self._parameters, self._parameters.slots[0].copy()

    def restore(self, snapshot: tuple[Parameters, Array]) -> None:
        parameters, flat = snapshot
        if parameters is self._parameters:
            parameters.slots[0] = flat  # with the padding, which divergence spoils too
        else:
            self._parameters.slots[0] = 0
            self._parameters.write(self._parameters.slots[0], parameters.read(flat, tuple(self.spec.shapes)))
        self._changed()
        self._use(self._parameters)  # drop the workspaces, which may hold NaN as well

    def reset_optimizer(self) -> None:
        self._parameters.slots[1:] = 0
        self.steps_taken = 0

    def state_is_finite(self) -> bool:
        return self._scanner.values(
            self._parameters.address, self._parameters.stride * (1 + self.spec.optimizer.moments)
        )

    def is_finite(self, X: Rows) -> bool:
        if is_csr(X) or X.dtype.kind != "f":
            return True
        if is_direct(X):
            return self._scanner.rows(X, self.threads)
        return all(self.is_finite(as_dense(X[rows], self.spec.dtype)) for rows in row_slices(*X.shape))

    def outputs(self, X: Rows, depth: int, link: str) -> Array | None:
        serving = self._serving
        if serving is None or serving.parameters is not self._parameters:
            serving = self._serving = Serving(self._parameters, self._version)
        return serving.outputs(X, depth, link, self.threads)

    def _plan(self, task: str, data: Data, steps: Steps, norm: int) -> Plan:
        """A plan whose job points at the data. `task` is train, gradient, input, score or statistics."""
        spec, training, to_input = self.spec, task == "train", task == "input"
        streams = steps.batch_size == 1 and self._parameters.panels[1] <= BY_ROW_PANELS
        if training and (streams or is_csr(data.X)):
            self._arrange_by_row({0})
        backward, many = task not in ("score", "statistics"), steps.batch_size >= strategy.FEW_ROWS
        pattern = sources.find_pattern(data, spec) if many and not to_input else None
        chosen = strategy.choose(
            self._parameters,
            data,
            steps,
            backward=backward,
            to_input=to_input,
            whole=norm == layout.BATCH and spec.batch_norm,
            offset=pattern is not None,
            moves_all=training and (self._rule().kind != layout.PLAIN or spec.optimizer.weight_decay > 0),
            requested=self.threads,
        )
        plan = self._plans.pop(task, None)
        if plan is None or plan.strategy != chosen or plan.space.parameters is not self._parameters:
            del plan  # free its memory first
            plan = Plan(self._parameters, chosen)
        job, source = plan.job, plan.job.source
        plan.inputs = sources.describe(source, data.X, data.subset), data, steps, pattern
        source.scale, source.shift, source.center, source.offset = *spec.rescale, plan.space.zeros, 0
        if pattern is not None:
            source.shift, source.center, source.offset = 0, address(pattern.center), address(pattern.offset)
        job.labels = job.targets = address(data.y)
        job.weights, job.rates, job.scales = (
            address(data.weights),
            address(steps.rates),
            address(steps.scales),
        )
        job.batch_size, job.steps, job.norm = steps.batch_size, steps.count, norm
        job.training, job.backward, job.to_input = training, backward, to_input
        job.scored = task != "statistics"
        job.loss.kind, job.loss.cap = layout.LOSSES.index(spec.loss.name), self.conventions.loss_cap
        return plan

    def _run(self, task: str, plan: Plan) -> Iterator[Totals]:
        """An interrupted plan is not kept: one of its threads may still be on its way out."""
        yield from plan.run()
        self._plans[task] = plan

    def _finish(self, task: str, plan: Plan) -> Totals:
        *_, totals = self._run(task, plan)
        return totals

    def _rule(self) -> layout.Rule:
        optimizer, stride = self.spec.optimizer, self._parameters.stride
        if isinstance(optimizer, Adam):
            return layout.Rule(
                layout.ADAM, stride, optimizer.lr, 0, 1, *optimizer.betas, max(optimizer.eps, 1e-30)
            )
        if optimizer.momentum or self.conventions.penalty:
            kind = layout.NESTEROV if optimizer.nesterov else layout.MOMENTUM
            return layout.Rule(kind, stride, optimizer.lr, 0, 1, optimizer.momentum)
        return layout.Rule(layout.PLAIN, 0, optimizer.lr, 0, 1)

    def train(self, data: Data, steps: Steps) -> Iterator[Totals]:
        plan = self._plan("train", data, steps, layout.BATCH if steps.batch_size > 1 else layout.RUNNING)
        job, optimizer = plan.job, self.spec.optimizer
        job.rule = self._rule()
        job.norm_rate = optimizer.lr if optimizer.norm_lr is None else optimizer.norm_lr
        job.decay, job.penalty, job.late_eps = (
            optimizer.weight_decay,
            self.conventions.penalty,
            self.conventions.late_eps,
        )
        job.momentum, job.seed, job.steps_before, job.next_step = (
            BN_MOMENTUM,
            self.spec.seed % 2**32,
            self.steps_taken,
            0,
        )
        turns = self._run("train", plan)
        while True:
            try:
                totals = next(turns, None)
            finally:  # also on Ctrl-C
                self.steps_taken = job.steps_before + job.next_step
                self._changed()
            if totals is None:
                return
            yield totals

    def _sum_steps(self, data: Data, batch_size: int) -> Iterator[tuple[Data, Steps]]:
        """Steps whose losses and gradients add up to the mean over all the rows."""
        batch_size = min(batch_size, len(data))
        count = ceil_div(len(data), batch_size)
        steps = Steps(batch_size, count, scales=np.full(count, 1 / data.total_weight))
        return direct_pieces(data, steps, self.spec.dtype)

    def _sum_rows(self, data: Data) -> int:
        """Rows for a step that neither outlasts a turn by much nor converts too many values at once."""
        by_time = int(threads.LONG / strategy.row_seconds(self._parameters))
        return min(
            SUM_ROWS, max(by_time, 512), SUM_ROWS if data.direct else max(2**21 // self.spec.inputs, 1)
        )

    def score(self, data: Data) -> Totals:
        pieces = self._sum_steps(data, self._sum_rows(data))
        totals = [self._finish("score", self._plan("score", *piece, layout.FOLDED)) for piece in pieces]
        return Totals(len(data), math.fsum(t.loss for t in totals), min(math.fsum(t.hits for t in totals), 1))

    def gradients(self, data: Data, batch_statistics: bool) -> tuple[float, State]:
        whole = batch_statistics and self.spec.batch_norm
        gradient, loss = buffers.allocate(self._parameters.size, self.spec.dtype), 0.0
        for piece in self._sum_steps(data, len(data) if whole else self._sum_rows(data)):
            plan = self._plan("gradient", *piece, layout.BATCH if whole else layout.RUNNING)
            plan.job.rule = layout.Rule(layout.PLAIN, self._parameters.distance_to(gradient), -1, 0, 1)
            plan.job.norm_rate, plan.inputs = -1, (plan.inputs, gradient)
            loss += self._finish("gradient", plan).loss
        return loss, self._parameters.read(gradient, self.spec.parameter_names)

    def input_gradients(self, data: Data, linear: bool) -> Array:
        plan = self._plan("input", data, Steps(len(data), 1, scales=np.ones(1)), layout.RUNNING)
        if linear:
            plan.job.loss.kind = layout.LINEAR
        self._finish("input", plan)
        assert plan.space.input_gradient is not None
        return plan.space.input_gradient[: len(data)].reshape(len(data), -1)[:, : self.spec.inputs].copy()

    def batch_statistics(self, data: Data) -> State:
        for piece in self._sum_steps(data, len(data)):
            plan = self._plan("statistics", *piece, layout.BATCH)
            plan.job.momentum = 1
            self._finish("statistics", plan)
        names = tuple(name for name in self.spec.shapes if "running" in name)
        return self._parameters.read(self._parameters.slots[0], names)

    def distort(self, data: Data, distortion: Distortion, seed: int) -> Array:
        return warp(data, distortion, seed, self.spec.dtype, self.threads)
