"""fastmlp with `precision="fast"`."""

import fastmlp
from bench.engines import Turn, fast
from bench.workloads import Workload


def train(case: Workload, threads: int) -> Turn:
    model = fast.build(case, fastmlp.MLP, threads)
    model.precision = "fast"
    return fast.fitting(case, model)
