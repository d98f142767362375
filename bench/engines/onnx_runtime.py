"""ONNX Runtime, with all its graph optimisations, on the model that fastmlp serves."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime

import fastmlp
from bench.data import requests
from bench.engines import Turn
from bench.engines.fast import trained
from bench.workloads import Workload


def infer(case: Workload, threads: int) -> Turn:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        fastmlp.to_onnx(trained(case, 1), path)
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    outputs = [session.get_outputs()[0].name]
    feeds = [{session.get_inputs()[0].name: batch} for batch in requests(case)]
    for feed in feeds[:2]:  # a session plans its memory during its first runs
        session.run(outputs, feed)

    def turn() -> float:
        for feed in feeds:
            (probabilities,) = session.run(outputs, feed)
        return float(probabilities[:, 0].mean())

    return turn
