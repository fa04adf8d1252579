"""Randomised trees that all arms share, grown as rewards arrive.

Each node counts every arm's pulls and payoffs, so a row's path gives estimates at four grains: the leaf, a
small node above it, a large one, and the root.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import compiled, inner
from cbandit.core.state import Shape, Within, require
from cbandit.models.auto.history import History
from cbandit.models.auto.splits import PAID, PULLS, Candidates, best_split, new_candidates, stands_out

LEAF, SMALL, LARGE, ROOT = range(4)

_TREES = 32
_MOST_NODES = 1 << 14  # in a tree
_MOST_COUNTS = 1 << 24  # trees × nodes × arms
_SMALL_ROWS = 16
_TIED_SD = 2.0
_LEAF_PRIOR, _SMALL_PRIOR, _LARGE_PRIOR = 0.3, 0.7, 4.0  # in pulls

# A split sends a row to node _LINK or the next. In a leaf _FEATURE is -1, and _LINK is its latest row.
_FEATURE, _LINK, _ROWS, _RETRY_AT = range(4)


class Forest(NamedTuple):
    nodes: Annotated[NDArray[np.int32], Shape(_TREES, "nodes", 4)]
    thresholds: Annotated[Singles, Shape(_TREES, "nodes")]
    counts: Annotated[Singles, Shape(_TREES, "nodes", 2, "K")]
    earlier: Annotated[NDArray[np.int32], Shape(_TREES, "room")]  # the row before this one in its leaf
    sizes: Annotated[Ints, Shape(_TREES), Within(1, "nodes + 1")]  # the nodes in use
    gains: Annotated[Floats, Shape("d")]  # the squared error that the splits on each feature have removed
    candidates: Candidates
    dropped: Annotated[
        Floats, Shape(2, "K")
    ]  # the counts of rows from before the history, which only the root uses


def _most_nodes(rows: int, n_arms: int) -> int:
    return max(min(4 * rows, _MOST_NODES, _MOST_COUNTS // (_TREES * n_arms)), 1)


def forest_bytes(rows: int, n_arms: int) -> int:
    return _TREES * (_most_nodes(rows, n_arms) * (20 + 8 * n_arms) + 4 * rows)


def new_forest(history: History, n_arms: int, rng: np.random.Generator) -> Forest:
    room, d = history.contexts.shape
    shape = _TREES, _most_nodes(room, n_arms)
    forest = Forest(
        np.zeros((*shape, 4), np.int32),
        np.zeros(shape, np.float32),
        np.zeros((*shape, 2, n_arms), np.float32),
        np.zeros((_TREES, room), np.int32),
        np.ones(_TREES, np.int64),
        np.zeros(d),
        new_candidates(n_arms),
        np.zeros((2, n_arms)),
    )
    for tree in range(_TREES):
        _grow(forest, history, tree, 0, np.arange(history.size[0]), rng)
    return forest


def check_links(forest: Forest, history: History) -> None:
    """Every path must end, and every leaf's rows must be in the history. A history with no room is never read."""
    n = history.size[0]
    require(((forest.earlier >= -1) & (forest.earlier < max(n, 1))).all())
    for nodes, size in zip(forest.nodes, forest.sizes, strict=True):
        feature, link, rows, _ = nodes[:size].T
        leads_on = (feature < len(forest.gains)) & (np.arange(size) < link) & (link < size - 1)
        require(np.where(feature < 0, (link >= -1) & (link < n), leads_on).all())
        require(not len(history.arms) or ((rows >= 0) & (rows <= n)).all())


def forest_without_rows(forest: Forest) -> Forest:
    """The same splits and counts, with no links from the leaves to rows."""
    nodes = forest.nodes.copy()
    nodes[..., _LINK][nodes[..., _FEATURE] < 0] = -1
    return forest._replace(nodes=nodes, earlier=forest.earlier[:, :0].copy())


