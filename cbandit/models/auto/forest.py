"""Grows the randomised trees that all arms share, as rewards arrive, and estimates each arm's payoff from them.

Each node counts every arm's pulls and sums its payoffs. So the path of a context through a tree gives four estimates,
from fine to coarse: those of the leaf, a small node above it, a large node, and the root. Each of the four, averaged
over the trees, is one of `auto`'s experts.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import compiled, inner
from cbandit.core.state import Shape, Within, require
from cbandit.models.auto.history import History
from cbandit.models.auto.splits import (
    PAYOFFS,
    PULLS,
    Candidates,
    best_split,
    disagrees_with_node,
    new_candidates,
)

LEAF, SMALL, LARGE, ROOT = range(4)  # the forest's experts

_TREES = 32
_MOST_NODES = 1 << 14  # in one tree
_MOST_COUNTS = 1 << 24  # the limit on trees × nodes × arms
_SMALL_ROWS = 16  # the small node is the deepest on a path that has at least this many rows
_UNSPLIT_LEAF_BONUS = 2.0  # scales the extra uncertainty in an impure leaf that could not be split
# How many pulls the prior is worth in each estimate.
_LEAF_PRIOR = 0.3
_SMALL_PRIOR = 0.7
_LARGE_PRIOR = 4.0

# The four integers that describe a node:
#   _FEATURE   the feature that it splits on, or -1 in a leaf
#   _LINK      its left child, which the right child follows. In a leaf, its latest row, or -1 if it has none
#   _ROWS      the number of rows that reach it
#   _RETRY_AT  in a leaf, the number of rows that it needs before a split is tried again
_FEATURE, _LINK, _ROWS, _RETRY_AT = range(4)


class Forest(NamedTuple):
    """The trees, in arrays of fixed size with a row for each tree. Node 0 is the root."""

    nodes: Annotated[NDArray[np.int32], Shape(_TREES, "nodes", 4)]
    thresholds: Annotated[Singles, Shape(_TREES, "nodes")]  # a value above the threshold goes right
    counts: Annotated[Singles, Shape(_TREES, "nodes", 2, "K")]  # each arm's PULLS and PAYOFFS
    # For each row of the history, the previous row in the same leaf, or -1. So a leaf's rows form a linked list.
    earlier: Annotated[NDArray[np.int32], Shape(_TREES, "capacity")]
    sizes: Annotated[Ints, Shape(_TREES), Within(1, "nodes + 1")]  # the number of nodes in use
    gains: Annotated[Floats, Shape("d")]  # the squared error that the splits on each feature have removed
    candidates: Candidates
    # The counts of the rows that have been dropped from the history. Only the root's estimate uses them.
    dropped: Annotated[Floats, Shape(2, "K")]


def _most_nodes(rows: int, n_arms: int) -> int:
    return max(min(4 * rows, _MOST_NODES, _MOST_COUNTS // (_TREES * n_arms)), 1)


def forest_bytes(rows: int, n_arms: int) -> int:
    """Return the memory that a forest takes, for a history with capacity for this many rows."""
    return _TREES * (_most_nodes(rows, n_arms) * (20 + 8 * n_arms) + 4 * rows)


def new_forest(history: History, n_arms: int, rng: np.random.Generator) -> Forest:
    """Grow a forest on the history's rows, with space for the rows that it has yet to take."""
    capacity, d = history.contexts.shape
    shape = _TREES, _most_nodes(capacity, n_arms)
    forest = Forest(
        np.zeros((*shape, 4), np.int32),
        np.zeros(shape, np.float32),
        np.zeros((*shape, 2, n_arms), np.float32),
        np.zeros((_TREES, capacity), np.int32),
        np.ones(_TREES, np.int64),
        np.zeros(d),
        new_candidates(n_arms),
        np.zeros((2, n_arms)),
    )
    for tree in range(_TREES):
        _grow(forest, history, tree, 0, np.arange(history.size[0]), rng)
    return forest


def check_links(forest: Forest, history: History) -> None:
    """Raise ValueError unless, in a loaded forest, every path ends and every leaf's rows are in the history.

    A frozen model's history has no capacity and is never read, so its nodes' numbers of rows are not checked.
    """
    n = history.size[0]
    require(((forest.earlier >= -1) & (forest.earlier < max(n, 1))).all())
    for nodes, size in zip(forest.nodes, forest.sizes, strict=True):
        feature, link, rows, _ = nodes[:size].T
        is_valid_split = (feature < len(forest.gains)) & (np.arange(size) < link) & (link < size - 1)
        require(np.where(feature < 0, (link >= -1) & (link < n), is_valid_split).all())
        require(not len(history.arms) or ((rows >= 0) & (rows <= n)).all())


