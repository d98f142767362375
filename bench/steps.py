"""What a call costs: `python -m bench.steps [dqn] [one-batch] [own-loss] [files]`.

The contenders take turns, and each figure is the median of its turns.
"""

import copy
import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
from scipy import sparse

import fastmlp
from bench.report import duration, markdown
from fastmlp import MLP, SGD, Adam, Dense

Job = Callable[[], object]
Line = dict[str, str]
RNG = np.random.default_rng(0)
ROWS, DISCOUNT = 64, 0.99


def race(*jobs: Job, seconds: float = 0.04, turns: int = 7) -> list[float]:
    """The seconds that a call of each job takes."""

    def turn(job: Job) -> float:
        calls, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            job()
            calls += 1
        return (time.perf_counter() - start) / calls

    for job in jobs:
        job()
    times = [[turn(job) for job in jobs] for _ in range(turns)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def network(widths: tuple[int, ...], **settings: Any) -> MLP:
    return MLP(widths[0], [*(Dense(units, "relu") for units in widths[1:-1]), Dense(widths[-1])], **settings)


def _our_update(online: MLP, states: Any, actions: Any, rewards: Any, after: Any) -> Job:
    target, rows = copy.deepcopy(online), np.arange(ROWS)

    def update() -> None:
        goals = rewards + DISCOUNT * target.predict(after).max(axis=1)

        def gradient(q: Any) -> Any:
            grad = np.zeros(q.shape, q.dtype)
            grad[rows, actions] = (q[rows, actions] - goals) * (2 / ROWS)
            return grad

        online.step(states, gradient)

    return update


def _torch_update(model: MLP, *batch: Any) -> Job:
    import torch

    torch.set_num_threads(1)  # faster than more, at this size
    online, target = fastmlp.to_torch(model), fastmlp.to_torch(model)
    optimizer = torch.optim.Adam(online.parameters(), fused=True)

    def update() -> None:
        states, actions, rewards, after = map(torch.from_numpy, batch)
        with torch.no_grad():
            goals = rewards + DISCOUNT * target(after).amax(dim=1)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(online(states).gather(1, actions[:, None])[:, 0], goals).backward()
        optimizer.step()

    return update


def _jax_update(model: MLP, *batch: Any) -> Job:
    import jax
    import jax.numpy as jnp

    def values(weights: Any, x: Any) -> Any:
        for i in range(3):
            x = (jax.nn.relu(x) if i else x) @ weights[f"{i}.weight"] + weights[f"{i}.bias"]
        return x

    def step(state: Any, target: Any, states: Any, actions: Any, rewards: Any, after: Any) -> Any:
        (weights, first, second, t), goals = state, rewards + DISCOUNT * values(target, after).max(axis=1)
        grads = jax.grad(lambda w: ((values(w, states)[np.arange(ROWS), actions] - goals) ** 2).mean())(
            weights
        )
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)
        rate = 1e-3 * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        weights = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), weights, first, second)
        return weights, first, second, t + 1

    weights, target = (jax.tree.map(jnp.array, model.state_dict()) for _ in range(2))
    state = [(weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.ones(()))]
    jitted = jax.jit(step, donate_argnums=0)

    def update() -> None:
        state[0] = jitted(state[0], target, *batch)
        state[0][-1].block_until_ready()

    return update


def dqn() -> list[Line]:
    """4-64-64-2 with Adam on a batch of 64 NumPy rows, with the target network's forward pass."""
    states, after = RNG.standard_normal((2, ROWS, 4), np.float32)
    batch = states, RNG.integers(2, size=ROWS), RNG.standard_normal(ROWS, np.float32), after
    model, twin = (network((4, 64, 64, 2), loss="squared_error") for _ in range(2))
    updates = [make(model, *batch) for make in (_our_update, _torch_update, _jax_update)]
    alone = _our_update(network((4, 64, 64, 2), loss="squared_error", threads=1), *batch)
    ours, torch, jax, single, blend = race(*updates, alone, lambda: twin.blend(model, 0.01))
    return [
        _line("DQN update", ours, "PyTorch", torch),
        _line("DQN update", ours, "jitted JAX", jax),
        _line("DQN update, `threads=1`", single, "PyTorch", torch),
        _line("DQN update, `threads=1`", single, "jitted JAX", jax),
        _line("`blend`", blend, "the DQN update", ours),
    ]


