"""PyTorch with the forward and backward passes under `torch.compile`."""

import torch

from bench.engines import Turn, torch_eager
from bench.workloads import Workload

torch.compiler.config.recompile_limit = 256  # each network is one more compilation of the same function
batch_loss = torch.compile(torch_eager.batch_loss, dynamic=False, fullgraph=True)


def train(case: Workload, threads: int) -> Turn:
    return torch_eager.train(case, threads, batch_loss)