def forest_without_rows(forest: Forest) -> Forest:
    """Return a forest with the same splits and counts, but no links from its leaves to rows. It cannot learn."""
    nodes = forest.nodes.copy()
    nodes[..., _LINK][nodes[..., _FEATURE] < 0] = -1
    return forest._replace(nodes=nodes, earlier=forest.earlier[:, :0].copy())


@compiled
def _grow(
    forest: Forest, history: History, tree: int, top: int, rows: Ints, rng: np.random.Generator
) -> None:
    """Grow a subtree on these rows from the leaf `top`, breadth first, until its leaves are pure or cannot be split.

    `rows` is reordered in place, so that each node's rows lie together.
    """
    contexts = history.contexts
    arms = history.arms
    payoffs = history.payoffs
    nodes = forest.nodes[tree]
    first_new = forest.sizes[tree]
    # Where each node's rows start in `rows`, in the order of the visits: `top`, then the new nodes as they were made.
    starts = np.empty(2 * len(rows) + 1, np.int64)
    starts[0] = 0
    nodes[top, _ROWS] = len(rows)
    visit = 0
    while visit <= forest.sizes[tree] - first_new:
        node = first_new + visit - 1 if visit else top
        start = starts[visit]
        n_nodes = forest.sizes[tree]
        counts = forest.counts[tree, node]
        node_rows = rows[start : start + nodes[node, _ROWS]]
        visit += 1
        counts.fill(0)
        for i in node_rows:
            counts[PULLS, arms[i]] += history.weights[i]
            counts[PAYOFFS, arms[i]] += history.weights[i] * payoffs[i]
        impure = False
        for i in node_rows:
            impure = disagrees_with_node(counts, arms[i], payoffs[i], history.binary)
            if impure:
                break
        feature, threshold, gain = -1, 0.0, 0.0
        # The fuller the tree, the more rows a split needs, so that the last free nodes go where they matter most.
        n_free = len(nodes) - n_nodes
        has_enough_rows = len(node_rows) * (n_free - 1) * len(nodes) > 2 * len(arms) * n_nodes
        if impure and has_enough_rows:
            feature, threshold, gain = best_split(history, node_rows, counts, forest.candidates, rng)

        nodes[node, _FEATURE] = feature
        if feature < 0:
            nodes[node, _LINK] = -1
            nodes[node, _RETRY_AT] = len(node_rows)
            if impure:
                # Wait for a quarter more rows, or else each new row would cost a pass over the whole leaf.
                nodes[node, _RETRY_AT] += len(node_rows) // 4
            for i in node_rows:
                forest.earlier[tree, i] = nodes[node, _LINK]
                nodes[node, _LINK] = i
            continue
        # Move the left child's rows to the front, without a branch.
        n_left = 0
        for index in range(len(node_rows)):
            i = node_rows[index]
            node_rows[index], node_rows[n_left] = node_rows[n_left], i
            n_left += contexts[i, feature] <= threshold
        left = n_nodes
        nodes[node, _LINK] = left
        forest.thresholds[tree, node] = threshold
        nodes[left, _ROWS], nodes[left + 1, _ROWS] = n_left, len(node_rows) - n_left
        starts[left - first_new + 1], starts[left - first_new + 2] = start, start + n_left
        forest.sizes[tree] += 2
        forest.gains[feature] += gain


@inner
def add_to_forest(forest: Forest, history: History, rng: np.random.Generator) -> None:
    """Add the history's latest row to the counts along its path in each tree, and split leaves that it makes impure."""
    nodes = forest.nodes
    thresholds = forest.thresholds
    counts = forest.counts
    earlier = forest.earlier
    row = history.size[0] - 1
    x = history.contexts[row]
    arm = history.arms[row]
    payoff = history.payoffs[row]
    for tree in range(_TREES):
        node = int(np.int64(0))  # numba would compile `_grow` a second time for a literal 0
        while True:
            nodes[tree, node, _ROWS] += 1
            counts[tree, node, PULLS, arm] += history.weights[row]
            counts[tree, node, PAYOFFS, arm] += history.weights[row] * payoff
            if nodes[tree, node, _FEATURE] < 0:
                break
            node = nodes[tree, node, _LINK] + (x[nodes[tree, node, _FEATURE]] > thresholds[tree, node])
        earlier[tree, row] = nodes[tree, node, _LINK]
        nodes[tree, node, _LINK] = row
        may_split = nodes[tree, node, _ROWS] >= nodes[tree, node, _RETRY_AT]
        if may_split and disagrees_with_node(counts[tree, node], arm, payoff, history.binary):
            rows = np.empty(np.int64(nodes[tree, node, _ROWS]), np.int64)
            i = row
            for index in range(len(rows)):
                rows[index] = i
                i = earlier[tree, i]
            _grow(forest, history, tree, node, rows, rng)


