"""BatchNorm's final statistics."""

from dataclasses import replace

import numpy as np

from ..backend import Backend
from ..data.rows import Array, Data, State
from ..spec.distortion import Distortion
from .passes import CALIBRATE, distorted, stream

CALIBRATION_ROWS, CALIBRATION_BATCH = 4096, 1024
SETTLING_STEPS = 20  # until then a running average still shows its first value
GROUPS, GROUP_ROWS = 31, 16  # the median of the groups' losses is that of rows without a rare value
GLANCE_ROWS, NOTICEABLY = 64, 1.1  # a loss this much worse on so many rows calls for the whole sample
CLEARLY, CLASS_MARGIN = 1.25, 0.01  # clearly worse: by this factor and, for classes, this much more


def calibrate(backend: Backend, data: Data, distortion: Distortion | None = None) -> None:
    """Recompute the statistics from the current weights, on a bounded sample of the rows.

    A rare huge value can swell a variance far beyond that of the batches which the weights were fitted to.
    So the running statistics stay if the new ones are clearly worse on the sample.
    """
    if not backend.spec.batch_norm or len(data) < 2:
        return
    rows = min(len(data), CALIBRATION_ROWS)
    sample = stream(backend.spec.seed, CALIBRATE).choice(len(data), rows, replace=False)
    running = statistics_of(backend.read())
    recomputed = _recomputed(backend, data, sample, distortion)
    judged = data.select(sample)
    judged = judged.select(judged.counted())
    settled = backend.steps_taken >= SETTLING_STEPS and len(judged)
    if settled and _differ(running, recomputed) and _look_worse(backend, judged, running, recomputed):
        before, after = (_errors(backend, judged, statistics) for statistics in (running, recomputed))
        if (after > CLEARLY * before + CLASS_MARGIN * backend.spec.loss.classifies).any():
            recomputed = running
    backend.write(recomputed)


def statistics_of(state: State) -> State:
    return {name: array for name, array in state.items() if "running" in name}


def _recomputed(backend: Backend, data: Data, sample: Array, distortion: Distortion | None) -> State:
    sizes, parts = [], []
    for positions in np.array_split(sample, -(-len(sample) // CALIBRATION_BATCH)):
        batch = data.select(np.sort(positions))
        if distortion is not None:
            batch = replace(distorted(backend, batch, slice(0, len(batch)), distortion), notes={})
        sizes.append(len(batch))
        parts.append(backend.batch_statistics(batch))
    return pool_statistics(parts, sizes)


def _differ(old: State, new: State) -> bool:
    """Whether a unit has moved by more than a running average's noise. Overflow is left for the caller."""
    if not all(np.isfinite(array).all() for array in new.values()):
        return False
    for mean in (name for name in old if name.endswith("running_mean")):
        variances = np.array([statistics[mean.replace("mean", "var")] for statistics in (old, new)], float)
        least, most = variances.min(axis=0), variances.max(axis=0)
        if ((most > 1.5 * least) | (abs(new[mean] - old[mean]) > 0.25 * np.sqrt(least))).any():
            return True
    return False


def _look_worse(backend: Backend, data: Data, old: State, new: State) -> bool:
    """A glance at two groups of rows, since a rare value may decide the loss of one."""
    groups = np.array_split(np.arange(min(len(data), 2 * GLANCE_ROWS)), min(len(data), 2))
    losses = []
    for statistics in old, new:
        backend.write(statistics)
        losses.append(np.array([backend.score(data.select(group)).loss for group in groups]))
    return not (losses[1] <= NOTICEABLY * losses[0]).all()


def _errors(backend: Backend, data: Data, statistics: State) -> Array:
    """The mean loss, the share of misses and the typical loss, under these statistics."""
    backend.write(statistics)
    totals = backend.score(data)
    groups = np.array_split(np.arange(min(len(data), GROUPS * GROUP_ROWS)), min(len(data), GROUPS))
    typical = np.median([backend.score(data.select(group)).loss for group in groups])
    return np.array([totals.loss, 1 - totals.hits, typical])


def pool_statistics(parts: list[State], sizes: list[int]) -> State:
    """The running means and unbiased variances of groups of rows taken together."""
    pooled, counts = {}, np.array(sizes, float)[:, None]
    for name in (name for name in parts[0] if name.endswith("running_mean")):
        other = name.replace("mean", "var")
        means, variances = (np.array([part[key] for part in parts], float) for key in (name, other))
        pooled[name] = (counts * means).sum(0) / counts.sum()
        squares = (counts - 1) * variances + counts * (means - pooled[name]) ** 2
        pooled[other] = squares.sum(0) / (counts.sum() - 1)
    return pooled
