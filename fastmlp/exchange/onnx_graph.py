"""Building an ONNX graph, and adding a network to one."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import fastmlp

from ..data.rows import State
from ..kernels import normal
from ..kernels.layout import EPS
from ..optional import require
from ..spec.embeddings import Categorical, Embedding, Periodic
from ..spec.layers import Dense
from ..spec.network import part_of
from .network import Network, Step, folded

OPSET, IR_VERSION = 17, 8  # fixed, so that a file does not need a runtime as new as the onnx that wrote it
MAX_BYTES = 2**31 - 2**20  # protobuf's limit, less room for the graph
_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh"}
_LINKS = {"softmax": "Softmax", "logistic": "Sigmoid", "exp": "Exp"}
_STEPS = {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div"}


class Graph:
    """Nodes and constants. A value is known by its name, and real constants have the type `dtype`."""

    def __init__(self, dtype: str) -> None:
        self.onnx, self.dtype = require("onnx", "onnx"), dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.size = 0

    def constant(self, values: Any, name: str | None = None, dtype: Any = None) -> str:
        name, array = name or f"constant_{len(self.constants)}", np.asarray(values, dtype or self.dtype)
        self.size += array.nbytes
        if self.size > MAX_BYTES:
            raise ValueError("the weights take more than 2 GiB, which is the most that an ONNX file holds")
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [output], output, **attributes))
        return output

    def cast(self, x: str, dtype: Any) -> str:
        return self.apply("Cast", x, to=self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, x: str, columns: Any) -> str:
        return self.apply("Gather", x, self.constant(columns, dtype=np.int64), axis=1)

    def port(self, name: str, width: int, dtype: Any = None) -> Any:
        """An input or output of the shape (batch, width)."""
        kind = self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        return self.onnx.helper.make_tensor_value_info(name, kind, ["batch", width])

    def model(
        self, inputs: Sequence[Any], outputs: Sequence[Any], names: Mapping[str, Any], **opsets: int
    ) -> Any:
        """The `ModelProto` between some ports, with `names` as JSON metadata and any further `opsets`."""
        helper = self.onnx.helper
        proto = helper.make_model(
            helper.make_graph(self.nodes, "mlp", inputs, outputs, self.constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in {"": OPSET, **opsets}.items()],
            ir_version=IR_VERSION,
            producer_name="fastmlp",
            producer_version=fastmlp.__version__,
        )
        helper.set_model_props(proto, {key: json.dumps(value, default=str) for key, value in names.items()})
        return proto


def add_network(graph: Graph, network: Network, x: str, prefix: str = "") -> str:
    """The last layer's output for the rows named `x`, before any link. `prefix` begins the weights' names."""
    spec, scaled = network.spec, _add_steps(graph, network.scaling, x)
    features = [graph.columns(scaled, spec.plain_columns)] if spec.embeddings else []
    for k, embedding in enumerate(spec.embeddings):
        state, source = part_of(network.state, f"embedding{k}"), scaled if type(embedding) is Periodic else x
        features.append(_embed(graph, embedding, state, graph.columns(source, [embedding.column])))
    values = [graph.apply("Concat", *features, axis=1) if features else scaled]
    for i, layer in enumerate(spec.layers):
        state = part_of(network.state, i)
        weight, bias = folded(state)
        weights = graph.constant(weight, f"{prefix}{i}.weight"), graph.constant(bias, f"{prefix}{i}.bias")
        z = graph.apply("Gemm", values[-1], *weights)
        if layer.layer_norm:
            z = graph.apply("LayerNormalization", z, state["gamma"], state["beta"], epsilon=EPS)
        z = _activate(graph, layer, z)
        values.append(graph.apply("Add", z, values[-layer.skip]) if layer.skip else z)
    return _add_steps(graph, network.unscaling, values[-1])


def add_link(graph: Graph, link: str, z: str) -> str:
    return z if link == "identity" else graph.apply(_LINKS[link], z)


def _add_steps(graph: Graph, steps: list[Step], x: str) -> str:
    for operation, values in steps:
        x = graph.apply(_STEPS[operation], x, values)
    return x


def _embed(graph: Graph, embedding: Embedding, state: State, x: str) -> str:
    weight = state["weight"]
    if isinstance(embedding, Periodic):
        turns = graph.apply("Add", graph.apply("Mul", x, state["frequency"]), state["phase"])
        angle = graph.apply("Mul", graph.apply("Sub", turns, graph.apply("Round", turns)), 2 * math.pi)
        return graph.apply("MatMul", graph.apply("Sin", angle), weight.T)
    if isinstance(embedding, Categorical):  # any value that is no code picks a last row of zeros
        code = graph.apply("Floor", graph.apply("Clip", x, 0, embedding.levels))
        row = graph.apply("Where", graph.apply("Equal", code, x), code, embedding.levels)
        return graph.apply("GatherND", np.pad(weight, ((0, 1), (0, 0))), graph.cast(row, np.int64))
    edges = np.array(embedding.edges, graph.dtype)
    shares = graph.apply("Div", graph.apply("Sub", x, edges[:-1]), np.diff(edges))
    return graph.apply("MatMul", graph.apply("Clip", shares, 0, 1), weight)


def _activate(graph: Graph, layer: Dense, x: str) -> str:
    name, single = layer.activation, graph.dtype == "float32"
    if name == "gelu":
        return graph.apply("Mul", x, _normal_cdf(graph, x))
    if name == "silu" and single:
        return graph.apply("Mul", x, graph.apply("Sigmoid", x))
    if name == "silu":  # ONNX Runtime 1.20 fuses the form above into an operator that lacks float64
        return graph.apply("Div", x, graph.apply("Add", 1, graph.apply("Exp", graph.apply("Neg", x))))
    if name == "leaky_relu" and single:
        return graph.apply("LeakyRelu", x, alpha=layer.negative_slope)
    if name == "leaky_relu":  # LeakyRelu's slope is a float32 attribute
        sloped = graph.apply("Mul", x, layer.negative_slope)
        return graph.apply("Max" if layer.negative_slope < 1 else "Min", x, sloped)
    return x if name is None else graph.apply(_ACTIVATIONS[name], x)


def _normal_cdf(graph: Graph, x: str) -> str:
    if graph.dtype == "float32":
        erf = graph.apply("Erf", graph.apply("Div", x, math.sqrt(2)))
        return graph.apply("Mul", graph.apply("Add", erf, 1), 0.5)
    # ONNX Runtime has no Erf for float64.
    bent = graph.apply("Div", normal.BEND, graph.apply("Add", graph.apply("Abs", x), normal.BEND))
    *lower, highest = (normal.PEAK * term for term in normal.ratio_series(graph.dtype))
    series = graph.constant(highest)
    for coefficient in reversed(lower):
        series = graph.apply("Add", graph.apply("Mul", series, bent), coefficient)
    tail = graph.apply("Mul", series, graph.apply("Exp", graph.apply("Mul", graph.apply("Mul", x, x), -0.5)))
    return graph.apply("Where", graph.apply("Less", x, 0), tail, graph.apply("Sub", 1, tail))
