"""Extremely randomised regression trees (Geurts et al., 2006), as arrays that can be saved.

They may also split on a few slanting directions, such as price less budget.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import compiled
from cbandit.core.state import require

TREES = 24
_SAMPLED = 0.7  # the share of the rows that a tree sees
_LEAF_ROWS = 3  # at least, and more once a tree would have over `_MOST_LEAVES`
_MOST_LEAVES = 2048
_CANDIDATES = 8
_PARENT_ROWS = 2.0  # a node's value is shrunk towards its parent's, by this many rows


class Forest(NamedTuple):
    slants: Singles  # (D, s)
    features: NDArray[np.int32]  # (trees, nodes): -1 in a leaf
    links: NDArray[np.int32]  # (trees, nodes): the lower child. The upper one is next to it
    values: Singles  # (trees, nodes): a split's threshold, or a leaf's mean

    def votes(self, z: Singles) -> Singles:
        """(trees, n), for (n, D) points."""
        return _votes(self, np.hstack([z, z @ self.slants]))

    def check(self, size: int) -> None:
        nodes = self.features.shape[-1]
        require(self.features.shape == self.links.shape == self.values.shape == (TREES, nodes) and nodes)
        require(self.slants.shape[:-1] == (size,) and self.features.max() < size + self.slants.shape[1])
        require(((self.features < 0) | ((np.arange(nodes) < self.links) & (self.links < nodes - 1))).all())


def new_forest(z: Singles, targets: Floats, slants: Singles, rng: np.random.Generator) -> Forest:
    n = max(int(_SAMPLED * len(z)), 1)
    fewest = max(_LEAF_ROWS, n // _MOST_LEAVES)
    shape = TREES, 2 * (n // fewest) + 1
    forest = Forest(
        slants, np.full(shape, -1, np.int32), np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    )
    columns = np.ascontiguousarray(np.hstack([z, z @ slants]).T)
    for tree in range(TREES):
        _grow(forest, tree, columns, targets, rng.permutation(len(z))[:n], fewest, rng)
    return forest


@compiled
def _grow(
    forest: Forest, tree: int, columns: Singles, y: Floats, rows: Ints, fewest: int, rng: np.random.Generator
) -> None:
    """Breadth first. Each candidate split falls between two random rows."""
    _, features, links, values = forest
    starts, stops = np.zeros(features.shape[1], np.int64), np.full(features.shape[1], len(rows))
    node, used = 0, 1
    while node < used:
        own, total = rows[starts[node] : stops[node]], 0.0
        for i in own:
            total += y[i]
        n, best = len(own), 0.0
        mean = (total + _PARENT_ROWS * values[tree, node]) / (n + _PARENT_ROWS)
        values[tree, node] = mean
        for _ in range(_CANDIDATES * (n >= 2 * fewest and len(columns) > 0)):
            f = int(rng.random() * len(columns))
            one, other = columns[f, own[int(rng.random() * n)]], columns[f, own[int(rng.random() * n)]]
            threshold, below, paid = np.float32(one + (other - one) * rng.random()), 0, 0.0
            for i in own:
                is_below = columns[f, np.uint64(i)] <= threshold
                below, paid = below + is_below, paid + is_below * y[np.uint64(i)]
            if fewest <= below <= n - fewest:
                gain = (paid - total * below / n) ** 2 / (below * (n - below))
                if gain > best:
                    best, features[tree, node], values[tree, node] = gain, f, threshold
        if best:
            below = 0
            for index in range(n):
                i = own[index]
                own[index], own[below] = own[below], i
                below += columns[features[tree, node], i] <= values[tree, node]
            starts[used], stops[used] = starts[node], starts[node] + below
            starts[used + 1], stops[used + 1] = starts[node] + below, stops[node]
            links[tree, node], values[tree, used], values[tree, used + 1] = used, mean, mean
            used += 2
        node += 1


@compiled
def _votes(forest: Forest, z: Singles) -> Singles:
    _, features, links, values = forest
    votes = np.empty((len(features), len(z)), np.float32)
    for tree in range(len(features)):
        for row in range(len(z)):
            node = 0
            while features[tree, node] >= 0:
                node = links[tree, node] + (z[row, features[tree, node]] > values[tree, node])
            votes[tree, row] = values[tree, node]
    return votes
