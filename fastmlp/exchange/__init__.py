"""Models to and from ONNX, PyTorch and scikit-learn."""

from .onnx_export import to_onnx
from .sources import from_sklearn
from .torch_export import to_torch
from .torch_import import from_torch

__all__ = ["from_sklearn", "from_torch", "to_onnx", "to_torch"]
