"""The method: local training, then averaging with Nesterov block momentum (BMUF; Chen and Huo, 2016).

In a round each of P replicas starts from `x + momentum * velocity` and trains on rows of its own. The new x
is their mean, and the velocity is the change in x. The mean alone would move 1/P as far in an epoch as
one machine does; a momentum of 1 - 1/P makes that up without raising any replica's learning rate.
"""

import math
from typing import Any

import numpy as np

from ..backend import Totals
from ..data.rows import State
from ..spec.network import Spec
from ..spec.optimizers import Adam, Optimizer

# The momentum trails by P - 1 rounds. These many times as many rounds fit into all the training so far.
# Adam is limited by noise more than by distance, so it needs fewer.
ROUNDS_PER_LAG, ADAM_ROUNDS_PER_LAG = 16, 8
LEAST_STEPS, MOST_STEPS = 4, 8192  # of a round
MOST_ROWS, MOST_WORK = 65_536, 2e10  # a round may reach either; work is rows x parameters
FAN = 4  # the state spreads and is merged along a tree, in which a worker has at most this many branches

Update = tuple[dict[str, Any], State, Totals]  # a packed model, and the figures of the rows behind it


def _inertia(optimizer: Optimizer) -> float:
    return optimizer.betas[0] if isinstance(optimizer, Adam) else optimizer.momentum


def _limits(optimizer: Optimizer) -> tuple[int, float]:
    """The rounds for each round of lag, and the fewest steps that let `block_momentum` be full."""
    per_lag = ADAM_ROUNDS_PER_LAG if isinstance(optimizer, Adam) else ROUNDS_PER_LAG
    return per_lag, max(LEAST_STEPS, 2.5 / max(1 - _inertia(optimizer), 1e-9))


def most_replicas(optimizer: Optimizer, rows: int, batch_size: int, epochs: int) -> int:
    """More replicas would leave too few rounds, or too short ones, to match one machine's result."""
    (per_lag, shortest), steps = _limits(optimizer), rows // batch_size
    if steps < 2 * LEAST_STEPS:
        return 1
    rounds = steps * epochs / shortest  # of all replicas together, which must reach per_lag * P * (P - 1)
    return max(int(min(0.5 + math.sqrt(0.25 + rounds / per_lag), steps / shortest)), 2)


def count_rounds(spec: Spec, replicas: int, epoch: int, portions: int, steps: int, batch_size: int) -> int:
    """The rounds for each of a replica's `portions`, of `steps` steps each, in the epoch of that index."""
    per_lag, shortest = _limits(spec.optimizer)
    longest = min(max(MOST_ROWS, MOST_WORK / spec.parameter_count) / batch_size, MOST_STEPS)
    wanted = math.ceil(max(per_lag * (replicas - 1) / (epoch + 1) / portions, steps / longest))
    return max(min(wanted, int(steps / shortest)), 1)


def block_momentum(optimizer: Optimizer, replicas: int, steps: int) -> float:
    """Less than 1 - 1/P if a round is too short for the optimizer's own momentum to die down.

    A share inertia^(steps / 2) of an oscillation outlives a round, perhaps with its sign reversed, and
    the rounds amplify it unless share * (1 + 2 * momentum) < 1. The 3 below leaves a margin.
    """
    share = max(_inertia(optimizer) ** (steps / 2), 1e-9)
    return min(1 - 1 / replicas, (1 / share - 1) / 3)


def warmed_up(momentum: float, rounds_done: int) -> float:
    """Nesterov's own rise, t / (t + 3). The first rounds' moves are large, and would be carried too far."""
    return min(momentum, rounds_done / (rounds_done + 3))


def look_ahead(arrays: State, momentum: float) -> State:
    """Where a round starts. The velocity of "name" is "velocity/name"."""
    return {
        name: array + momentum * arrays[f"velocity/{name}"] if f"velocity/{name}" in arrays else array
        for name, array in arrays.items()
        if "/" not in name
    }


def merge(*updates: Update) -> Update:
    """The mean, by rows, of the parameters, running statistics and optimizer's moments.

    The header's "rows" are those behind the mean, so that means can be merged in turn.
    """
    totals = Totals.plus(*(update[2] for update in updates))
    trained = [(header.get("rows", done.rows), header, arrays) for header, arrays, done in updates if arrays]
    if not trained:
        return updates[0][0], {}, totals
    counts, headers, states = zip(*trained, strict=True)
    rows, mean = sum(counts), {}
    with np.errstate(over="ignore", invalid="ignore"):
        for name in states[0]:
            terms = (arrays[name] * (count / rows) for count, arrays in zip(counts, states, strict=True))
            mean[name] = next(terms)
            for term in terms:
                mean[name] += term
    return {"rows": rows, "steps": max(header["steps"] for header in headers)}, mean, totals


def average(names: tuple[str, ...], start: Update, *updates: Update, first: bool = False) -> Update:
    """The state after a round, with the velocity of the parameters (`names`).

    The totals run on from those of `start`, unless this is an epoch's `first` round.
    """
    (header, before, so_far), (merged, mean, totals) = start, merge(*updates)
    totals = totals if first else so_far.plus(totals)
    if not mean:
        return header, before, totals
    # The learned scaling is the same everywhere, and a mean would round it.
    mean |= {name: array for name, array in before.items() if name.startswith(("input.", "target."))}
    if len(updates) > 1:
        with np.errstate(over="ignore", invalid="ignore"):
            mean |= {f"velocity/{name}": mean[name] - before[name] for name in names}
    return header | {"steps": merged["steps"]}, mean, totals
