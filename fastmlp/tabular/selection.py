"""Choosing an ensemble: every member has a trial on held rows, and is then served by the share it earned."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..data.rows import Array
from . import blending, kriging, members
from .crew import Crew
from .ensemble import Ensemble, Family, linked
from .folds import FOLDS
from .members import Member
from .neighbours import Neighbours, as_logits
from .portfolio import SCOUT, USUAL_WIDTH, Effort, Locality, Recipe
from .task import Fold, Task

UNAVERAGED = 0.6  # on the share of neighbours: the trial judges lone networks, whose averages are better
MOST_WEIGHTS = 2_500_000  # to which a wide table raises an effort's own limit


@dataclass
class Candidate:
    """A recipe's networks on the folds of the trial, or neighbours."""

    source: Recipe | Neighbours
    members: list[Member]
    outputs: Array  # on the held rows of the trial
    sharpness: float
    share: float = 0.0


class Selection:
    def __init__(self, task: Task, effort: Effort, crew: Crew, rng: np.random.Generator) -> None:
        self.task, self.effort, self.crew, self.rng = task, effort, crew, rng
        self.folds = task.split(rng)
        self.tried = min(math.ceil(effort.trial_rows / len(self.folds[0].held)), len(self.folds))
        self.held = np.concatenate([fold.held for fold in self.folds[: self.tried]])
        self.candidates: list[Candidate] = []

    def run(self) -> Ensemble:
        """Afterwards `predicted` has the out-of-fold predictions for the rows `held`."""
        task, effort, rows = self.task, self.effort, len(self.task.table)
        recipes = [recipe for recipe in effort.recipes if recipe.rows[0] <= rows < recipe.rows[1]]
        trial, scouting = sum(map(self._work, recipes)), [self._work(SCOUT)] * len(self.folds)
        local = sum(each.work(rows) * (self.tried if each.learnt else 1) for each in effort.localities)
        further = trial / len(recipes) * max(effort.networks - 2 * self.tried, 0)  # a guess, for now
        self.crew.expect(sum(scouting) + self.tried * trial + local + further)
        self.folds = self.crew.run(
            [partial(members.scout, task, fold, self._seed()) for fold in self.folds], scouting
        )
        trained = self._train([(recipe, fold) for recipe in recipes for fold in self.folds[: self.tried]])
        for i, recipe in enumerate(recipes):
            own = trained[i * self.tried : (i + 1) * self.tried]
            self._enter(recipe, own, np.concatenate([member.outputs for member in own]))
        self._weigh()
        self.judges = [replace(candidate) for candidate in self.candidates if candidate.share]
        self.sensitivity = np.sum(
            [each.share * self._sensitivity(each.members) for each in self.judges], axis=0
        )
        recalling = (
            self._try_neighbours() if task.goal.loss.name in ("cross_entropy", "squared_error") else None
        )
        return Ensemble(task.encoding, self._families(recalling))

    def _seed(self) -> int:
        return int(self.rng.integers(2**31))

    def _work(self, recipe: Recipe) -> float:
        return recipe.work(len(self.folds[0].rows), self.task.width)

    def _train(self, jobs: list[tuple[Recipe, Fold]]) -> list[Member]:
        calls = [partial(members.train, self.task, fold, recipe, self._seed()) for recipe, fold in jobs]
        return self.crew.run(calls, [self._work(recipe) for recipe, _ in jobs])

    def _enter(self, source: Recipe | Neighbours, trained: list[Member], outputs: Array) -> None:
        sharpness = blending.sharpness(outputs, self.task.goal, self.held)
        self.candidates.append(Candidate(source, trained, outputs, sharpness))

    def _weigh(self) -> None:
        goal = self.task.goal
        predictions = linked(
            goal.loss.link, np.array([each.sharpness * each.outputs for each in self.candidates])
        )
        shares = blending.shares(predictions, goal, self.held, self.effort.families)
        shares *= [1 if each.members else UNAVERAGED for each in self.candidates]
        shares /= shares.sum()
        for candidate, share in zip(self.candidates, shares.tolist(), strict=True):
            candidate.share = share
        self.predicted = np.tensordot(shares, predictions, 1)

    def _sensitivity(self, trained: list[Member]) -> Array:
        """Each column's share of the variance that the networks' gradients imply."""
        each = [np.prod(members.sensitivity(self.task, member), axis=0) for member in trained[:2]]
        total = self.task.by_column(np.sum(each, axis=0))
        return total / (total.sum() or 1)

    def _spaces(self, locality: Locality) -> list[tuple[kriging.Space, Array]]:
        """Spaces, each with the held rows that judge it. A learnt one has seen the other folds' targets."""
        if not locality.learnt:
            return [(kriging.weighted_space(self.task, self.sensitivity, self.rng), self.held)]
        leaders = max(self.judges, key=lambda judge: judge.share).members
        return [(kriging.learnt_space(self.task, each.network, self.rng), each.fold.held) for each in leaders]

    def _try_locality(self, locality: Locality) -> Array | None:
        """Enter its neighbours, unless they would be too large. Returns each row's point."""
        estimates = []
        for space, rows in self._spaces(locality):
            if not (fitted := kriging.fit(self.task, space, locality, self.crew)):
                return None
            neighbours, point_of, everywhere = fitted
            estimates.append(everywhere[rows])
        held = np.concatenate(estimates)
        self._enter(neighbours, [], as_logits(held) if self.task.goal.classes else held)
        return point_of

    def _try_neighbours(self) -> Candidate | None:
        """Returns the candidate that remembers repeated rows, if that helps."""
        if self.folds[0].index == FOLDS:
            return None
        first = len(self.candidates)
        points = [found for found in map(self._try_locality, self.effort.localities) if found is not None]
        if not points:
            return None
        self._weigh()
        candidate = self.candidates[first]
        assert isinstance(candidate.source, Neighbours)
        candidate.source.trust = kriging.trust(self.task, points[0], self.held, self.predicted)
        return candidate if candidate.source.trust.max() > blending.LEAST_SHARE else None

    def _allot(self, chosen: list[Candidate]) -> list[int]:
        """How many networks each gets: one, and then each further one where it takes most variance away."""
        width, effort = self.task.width, self.effort
        sizes = np.array([each.source.weights(width) for each in chosen if isinstance(each.source, Recipe)])
        room = max(effort.weights, min(effort.weights * width / USUAL_WIDTH, MOST_WEIGHTS))
        squares, counts = np.square([each.share for each in chosen]), np.ones(len(chosen), int)
        while counts.sum() < effort.networks:
            fits = (counts @ sizes + sizes <= room) & (counts < max(FOLDS, effort.networks // 2))
            if not (fits * squares).any():
                break
            counts[np.argmax(fits * squares / (counts * (counts + 1)))] += 1
        return counts.tolist()

    def _further_fold(self, recipe: Recipe, turn: int) -> Fold:
        fold = self.folds[turn % len(self.folds)]
        if recipe.keep_best:
            return fold
        return Fold(FOLDS, self.rng.permutation(len(self.task.table)), fold.held[:1], fold.gains)

    def _families(self, recalling: Candidate | None) -> list[Family]:
        chosen = [each for each in self.candidates if each.members and each.share] or self.candidates[:1]
        families, jobs, owners, turn = [], [], [], 0
        for candidate, count in zip(chosen, self._allot(chosen), strict=True):
            recipe = candidate.source
            assert isinstance(recipe, Recipe)
            kept = [candidate.members[(turn + i) % self.tried] for i in range(min(count, self.tried))]
            families.append(Family([member.network for member in kept], candidate.sharpness, candidate.share))
            jobs += [(recipe, self._further_fold(recipe, i)) for i in range(len(kept), count)]
            owners += [families[-1]] * (count - len(kept))
            turn += count  # so that families which lose some networks lose them on different folds
        self.crew.expect(sum(self._work(recipe) for recipe, _ in jobs))
        for family, member in zip(owners, self._train(jobs), strict=True):
            family.networks.append(member.network)
        for each in self.candidates:
            if isinstance(each.source, Neighbours) and (each.share or each is recalling):
                families.append(Family([], each.sharpness, each.share, each.source))
        return families
