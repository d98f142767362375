"""The buffers of a batch and the scratch of a thread, sized once."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..data.rows import Array
from ..kernels import layout
from ..kernels.compiler.target import TILES
from ..kernels.entries import plug_in
from ..kernels.input.encoder import encode, encode_backward
from ..kernels.matmul import narrow
from ..kernels.matmul.cutting import MOST_ROWS, block_end
from ..kernels.ops.activations import floor_of, has_own_pass
from ..kernels.ops.layernorm import layernorm_backward_columns, layernorm_backward_rows, layernorm_forward
from ..kernels.ops.update import CHUNK, SKEW
from ..spec.memory import require_memory
from .buffers import Arena, address, ceil_div
from .encoding import describe_encoder, equip_encoder
from .parameters import Parameters


class Needs(NamedTuple):
    """What decides the contents of a workspace."""

    mode: int
    norm: int  # of the layers that have BatchNorm
    rows: int
    csr: bool = False
    halves: bool = False  # see `kernels.input.halves`
    window: int = 0  # see `kernels.input.deferred`
    entries: int = 0  # with halves or a window, the most non-zeros in a batch
    masks: bool = True  # zeros may be skipped as they are met
    lists: bool = True  # a batch of one row is listed
    narrow: frozenset[int] = frozenset()  # the indices of the layers whose products may be

    @property
    def backward(self) -> bool:
        return self.mode >= layout.INPUT_GRADIENT


class Workspace(Arena):
    def __init__(self, parameters: Parameters, needs: Needs) -> None:
        super().__init__(parameters.spec.dtype)
        self.parameters, self.needs = parameters, needs
        # Room for the background's row and a spare one; odd, so that panels do not share cache sets.
        self.lines = ceil_div(needs.rows + 1, self.lanes) * self.lanes + 1
        self.panels = [0 if needs.csr else parameters.panels[0], *parameters.panels[1:]]
        spec = parameters.spec
        inputs = self.panels[0] * (3 + 2 * needs.backward if spec.encodes else 1)  # see `layout.Encoder`
        matrices = 1 + needs.backward * (3 + any(layer.skip for layer in spec.layers))
        lines = self.lines * (inputs + sum(self.panels[1:]) * matrices)
        require_memory(lines * layout.PANEL_BYTES, f"a batch of {needs.rows:,} rows")
        widest = max(self.panels) * self.lanes
        self.ones, self.zeros = self.new(widest, fill=1), self.new(widest)
        self.bare = layout.Affine(self.ones, self.zeros, floor_of(layout.IDENTITY))
        self.input_gradient: Array | None = None
        self._plug_in()

    def _plug_in(self) -> None:
        """Load the kernels that only some networks use."""
        spec, backward = self.parameters.spec, self.needs.backward
        layer_norm = any(layer.layer_norm for layer in spec.layers)
        wanted: dict[Callable[..., None], bool] = {
            encode: spec.encodes,
            encode_backward: spec.encodes and self._reaches_input,
            layernorm_forward: layer_norm,
            layernorm_backward_columns: layer_norm and backward,
            layernorm_backward_rows: layer_norm and backward,
        }
        for function in filter(wanted.get, wanted):
            plug_in(function, spec.dtype)

    @property
    def _reaches_input(self) -> bool:
        """Whether the gradient goes back as far as layer 0."""
        embeds = self.needs.backward and bool(self.parameters.spec.embeddings)
        return embeds or self.needs.mode == layout.INPUT_GRADIENT

    def _matrix(self, panels: int, lines: int = 0) -> layout.Matrix:
        stride = (lines or self.lines) * self.lanes
        return layout.Matrix(self.new(panels * stride), self.lanes, stride)

    def _lists(self, count: int, entries: int) -> layout.Lists:
        ends = self.new(count, np.int64), self.new(count, np.int64)
        return layout.Lists(*ends, self.new(entries, np.int32), self.new(entries))

    def _input(self) -> layout.Layer:
        inputs = layout.Layer(units=self.parameters.spec.widths[0], panels=self.parameters.panels[0])
        inputs.has_zeros = self.needs.masks
        encodes = self.parameters.spec.encodes
        if encodes:
            inputs.output = self._matrix(inputs.panels)
        if self._reaches_input:
            inputs.grad = self._matrix(inputs.panels) if encodes else self._result(inputs.panels)
        return inputs

    def _visible(self, panels: int) -> tuple[layout.Matrix, Array]:
        """A matrix, and a view of it as rows x panels x lanes."""
        values = self.array(panels * self.lines * self.lanes)
        view = values.reshape(-1, self.lines, self.lanes).transpose(1, 0, 2)
        return layout.Matrix(address(values), self.lanes, self.lines * self.lanes), view

    def _result(self, panels: int) -> layout.Matrix:
        """The matrix that Python reads as `input_gradient`."""
        matrix, self.input_gradient = self._visible(panels)
        return matrix

    def _encoder(self, inputs: layout.Layer) -> layout.Encoder:
        encoder = describe_encoder(self, self.parameters, self.lines)
        panels = ceil_div(encoder.columns, self.lanes)
        encoder.raw = self._matrix(panels)
        encoder.scaled = inputs.output if encoder.plain_count == encoder.columns else self._matrix(panels)
        if self.needs.mode == layout.INPUT_GRADIENT:
            encoder.grad = self._result(panels)
        return encoder

    def _layer(self, number: int) -> layout.Layer:
        needs, spec, panels = self.needs, self.parameters.spec, self.panels[number]
        dense = spec.layers[number - 1]
        layer = layout.Layer(
            number=number, units=dense.units, panels=panels, narrow=number - 1 in needs.narrow
        )
        self.parameters.describe(number - 1, layer)
        layer.norm = needs.norm if dense.batch_norm else layout.NO_NORM
        layer.dropout = dense.dropout if needs.mode == layout.TRAIN else 0
        makes_zeros = layer.activation == layout.RELU or layer.dropout > 0
        layer.has_zeros = needs.masks and makes_zeros and not layer.skip
        layer.epilogue = self.bare
        if layer.norm <= layout.FOLDED:
            floor = floor_of(layout.IDENTITY if dense.layer_norm else layer.activation)
            layer.epilogue = layout.Affine(self.ones, layer.bias, floor)
        layer.output, self.outputs = self._visible(panels)  # in the end, those of the last layer
        layer.z = layer.slope = layer.output
        statistics = self.lines if dense.layer_norm else panels * self.lanes
        layer.mean, layer.inv_std = self.new(statistics), self.new(statistics)
        # The loss writes its gradient even when nothing goes backward.
        if needs.backward or (needs.mode == layout.SCORE and number == len(spec.layers)):
            layer.grad = self._matrix(panels)
        if needs.backward and (dense.batch_norm or dense.layer_norm):
            layer.z = self._matrix(panels)
        if needs.backward and has_own_pass(layer):
            layer.slope = self._matrix(panels)
        several_blocks = block_end(0, needs.rows + 1) <= needs.rows
        if needs.mode >= layout.GRADIENT and several_blocks and self.panels[number - 1]:
            layer.weight_grad = self._matrix(panels, self.panels[number - 1] * self.lanes + SKEW)
        return layer

    def _link_skips(self, layers: list[layout.Layer]) -> None:
        for layer in layers:
            if layer.skip:
                layers[layer.number - layer.skip].last_skip = layer.number
        for layer in layers:
            if layer.last_skip and layer.grad.data:
                layer.skip_grad = self._matrix(layer.panels)

    def shared(self) -> layout.Worker:
        """A worker with only the buffers of a batch, which `worker` can give to any number of threads."""
        layers = [self._input(), *map(self._layer, range(1, len(self.panels)))]
        self._link_skips(layers)
        common = layout.Worker(
            layers=self.records(layout.Layer, layers), depth=len(layers) - 1, bare=self.bare
        )
        if self.parameters.spec.encodes:
            common.input.encoder = self._encoder(layers[0])
        common.tally = layout.Tally(
            *(self.new(self.lines, fill=1) for _ in range(4)), self.new(self.lines, np.int32)
        )
        if self.needs.halves:
            halves = common.input.halves
            halves.middle = (self.parameters.panels[0] + 1) // 2 * self.lanes
            halves.partials = self.records(layout.Matrix, [self._matrix(self.panels[1]) for _ in range(2)])
        return common

    def _own_layers(self, shared: int) -> int:
        """The shared layers, with a thread's own staged input, lists and folded BatchNorm."""
        layers = (layout.Layer * len(self.panels)).from_address(shared)
        self.keep(layers := type(layers).from_buffer_copy(layers))
        if not self.parameters.spec.encodes:
            layers[0].output = self._matrix(self.panels[0])
        for layer in layers:
            width = layer.panels * self.lanes
            if layer.number == 0 and self.needs.csr:
                layer.nonzeros = self._lists(self.needs.rows, 0)
            elif self.needs.lists:
                layer.nonzeros = self._lists(1, width + self.lanes)
            if layer.int8.center:
                layer.int8.words = self._matrix(ceil_div(layer.inputs, layout.RUN))
                layer.int8.row_scales = self.new(self.lines)
            if layer.norm == layout.FOLDED:
                layer.epilogue.scale, layer.epilogue.shift = self.new(width), self.new(width)
        return ctypes.addressof(layers)

    def _equip_input(self, first: layout.Input) -> None:
        needs, inputs = self.needs, self.parameters.spec.inputs
        if self.parameters.spec.encodes:
            equip_encoder(self, first.encoder, needs.backward)
        first.background.levels = self.new(self.lines, fill=1)
        first.background.product = self.new(self.panels[1] * self.lanes)
        if needs.rows == 1:
            first.stream.owed, first.stream.lift = (self.new(self.panels[1] * self.lanes) for _ in range(2))
        if needs.halves:
            lists = [self._lists(needs.rows, needs.entries) for _ in range(2)]
            first.halves.lists = self.records(layout.Lists, lists)
        if needs.window:
            first.backlog = layout.Backlog(
                window=needs.window,
                rules=self.records(layout.Rule, [layout.Rule()] * needs.window),
                applied=self.new(inputs, np.int64),
                columns=self._lists(inputs, needs.entries),
                present=self.new(inputs + 1, np.int64),
            )

    def _narrowed(self) -> layout.Narrowed:
        for function in narrow.PLUGINS:
            plug_in(function, self.dtype)
        width = (max(max(self.panels[i : i + 2]) for i in self.needs.narrow) + 1) * self.lanes
        strip, runs = TILES.width * self.lanes, ceil_div(width, layout.TERMS)
        sizes = width * narrow.DOWN_LINES, max(runs * MOST_ROWS, width), strip * narrow.DOWN_LINES, strip
        return layout.Narrowed(*map(self.new, sizes))

    def worker(self, job: layout.Job, rank: int, shared: layout.Worker) -> layout.Worker:
        worker = layout.Worker.from_buffer_copy(shared)
        worker.job, worker.member = ctypes.addressof(job), layout.Member(ctypes.addressof(job.team), rank)
        job.loss.mean, job.loss.spread = map(self.parameters.start, ("target.mean", "target.spread"))
        worker.layers, worker.batch.sharers = self._own_layers(shared.layers), 1
        self._equip_input(worker.input)
        if self.needs.narrow:
            worker.narrowed = self._narrowed()
        # A strip of transposed weights, or a chunk of gradient.
        widest = max(self.panels[1:]) * self.lanes
        strip = TILES.sparse_width * (max(widest, CHUNK) + SKEW) * self.lanes
        worker.scratch = self.new(strip if self.needs.backward else widest)
        return worker
