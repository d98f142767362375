"""One adapter an engine.

An adapter has a function for each `Workload.job` that it can run. Given the workload and a thread count,
the function sets up from the first weights, untimed, and returns the `Turn` to time. The turn returns a
number on which all engines should agree: the last epoch's loss, or a mean prediction.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from bench.workloads import Workload

Turn = Callable[[], float]


@dataclass(frozen=True)
class Engine:
    label: str
    adapter: str
    package: str
    compiles: bool = False  # its warm-up must have the real shapes
    expresses: Callable[[Workload], bool] = lambda case: True
    role: str = "peer"  # or "ours", or "bfloat16": a peer whose ratio is reported apart

    @property
    def installed(self) -> bool:
        return find_spec(self.package) is not None


def _in_bfloat16(case: Workload) -> bool:
    """Only where the CPU has it: emulated, it would be no rival."""
    cpu = Path("/proc/cpuinfo")
    return case.dtype == "float32" and case.data != "text" and cpu.exists() and "bf16" in cpu.read_text()


ENGINES = {
    "fastmlp": Engine("fastmlp", "fast", "fastmlp", compiles=True, role="ours"),
    "fastmlp-fast": Engine('precision="fast"', "fast_narrow", "fastmlp", compiles=True, role="ours"),
    "jax-bfloat16": Engine("JAX, bfloat16", "jax_bfloat16", "jax", True, _in_bfloat16, "bfloat16"),
    "torch-bfloat16": Engine("PyTorch, autocast", "torch_autocast", "torch", True, _in_bfloat16, "bfloat16"),
    "jax": Engine("JAX", "jax_scan", "jax", compiles=True),
    "torch": Engine("PyTorch", "torch_eager", "torch"),
    "torch-compile": Engine(
        "torch.compile", "torch_compiled", "torch", compiles=True, expresses=lambda case: case.data != "text"
    ),
    "sklearn": Engine(
        "scikit-learn",
        "scikit",
        "sklearn",
        expresses=lambda case: not case.batch_norm and case.activation not in ("silu", "gelu"),
    ),
    "reference": Engine("NumPy reference", "reference", "fastmlp"),
    "onnxruntime": Engine("ONNX Runtime", "onnx_runtime", "onnxruntime", compiles=True),
    "onnx-dynamic": Engine("ONNX Runtime, dynamic", "onnx_dynamic", "onnxruntime", compiles=True),
    "onnx-static": Engine("ONNX Runtime, static", "onnx_static", "onnxruntime", compiles=True),
}
