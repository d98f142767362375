"""PyTorch under bfloat16 autocast."""

import torch

from bench.engines import Turn, torch_eager
from bench.workloads import Workload


def train(case: Workload, threads: int) -> Turn:
    return torch_eager.train(case, threads, torch.autocast("cpu", torch.bfloat16)(torch_eager.batch_loss))