@inner
def _moss_term(rows_per_arm: float, pulls: float) -> float:
    """Return log⁺(rows_per_arm / pulls) / pulls, the squared exploration bonus of MOSS (Audibert and Bubeck 2009).

    It grows while an arm has less than an equal share of the pulls, so one that had bad luck is tried again.
    """
    return math.log(max(rows_per_arm / pulls, 1.0)) / pulls


@inner
def forest_estimates(forest: Forest, x: Singles, prior_mean: float, means: Floats, sds: Floats) -> None:
    """Write the four experts' estimates for the context `x` into the first four rows of two (experts, K) arrays.

    The leaf's mean is shrunk towards the small node's, and the large node's towards the root's. The small node and the
    root are shrunk towards `prior_mean`, since what an arm paid where it was chosen says little about it elsewhere.

    `sds` have no units, and the caller scales them. They are 1 / (pulls + 1) for the small node, which the leaf
    shares, about 1 / √pulls for the large node, and the same with MOSS's term for the root.
    """
    nodes = forest.nodes
    thresholds = forest.thresholds
    counts = forest.counts
    n_arms = means.shape[1]
    share = 1 / _TREES  # each tree's share of the average
    # The large node is the deepest on a path that has at least K √n of the n rows.
    large_rows = n_arms * math.sqrt(nodes[0, 0, _ROWS])
    rows = float(nodes[0, 0, _ROWS])
    for a in range(n_arms):
        rows += forest.dropped[PULLS, a]
    for a in range(n_arms):
        pulls = counts[0, 0, PULLS, a] + forest.dropped[PULLS, a] + 1
        means[ROOT, a] = (counts[0, 0, PAYOFFS, a] + forest.dropped[PAYOFFS, a] + prior_mean) / pulls
        sds[ROOT, a] = math.sqrt(1 / pulls + _moss_term(rows / n_arms, pulls))
        for expert in range(ROOT):
            means[expert, a] = sds[expert, a] = 0.0
    for tree in range(_TREES):
        leaf = small = large = 0
        while nodes[tree, leaf, _FEATURE] >= 0:
            leaf = nodes[tree, leaf, _LINK] + (x[nodes[tree, leaf, _FEATURE]] > thresholds[tree, leaf])
            small = leaf if nodes[tree, leaf, _ROWS] >= _SMALL_ROWS else small
            large = leaf if nodes[tree, leaf, _ROWS] >= large_rows else large
        for a in range(n_arms):
            pulls = counts[tree, large, PULLS, a] + _LARGE_PRIOR
            means[LARGE, a] += (
                share * (counts[tree, large, PAYOFFS, a] + _LARGE_PRIOR * means[ROOT, a]) / pulls
            )
            sds[LARGE, a] += share / math.sqrt(pulls)
            pulls = counts[tree, small, PULLS, a]
            mean = (counts[tree, small, PAYOFFS, a] + _SMALL_PRIOR * prior_mean) / (pulls + _SMALL_PRIOR)
            means[SMALL, a] += share * mean
            sds[SMALL, a] += share / (pulls + 1)
            pulls = counts[tree, leaf, PULLS, a] + _LEAF_PRIOR
            means[LEAF, a] += share * (counts[tree, leaf, PAYOFFS, a] + _LEAF_PRIOR * mean) / pulls
        # An impure leaf that could not be split, as when equal contexts get different payoffs, is a noisy
        # context-free bandit of its own. So it gets MOSS's bonus too.
        if nodes[tree, leaf, _RETRY_AT] > nodes[tree, leaf, _ROWS] > _SMALL_ROWS:
            for a in range(n_arms):
                moss = _moss_term(nodes[tree, leaf, _ROWS] / n_arms, counts[tree, leaf, PULLS, a] + 1)
                sds[SMALL, a] += share * _UNSPLIT_LEAF_BONUS * math.sqrt(moss)
    for a in range(n_arms):
        sds[LEAF, a] = sds[SMALL, a]
