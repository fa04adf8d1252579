"""Learns a policy tree: a shallow decision tree that gives one arm in each leaf.

It maximises the sum of doubly robust scores (Athey and Wager 2021), minus a penalty for each split that grows with the
scores' noise. The search looks one level ahead. At each node it finds the best subtree of depth two, by trying them
all on binned features, and keeps only that subtree's first split.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled, inlined, inner
from cbandit.core.features import NUMBERS, Layout
from cbandit.core.state import Shape, Within, require
from cbandit.models.uplift.residuals import Residuals, residuals
from cbandit.models.uplift.rows import Rows

Bins = NDArray[np.uint8]

LEAF = -1
_BINS = 32  # each feature is cut at its quantiles into at most this many bins
_MOST_COLUMNS = 20  # a node searches only this many of the most promising features
_SMALLEST_SHARE = 0.01  # a leaf must hold at least this share of the log
_SMALLEST_LEAF = 20  # and at least this many rows
_PENALTY = 1.0  # for a split, in standard errors of the difference between two arms' total scores in the node
# The columns of `sums`: a row's count, its part of the squared penalty, and from _SCORES on a score for each arm.
_COUNT, _VARIANCE, _SCORES = range(3)


class Condition(NamedTuple):
    """One step on the path to a leaf: feature > threshold if `above`, and otherwise feature <= threshold."""

    feature: int
    threshold: float
    next_value: float  # the lowest value above the threshold among the node's training rows
    above: bool


class PolicyTree(NamedTuple):
    """A fitted policy tree, stored as a complete binary tree. The nodes under a leaf are unused.

    Node i's children are 2i + 1, for values up to its threshold, and 2i + 2, for values above it.
    """

    features: Annotated[Ints, Shape("nodes"), Within(LEAF, "d")]  # LEAF where a node does not split
    gaps: Annotated[Floats, Shape("nodes", 2)]  # the `threshold` and `next_value` of a Condition
    rewards: Annotated[Floats, Shape("nodes", "K")]  # each arm's expected reward in the node
    logged: Annotated[Floats, Shape("nodes")]  # the mean logged reward in the node
    sizes: Annotated[Ints, Shape("nodes")]  # how many of the log's rows end in the node. 0 unless a leaf

    def predict(self, contexts: Floats) -> Floats:
        """Return each arm's expected reward in each context's leaf, (n, K)."""
        return self.rewards[self.leaf_of(contexts)]

    def leaf_of(self, contexts: Floats) -> Ints:
        nodes = np.zeros(len(contexts), np.int64)
        while len(rows := np.flatnonzero(self.features[nodes] != LEAF)):
            parents = nodes[rows]
            nodes[rows] = 2 * parents + 1 + (contexts[rows, self.features[parents]] > self.gaps[parents, 0])
        return nodes

    def leaves(
        self, node: int = 0, path: tuple[Condition, ...] = ()
    ) -> Iterator[tuple[int, tuple[Condition, ...]]]:
        """Yield each leaf's node, and the conditions that lead to it."""
        if self.features[node] == LEAF:
            yield node, path
            return
        threshold, next_value = self.gaps[node].tolist()
        for above in (False, True):
            condition = Condition(int(self.features[node]), threshold, next_value, above)
            yield from self.leaves(2 * node + 1 + above, (*path, condition))

    def without_rows(self, rows: Rows) -> PolicyTree:
        """Return the tree as it is, since it holds no training row."""
        return self

    def check(self) -> None:
        """Require that every node that splits has both its children inside the arrays."""
        n = len(self.features)
        require(n % 2 and (self.features[n // 2 :] == LEAF).all())


def learn_tree(depth: int, rows: Rows, rng: np.random.Generator, layout: Layout = NUMBERS) -> PolicyTree:
    """Fit a policy tree to a log. It stops short of `depth` wherever no split gains more than its penalty."""
    log = residuals(rows, rng, layout)
    contexts = log.rows.contexts
    counts = log.counts
    scores = _doubly_robust_scores(log)
    advantages = (scores - scores.mean(axis=1, keepdims=True)) * counts[:, None]
    # This is the variance of a difference between two arms, inflated because the best of many arms wins partly by luck.
    variances = 2 * np.log2(rows.n_arms) ** 0.5 * advantages.var(axis=1, ddof=1)
    sums = np.column_stack([counts, _PENALTY**2 * variances, advantages])
    edges = [np.unique(np.quantile(x, np.arange(1, _BINS) / _BINS, method="lower")) for x in contexts.T]
    bins = np.array([x_edges.searchsorted(x) for x_edges, x in zip(edges, contexts.T, strict=True)], np.uint8)
    for block in layout.blocks:  # a rule about one component of a text or a vector could not be read
        bins[block] = 0
    smallest_leaf = max(_SMALLEST_SHARE * rows.size, _SMALLEST_LEAF)
    n = 2 ** (depth + 1) - 1
    tree = PolicyTree(
        np.full(n, LEAF), np.zeros((n, 2)), np.zeros((n, rows.n_arms)), np.zeros(n), np.zeros(n, np.int64)
    )

    def grow(node: int, members: Ints, depth_left: int) -> None:
        weights = counts[members]
        tree.rewards[node] = log.origin + log.unit * np.average(scores[members], axis=0, weights=weights)
        tree.logged[node] = np.average(log.rows.rewards[members], weights=weights)
        if not depth_left or not len(bins):
            return
        feature, cut = best_split(bins[:, members], sums[members], smallest_leaf, look_ahead=depth_left > 1)
        if feature != LEAF:
            values = contexts[members, feature]
            above = bins[feature, members] > cut
            tree.features[node] = feature
            tree.gaps[node] = values[~above].max(), values[above].min()
            grow(2 * node + 1, members[~above], depth_left - 1)
            grow(2 * node + 2, members[above], depth_left - 1)

    grow(0, np.arange(len(scores)), depth)
    return tree._replace(sizes=np.bincount(tree.leaf_of(rows.contexts), minlength=n))


def _doubly_robust_scores(log: Residuals) -> Floats:
    """Return each arm's predicted reward plus, for the logged arm, its residual over its propensity, (n, K).

    The prediction is the main effect and the arm's level. Propensities are floored at 1 / (K √n).
    """
    task = log.task
    rows = np.arange(len(task))
    taken = (rows, task.arms)
    scores = log.main.held_out + log.levels - (task.q @ log.levels)[:, None]
    stated = log.rows.propensities
    propensities = np.where(np.isnan(stated), task.q[taken], stated)
    # A row with only one possible arm says nothing about how arms differ, so its residual is left out.
    propensities = np.where(task.information > 0, propensities, np.inf)
    scores[taken] += task.y / np.maximum(propensities, 1 / (task.n_arms * np.sqrt(len(task))))
    # A row that is not offered its leaf's arm gets another. That is taken to be the offered arm of highest level.
    fallback = np.where(log.rows.offered, log.levels, -np.inf).argmax(axis=1)
    return np.where(log.rows.offered, scores, scores[rows, fallback][:, None])


def best_split(bins: Bins, sums: Floats, smallest_leaf: float, look_ahead: bool) -> tuple[int, int]:
    """Return the best split's feature and the last bin on its lower side. The feature is LEAF if no split pays.

    `bins` (d, n) holds the node's binned features, and `sums` (n, 2 + K) each row's count, variance and scores. With
    `look_ahead`, a split is valued as if each of its sides could be split once more.
    """
    columns = np.arange(len(bins))
    if len(bins) > _MOST_COLUMNS:
        columns = np.sort(np.argsort([-_association(column, sums) for column in bins])[:_MOST_COLUMNS])
    position, cut = _search(np.ascontiguousarray(bins[columns]), sums, smallest_leaf, look_ahead)
    return (LEAF if position == LEAF else int(columns[position])), cut


def _association(column: Bins, sums: Floats) -> float:
    """Rate a feature for screening, by the largest standardised squared difference in scores across any of its cuts."""
    below = _histogram(column, sums).cumsum(axis=0)
    share = below[:, _COUNT] / below[-1, _COUNT]
    excess = below[:, _SCORES:] - np.outer(share, below[-1, _SCORES:])
    return float((np.square(excess).sum(axis=1) / (share * (1 - share) + _SMALLEST_SHARE)).max())


@compiled
def _histogram(column: Bins, sums: Floats) -> Floats:
    """Add up the rows of `sums` in each of a feature's bins."""
    out = np.zeros((_BINS, sums.shape[1]))
    for i in range(len(column)):
        for k in range(sums.shape[1]):
            out[column[i], k] += sums[i, k]
    return out


@inlined
def _best_score(sums: Floats, other: Floats, sign: float) -> float:
    """Return the best arm's total score in sums + sign × other, without allocating that array."""
    best = -np.inf
    for arm in range(_SCORES, len(sums)):
        best = max(best, sums[arm] + sign * other[arm])
    return best


@inner
def _best_value(histogram: Floats, smallest_leaf: float, may_split: bool) -> float:
    """Return a node's value as a leaf or, if `may_split` and it is higher, with one split on the histogram's feature.

    A value is the total score of each leaf's best arm, minus the penalty for any split.
    """
    total = np.zeros(histogram.shape[1])
    below = np.zeros(histogram.shape[1])
    for b in range(len(histogram)):
        for k in range(len(total)):
            total[k] += histogram[b, k]
    best = _best_score(total, total, 0.0)
    penalty = np.sqrt(max(total[_VARIANCE], 0.0))
    if may_split:
        for b in range(len(histogram) - 1):
            for k in range(len(total)):
                below[k] += histogram[b, k]
            if smallest_leaf <= below[_COUNT] <= total[_COUNT] - smallest_leaf:
                best = max(best, _best_score(below, below, 0.0) + _best_score(total, below, -1.0) - penalty)
    return best


@compiled
def _search(bins: Bins, sums: Floats, smallest_leaf: float, look_ahead: bool) -> tuple[int, int]:
    """Try every cut of every feature, and return the best as `best_split` does.

    For each pair of a first and a second feature, it builds their joint histogram and accumulates it along the first.
    That gives the second feature's histogram on both sides of every cut of the first.
    """
    d, n = bins.shape
    width = sums.shape[1]
    whole = _histogram(bins[0], sums)
    best = _best_value(whole, smallest_leaf, False)
    best_feature = LEAF
    best_cut = 0
    size = whole[:, _COUNT].sum()
    penalty = np.sqrt(whole[:, _VARIANCE].sum())
    best += 1e-9 * (abs(best) + penalty)  # so that rounding error alone never causes a split
    below = np.empty((_BINS, _BINS, width))  # by the first feature's cut, then the second feature's bin
    above = np.empty((_BINS, width))  # by the second feature's bin, for the current cut
    for first in range(d):
        n_cuts = int(bins[first].max())
        side_values = np.full((n_cuts, 2), -np.inf)  # the best so far, below and above each cut
        sizes_below = np.zeros(n_cuts)
        # Without looking ahead, the sides stay leaves, so any one second feature gives their values.
        for second in range(d if look_ahead else 1):
            below[:] = 0
            for i in range(n):
                for k in range(width):
                    below[bins[first, i], bins[second, i], k] += sums[i, k]
            for cut in range(1, n_cuts + 1):
                for b in range(_BINS):
                    for k in range(width):
                        below[cut, b, k] += below[cut - 1, b, k]
            for cut in range(n_cuts):
                for b in range(_BINS):
                    for k in range(width):
                        above[b, k] = below[n_cuts, b, k] - below[cut, b, k]
                sizes_below[cut] = below[cut, :, _COUNT].sum()
                value_below = _best_value(below[cut], smallest_leaf, look_ahead)
                value_above = _best_value(above, smallest_leaf, look_ahead)
                side_values[cut, 0] = max(side_values[cut, 0], value_below)
                side_values[cut, 1] = max(side_values[cut, 1], value_above)
        for cut in range(n_cuts):
            value = side_values[cut, 0] + side_values[cut, 1] - penalty
            if smallest_leaf <= sizes_below[cut] <= size - smallest_leaf and value > best:
                best = value
                best_feature = first
                best_cut = cut
    return best_feature, best_cut