@compiled
def _grow(
    forest: Forest, history: History, tree: int, top: int, rows: Ints, rng: np.random.Generator
) -> None:
    """Make `top` the root of a subtree on these rows, breadth first, until its leaves are pure."""
    contexts, arms, payoffs = history.contexts, history.arms, history.payoffs
    nodes, first = forest.nodes[tree], forest.sizes[tree]
    starts = np.empty(2 * len(rows) + 1, np.int64)  # of each node's rows, in the order of the visits
    starts[0], nodes[top, _ROWS], visit = 0, len(rows), 0
    while visit <= forest.sizes[tree] - first:
        node = first + visit - 1 if visit else top
        start, used, counts = starts[visit], forest.sizes[tree], forest.counts[tree, node]
        own = rows[start : start + nodes[node, _ROWS]]
        visit += 1
        counts.fill(0)
        for i in own:
            counts[PULLS, arms[i]] += history.weights[i]
            counts[PAID, arms[i]] += history.weights[i] * payoffs[i]
        impure = False
        for i in own:
            impure = stands_out(counts, arms[i], payoffs[i], history.binary)
            if impure:
                break
        feature, threshold, gain = -1, 0.0, 0.0
        # The fuller the tree, the more rows a split needs, so that the last nodes go where they count.
        if impure and len(own) * (len(nodes) - used - 1) * len(nodes) > 2 * len(arms) * used:
            feature, threshold, gain = best_split(history, own, counts, forest.candidates, rng)

        nodes[node, _FEATURE] = feature
        if feature < 0:
            # Rows that could not be parted wait for a quarter more, or each new one would cost a pass.
            nodes[node, _LINK], nodes[node, _RETRY_AT] = -1, len(own) + impure * (len(own) // 4)
            for i in own:
                forest.earlier[tree, i], nodes[node, _LINK] = nodes[node, _LINK], i
            continue
        n_left = 0
        for index in range(len(own)):
            i = own[index]
            own[index], own[n_left] = own[n_left], i
            n_left += contexts[i, feature] <= threshold
        nodes[node, _LINK], forest.thresholds[tree, node] = used, threshold
        nodes[used, _ROWS], nodes[used + 1, _ROWS] = n_left, len(own) - n_left
        starts[used - first + 1], starts[used - first + 2] = start, start + n_left
        forest.sizes[tree] += 2
        forest.gains[feature] += gain


@inner
def add_to_forest(forest: Forest, history: History, rng: np.random.Generator) -> None:
    """Count the latest row along its paths, and split each leaf in which it stands out."""
    nodes, thresholds, counts, earlier = forest.nodes, forest.thresholds, forest.counts, forest.earlier
    row = history.size[0] - 1
    x, arm, payoff = history.contexts[row], history.arms[row], history.payoffs[row]
    for tree in range(_TREES):
        node = int(np.int64(0))  # as a literal, 0 would compile `_grow` a second time
        while True:
            nodes[tree, node, _ROWS] += 1
            counts[tree, node, PULLS, arm] += history.weights[row]
            counts[tree, node, PAID, arm] += history.weights[row] * payoff
            if nodes[tree, node, _FEATURE] < 0:
                break
            node = nodes[tree, node, _LINK] + (x[nodes[tree, node, _FEATURE]] > thresholds[tree, node])
        earlier[tree, row], nodes[tree, node, _LINK] = nodes[tree, node, _LINK], row
        due = nodes[tree, node, _ROWS] >= nodes[tree, node, _RETRY_AT]
        if due and stands_out(counts[tree, node], arm, payoff, history.binary):
            rows, i = np.empty(np.int64(nodes[tree, node, _ROWS]), np.int64), row
            for index in range(len(rows)):
                rows[index], i = i, earlier[tree, i]
            _grow(forest, history, tree, node, rows, rng)


@inner
def _neglect(rows: float, pulls: float) -> float:
    """log⁺(rows / pulls) / pulls, as in MOSS: it grows until an arm that had bad luck is tried again."""
    return math.log(max(rows / pulls, 1.0)) / pulls


@inner
def forest_estimates(forest: Forest, x: Singles, prior_mean: float, means: Floats, sds: Floats) -> None:
    """Fill the first four rows of two (experts, K) arrays.

    The leaf is shrunk towards the small node and the large node towards the root. Those two are shrunk
    towards `prior_mean`, since an arm's record where it was chosen says little about it elsewhere.
    """
    nodes, thresholds, counts = forest.nodes, forest.thresholds, forest.counts
    n_arms, share = means.shape[1], 1 / _TREES
    large_rows = n_arms * math.sqrt(nodes[0, 0, _ROWS])
    rows = float(nodes[0, 0, _ROWS])
    for a in range(n_arms):
        rows += forest.dropped[PULLS, a]
    for a in range(n_arms):
        pulls = counts[0, 0, PULLS, a] + forest.dropped[PULLS, a] + 1
        means[ROOT, a] = (counts[0, 0, PAID, a] + forest.dropped[PAID, a] + prior_mean) / pulls
        sds[ROOT, a] = math.sqrt(1 / pulls + _neglect(rows / n_arms, pulls))
        for grain in range(ROOT):
            means[grain, a] = sds[grain, a] = 0.0
    for tree in range(_TREES):
        leaf = small = large = 0
        while nodes[tree, leaf, _FEATURE] >= 0:
            leaf = nodes[tree, leaf, _LINK] + (x[nodes[tree, leaf, _FEATURE]] > thresholds[tree, leaf])
            small = leaf if nodes[tree, leaf, _ROWS] >= _SMALL_ROWS else small
            large = leaf if nodes[tree, leaf, _ROWS] >= large_rows else large
        for a in range(n_arms):
            pulls = counts[tree, large, PULLS, a] + _LARGE_PRIOR
            means[LARGE, a] += share * (counts[tree, large, PAID, a] + _LARGE_PRIOR * means[ROOT, a]) / pulls
            sds[LARGE, a] += share / math.sqrt(pulls)
            pulls = counts[tree, small, PULLS, a]
            mean = (counts[tree, small, PAID, a] + _SMALL_PRIOR * prior_mean) / (pulls + _SMALL_PRIOR)
            means[SMALL, a] += share * mean
            sds[SMALL, a] += share / (pulls + 1)
            pulls = counts[tree, leaf, PULLS, a] + _LEAF_PRIOR
            means[LEAF, a] += share * (counts[tree, leaf, PAID, a] + _LEAF_PRIOR * mean) / pulls
        # Where equal contexts pay unequally, a leaf is a noisy bandit of its own.
        if nodes[tree, leaf, _RETRY_AT] > nodes[tree, leaf, _ROWS] > _SMALL_ROWS:
            for a in range(n_arms):
                neglect = _neglect(nodes[tree, leaf, _ROWS] / n_arms, counts[tree, leaf, PULLS, a] + 1)
                sds[SMALL, a] += share * _TIED_SD * math.sqrt(neglect)
    for a in range(n_arms):
        sds[LEAF, a] = sds[SMALL, a]
