"""ONNX Runtime with int8 weights, and uint8 activations whose scales are fixed from a sample."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from bench.data import Array
from bench.engines.onnx_runtime import infer


def _quantise(source: Path, target: Path, rows: Array) -> None:
    feeds = iter([{onnx.load(source).graph.input[0].name: rows}])
    reader = SimpleNamespace(get_next=partial(next, feeds, None))
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8}
    quantize_static(source, target, reader, quant_format=QuantFormat.QOperator, **types)


infer_int8 = partial(infer, quantise=_quantise)
