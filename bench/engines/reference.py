"""fastmlp's NumPy reference."""

from bench.engines import Turn
from bench.engines.fast import build, fitting
from bench.workloads import Workload
from fastmlp.reference import MLP


def train(case: Workload, threads: int) -> Turn:
    return fitting(case, build(case, MLP, threads))
