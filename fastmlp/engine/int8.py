"""The state of a quantised model in the kernels' layout."""

import numpy as np

from ..data.rows import Array, State
from ..kernels import layout
from ..kernels.compiler.int8 import DOT_BYTES, ZERO_POINT
from ..kernels.entries import plug_in
from ..kernels.matmul.int8 import multiply_int8
from ..spec.network import Spec
from .buffers import ceil_div
from .parameters import Parameters


def _offsets(weight: Array) -> Array:
    """The words that the sums start from, a row for each time they do, for a matrix of whole runs."""
    units = weight.shape[1]
    if not DOT_BYTES.offsets:
        return np.empty((0, units), np.int32)
    halves = -ZERO_POINT * weight.reshape(-1, layout.RUN // 4, 2, 2, units).sum(axis=(1, 3), dtype=np.int64)
    if DOT_BYTES.widen is None:
        return halves.sum(axis=(0, 1))[None].astype(np.int32)  # type: ignore[no-any-return]
    return halves.transpose(0, 2, 1).astype(np.int16, order="C").view(np.int32)[..., 0]  # type: ignore[no-any-return]


class Int8Parameters(Parameters):
    """A panel of an int8 layer has a line of words for every four inputs, and below them its offsets."""

    def __init__(self, spec: Spec) -> None:
        self.heights = {  # odd, so that panels do not share cache sets
            f"{i}.weight": ceil_div(spec.widths[i], 4) + ceil_div(spec.widths[i], layout.RUN) | 1
            for i in spec.int8_layers
        }
        super().__init__(spec)
        plug_in(multiply_int8, spec.dtype)

    def length(self, name: str) -> int:
        if name in self.heights:
            return self.heights[name] * ceil_div(self.spec.shapes[name][1], self.lanes)
        if name.endswith((".center", ".factor")):
            return ceil_div(self.spec.shapes[name][0], layout.RUN) * (layout.RUN // self.lanes)
        return super().length(name)

    def write(self, flat: Array, state: State) -> None:
        super().write(flat, {name: array for name, array in state.items() if name not in self.heights})
        for name in self.heights.keys() & state.keys():
            inputs, units = state[name].shape
            weight = np.pad(
                state[name].astype(np.int8), ((0, -inputs % layout.RUN), (0, -units % self.lanes))
            )
            quads = weight.reshape(-1, 4, weight.shape[1])[: ceil_div(inputs, 4)].transpose(0, 2, 1)
            words = np.vstack([quads.copy().view(np.int32)[..., 0], _offsets(weight)])
            panels = flat[self.places[name]].view(np.int32).reshape(-1, self.heights[name], self.lanes)
            panels[:, : len(words)] = words.reshape(len(words), -1, self.lanes).transpose(1, 0, 2)

    def describe(self, index: int, record: layout.Layer) -> None:
        super().describe(index, record)
        if index in self.spec.int8_layers:
            record.weight.panel_stride = self.heights[f"{index}.weight"] * self.lanes
            record.int8 = layout.Int8(
                *(self.start(f"{index}.{name}") for name in ("center", "factor", "scale"))
            )
