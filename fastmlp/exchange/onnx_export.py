"""A model as an ONNX file."""

from typing import Any

from ..io import files
from .onnx_graph import Graph, add_link, add_network
from .sources import network_of


def to_onnx(model: Any, path: files.FilePath | None = None) -> Any:
    """The `onnx.ModelProto` of a model, or a fitted estimator or pipeline, also written to any `path`.

    The input "X" is (batch, inputs) in the model's dtype. The output is "probabilities", as from
    `predict_proba`, or "predictions", with a column for each output.
    """
    network = network_of(model)
    spec, graph = network.spec, Graph(network.spec.dtype)
    add_link(graph, spec.loss.link, add_network(graph, network, "X"))
    output = graph.nodes[-1].output[0] = "probabilities" if spec.loss.classifies else "predictions"
    proto = graph.model([graph.port("X", spec.inputs)], [graph.port(output, spec.outputs)], network.names)
    if path is not None:
        files.replace_file(path, proto.SerializeToString())
    return proto
