"""ONNX Runtime with int8 weights, and a scale for the activations that it finds at each call."""

from functools import partial
from pathlib import Path

from onnxruntime.quantization import QuantType, quantize_dynamic

from bench.data import Array
from bench.engines.onnx_runtime import infer


def _quantise(source: Path, target: Path, rows: Array) -> None:
    quantize_dynamic(source, target, weight_type=QuantType.QInt8)


infer_int8 = partial(infer, quantise=_quantise)
