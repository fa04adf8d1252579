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
from cbandit.core.compiling import borrowing, compiled, inlined
from cbandit.core.state import SCRATCH, Shape, Within, require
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

_FEWEST_TREES = 18
_MOST_TREES = 32
_USUAL_NODES = 12_000  # in all trees together. A forest of small trees is cheap, so it gets more of them
_MOST_NODES = (
    16_100  # in one tree. With a power of two, all the roots would compete for one line of the cache
)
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

    nodes: Annotated[NDArray[np.int32], Shape("trees", "nodes", 4)]
    thresholds: Annotated[Singles, Shape("trees", "nodes")]  # a value above the threshold goes right
    counts: Annotated[Singles, Shape("trees", "nodes", 2, "K")]  # each arm's PULLS and PAYOFFS
    # For each row of the history, the previous row in the same leaf, or -1. So a leaf's rows form a linked list.
    earlier: Annotated[NDArray[np.int32], Shape("trees", "capacity")]
    sizes: Annotated[Ints, Shape("trees"), Within(1, "nodes + 1")]  # the number of nodes in use
    gains: Annotated[Floats, Shape("d")]  # the squared error that the splits on each feature have removed
    pool: Annotated[
        Ints, Shape("pool"), Within(0, "d")
    ]  # the features that splits are drawn from, with repeats
    candidates: Candidates
    # The counts of the rows that have been dropped from the history. Only the root's estimate uses them.
    dropped: Annotated[Floats, Shape(2, "K")]
    random: Annotated[Ints, Shape(1), Within(1)]  # the state of the random numbers that propose splits
    # The leaf, the small node and the large node of each tree, for the context last given to `_descend`.
    reached: Annotated[NDArray[np.uint32], Shape(ROOT, "trees"), SCRATCH]
    descending: Annotated[
        NDArray[np.uint32], Shape("trees"), SCRATCH
    ]  # the trees whose leaf is yet to be reached
    rows: Annotated[Ints, Shape("capacity"), SCRATCH]  # the rows of the subtree that is being grown
    # Where each of its nodes' rows start in `rows`, in the order in which the nodes were made.
    starts: Annotated[Ints, Shape("2 * capacity + 1"), SCRATCH]


