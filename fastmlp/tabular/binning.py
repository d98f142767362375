"""Learning each measure's scale and the edges of its bins."""

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from ..data.rows import Array
from .encoding import Encoding
from .means import Means

SAMPLE_ROWS = 50_000  # that settle scales and bins
MOST_BINS, BIN_ROOM = 16, 384  # of equal population: for a measure, and for all together
MOST_LEAVES, LEAF_ROOM = 64, 512
SIGNIFICANCE = 8.0  # the chi-squared that a tree's split needs
HUGE, TINY = 1e300, 1e-300


def _center_and_scale(x: Array) -> tuple[float, float]:
    """The median and the interquartile range or, where most values are the same, how far the others lie."""
    least, lower, center, upper, most = np.quantile(x, [0, 0.25, 0.5, 0.75, 1])
    if upper > lower or least == most:
        return center, (upper - lower) or abs(most) or 1
    return center, min((most - least) / 2, np.median(np.abs(x[x != center] - center))) or 1


def _edges(x: Array, targets: Array, bins: int, leaves: int) -> Array:
    """Quantiles, and the values on both sides of each place where a tree finds that the target jumps."""
    distinct, ranks, counts = np.unique(x, return_inverse=True, return_counts=True)
    if len(distinct) < 3 or bins < 2:
        return distinct[:0]
    capped = np.minimum(counts, max(len(x) // (2 * bins), 1))  # or one common value would use up the bins
    edges = np.quantile(np.repeat(distinct, capped), np.linspace(0, 1, bins + 1), method="nearest")
    if leaves >= 2:
        least_gain = SIGNIFICANCE * float(targets.var(axis=0).mean()) / len(x)
        tree = DecisionTreeRegressor(
            max_leaf_nodes=leaves, min_samples_leaf=5, min_impurity_decrease=least_gain, random_state=0
        )
        nodes = tree.fit(ranks[:, None], targets).tree_
        below = nodes.threshold[nodes.feature >= 0].astype(int)
        edges = np.r_[edges, distinct[below], distinct[below + 1]]
    edges = np.unique(edges)
    return edges[np.r_[True, np.diff(edges) > TINY]]  # type: ignore[no-any-return]


def learn_encoding(measures: Array, targets: Array, means: Means, rng: np.random.Generator) -> Encoding:
    sample = rng.permutation(len(measures))[:SAMPLE_ROWS]
    targets, count = targets[sample], measures.shape[1]
    bins = min(MOST_BINS, BIN_ROOM // max(count, 1)) if count <= BIN_ROOM // 4 else 4 * (count <= BIN_ROOM)
    leaves = min(MOST_LEAVES, LEAF_ROOM // max(count, 1))
    center, scale, edges = np.zeros(count), np.ones(count), [np.empty(0)] * count
    for i, measure in enumerate(measures.T):
        x = measure[sample]
        if (finite := np.isfinite(x)).any():
            x = x[finite].clip(-HUGE, HUGE)
            center[i], scale[i] = _center_and_scale(x)
            edges[i] = _edges(x, targets[finite], bins, leaves)
    gaps = np.asarray(np.isnan(measures).any(axis=0))
    counts = np.array([len(e) for e in edges], np.int64)
    return Encoding(center, scale, gaps, np.concatenate([np.empty(0), *edges]), counts, means)
