"""The buffers of a batch and the scratch of a thread, sized once."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from ..data.rows import Array
from ..kernels import layout
from ..kernels.target import TILES
from ..kernels.update import CHUNK, SKEW
from ..spec.network import require_memory
from .buffers import Arena, address, ceil_div
from .parameters import Parameters


class Needs(NamedTuple):
    """What decides the sizes of a workspace."""

    rows: int
    backward: bool = False
    to_input: bool = False
    csr: bool = False
    halves: bool = False  # see `kernels.halves`
    window: int = 0  # see `kernels.deferred`
    entries: int = 0  # with halves or a window, the most non-zeros in a batch


class Workspace(Arena):
    def __init__(self, parameters: Parameters, needs: Needs) -> None:
        super().__init__(parameters.spec.dtype)
        self.parameters, self.needs = parameters, needs
        # Room for the offset row and a spare one; odd, so that panels do not share cache sets.
        self.lines = ceil_div(needs.rows + 1, self.lanes) * self.lanes + 1
        self.panels = [0 if needs.csr else parameters.panels[0], *parameters.panels[1:]]
        lines = self.lines * (self.panels[0] + sum(self.panels[1:]) * (1 + 3 * needs.backward))
        require_memory(lines * layout.PANEL_BYTES, f"a batch of {needs.rows:,} rows")
        self.records: list[object] = []
        widest = max(self.panels) * self.lanes
        self.ones, self.zeros = self.new(widest, fill=1), self.new(widest)
        self.input_gradient: Array | None = None

    def _keep(self, records: ctypes.Array[Any]) -> int:
        self.records.append(records)
        return ctypes.addressof(records)

    def _matrix(self, panels: int) -> layout.Matrix:
        return layout.Matrix(self.new(panels * self.lines * self.lanes), self.lanes, self.lines * self.lanes)

    def _lists(self, count: int, entries: int) -> layout.Lists:
        ends = self.new(count, np.int64), self.new(count, np.int64)
        return layout.Lists(*ends, self.new(entries, np.int32), self.new(entries))

    def _layer(self, index: int, record: layout.Layer) -> None:
        layer, panels = self.parameters.spec.layers[index], self.panels[index + 1]
        self.parameters.describe(index, record)
        record.output = record.normalized = record.slope = self._matrix(panels)
        record.inv_std = self.new(panels * self.lanes)
        # The loss writes its gradient even when nothing goes backward.
        if self.needs.backward or index == len(self.panels) - 2:
            record.grad = self._matrix(panels)
        if self.needs.backward and layer.batch_norm:
            record.normalized = self._matrix(panels)
        if self.needs.backward and (layer.dropout or layer.activation not in (None, "relu")):
            record.slope = self._matrix(panels)

    def batch(self) -> layout.Batch:
        needs, spec, lanes = self.needs, self.parameters.spec, self.lanes
        layers = (layout.Layer * len(self.panels))()
        for index, record in enumerate(layers):
            record.units, record.panels = spec.widths[index], self.parameters.panels[index]
            if index:
                self._layer(index - 1, record)
        if needs.to_input:
            layers[0].grad = self._matrix(self.panels[0])
            self.input_gradient = self.arrays[-1].reshape(-1, self.lines, lanes).transpose(1, 0, 2)
        batch = layout.Batch(layers=self._keep(layers), depth=len(spec.layers))
        if needs.halves:
            batch.partials = self._keep(
                (layout.Matrix * 2)(*(self._matrix(self.panels[1]) for _ in range(2)))
            )
        batch.level, batch.row_total = self.new(self.lines, fill=1), self.new(self.lines, fill=1)
        batch.row_loss, batch.row_hit, batch.row_weight = (self.new(self.lines) for _ in range(3))
        batch.row_label = self.new(self.lines, np.int32)
        return batch

    def equip(self, worker: layout.Worker, batch: layout.Batch) -> None:
        """Give a thread its batch, with input buffers of its own, and its scratch."""
        lanes, widest = self.lanes, max(self.panels[1:]) * self.lanes
        worker.batch, worker.ones, worker.zeros = batch, self.ones, self.zeros
        shared = (layout.Layer * len(self.panels)).from_address(batch.layers)
        layers = type(shared).from_buffer_copy(shared)
        worker.batch.layers, layers[0].output = self._keep(layers), self._matrix(self.panels[0])
        if self.needs.csr:
            worker.batch.row_lists = self._lists(self.needs.rows, 0)
        if self.needs.halves:
            worker.middle = (self.parameters.panels[0] + 1) // 2
            halves = (self._lists(self.needs.rows, self.needs.entries) for _ in range(2))
            worker.halves = self._keep((layout.Lists * 2)(*halves))
        worker.scale, worker.shift, worker.offset_product = (self.new(widest) for _ in range(3))
        starts = self.array(len(self.panels), np.int64)
        starts[1:] = np.cumsum(self.panels[:-1]) * lanes + lanes * np.arange(1, len(self.panels))
        worker.one_row = self._lists(len(starts), int(starts[-1]))
        worker.one_row.start = address(starts)
        if self.needs.window:
            inputs = self.parameters.spec.inputs
            worker.backlog = layout.Backlog(
                rules=self._keep((layout.Rule * self.needs.window)()),
                applied=self.new(inputs, np.int64),
                columns=self._lists(inputs, self.needs.entries),
                present=self.new(inputs + 1, np.int64),
            )
        # A strip of transposed weights, or a chunk of gradient.
        lines = TILES.sparse_width * (max(widest, CHUNK) + SKEW)
        worker.scratch = address(self.array(lines * lanes if self.needs.backward else widest))
