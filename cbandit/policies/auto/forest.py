"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) that all arms share, grown as rewards arrive.

Each node counts every arm's pulls and payoffs. A row's path gives estimates at several grains: the leaf, a
small node above it, a large one, and the root.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.arrays import Floats, Ints
from cbandit.compiled import compiled
from cbandit.policies.auto.history import History, Singles

GRAINS = LEAF, SMALL, LARGE, ROOT = range(4)

_TREES = 32
_CANDIDATES = 8  # splits tried at each node
_MOST_NODES = 1 << 14  # in a tree
_MOST_COUNTS = 1 << 24  # trees × nodes × arms
_SMALL_ROWS = 12
_LEAF_PRIOR, _SMALL_PRIOR, _LARGE_PRIOR = 0.3, 0.5, 4.0  # in pulls

# A split sends a row to node _LINK, or the one after it. In a leaf _FEATURE is -1, and _LINK is its last row.
_FEATURE, _LINK, _ROWS, _RETRY_AT = range(4)
_PULLS, _PAID = range(2)


class Forest(NamedTuple):
    nodes: NDArray[np.int32]  # (trees, nodes, 4)
    thresholds: Singles  # (trees, nodes)
    counts: Singles  # (trees, nodes, 2, K)
    earlier: NDArray[np.int32]  # (trees, room): the row before this one in its leaf, or -1
    sizes: Ints  # (trees,): the nodes in use
    gains: Floats  # (d,): the squared error that splits on each feature have removed
    rivalry: float  # 1 if a win for one arm counts, in choosing splits, as a loss for the others; else 0
    P: Floats


