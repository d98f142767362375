"""A model as an ONNX file."""

from typing import Any

from ..io import files
from .onnx_graph import Graph, add_link, add_network
from .sources import TABULAR, network_of


def to_onnx(model: Any, path: files.FilePath | None = None) -> Any:
    """The `onnx.ModelProto` of a model, or a fitted estimator or pipeline, also written to any `path`.

    The input "X" is (batch, inputs) in the model's dtype. The output is "probabilities", as from
    `predict_proba`, or "predictions", with a column for each output. A table model has an input
    for each column.
    """
    if any(kind.__name__ in TABULAR for kind in type(model).__mro__):
        from .onnx_table import table_graph  # which imports pandas

        proto = table_graph(model)
    else:
        proto = _network_graph(model)
    if path is not None:
        files.replace_file(path, proto.SerializeToString())
    return proto


def _network_graph(model: Any) -> Any:
    network = network_of(model)
    spec, graph = network.spec, Graph(network.spec.dtype)
    add_link(graph, spec.loss.link, add_network(graph, network, "X"))
    output = graph.nodes[-1].output[0] = "probabilities" if spec.loss.classifies else "predictions"
    return graph.model([graph.port("X", spec.inputs)], [graph.port(output, spec.outputs)], network.names)
