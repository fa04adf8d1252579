"""Extremely randomised trees whose splits serve all arms at once, and whose nodes hold a value for each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import compiled, inlined
from cbandit.core.state import require
from cbandit.models.uplift.task import Answer, Task

Places = NDArray[np.int32]

_MOST_LEAVES = 400
_MOST_GROWN_ROWS = 12_000  # for one tree
_LEAF = -1
_SHRINK = 8.0  # the weight, in rows, of a parent's value in its child's
_FEWEST_TRIES, _MOST_TRIES = 14, 40  # random cuts, of which a node takes the best


class Forest(NamedTuple):
    roots: Places  # (trees,)
    features: Places  # (nodes,): _LEAF where a node does not split
    thresholds: Singles  # (nodes,)
    children: Places  # (nodes,): the lower child, which the upper one follows. A leaf's row of `values`
    values: Singles  # (leaves, K)

    def __call__(self, z: Singles) -> Floats:
        return _predict(self, z)

    def check(self, n_features: int, n_arms: int) -> None:
        n, leaves = len(self.features), self.features == _LEAF
        require(self.features.shape == self.thresholds.shape == self.children.shape == (n,))
        require(self.roots.ndim == 1 and len(self.roots) and ((self.roots >= 0) & (self.roots < n)).all())
        require(((self.features >= _LEAF) & (self.features < n_features)).all())
        require(self.values.shape[1:] == (n_arms,))
        low, high = np.where(leaves, 0, np.arange(n) + 1), np.where(leaves, len(self.values), n - 1)
        require(((self.children >= low) & (self.children < high)).all())


def fit_forest(task: Task, rng: np.random.Generator, n_trees: int) -> Answer[Forest]:
    """Each tree sees at most half of the rows, and the others are its held-out ones."""
    n, n_arms = len(task), task.n_arms
    size = min(max(n // 2, 1), _MOST_GROWN_ROWS)
    smallest = max(3 + n_arms, size // _MOST_LEAVES)
    room = n_trees * (size // smallest + 1)
    forest = Forest(
        np.zeros(n_trees, np.int32),
        np.zeros(2 * room, np.int32),
        np.zeros(2 * room, np.float32),
        np.zeros(2 * room, np.int32),
        np.zeros((room, n_arms), np.float32),
    )
    columns, held_out, votes = np.ascontiguousarray(task.z.T), np.zeros((n, n_arms)), np.zeros(n)
    tries = min(len(columns), max(_FEWEST_TRIES, len(columns) // 3), _MOST_TRIES)
    contrasts, nodes, leaves = bool(task.q.any()), 0, 0
    sums = np.column_stack([task.w * task.y, task.w])
    for tree in range(n_trees):
        order = rng.permutation(n)
        seen, unseen = np.sort(order[:size]), np.sort(order[size:])
        forest.roots[tree] = nodes
        nodes, leaves = _grow(
            forest, nodes, leaves, columns, task.arms, sums, seen, smallest, tries, contrasts, rng
        )
        _add_tree(forest, tree, task.z, unseen, held_out)
        votes[unseen] += 1
    roots, features, thresholds, children, values = forest
    forest = Forest(roots, features[:nodes], thresholds[:nodes], children[:nodes], values[:leaves])
    return Answer(forest, held_out / np.maximum(votes, 1)[:, None])


@inlined
def _fit_of(totals: Floats, contrasts: bool) -> float:
    """The fall in squared error from a value for each arm. With `contrasts`, what the arms share is left out."""
    fit = total = weight = 0.0
    for arm in range(len(totals)):
        fit += totals[arm, 0] ** 2 / (totals[arm, 1] + _SHRINK)
        total, weight = total + totals[arm, 0], weight + totals[arm, 1] + _SHRINK
    return fit - total**2 / weight if contrasts else fit


@compiled
def _grow(
    forest: Forest,
    root: int,
    leaves: int,
    columns: Singles,
    arms: Ints,
    sums: Floats,
    rows: Ints,
    smallest: int,
    tries: int,
    contrasts: bool,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Add a tree, breadth first. Returns the forest's nodes and leaves after it."""
    n_arms, room = forest.values.shape[1], 2 * (len(rows) // smallest + 1)
    starts, stops, values = np.zeros(room, np.int64), np.full(room, len(rows)), np.zeros((room, n_arms))
    totals, sides, spare = np.zeros((n_arms, 2)), np.zeros((2, n_arms, 2)), np.empty_like(rows)
    own_arms, own_sums = np.empty_like(rows), np.empty((len(rows), 2))
    node, count = 0, 1
    while node < count:
        own = rows[starts[node] : stops[node]]
        totals[:] = 0
        for i in range(len(own)):
            arm, weight = arms[own[i]], sums[own[i], 1]
            own_arms[i], own_sums[i, 0], own_sums[i, 1] = arm, sums[own[i], 0], weight
            totals[arm, 0] += own_sums[i, 0]
            totals[arm, 1] += weight
        for arm in range(n_arms):  # a node starts with its parent's values, and is shrunk towards them
            values[node, arm] = (totals[arm, 0] + _SHRINK * values[node, arm]) / (totals[arm, 1] + _SHRINK)

        best, feature, threshold = -1.0, _LEAF, np.float32(0)
        for _ in range(tries if len(own) >= 2 * smallest else 0):
            tried = int(rng.random() * len(columns))
            column = columns[tried]
            one, other = column[own[int(rng.random() * len(own))]], column[own[int(rng.random() * len(own))]]
            cut, n_above = np.float32((one + other) / 2), 0
            if one == other and cut > 0:  # so that a tie at the top is split off too
                cut = np.nextafter(cut, np.float32(0))
            sides[:] = 0
            for i in range(len(own)):
                above = int(column[own[i]] > cut)
                sides[above, own_arms[i], 0] += own_sums[i, 0]
                sides[above, own_arms[i], 1] += own_sums[i, 1]
                n_above += above
            if smallest <= n_above <= len(own) - smallest:
                for side in range(2):
                    for arm in range(n_arms):
                        sides[side, arm, 0] -= values[node, arm] * sides[side, arm, 1]
                fit = _fit_of(sides[0], contrasts) + _fit_of(sides[1], contrasts)
                if fit > best:
                    best, feature, threshold = fit, tried, cut

        forest.features[root + node], forest.thresholds[root + node] = feature, threshold
        if feature == _LEAF:
            forest.children[root + node] = leaves
            for arm in range(n_arms):
                forest.values[leaves, arm] = values[node, arm]
            leaves += 1
        else:
            n_below = n_above = 0
            for i in range(len(own)):
                row = own[i]
                above = int(columns[feature, row] > threshold)
                own[n_below] = spare[n_above] = row
                n_below, n_above = n_below + 1 - above, n_above + above
            for i in range(n_above):
                own[n_below + i] = spare[i]
            starts[count], stops[count + 1] = starts[node], stops[node]
            stops[count] = starts[count + 1] = starts[node] + n_below
            for arm in range(n_arms):
                values[count, arm] = values[count + 1, arm] = values[node, arm]
            forest.children[root + node] = root + count
            count += 2
        node += 1
    return root + count, leaves


@compiled
def _add_tree(forest: Forest, tree: int, z: Singles, rows: Ints, out: Floats) -> None:
    roots, features, thresholds, children, values = forest
    for row in rows:
        node = roots[tree]
        while features[node] != _LEAF:
            node = children[node] + (z[row, features[node]] > thresholds[node])
        for arm in range(out.shape[1]):
            out[row, arm] += values[children[node], arm]


@compiled
def _predict(forest: Forest, z: Singles) -> Floats:
    out, rows = np.zeros((len(z), forest.values.shape[1])), np.arange(len(z))
    for tree in range(len(forest.roots)):
        _add_tree(forest, tree, z, rows, out)
    return out / len(forest.roots)