def new_forest(
    history: History, n: int, n_arms: int, two_valued: bool, rng: np.random.Generator, P: Floats
) -> Forest:
    """A forest on the first n rows."""
    d, room = history.columns.shape
    trees = int(P[0])
    shape = trees, max(min(2 * room, _MOST_NODES, _MOST_COUNTS // (trees * n_arms)), 1)
    forest = Forest(
        np.empty((*shape, 4), np.int32),
        np.empty(shape, np.float32),
        np.empty((*shape, 2, n_arms), np.float32),
        np.empty((trees, room), np.int32),
        np.ones(trees, np.int64),
        np.zeros(d),
        float(two_valued),
        P,
    )
    for tree in range(trees):
        _grow(forest, history, tree, 0, np.arange(n), rng)
    return forest


@compiled
def _explained(counts: Floats, rivalry: float) -> float:
    """Σ paid² / pulls over the arms: the part of the payoffs' sum of squares that their means explain.

    A good policy's payoffs are nearly all wins, with no variance to split on. Rivalry keeps apart the regions
    in which different arms win. It shapes the trees only: each estimate uses its own arm's pulls.
    """
    wins, total = 0.0, 0.0
    for a in range(counts.shape[1]):
        wins += counts[_PAID, a]
    for a in range(counts.shape[1]):
        total += counts[_PAID, a] ** 2 / (counts[_PULLS, a] + rivalry * (wins - counts[_PAID, a]) + 1e-9)
    return total


@compiled
def _candidate(history: History, rows: Ints, rivalry: float, rng: np.random.Generator) -> tuple[int, float]:
    """A feature and a threshold that part a random row from one that disagrees with it. -1 if none does."""
    columns, arms, payoffs = history
    n, d = len(rows), len(columns)
    i = j = rows[int(rng.random() * n)]
    start = int(rng.random() * n)
    for step in range(start - n, start):
        j = rows[step]
        if payoffs[i] != payoffs[j] if arms[i] == arms[j] else rivalry * (payoffs[i] + payoffs[j]) == 2:
            break
    for _ in range(3 * d):
        feature = int(rng.random() * d)
        a, b = columns[feature, i], columns[feature, j]
        if a != b:
            threshold = np.float32(a + (b - a) * (0.2 + 0.6 * rng.random()))
            return feature, float(threshold if threshold < max(a, b) else min(a, b))
    return -1, 0.0


@compiled
def _grow(
    forest: Forest, history: History, tree: int, top: int, rows: Ints, rng: np.random.Generator
) -> None:
    """Make `top` the root of a subtree on these rows, breadth first, until its leaves are pure."""
    columns, arms, payoffs = history
    nodes, counts, rivalry = forest.nodes[tree], forest.counts[tree], forest.rivalry
    n_arms, first = counts.shape[2], forest.sizes[tree]
    whole, left, right = np.empty((2, n_arms)), np.empty((2, n_arms)), np.empty((2, n_arms))
    starts = np.empty(2 * len(rows) + 1, np.int64)  # of each node's rows, in the order of the visits
    starts[0], nodes[top, _ROWS], visit = 0, len(rows), 0
    while visit <= forest.sizes[tree] - first:
        node = first + visit - 1 if visit else top
        start = starts[visit]
        own = rows[start : start + nodes[node, _ROWS]]
        visit += 1
        whole[:], squares = 0.0, 0.0
        for i in own:
            whole[_PULLS, arms[i]] += 1
            whole[_PAID, arms[i]] += payoffs[i]
            squares += payoffs[i] ** 2
        for a in range(n_arms):
            counts[node, _PULLS, a], counts[node, _PAID, a] = whole[_PULLS, a], whole[_PAID, a]
        before, used = _explained(whole, rivalry), forest.sizes[tree]
        # The fuller the tree, the more rows a node needs to split, so that the last nodes go where they count.
        fits = len(own) * (len(nodes) - used - 1) * len(nodes) > 2 * len(arms) * used
        impure = squares - before > 1e-6
        best, best_feature, best_threshold = -1.0, -1, 0.0
        for _ in range(min(int(forest.P[1]), len(own) * (len(own) - 1)) if impure and fits else 0):
            feature, threshold = _candidate(history, own, rivalry, rng)
            if feature < 0:
                continue
            left[:] = 0.0
            for i in own:
                below = columns[feature, i] <= threshold
                left[_PULLS, arms[i]] += below
                left[_PAID, arms[i]] += below * payoffs[i]
            for a in range(n_arms):
                right[_PULLS, a] = whole[_PULLS, a] - left[_PULLS, a]
                right[_PAID, a] = whole[_PAID, a] - left[_PAID, a]
            after = _explained(left, rivalry) + _explained(right, rivalry)
            if after > best:
                best, best_feature, best_threshold = after, feature, threshold

        nodes[node, _FEATURE] = best_feature
        if best_feature < 0:
            # Rows that could not be parted wait for a quarter more, or each new one would cost a pass.
            nodes[node, _LINK], nodes[node, _RETRY_AT] = -1, len(own) + impure * (len(own) // 4)
            for i in own:
                forest.earlier[tree, i], nodes[node, _LINK] = nodes[node, _LINK], i
            continue
        n_left = 0
        for index in range(len(own)):
            i = own[index]
            own[index], own[n_left] = own[n_left], i
            n_left += columns[best_feature, i] <= best_threshold
        nodes[node, _LINK], forest.thresholds[tree, node] = used, best_threshold
        nodes[used, _ROWS], nodes[used + 1, _ROWS] = n_left, len(own) - n_left
        starts[used - first + 1], starts[used - first + 2] = start, start + n_left
        forest.sizes[tree] += 2
        forest.gains[best_feature] += max(best - before, 0.0)


@compiled
def add_to_forest(forest: Forest, history: History, row: int, rng: np.random.Generator) -> None:
    """Count a row along its paths, and split each leaf that it disagrees with."""
    nodes, thresholds, counts = forest.nodes, forest.thresholds, forest.counts
    arm, payoff = history.arms[row], history.payoffs[row]
    for tree in range(len(nodes)):
        node = np.int64(0)
        while True:
            nodes[tree, node, _ROWS] += 1
            counts[tree, node, _PULLS, arm] += 1
            counts[tree, node, _PAID, arm] += payoff
            feature = nodes[tree, node, _FEATURE]
            if feature < 0:
                break
            node = nodes[tree, node, _LINK] + (history.columns[feature, row] > thresholds[tree, node])
        forest.earlier[tree, row], nodes[tree, node, _LINK] = nodes[tree, node, _LINK], row
        pulls = counts[tree, node, _PULLS, arm]
        surprising = abs(payoff * pulls - counts[tree, node, _PAID, arm]) > 1e-6 * pulls
        for a in range(counts.shape[3] if forest.rivalry * payoff else 0):
            surprising |= a != arm and counts[tree, node, _PAID, a] > 0
        if surprising and nodes[tree, node, _ROWS] >= nodes[tree, node, _RETRY_AT]:
            rows, i = np.empty(nodes[tree, node, _ROWS], np.int64), row
            for index in range(len(rows)):
                rows[index], i = i, forest.earlier[tree, i]
            _grow(forest, history, tree, node, rows, rng)


@compiled
def forest_estimates(forest: Forest, x: Singles, level: float, means: Floats, doubts: Floats) -> None:
    """Fill the rows GRAINS of the (experts, K) arrays. Each node's mean is shrunk towards a coarser one."""
    nodes, thresholds, counts, P = forest.nodes, forest.thresholds, forest.counts, forest.P
    n_trees, n_arms = len(nodes), means.shape[1]
    large_rows = P[6] * n_arms * np.sqrt(nodes[0, 0, _ROWS])
    for a in range(n_arms):
        pulls = counts[0, 0, _PULLS, a] + 1
        means[ROOT, a], doubts[ROOT, a] = (counts[0, 0, _PAID, a] + level) / pulls, 1 / np.sqrt(pulls)
        for grain in range(ROOT):
            means[grain, a] = doubts[grain, a] = 0.0
    for tree in range(n_trees):
        leaf = small = large = 0
        while nodes[tree, leaf, _FEATURE] >= 0:
            leaf = nodes[tree, leaf, _LINK] + (x[nodes[tree, leaf, _FEATURE]] > thresholds[tree, leaf])
            small = leaf if nodes[tree, leaf, _ROWS] >= P[2] else small
            large = leaf if nodes[tree, leaf, _ROWS] >= large_rows else large
        for a in range(n_arms):
            pulls = counts[tree, large, _PULLS, a] + P[5]
            means[LARGE, a] += (counts[tree, large, _PAID, a] + P[5] * means[ROOT, a]) / pulls / n_trees
            doubts[LARGE, a] += 1 / np.sqrt(pulls) / n_trees
            pulls = counts[tree, small, _PULLS, a]
            mean = (counts[tree, small, _PAID, a] + P[4] * level) / (pulls + P[4])
            means[SMALL, a] += mean / n_trees
            doubts[SMALL, a] += 1 / (pulls + 1) / n_trees
            pulls = counts[tree, leaf, _PULLS, a] + P[3]
            means[LEAF, a] += (counts[tree, leaf, _PAID, a] + P[3] * mean) / pulls / n_trees
    for a in range(n_arms):
        doubts[LEAF, a] = doubts[SMALL, a]