def _one_batch(name: str, X: Any, widths: tuple[int, ...], optimizer: Any) -> Line:
    y, starts = RNG.integers(widths[-1], size=X.shape[0]), range(0, X.shape[0], 32)
    batches = itertools.cycle([(X[start : start + 32], y[start : start + 32]) for start in starts])
    online, whole = (network(widths, optimizer=optimizer) for _ in range(2))
    calls, fit = race(
        lambda: [online.partial_fit(*next(batches)) for _ in starts],
        lambda: whole.fit(X, y, 1, progress=False),
        turns=5,
    )
    return _line(f"`partial_fit`, {name}", calls / len(starts), "a step of `fit`", fit / len(starts))


def one_batch() -> list[Line]:
    """Batches of 32 rows."""
    words = sparse.random_array((8192, 100_000), density=5e-4, format="csr", dtype=np.float32, rng=0)
    shapes = (20, 64, 3), (20, 64, 64, 3), (54, 128, 64, 7), (784, 128, 10)
    return [
        *(
            _one_batch("-".join(map(str, w)), RNG.standard_normal((32_000, w[0]), np.float32), w, Adam())
            for w in shapes
        ),
        _one_batch("sparse 100,000-64-10, Adam", words, (100_000, 64, 10), Adam()),
        _one_batch("sparse 100,000-64-10, SGD", words, (100_000, 64, 10), SGD(0.1)),
    ]


def log_cosh(z: Any, y: Any, grad: Any) -> float:
    total = 0.0
    for i in range(len(z)):
        total += np.log(np.cosh(z[i] - y[i]))
        grad[i] = np.tanh(z[i] - y[i])
    return total


def own_loss() -> list[Line]:
    lines = []
    for widths in (8, 64, 64, 1), (8, 64, 64, 4), (32, 256, 256, 8):
        X, y = (RNG.standard_normal((20_000, width), np.float32) for width in (widths[0], widths[-1]))
        models = [network(widths, loss=loss) for loss in (log_cosh, "huber")]
        own, built_in = race(*(lambda m=m, X=X, y=y: m.fit(X, y, 1, progress=False) for m in models))
        lines.append(_line(f"An epoch with log-cosh, {'-'.join(map(str, widths))}", own, "Huber", built_in))
    return lines


def files() -> list[Line]:
    """25 million parameters with Adam's moments, from a model to a file and back, without the disk sync."""
    import torch

    model = network((2048, 4096, 4096, 10))
    model.partial_fit(RNG.standard_normal((8, 2048)), np.arange(8))
    net = fastmlp.to_torch(model)
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.ones(8, 2048)).sum().backward()
    optimizer.step()

    def torch_load() -> None:
        saved, layers = torch.load(theirs), [(2048, 4096), (4096, 4096), (4096, 10)]
        first, second, last = (torch.nn.Linear(*shape) for shape in layers)
        fresh = torch.nn.Sequential(first, torch.nn.ReLU(), second, torch.nn.ReLU(), last)
        fresh.load_state_dict(dict(zip(fresh.state_dict(), saved[0].values(), strict=True)))
        torch.optim.Adam(fresh.parameters()).load_state_dict(saved[1])

    def torch_save(path: Path) -> None:
        torch.save((net.state_dict(), optimizer.state_dict()), path)

    def anew(save: Callable[[Path], None], path: Path) -> Job:
        return lambda: (path.unlink(missing_ok=True), save(path))

    with TemporaryDirectory() as folder, mock.patch.object(os, "fsync"):
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        pairs: dict[str, tuple[Job, Job]] = {
            "`save`": (anew(model.save, ours), anew(torch_save, theirs)),
            "`save` over a file": (lambda: model.save(ours), lambda: torch_save(theirs)),
            "`load`": (lambda: fastmlp.load(ours), torch_load),
        }
        times = {name: race(*pair, turns=5) for name, pair in pairs.items()}
    return [_line(name, own, "PyTorch", peer) for name, (own, peer) in times.items()]


def _line(what: str, ours: float, peer: str, theirs: float) -> Line:
    return {
        "Call": what,
        "Time": duration(ours),
        "Beside": peer,
        "Its time": duration(theirs),
        "Speed": f"{theirs / ours:.2f}x",
    }


if __name__ == "__main__":
    suites = {"dqn": dqn, "one-batch": one_batch, "own-loss": own_loss, "files": files}
    lines = [line for name in sys.argv[1:] or suites for line in suites[name]()]
    print(markdown(lines))
