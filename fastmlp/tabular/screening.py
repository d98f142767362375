"""Leaving out columns of noise. Among many of them, a network overfits before it finds the few that matter.

A column that is related to the target on its own always stays. The doubtful rest, which may still matter
together, are halved again and again by their importance to a brief network, and held rows judge the cuts.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax
from scipy.stats import chi2, rankdata

from ..data.rows import Array
from . import members
from .columns import Parts
from .ensemble import split
from .members import Fold, Task

LEAST_DOUBTFUL = 16  # fewer do little harm
LEAST_ROWS = 100  # to judge a cut
MOST_ROWS_EACH = 200  # with more rows for each doubtful column, the networks sort them out unaided
BINS = 8
FALSE_ALARMS = 0.2  # the columns of noise, in a whole table, that seem related to the target
EVIDENCE = 2.0  # the standard errors by which a cut must lower the held rows' loss
JUDGE = replace(members.SCOUT, least_steps=200, values=2, ramps=0.3)


def _chance(part: Parts, scores: Array) -> float:
    """The p-value of chi-squared tests that standard scores have mean 0 under each flag and in each bin."""
    groupings = [(part.flags, scores[part.rows])] if part.width else []
    for measure in part.measures:
        shares = rankdata(measure, nan_policy="omit") / (len(measure) + 1)
        groupings.append((np.nan_to_num(shares * BINS, nan=BINS).astype(int), scores))
    least = 1.0
    for groups, grouped in groupings:
        counts = np.bincount(groups)
        sums = np.array([np.bincount(groups, score) for score in grouped.T])[:, counts > 0]
        freedom = max(sums.size - len(sums), 1)
        least = min(least, chi2.sf((sums**2 / counts[counts > 0]).sum(), freedom))
    return least * len(groupings)


def _trial(task: Task, parts: list[Parts], fold: Fold) -> tuple[Array, Array]:
    """Each held row's loss under a brief network, and each column's importance to it."""
    model, logits = members.train(task, fold, JUDGE, lambda _: None)
    y, weights = task.y[fold.held], 1 if task.weights is None else task.weights[fold.held]
    losses = -log_softmax(logits, axis=1)[np.arange(len(y)), y] if task.classes else (logits[:, 0] - y) ** 2
    squares, variances = members.sensitivity(task, fold, model)
    positions = np.arange(len(parts))
    owners = task.encoding.owners(
        np.repeat(positions, [len(part.measures) for part in parts]),
        np.r_[0, np.repeat(positions, [part.width for part in parts])],  # the first flag is never set
    )
    return weights * losses, np.bincount(owners, squares * variances, len(parts))


def noise(
    parts: list[Parts], targets: Array, task_of: Callable[[list[Parts]], Task], rng: np.random.Generator
) -> list[int]:
    """The positions of the columns to leave out."""
    kept = every = np.flatnonzero([bool(part.measures or part.width) for part in parts])
    needed = max(LEAST_DOUBTFUL, len(targets) / MOST_ROWS_EACH)
    if len(targets) < LEAST_ROWS or len(every) < needed:
        return []
    scores = rankdata(targets, axis=0)
    scores = (scores - scores.mean(axis=0)) / np.maximum(scores.std(axis=0), 1e-9)
    doubtful = np.array([_chance(parts[i], scores) > FALSE_ALARMS / len(every) for i in every])
    if doubtful.sum() < needed:
        return []
    fold, trials = None, []
    while True:
        chosen = [parts[i] for i in kept]
        task = task_of(chosen)
        fold = fold or split(task, rng)[0]
        losses, importance = _trial(task, chosen, fold)
        del task
        trials.append((kept, losses))
        if doubtful.sum() <= 2:
            break
        weakest = np.argsort(np.where(doubtful, importance, np.inf))[: (doubtful.sum() + 1) // 2]
        kept, doubtful = np.delete(kept, weakest), np.delete(doubtful, weakest)
    kept, losses = min(trials, key=lambda trial: trial[1].mean())
    gains = trials[0][1] - losses
    convincing = gains.mean() > EVIDENCE * gains.std() / np.sqrt(len(gains))
    return np.setdiff1d(every, kept).tolist() if convincing else []
