"""A table model's ensemble in ONNX, step for step as `Predictor.predict` computes it."""

from typing import Any

import numpy as np

from ..tabular import encoding, means, neighbours
from ..tabular.predictor import Predictor
from ..tabular.targets import Scaling
from .onnx_graph import Graph, add_link, add_network
from .sources import network_of


class _Doubles:
    """Adds nodes whose constants are float64, beside the networks' float32."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.graph.constant(x, dtype=np.float64) for x in inputs]
        return self.graph.apply(operator, *names, **attributes)

    def whole(self, values: Any) -> str:
        return self.graph.constant(values, dtype=np.int64)

    def rows(self, table: Any, positions: str) -> str:
        return self("Gather", self.graph.constant(table, dtype=table.dtype), positions)

    def clip(self, x: str, low: float, high: float) -> str:
        return self("Min", self("Max", x, low), high)


def _measures(add: _Doubles, code: encoding.Encoding, measures: str) -> list[str]:
    missing = add("Not", add("Equal", measures, measures))
    x = add("Where", missing, code.center, measures)
    z = add.clip(add("Div", add("Sub", x, code.center), code.scale), -encoding.FURTHEST, encoding.FURTHEST)
    parts = [add("Div", z, add("Sqrt", add("Add", add("Div", add("Mul", z, z), encoding.REACH**2), 1)))]
    if len(code.gaps):
        parts.append(add.graph.columns(missing, code.gaps))
    if len(code.ramped):
        risen = add("Sub", add.graph.columns(x, code.ramped), code.starts)
        ramps = add.clip(add("Div", risen, code.spans), 0, 1)
        parts.append(add("Mul", add("Sub", ramps, code.at_center), encoding.RAMP_HEIGHT))
    return [add.graph.cast(part, np.float32) for part in parts]


def _means(add: _Doubles, table: means.Means, levels: str) -> str:
    first, second = (add.graph.columns(levels, side) for side in table.crosses.T)
    unset = means.keys_of(np.zeros((1, table.crosses.max() + 1), np.int64), table.crosses)
    keys = add("Add", add("Add", add("Mul", first, add.whole(means.STRIDE)), second), add.whole(unset))
    places = add(
        "LabelEncoder",
        keys,
        domain="ai.onnx.ml",
        keys_int64s=table.keys.tolist(),
        values_int64s=list(range(len(table.keys))),
        default_int64=len(table.keys),
    )
    return add("Flatten", add.rows(table.values, places))


def _neighbours(add: _Doubles, member: neighbours.Neighbours, x: str) -> tuple[str, str, str]:
    """The estimates; and for a row that is a repeat, the trust in its targets and those targets."""
    graph, last = add.graph, add.whole([-1])
    point = add("MatMul", graph.cast(graph.columns(x, member.inputs), np.float64), member.projection)
    length = add("ReduceSum", add("Mul", point, point), last)
    asked = add("Concat", point, add("Add", add("Mul", length, 0), 1), length, axis=1)
    cell = add("ArgMin", add("MatMul", asked, neighbours.extended(member.centers)), axis=1, keepdims=0)
    members = graph.cast(add.rows(member.members, cell), np.int64)
    squares = add("GatherElements", add("MatMul", asked, neighbours.extended(member.points)), members, axis=1)
    distances = add("Unsqueeze", add("Sqrt", squares), add.whole([1]))
    sums = add("Flatten", add("MatMul", distances, graph.cast(add.rows(member.slopes, cell), np.float64)))
    nearest = add("ArgMin", squares, axis=1)
    same = add("Less", add("GatherElements", squares, nearest, axis=1), neighbours.SOFTNESS + neighbours.SAME)
    repeated = add("GatherElements", members, nearest, axis=1)
    trust = add("Where", same, graph.cast(add.rows(member.trust, repeated), np.float64), 0)
    targets = add("Flatten", add.rows(member.targets, repeated))
    return add("Add", sums, add.rows(member.intercepts, cell)), trust, targets


def _logits(add: _Doubles, shares: str) -> str:
    root = add("Sqrt", add("Add", add("Mul", shares, shares), 4 * neighbours.FLOOR**2))
    return add("Log", add("Div", add("Add", shares, root), 2))


def _unscaled(add: _Doubles, scaling: Scaling, outputs: str) -> str:
    y = add("Add", add("Mul", outputs, scaling.scale), scaling.shift)
    if scaling.logged.any():
        logged = add.graph.constant(scaling.logged, dtype=bool)
        y = add("Where", logged, add("Mul", add("Exp", y), scaling.lift), y)
    return y if scaling.bounds is None else add.clip(y, *scaling.bounds)


def add_predictor(
    graph: Graph, predictor: Predictor, measures: str | None, flags: str, levels: str | None
) -> str:
    """The (batch, outputs) float64 predictions for the parts of a `Table`, in a float32 graph.

    `measures` are float64, `flags` float32 and `levels` int64. The model needs the opset ai.onnx.ml 2.
    """
    add, ensemble = _Doubles(graph), predictor.ensemble
    inputs = [*(_measures(add, ensemble.encoding, measures) if measures else ()), flags]
    if levels and len(ensemble.encoding.means.crosses):
        inputs.append(_means(add, ensemble.encoding.means, levels))
    x, terms, memories = add("Concat", *inputs, axis=1), [], []
    for i, family in enumerate(ensemble.families):
        outputs = [
            graph.cast(add_network(graph, network_of(network), x, f"network{i}.{j}."), np.float64)
            for j, network in enumerate(family.networks)
        ]
        if family.neighbours:
            estimates, *memory = _neighbours(add, family.neighbours, x)
            outputs.append(_logits(add, estimates) if ensemble.link == "softmax" else estimates)
            memories.append(memory)
        logits = add("Mul", add("Sum", *outputs), family.sharpness / len(outputs))
        terms.append(add("Mul", add_link(graph, ensemble.link, logits), family.share))
    mixed = add("Sum", *terms)
    for trust, targets in memories[:1]:
        mixed = add("Add", mixed, add("Mul", trust, add("Sub", targets, mixed)))
    return mixed if predictor.scaling is None else _unscaled(add, predictor.scaling, mixed)
