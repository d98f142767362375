"""Leaving out columns of noise. Among many of them, a network overfits before it finds the few that matter.

A column that is related to the target on its own always stays. The doubtful rest, which may still matter
together, are halved again and again by their importance to a brief network, and held rows judge the cuts.
"""

from dataclasses import replace

import numpy as np
from scipy.stats import chi2, rankdata

from ..data.rows import Array
from . import members
from .columns import Parts
from .ensemble import linked
from .folds import Folds
from .portfolio import SCOUT
from .targets import summary
from .task import Fold, Goal, Task

LEAST_DOUBTFUL = 16  # fewer do little harm
LEAST_ROWS = 100  # to judge a cut
MOST_ROWS_EACH = 200  # with more rows for each doubtful column, the networks sort them out unaided
BINS = 8
FALSE_ALARMS = 0.2  # the columns of noise, in a whole table, that seem related to the target
EVIDENCE = 2.0  # the standard errors by which a cut must lower the held rows' loss
JUDGE = replace(SCOUT, least_steps=200, values=2, ramps=0.3)


def _chance(part: Parts, scores: Array) -> float:
    """The p-value of chi-squared tests that standard scores have mean 0 under each flag and in each bin."""
    groupings = [(part.flags, scores[part.rows])] if part.width else []
    groupings += [(codes + 1, scores) for codes in part.levels if codes.max() >= part.width]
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


def _trial(task: Task, fold: Fold, seed: int) -> tuple[Array, Array]:
    """Each held row's loss under a brief network, and each column's importance to it."""
    member = members.train(task, fold, JUDGE, seed, lambda _: None)
    squares, variances = members.sensitivity(task, member)
    losses = task.goal.losses(linked(task.goal.loss.link, member.outputs), fold.held)
    return losses, task.by_column(squares * variances)


def noise(parts: list[Parts], goal: Goal, folds: Folds, rng: np.random.Generator) -> set[int]:
    """The positions of the columns to leave out."""
    targets, seed = summary(goal.y, goal.classes), int(rng.integers(2**31))
    kept = every = np.flatnonzero([bool(part.measures or part.width) for part in parts])
    needed = max(LEAST_DOUBTFUL, len(targets) / MOST_ROWS_EACH)
    if len(targets) < LEAST_ROWS or len(every) < needed:
        return set()
    scores = rankdata(targets, axis=0)
    scores = (scores - scores.mean(axis=0)) / np.maximum(scores.std(axis=0), 1e-9)
    doubtful = np.array([_chance(parts[i], scores) > FALSE_ALARMS / len(every) for i in every])
    if doubtful.sum() < needed:
        return set()
    fold, trials = None, []
    while True:
        task = Task([parts[i] for i in kept], goal, folds, rng)
        fold = fold or task.split(rng)[0]
        losses, importance = _trial(task, fold, seed)
        del task
        trials.append((kept, losses))
        if doubtful.sum() <= 2:
            break
        weakest = np.argsort(np.where(doubtful, importance, np.inf))[: (doubtful.sum() + 1) // 2]
        kept, doubtful = np.delete(kept, weakest), np.delete(doubtful, weakest)
    kept, losses = min(trials, key=lambda trial: trial[1].mean())
    gains = trials[0][1] - losses
    convincing = gains.mean() > EVIDENCE * gains.std() / np.sqrt(len(gains))
    return set(np.setdiff1d(every, kept).tolist()) if convincing else set()
