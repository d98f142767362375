"""PyTorch at its leanest: functional layers, sliced tensors, fused optimizers, denormals flushed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from bench.data import examples, initial_state
from bench.engines import Turn
from bench.workloads import Workload

ACTIVATIONS = {
    "relu": torch.relu_,
    "tanh": torch.tanh_,
    "sigmoid": torch.sigmoid_,
    "silu": F.silu,
    "gelu": F.gelu,
    None: lambda x: x,
}
State = dict[str, torch.Tensor]

torch.set_flush_denormal(True)  # before the worker threads start, which inherit it


def batch_loss(state: State, x: Any, y: torch.Tensor, case: Workload) -> torch.Tensor:
    depth = len(case.widths) - 1
    for i in range(depth):
        below, weight = x, state[f"{i}.weight"]
        if isinstance(x, tuple):
            words, starts, values = x
            x = F.embedding_bag(words, weight, starts, mode="sum", sparse=True, per_sample_weights=values)
            x = x + state["0.bias"]
        elif f"{i}.bias" in state:
            x = torch.addmm(state[f"{i}.bias"], x, weight)
        else:
            norm = [state[f"{i}.{name}"] for name in ("running_mean", "running_var", "gamma", "beta")]
            x = F.batch_norm(x @ weight, *norm, training=True)
        if i < depth - 1:
            if case.residual:
                x = F.layer_norm(x, x.shape[1:], state[f"{i}.gamma"], state[f"{i}.beta"])
            x = ACTIVATIONS[case.activation](x)
            if case.skips(i):
                x = x + below
    return F.cross_entropy(x, y)


def shuffled_batches(X: Any, y: torch.Tensor, size: int) -> Iterator[tuple[Any, torch.Tensor]]:
    order = torch.randperm(len(y))
    labels = y[order].split(size)
    if isinstance(X, torch.Tensor):
        for rows, batch_labels in zip(order.split(size), labels, strict=True):
            yield X.index_select(0, rows), batch_labels
        return
    X = X[order.numpy()]
    words, starts = torch.from_numpy(X.indices).long(), torch.from_numpy(X.indptr).long()
    values = torch.from_numpy(X.data)
    for row, batch_labels in zip(range(0, len(y), size), labels, strict=True):
        span = slice(X.indptr[row], X.indptr[row + size])
        yield (words[span], starts[row : row + size] - span.start, values[span]), batch_labels


def train(case: Workload, threads: int, loss_of: Callable[..., torch.Tensor] = batch_loss) -> Turn:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    sparse = case.data == "text"
    X, y = examples(case)
    X, y = X if sparse else torch.from_numpy(X), torch.from_numpy(y)
    state = {name: torch.tensor(value) for name, value in initial_state(case).items()}
    parameters = [value.requires_grad_() for name, value in state.items() if "running" not in name]
    if case.optimizer == "adam":
        optimizer = torch.optim.Adam(parameters, case.lr, fused=True)
    else:
        optimizer = torch.optim.SGD(parameters, case.lr, case.momentum, fused=not sparse)
    # Dense Adam on a word table: keep one dense gradient, and clear only the rows that a batch touched.
    table = parameters.pop(0) if sparse and case.optimizer == "adam" else None
    if table is not None:
        table.grad = torch.zeros_like(table)

    network = replace(case, rows=0, repeats=0)  # all that a compiled `loss_of` may depend on

    def turn() -> float:
        for _ in range(case.repeats):
            losses = []
            for x, labels in shuffled_batches(X, y, case.batch):
                loss = loss_of(state, x, labels, network)
                loss.backward()
                optimizer.step()
                for parameter in parameters:
                    parameter.grad = None
                if table is not None:
                    table.grad.index_fill_(0, x[0], 0)
                losses.append(loss.item())
        return sum(losses) / len(losses)

    return turn