def _most_nodes(rows: int, n_arms: int) -> int:
    return max(min(4 * rows, _MOST_NODES, _MOST_COUNTS // (_MOST_TREES * n_arms)), 1)


def forest_bytes(rows: int, n_arms: int) -> int:
    """Return the memory that a forest takes, for a history with capacity for this many rows."""
    return _MOST_TREES * (_most_nodes(rows, n_arms) * (20 + 8 * n_arms) + 4 * rows)


def next_forest_size(forest: Forest) -> int:
    """Return how many trees the forest that replaces this one should have."""
    return int(np.clip(_USUAL_NODES / forest.sizes.mean(), _FEWEST_TREES, _MOST_TREES))


def new_forest(
    history: History, n_arms: int, pool: Ints, rng: np.random.Generator, n_trees: int = _MOST_TREES
) -> Forest:
    """Grow a forest on the history's rows, with space for the rows that it has yet to take."""
    capacity, d = history.contexts.shape
    shape = n_trees, _most_nodes(capacity, n_arms)
    forest = Forest(
        np.zeros((*shape, 4), np.int32),
        np.zeros(shape, np.float32),
        np.zeros((*shape, 2, n_arms), np.float32),
        np.zeros((n_trees, capacity), np.int32),
        np.ones(n_trees, np.int64),
        np.zeros(d),
        pool,
        new_candidates(n_arms),
        np.zeros((2, n_arms)),
        rng.integers(1, 2**62, size=1),
        np.zeros((ROOT, n_trees), np.uint32),
        np.zeros(n_trees, np.uint32),
        np.zeros(capacity, np.int64),
        np.zeros(2 * capacity + 1, np.int64),
    )
    _grow_trees(forest, history)
    return forest


def check_links(forest: Forest, history: History) -> None:
    """Raise ValueError unless, in a loaded forest, every path ends and every leaf's rows are in the history.

    A frozen model's history has no capacity and is never read, so its nodes' numbers of rows are not checked.
    """
    n = history.size[0]
    require(len(forest.sizes))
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
    return forest._replace(
        nodes=nodes, earlier=forest.earlier[:, :0].copy(), rows=forest.rows[:0], starts=forest.starts[:1]
    )


@compiled
def _grow_trees(forest: Forest, history: History) -> None:
    """Grow every tree from its root, on all the history's rows."""
    for tree in range(len(forest.sizes)):
        for i in range(history.size[0]):
            forest.rows[i] = i
        forest.nodes[tree, 0, _ROWS] = history.size[0]
        _grow(forest, history, tree, int(np.int64(0)))  # numba would compile it a second time for a literal 0


@borrowing
def _grow(forest: Forest, history: History, tree: int, top: int) -> None:
    """Grow a subtree from the leaf `top`, breadth first, until its leaves are pure or cannot be split.

    The leaf's rows must be at the start of `forest.rows`. They are reordered so that each node's rows lie together.
    """
    contexts = history.contexts
    arms = history.arms
    payoffs = history.payoffs
    nodes = forest.nodes[tree]
    first_new = forest.sizes[tree]
    rows = forest.rows
    starts = forest.starts
    starts[0] = 0
    visit = 0
    while visit <= forest.sizes[tree] - first_new:
        node = first_new + visit - 1 if visit else top
        start = starts[visit]
        n_nodes = forest.sizes[tree]
        counts = forest.counts[tree, node]
        node_rows = rows[start : start + nodes[node, _ROWS]]
        visit += 1
        for a in range(counts.shape[1]):
            counts[PULLS, a] = counts[PAYOFFS, a] = 0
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
            feature, threshold, gain = best_split(
                history, node_rows, counts, forest.pool, forest.candidates, forest.random
            )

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


@inlined
def _descend(forest: Forest, x: Singles, arm: int, weight: float, payoff: float) -> None:
    """Follow `x` down every tree. Add a pull of this arm to the nodes on the way, unless `arm` is -1.

    It leaves each tree's leaf in `forest.reached`, and if it adds nothing, the small and the large node too. All trees
    take a step in turn, so that the processor can wait for their nodes' memory at the same time.
    """
    nodes = forest.nodes
    reached = forest.reached
    descending = forest.descending
    # The large node is the deepest on a path that has at least K √n of the n rows.
    large_rows = math.ceil(forest.counts.shape[3] * math.sqrt(nodes[0, 0, _ROWS]))
    n_descending = len(nodes)
    for first in range(n_descending):
        descending[first] = first
        reached[LEAF, first] = reached[SMALL, first] = reached[LARGE, first] = 0
    while n_descending:
        n_left = 0
        for index in range(n_descending):
            tree = descending[index]
            node = reached[LEAF, tree]
            if arm >= 0:
                nodes[tree, node, _ROWS] += 1
                forest.counts[tree, node, PULLS, arm] += np.float32(weight)
                forest.counts[tree, node, PAYOFFS, arm] += np.float32(weight * payoff)
            else:
                n_rows = nodes[tree, node, _ROWS]
                reached[SMALL, tree] = max(reached[SMALL, tree], node * (n_rows >= _SMALL_ROWS))
                reached[LARGE, tree] = max(reached[LARGE, tree], node * (n_rows >= large_rows))
            feature = nodes[tree, node, _FEATURE]
            if feature >= 0:
                reached[LEAF, tree] = nodes[tree, node, _LINK] + (x[feature] > forest.thresholds[tree, node])
                descending[np.uint64(n_left)] = tree
                n_left += 1
        n_descending = n_left


@borrowing
def add_to_forest(forest: Forest, history: History) -> None:
    """Add the history's latest row to the counts along its path in each tree, and split leaves that it makes impure."""
    nodes = forest.nodes
    earlier = forest.earlier
    row = history.size[0] - 1
    arm = history.arms[row]
    payoff = history.payoffs[row]
    _descend(forest, history.contexts[row], arm, history.weights[row], payoff)
    for tree in range(len(nodes)):
        leaf = int(np.int64(forest.reached[LEAF, tree]))
        earlier[tree, row] = nodes[tree, leaf, _LINK]
        nodes[tree, leaf, _LINK] = row
        may_split = nodes[tree, leaf, _ROWS] >= nodes[tree, leaf, _RETRY_AT]
        if may_split and disagrees_with_node(forest.counts[tree, leaf], arm, payoff, history.binary):
            i = row
            for index in range(nodes[tree, leaf, _ROWS]):
                forest.rows[index] = i
                i = earlier[tree, i]
            _grow(forest, history, tree, leaf)


@inlined
def _moss_term(rows_per_arm: float, pulls: float) -> float:
    """Return log⁺(rows_per_arm / pulls) / pulls, the squared exploration bonus of MOSS (Audibert and Bubeck 2009).

    It grows while an arm has less than an equal share of the pulls, so one that had bad luck is tried again.
    """
    return math.log(max(rows_per_arm / pulls, 1.0)) / pulls


@borrowing
def forest_estimates(forest: Forest, x: Singles, prior_mean: float, means: Floats, sds: Floats) -> None:
    """Write the four experts' estimates for the context `x` into the first four rows of two (experts, K) arrays.

    The leaf's mean is shrunk towards the small node's, and the large node's towards the root's. The small node and the
    root are shrunk towards `prior_mean`, since what an arm paid where it was chosen says little about it elsewhere.

    `sds` have no units, and the caller scales them. They are 1 / (pulls + 1) for the small node, which the leaf
    shares, about 1 / √pulls for the large node, and the same with MOSS's term for the root.
    """
    nodes = forest.nodes
    counts = forest.counts
    n_arms = means.shape[1]
    share = 1 / len(nodes)  # each tree's share of the average
    _descend(forest, x, int(np.int64(-1)), 0.0, 0.0)
    rows = float(nodes[0, 0, _ROWS])
    for a in range(n_arms):
        rows += forest.dropped[PULLS, a]
    for a in range(n_arms):
        pulls = counts[0, 0, PULLS, a] + forest.dropped[PULLS, a] + 1
        means[ROOT, a] = (counts[0, 0, PAYOFFS, a] + forest.dropped[PAYOFFS, a] + prior_mean) / pulls
        sds[ROOT, a] = math.sqrt(1 / pulls + _moss_term(rows / n_arms, pulls))
        for expert in range(ROOT):
            means[expert, a] = sds[expert, a] = 0.0
    for tree in range(len(nodes)):
        leaf, small, large = (
            forest.reached[LEAF, tree],
            forest.reached[SMALL, tree],
            forest.reached[LARGE, tree],
        )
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
