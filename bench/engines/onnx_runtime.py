"""ONNX Runtime, with all its graph optimisations, on the model that fastmlp serves."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime

import fastmlp
from bench.data import Array, requests
from bench.engines import Turn
from bench.engines.fast import any_batch, sample, trained
from bench.workloads import Workload

Quantiser = Callable[[Path, Path, Array], None]  # from one file to another, given sample rows


@lru_cache(1)
def _exported(case: Workload, quantise: Quantiser | None) -> bytes:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        fastmlp.to_onnx(trained(case, 1), path)
        if quantise:
            quantise(path, path := path.with_stem("int8"), sample(case))
        return path.read_bytes()


def infer(case: Workload, threads: int, quantise: Quantiser | None = None) -> Turn:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = _exported(any_batch(case), quantise)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    outputs = [session.get_outputs()[0].name]
    feeds = [{session.get_inputs()[0].name: batch} for batch in requests(case)]
    for feed in feeds[:2]:  # a session plans its memory during its first runs
        session.run(outputs, feed)

    def turn() -> float:
        for feed in feeds:
            (probabilities,) = session.run(outputs, feed)
        return float(probabilities[:, 0].mean())

    return turn
