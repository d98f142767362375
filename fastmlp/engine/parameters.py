"""A model's state in the kernels' layout, for the model's whole life."""

import math
from itertools import pairwise

import numpy as np

from ..data.rows import Array, State
from ..kernels import layout
from ..spec.network import Spec
from . import buffers
from .buffers import address, ceil_div

PAGE_BYTES = 4096
LINE = np.dtype((np.void, layout.PANEL_BYTES))


class Parameters:
    """Three slots of one layout: the state and its two moments. A slot is `stride` values long.

    Weights lie panel after panel, which the dense tiles stream. A layer in `by_row` has them row after
    row instead, which suits sparse input and lets NumPy view them. All other arrays are flat.
    `lines` counts the layers' alone: the lines that every row meets.
    """

    def __init__(self, spec: Spec, by_row: frozenset[int] = frozenset()) -> None:
        self.spec, self.by_row, self.lanes = spec, by_row, buffers.lanes_of(spec.dtype)
        self.panels = [ceil_div(width, self.lanes) for width in spec.widths]
        self.places: dict[str, slice] = {}
        size = 0
        for name in spec.shapes:
            self.places[name] = slice(size, size := size + self.length(name) * self.lanes)
        itemsize = np.dtype(spec.dtype).itemsize
        self.size, self.lines = size, sum(self.length(name) for name in spec.shapes if name[0].isdigit())
        self.stride = size + (PAGE_BYTES // 4 - size * itemsize) % PAGE_BYTES // itemsize  # no 4 KiB aliasing
        self.slots = buffers.allocate(3 * self.stride, spec.dtype).reshape(3, self.stride)
        self.address = address(self.slots)
        # Before each layer, and in all: the blocks of lanes x lanes weights.
        self.squares = np.cumsum([0] + [a * b for a, b in pairwise(self.panels)]).tolist()

    def length(self, name: str) -> int:
        """The lines that an array takes."""
        (part, _, kind), size = name.partition("."), math.prod(self.spec.shapes[name])
        if kind != "weight":
            return ceil_div(size, self.lanes)
        if not part.isdigit():  # an embedding's rows are read as whole vectors, the last one too
            return ceil_div(size, self.lanes) + 1
        # A spare line makes the distance between panels odd, so that they do not share cache sets.
        return (self.panels[int(part)] * self.lanes + 1) * self.panels[int(part) + 1]

    def start(self, name: str) -> int:
        """The address of an array of the state, or 0 if the model has none of that name."""
        return self.address + self.places[name].start * self.slots.itemsize if name in self.places else 0

    def distance_to(self, array: Array) -> int:
        """In values, from the state to the same place in another array of this layout."""
        return (address(array) - self.address) // self.slots.itemsize

    def view(self, flat: Array, name: str) -> Array:
        """An array of the state within `flat`. A layer's weights are inputs x panels x lanes."""
        values, shape = flat[self.places[name]], self.spec.shapes[name]
        if len(shape) == 1 or not name[0].isdigit():
            return values[: math.prod(shape)].reshape(shape)
        panels = ceil_div(shape[1], self.lanes)
        if int(name.partition(".")[0]) in self.by_row:
            return values.reshape(-1, panels, self.lanes)[: shape[0]]
        return values.reshape(panels, -1, self.lanes).transpose(1, 0, 2)[: shape[0]]

    def _parts(self, flat: Array, name: str, array: Array) -> list[tuple[Array, Array]]:
        """Pairs of views, packed and plain, that together cover one array."""
        packed = self.view(flat, name)
        if packed.ndim < 3:
            return [(packed, array)]
        whole, rest = divmod(array.shape[1], self.lanes)
        parts = [(packed[:, :whole], array[:, : whole * self.lanes].reshape(len(array), whole, self.lanes))]
        if array.dtype == flat.dtype and array.flags.c_contiguous:  # NumPy copies whole lines twice as fast
            parts = [(parts[0][0].view(LINE), parts[0][1].view(LINE))] if whole else []
        return [*parts, (packed[:, whole, :rest], array[:, -rest:])] if rest else parts

    def read(self, flat: Array, names: tuple[str, ...]) -> State:
        state = {name: np.empty(self.spec.shapes[name], self.spec.dtype) for name in names}
        for name, array in state.items():
            for packed, plain in self._parts(flat, name, array):
                plain[...] = packed
        return state

    def write(self, flat: Array, state: State) -> None:
        for name, array in state.items():
            for packed, plain in self._parts(flat, name, array):
                packed[...] = plain

    def describe(self, index: int, record: layout.Layer) -> None:
        """Fill in the part of a record that all batches share."""
        layer, lanes = self.spec.layers[index], self.lanes
        record.inputs, record.activation = self.spec.widths[index], layout.ACTIVATIONS.index(layer.activation)
        record.first_penalty, record.negative_slope = self.squares[index], layer.negative_slope
        record.layer_norm, record.skip = layer.layer_norm, layer.skip
        for name in layer.vectors:
            setattr(record, name, self.start(f"{index}.{name}"))
        start = self.start(f"{index}.weight")
        if index in self.by_row:
            record.weight = layout.Matrix(start, self.panels[index + 1] * lanes, lanes)
        else:
            record.weight = layout.Matrix(start, lanes, (self.panels[index] * lanes + 1) * lanes)
