"""A model as an ONNX graph: one Gemm a layer, with BatchNorm and input scaling folded in."""

import json
from typing import Any

import numpy as np

import fastmlp

from ..data.rows import Array
from ..io import files
from ..optional import require
from ..reference import LEAK
from .sources import network_of

OPSET, IR_VERSION = 17, 8  # fixed, so that a file does not need a runtime as new as the onnx that wrote it
MAX_BYTES = 2**31 - 2**20  # protobuf's limit, less room for the graph
_OPERATORS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "softmax": "Softmax",
    "logistic": "Sigmoid",
    "exp": "Exp",
}


class _Graph:
    def __init__(self, onnx: Any, dtype: str) -> None:
        self.onnx, self.dtype = onnx, dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, name: str, values: Array) -> str:
        self.constants.append(self.onnx.numpy_helper.from_array(values.astype(self.dtype), name))
        return name

    def apply(self, operator: str, *inputs: str, **attributes: float) -> str:
        output = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [output], output, **attributes))
        return output

    def activate(self, name: str | None, x: str) -> str:
        if name is None or name == "identity":
            return x
        if name == "silu" and self.dtype == "float32":
            return self.apply("Mul", x, self.apply("Sigmoid", x))
        if name == "silu":  # ONNX Runtime 1.20 fuses the form above into an operator that lacks float64
            one = self.constant(f"{x}.one", np.array(1))
            return self.apply("Div", x, self.apply("Add", one, self.apply("Exp", self.apply("Neg", x))))
        if name != "leaky_relu":
            return self.apply(_OPERATORS[name], x)
        if self.dtype == "float32":
            return self.apply("LeakyRelu", x, alpha=LEAK)
        # LeakyRelu's slope is a float32 attribute.
        return self.apply("Max", x, self.apply("Mul", x, self.constant(f"{x}.leak", np.array(LEAK))))


def to_onnx(model: Any, path: files.FilePath | None = None) -> Any:
    """The `onnx.ModelProto` of a model, or a fitted estimator or pipeline, also written to any `path`.

    The input "X" is (batch, inputs) in the model's dtype. The output is "probabilities", as from
    `predict_proba`, or "predictions", with a column for each output.
    """
    onnx, network = require("onnx", "onnx"), network_of(model)
    helper, dtype = onnx.helper, np.dtype(network.dtype)
    size = sum(array.size for layer in network.layers for array in layer.state.values()) * dtype.itemsize
    if size > MAX_BYTES:
        raise ValueError(f"the weights take {size / 2**30:.1f} GiB, and an ONNX file holds at most 2 GiB")
    graph, x = _Graph(onnx, network.dtype), "X"
    for i, layer in enumerate(network.layers):
        weight, bias = layer.folded()
        x = graph.apply("Gemm", x, graph.constant(f"{i}.weight", weight), graph.constant(f"{i}.bias", bias))
        x = graph.activate(layer.activation, x)
    graph.activate(network.loss.link, x)
    output = graph.nodes[-1].output[0] = "probabilities" if network.loss.classifies else "predictions"

    def port(name: str, width: int) -> Any:
        return [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), ["batch", width])]

    ports = port("X", len(network.layers[0].state["weight"])), port(output, network.layers[-1].units)
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "mlp", *ports, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="fastmlp",
        producer_version=fastmlp.__version__,
    )
    helper.set_model_props(
        proto, {name: json.dumps(values, default=str) for name, values in network.names.items()}
    )
    if path is not None:
        files.replace_file(path, proto.SerializeToString())
    return proto
