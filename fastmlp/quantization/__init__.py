"""Read-only models with 8-bit weights. docs/serving.md describes the method."""

from .choosing import quantize
from .learner import QuantizedLearner
from .report import Quantization

__all__ = ["Quantization", "QuantizedLearner", "quantize"]
