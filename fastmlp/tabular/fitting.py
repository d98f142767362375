"""From columns that have been read, and their targets, to a `Predictor`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..data.rows import Array
from . import folds, members, screening
from .columns import Parts
from .crew import Crew
from .encoding import Owners
from .ensemble import linked
from .intervals import Intervals
from .portfolio import BRIEF, Effort
from .predictor import Predictor
from .reasons import Reasons, typical_rows
from .selection import Selection
from .targets import Scaling, skewed, summary
from .task import Goal, Task

SAMPLE_ROWS = 2_000  # that settle the importances, the average and the typical rows
SHUFFLE_ROOM, MOST_SHUFFLED = 40_000, 200  # rows times columns; and columns, the most sensitive


def _cells(parts: list[Parts], rows: int, rng: np.random.Generator) -> Iterator[Array]:
    """For each column that is used, a number that equal cells share."""
    for part in parts:
        if part.levels:
            yield from part.levels
        elif part.measures or part.width:
            yield from part.measures[:1]
            if part.width:
                yield np.bincount(part.rows, rng.integers(2**40, size=part.width)[part.flags], rows)


def _scaled(goal: Goal, logged: Array) -> tuple[Goal, Scaling]:
    scaling = Scaling.of(goal.y, goal.weights, goal.loss, logged)
    return replace(goal, y=scaling.apply(goal.y)), scaling


def _lifted(scaling: Scaling, goal: Goal, rows: Array, predicted: Array) -> Scaling:
    """The scaling under which predictions learnt as logs have the mean of their targets."""
    if goal.loss.name != "squared_error" or not scaling.logged.any():
        return scaling
    totals = goal.weights[rows] @ goal.y[rows], goal.weights[rows] @ scaling.undo(predicted)
    return replace(scaling, lift=np.divide(*totals, out=np.ones(goal.outputs), where=scaling.logged))


def _logged(
    parts: list[Parts], goal: Goal, split: folds.Folds, crew: Crew, rng: np.random.Generator
) -> Array:
    """The skewed targets, but for those that a brief network predicts clearly worse from their logs."""
    logged = skewed(goal.y) & (goal.loss.link == "identity")
    if not logged.any():
        return logged
    errors, seed = [], int(rng.integers(2**31))
    for tried in (logged, logged & False):
        scaled, scaling = _scaled(goal, tried)
        task = Task(parts, scaled, split, np.random.default_rng(seed))
        held = task.split(np.random.default_rng(seed))[:2]
        trained = crew.run([partial(members.train, task, fold, screening.JUDGE, seed) for fold in held])
        rows, outputs = (
            np.concatenate([fold.held for fold in held]),
            np.concatenate([m.outputs for m in trained]),
        )
        predicted = _lifted(scaling, goal, rows, outputs).undo(outputs)
        errors.append(
            goal.weights[rows, None] * np.square((predicted - goal.y[rows]) / goal.y.max(axis=0).clip(1e-300))
        )
    excess = errors[0] - errors[1]
    return logged & (excess.mean(axis=0) <= excess.std(axis=0) / np.sqrt(len(excess)))  # type: ignore[no-any-return]


def _importances(selection: Selection, rng: np.random.Generator) -> Array:
    """How much the networks' loss on held rows rises when each column is shuffled, as shares of 1."""
    task, rises = selection.task, np.zeros(selection.task.columns)
    shuffled = np.argsort(-selection.sensitivity, kind="stable")[:MOST_SHUFFLED]
    shuffled = shuffled[selection.sensitivity[shuffled] > 0]
    judges = sorted(selection.judges, key=lambda judge: -judge.share)[:2]
    most = min(SAMPLE_ROWS, SHUFFLE_ROOM // max(len(shuffled), 1)) // selection.tried

    def loss(turn: int, X: Array, rows: Array) -> float:
        logits = np.array(
            [judge.sharpness * judge.members[turn].network.layer_output(X) for judge in judges], float
        )
        mixed = np.average(linked(task.goal.loss.link, logits), 0, [judge.share for judge in judges])
        return float(task.goal.losses(mixed, rows).sum())

    for turn, fold in enumerate(selection.folds[: selection.tried]):
        rows = fold.held[:most]
        X = task.inputs(rows, fold.index)
        others, before = X[rng.permutation(len(X))], loss(turn, X, rows)
        for column in shuffled:
            rises[column] += (
                loss(turn, np.where((task.owners == column).any(axis=1), others, X), rows) - before
            )
    rises = rises.clip(0)
    rises /= rises.sum() or 1
    return rises


def _reasons(selection: Selection, predictor: Predictor, owners: Owners, rng: np.random.Generator) -> Reasons:
    task, importances = selection.task, _importances(selection, rng)
    rows = rng.permutation(len(task.table))[:SAMPLE_ROWS]
    predicted = predictor.predict(task.table[rows], 1)
    X = task.inputs(rows, folds.FOLDS) * selection.folds[0].gains
    chosen = typical_rows(np.c_[X / (X.var(axis=0).sum() ** 0.5 or 1), summary(predicted, 0)], task.columns)
    return Reasons(importances, predicted.mean(axis=0), task.table[rows[chosen]].dense(), owners)


def _intervals(selection: Selection, seed: int) -> Intervals:
    task, rows, tried = selection.task, selection.held, selection.folds[: selection.tried]
    X = np.concatenate([task.inputs(fold.held, fold.index) for fold in tried])
    gains = task.encoding.gains(task.width, BRIEF.values, BRIEF.ramps) * np.sqrt(
        tried[0].gains, dtype=np.float32
    )
    errors, sides = task.goal.y[rows] - selection.predicted, task.folds.parts[rows] % folds.PARTS
    latest = task.folds.of[rows] == tried[0].index if task.folds.timed else None
    return Intervals.fit(X, gains, selection.predicted, errors, sides, latest, seed)


def fit(
    parts: list[Parts],
    goal: Goal,
    groups: Array | None,
    time: Array | None,
    effort: Effort,
    crew: Crew,
    seed: int,
) -> tuple[Predictor, list[int]]:
    """The predictor, and the positions of the columns that it leaves out as noise."""
    rng, scaled, scaling = np.random.default_rng(seed), goal, None
    split = folds.make(_cells(parts, len(goal.y), rng), goal.y, groups, time, rng)
    if not goal.classes:
        scaled, scaling = _scaled(goal, _logged(parts, goal, split, crew, rng))
    noise = screening.noise(parts, scaled, split, rng)
    parts = [Parts() if i in noise else part for i, part in enumerate(parts)]
    selection = Selection(Task(parts, scaled, split, rng), effort, crew, rng)
    predictor = Predictor(selection.run(), None)
    if scaling is not None:
        predictor.scaling = _lifted(scaling, goal, selection.held, selection.predicted)
        predictor.intervals = _intervals(selection, seed)
    predictor.reasons = _reasons(selection, predictor, Owners.of(parts), rng)
    return predictor, sorted(noise)
