"""Extremely randomised trees whose splits serve all arms at once, and whose nodes hold a value for each."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import compiled, inlined
from cbandit.core.state import Shape, Within, require
from cbandit.learn.regression import Fitted, RegressionTask

Places = NDArray[np.int32]

_LEAF = -1


class Growth(NamedTuple):
    """How to grow each tree. The defaults suit a noisy log."""

    share: float = 0.5  # of the rows
    most_rows: int = 12_000
    most_leaves: int = 400
    shrink: float = 8.0  # the weight, in rows, of a parent's value in its child's
    tries: int | None = (
        None  # the random cuts of which a node takes the best. By default, more for more columns
    )


_USUAL_GROWTH = Growth()


class Forest(NamedTuple):
    roots: Annotated[Places, Shape("trees"), Within(0, "nodes")]
    features: Annotated[Places, Shape("nodes"), Within(_LEAF, "d")]  # _LEAF where a node does not split
    thresholds: Annotated[Singles, Shape("nodes")]
    children: Annotated[
        Places, Shape("nodes")
    ]  # the lower child, which the upper one follows. A leaf's row of `values`
    values: Annotated[Singles, Shape("leaves", "K")]

    def __call__(self, z: Singles) -> Floats:
        return _predict(self, z)

    def votes(self, z: Singles) -> Singles:
        """(trees, n): each tree's value for the first output."""
        return _votes(self, z)

    def check(self) -> None:
        """Every child comes after its parent, so that every path ends."""
        n, leaves = len(self.features), self.features == _LEAF
        low, high = np.where(leaves, 0, np.arange(n) + 1), np.where(leaves, len(self.values), n - 1)
        require(len(self.roots) and ((self.children >= low) & (self.children < high)).all())


def fit_forest(
    task: RegressionTask, rng: np.random.Generator, n_trees: int, growth: Growth = _USUAL_GROWTH
) -> Fitted[Forest]:
    """Grow trees that each see a share of the rows. The other rows give the held-out values."""
    n, n_arms = len(task), task.n_arms
    size = min(max(int(growth.share * n), 1), growth.most_rows)
    smallest = max(2 + n_arms, size // growth.most_leaves)
    room = n_trees * (size // smallest + 1)
    forest = Forest(
        np.zeros(n_trees, np.int32),
        np.zeros(2 * room, np.int32),
        np.zeros(2 * room, np.float32),
        np.zeros(2 * room, np.int32),
        np.zeros((room, n_arms), np.float32),
    )
    columns, held_out, votes = np.ascontiguousarray(task.z.T), np.zeros((n, n_arms)), np.zeros(n)
    tries = min(len(columns), max(14, len(columns) // 3), 40)
    tries = growth.tries if tries and growth.tries else tries
    contrasts, nodes, leaves = bool(task.q.any()), 0, 0
    sums = np.column_stack([task.w * task.y, task.w])
    for tree in range(n_trees):
        order = rng.permutation(n)
        seen, unseen = order[:size], np.sort(order[size:])
        forest.roots[tree] = nodes
        nodes, leaves = _grow(
            forest,
            nodes,
            leaves,
            columns,
            task.arms,
            sums,
            seen,
            smallest,
            tries,
            growth.shrink,
            contrasts,
            rng,
        )
        _add_tree(forest, tree, task.z, unseen, held_out)
        votes[unseen] += 1
    roots, features, thresholds, children, values = forest
    forest = Forest(roots, features[:nodes], thresholds[:nodes], children[:nodes], values[:leaves])
    return Fitted(forest, held_out / np.maximum(votes, 1)[:, None])


@inlined
def _fit_of(totals: Floats, shrink: float, contrasts: bool) -> float:
    """The fall in squared error from a value for each arm. With `contrasts`, what the arms share is left out."""
    fit = total = weight = 0.0
    for arm in range(len(totals)):
        fit += totals[arm, 0] ** 2 / (totals[arm, 1] + shrink)
        total, weight = total + totals[arm, 0], weight + totals[arm, 1] + shrink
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
    shrink: float,
    contrasts: bool,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Add a tree, breadth first. Returns the forest's nodes and leaves after it."""
    n_arms, room = forest.values.shape[1], 2 * (len(rows) // smallest + 1)
    starts, stops, values = np.zeros(room, np.int64), np.full(room, len(rows)), np.zeros((room, n_arms))
    totals, sides = np.zeros((n_arms, 2)), np.zeros((2, n_arms, 2))
    own_arms, own_sums = np.empty_like(rows), np.empty((len(rows), 2))
    prior = shrink if n_arms > 1 else 0.0  # with several arms, a side may have few rows of one, or none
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
            values[node, arm] = (totals[arm, 0] + shrink * values[node, arm]) / (totals[arm, 1] + shrink)

        best, feature, threshold = -1.0, _LEAF, np.float32(0)
        for _ in range(tries if len(own) >= 2 * smallest else 0):
            tried = int(rng.random() * len(columns))
            column = columns[tried]
            one, other = column[own[int(rng.random() * len(own))]], column[own[int(rng.random() * len(own))]]
            cut, n_above = np.float32(one + (other - one) * rng.random()), 0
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
                fit = _fit_of(sides[0], prior, contrasts) + _fit_of(sides[1], prior, contrasts)
                if fit > best:
                    best, feature, threshold = fit, tried, cut

        forest.features[root + node], forest.thresholds[root + node] = feature, threshold
        if feature == _LEAF:
            forest.children[root + node] = leaves
            for arm in range(n_arms):
                forest.values[leaves, arm] = values[node, arm]
            leaves += 1
        else:
            n_below = 0
            for i in range(len(own)):  # Lomuto's partition, without a branch
                row = own[i]
                own[i], own[n_below] = own[n_below], row
                n_below += columns[feature, row] <= threshold
            starts[count], stops[count + 1] = starts[node], stops[node]
            stops[count] = starts[count + 1] = starts[node] + n_below
            for arm in range(n_arms):
                values[count, arm] = values[count + 1, arm] = values[node, arm]
            forest.children[root + node] = root + count
            count += 2
        node += 1
    return root + count, leaves


@inlined
def _leaf_of(forest: Forest, tree: int, z: Singles, row: int) -> int:
    roots, features, thresholds, children, _ = forest
    node = roots[tree]
    while features[node] != _LEAF:
        node = children[node] + (z[row, features[node]] > thresholds[node])
    return int(children[node])


@compiled
def _add_tree(forest: Forest, tree: int, z: Singles, rows: Ints, out: Floats) -> None:
    for row in rows:
        leaf = _leaf_of(forest, tree, z, row)
        for arm in range(out.shape[1]):
            out[row, arm] += forest.values[leaf, arm]


@compiled
def _votes(forest: Forest, z: Singles) -> Singles:
    votes = np.empty((len(forest.roots), len(z)), np.float32)
    for tree in range(len(votes)):
        for row in range(len(z)):
            votes[tree, row] = forest.values[_leaf_of(forest, tree, z, row), 0]
    return votes


@compiled
def _predict(forest: Forest, z: Singles) -> Floats:
    out, rows = np.zeros((len(z), forest.values.shape[1])), np.arange(len(z))
    for tree in range(len(forest.roots)):
        _add_tree(forest, tree, z, rows, out)
    return out / len(forest.roots)
