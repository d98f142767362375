"""Two families of networks, each trained on five folds of the rows, and the blend of their predictions."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from scipy.special import softmax

from ..data.rows import Array, State, row_slices
from ..io import files
from ..model import MLP
from ..spec import options
from ..training.history import progress_bar
from . import blending, members
from .encoding import Encoding, Table
from .folds import FOLDS
from .members import Fold, Recipe, Task

Result = TypeVar("Result")
Trained = list[tuple[MLP, Array]]  # a network for each fold, with its logits on the held rows

MOST_HELD = 10_000  # rows of a fold; the rest of a larger fifth is trained on
TRIAL_ROWS = 1_000  # with so many held rows, the first fold alone settles the blend
LEAST_SHARE = 0.2  # that makes a family worth training on the other folds


@dataclass
class Family:
    """Networks of one recipe. Their mean logits, times `sharpness`, are its prediction."""

    networks: list[MLP]
    sharpness: float
    share: float = 1.0

    def link(self, logits: Array) -> Array:
        return softmax(self.sharpness * logits, axis=1) if self.networks[0].loss.classifies else logits

    def predict(self, X: Array, threads: int | None) -> Array:
        for network in self.networks:
            network.threads = threads
        return self.link(np.mean([members.logits(network, X) for network in self.networks], axis=0))


@dataclass
class Ensemble:
    encoding: Encoding
    families: list[Family]

    def predict(self, table: Table, threads: int | None) -> Array:
        """Probabilities, or the standardised target as one column."""
        network = self.families[0].networks[0]
        result = np.zeros((len(table), network.layers[-1].units))
        for rows in row_slices(len(table), max(network.inputs, result.shape[1])):
            X = self.encoding.apply(table[rows])
            for family in self.families:
                result[rows] += family.share * family.predict(X, threads)
        return result

    def check(self, table: Table, outputs: int) -> None:
        """Refuse the parts of a file that do not belong together."""
        shapes = {(net.inputs, net.layers[-1].units) for family in self.families for net in family.networks}
        if (
            shapes != {(self.encoding.width(table), outputs)}
            or table.measures.shape[1] != len(self.encoding.center)
            or not all(family.networks for family in self.families)
        ):
            raise ValueError("its columns, networks and target do not fit together")

    def pack(self) -> tuple[list[dict[str, Any]], State]:
        arrays, header = files.prefixed("encoding", self.encoding.arrays), []
        for i, family in enumerate(self.families):
            packed = [network.pack(optimizer_state=False) for network in family.networks]
            header.append(vars(family) | {"networks": [fields for fields, _ in packed]})
            for j, (_, state) in enumerate(packed):
                arrays |= files.prefixed(f"network{i}.{j}", state)
        return header, arrays

    @classmethod
    def unpack(cls, header: list[dict[str, Any]], arrays: State) -> "Ensemble":
        families = [
            Family(
                [
                    MLP.unpack(fields, files.under(f"network{i}.{j}", arrays))
                    for j, fields in enumerate(family["networks"])
                ],
                options.real("sharpness", family["sharpness"]),
                options.real("share", family["share"], 0, 1, "(]"),
            )
            for i, family in enumerate(header)
        ]
        return cls(Encoding(**files.under("encoding", arrays)), families)


class _Crew:
    """Runs jobs in threads and shows their progress. Ctrl-C, or an error in one job, stops them all."""

    def __init__(self, threads: int, bar: Any) -> None:
        self.threads, self.bar = threads, bar
        self.stopped, self.lock = threading.Event(), threading.Lock()

    def advance(self, networks: float) -> None:
        if self.stopped.is_set():
            raise CancelledError
        if self.bar is not None:
            with self.lock:
                self.bar.update(min(networks, self.bar.total - self.bar.n))

    def run(self, jobs: Sequence[Callable[[Callable[[float], None]], Result]]) -> list[Result]:
        if self.threads == 1:
            return [job(self.advance) for job in jobs]
        with ThreadPoolExecutor(self.threads) as pool:
            try:
                return list(pool.map(lambda job: job(self.advance), jobs))
            except BaseException:
                self.stopped.set()
                raise


@contextlib.contextmanager
def _crew(threads: int | None, progress: bool | None, networks: int) -> Iterator[_Crew]:
    from ..engine.threads import allowed  # imports Numba

    layout = "training: {percentage:3.0f}%|{bar}| {elapsed}"
    bar = progress_bar(progress, total=networks, bar_format=layout)
    crew = _Crew(allowed(threads, seconds=1), bar)
    with contextlib.nullcontext() if bar is None else bar:
        yield crew
        crew.advance(networks)


def split(task: Task, rng: np.random.Generator) -> list[Fold]:
    """For each fold, the rows to train on and those to judge by."""
    rows = rng.permutation(len(task.y))
    fold_of = task.folds[rows]
    if task.classes:  # every network must see a class that lies in one fold
        lone = np.bincount(np.unique(task.y * FOLDS + task.folds) // FOLDS) == 1
        fold_of[lone[task.y[rows]]] = -1
    sizes = np.bincount(fold_of[fold_of >= 0], minlength=FOLDS)
    most = min(MOST_HELD, members.BLOCK_VALUES // max(task.width, 8 * task.classes))
    folds = []
    for i in range(FOLDS):
        held, kept = rows[fold_of == i][:most], rows[fold_of != i]
        if sizes.min() < 2:  # too few to spare any
            held = kept = rows
        folds.append(Fold(kept, held, int(rng.integers(2**31))))
    return folds


def _blend(task: Task, folds: list[Fold], trained: list[Trained]) -> list[Family]:
    held = np.concatenate([fold.held for fold in folds])
    y, weights = task.y[held], np.ones(len(held)) if task.weights is None else task.weights[held]
    families, predictions = [], []
    for results in trained:
        logits = np.concatenate([outputs for _, outputs in results])
        sharpness = blending.sharpness(logits, y, weights) if task.classes else 1.0
        families.append(Family([network for network, _ in results], sharpness))
        predictions.append(families[-1].link(logits))
    for family, share in zip(
        families, blending.shares(predictions, y, weights, task.classes > 0), strict=True
    ):
        family.share = float(share)
    return families


def _train_families(crew: _Crew, task: Task, folds: list[Fold], recipes: list[Recipe]) -> list[Trained]:
    results = crew.run([partial(members.train, task, fold, recipe) for recipe in recipes for fold in folds])
    return [results[start : start + len(folds)] for start in range(0, len(results), len(folds))]


def _train_after_trial(crew: _Crew, task: Task, folds: list[Fold], recipes: list[Recipe]) -> list[Family]:
    """Blend on the first fold, then give each family further networks by the share that it earned."""
    trials = dict(zip(recipes, _train_families(crew, task, folds[:1], recipes), strict=True))
    shares = [family.share for family in _blend(task, folds[:1], list(trials.values()))]
    kept = [recipe for recipe, share in zip(recipes, shares, strict=True) if share >= LEAST_SHARE]
    crew.advance((FOLDS - 1) * (len(recipes) - len(kept)))
    families = _blend(task, folds[:1], [trials[recipe] for recipe in kept])
    for recipe, family in zip(kept, families, strict=True):
        rest = folds[1 : min(math.ceil(family.share * (FOLDS + 1)), recipe.networks)]
        crew.advance(FOLDS - 1 - len(rest))
        if not recipe.keep_best:  # nothing needs the held rows now
            rest = [replace(fold, rows=np.r_[fold.rows, fold.held]) for fold in rest]
        family.networks += [network for network, _ in _train_families(crew, task, rest, [recipe])[0]]
    return families


def train(task: Task, rng: np.random.Generator, threads: int | None, progress: bool | None) -> Ensemble:
    folds, recipes = split(task, rng), members.recipes(task)
    with _crew(threads, progress, FOLDS * (1 + len(recipes))) as crew:
        folds = crew.run([partial(members.scout, task, fold) for fold in folds])
        if len(folds[0].held) >= TRIAL_ROWS:
            return Ensemble(task.encoding, _train_after_trial(crew, task, folds, recipes))
        return Ensemble(task.encoding, _blend(task, folds, _train_families(crew, task, folds, recipes)))
