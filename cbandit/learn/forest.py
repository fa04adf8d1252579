"""Fits a forest of extremely randomised trees (Geurts, Ernst and Wehenkel 2006) to a `RegressionTask`.

The arms share each tree's splits, and every leaf holds a value for each arm. A node's values are shrunk towards its
parent's, so an arm with few rows in a leaf still gets a sensible value there.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import compiled, inlined
from cbandit.core.state import Shape, Within, require
from cbandit.learn.regression import Fitted, RegressionTask

Indices = NDArray[np.int32]

_LEAF = -1


class Growth(NamedTuple):
    """How to grow each tree. The defaults suit a noisy log."""

    share: float = 0.5  # the share of the rows that a tree is trained on
    most_rows: int = 12_000  # a cap on that number of rows
    most_leaves: int = 400  # approximate: it sets the fewest rows in a leaf
    shrink: float = 8.0  # a parent's value counts as this many rows in its child's
    # How many random splits a node tries, of which it takes the best. By default it grows with the number of columns.
    tries: int | None = None


_USUAL_GROWTH = Growth()


class Forest(NamedTuple):
    """A fitted forest, with the nodes of all its trees in flat arrays. It predicts the mean of the trees."""

    roots: Annotated[Indices, Shape("trees"), Within(0, "nodes")]
    features: Annotated[Indices, Shape("nodes"), Within(_LEAF, "d")]  # _LEAF where a node does not split
    thresholds: Annotated[Singles, Shape("nodes")]
    # For a split, the child for values up to the threshold. The other child is the next node.
    # For a leaf, its row of `values`.
    children: Annotated[Indices, Shape("nodes")]
    values: Annotated[Singles, Shape("leaves", "K")]

    def __call__(self, z: Singles) -> Floats:
        return _predict(self, z)

    def votes(self, z: Singles) -> Singles:
        """Return each tree's prediction of the first output, (trees, n)."""
        return _votes(self, z)

    def check(self) -> None:
        """Require that `children` is in range, and that every child comes after its parent, so that every path ends."""
        n = len(self.features)
        is_leaf = self.features == _LEAF
        low, high = np.where(is_leaf, 0, np.arange(n) + 1), np.where(is_leaf, len(self.values), n - 1)
        require(len(self.roots) and ((self.children >= low) & (self.children < high)).all())


def fit_forest(
    task: RegressionTask, rng: np.random.Generator, n_trees: int, growth: Growth = _USUAL_GROWTH
) -> Fitted[Forest]:
    """Grow each tree on a random subsample of the rows. The held-out predictions are out-of-bag."""
    n, n_arms = len(task), task.n_arms
    sample_size = min(max(int(growth.share * n), 1), growth.most_rows)
    smallest_leaf = max(2 + n_arms, sample_size // growth.most_leaves)
    leaf_capacity = n_trees * (sample_size // smallest_leaf + 1)
    forest = Forest(
        np.zeros(n_trees, np.int32),
        np.zeros(2 * leaf_capacity, np.int32),
        np.zeros(2 * leaf_capacity, np.float32),
        np.zeros(2 * leaf_capacity, np.int32),
        np.zeros((leaf_capacity, n_arms), np.float32),
    )
    columns = np.ascontiguousarray(task.z.T)
    tries = min(len(columns), max(14, len(columns) // 3), 40)
    if len(columns) and growth.tries:
        tries = growth.tries
    contrasts = bool(task.q.any())  # the R-loss sees only differences between arms
    sums = np.column_stack([task.w * task.y, task.w])
    held_out = np.zeros((n, n_arms))
    times_held_out = np.zeros(n)
    n_nodes = n_leaves = 0
    for tree in range(n_trees):
        order = rng.permutation(n)
        in_bag, out_of_bag = order[:sample_size], np.sort(order[sample_size:])
        forest.roots[tree] = n_nodes
        n_nodes, n_leaves = _grow(
            forest,
            n_nodes,
            n_leaves,
            columns,
            task.arms,
            sums,
            in_bag,
            smallest_leaf,
            tries,
            growth.shrink,
            contrasts,
            rng,
        )
        _add_predictions(forest, tree, task.z, out_of_bag, held_out)
        times_held_out[out_of_bag] += 1
    roots, features, thresholds, children, values = forest
    forest = Forest(roots, features[:n_nodes], thresholds[:n_nodes], children[:n_nodes], values[:n_leaves])
    return Fitted(forest, held_out / np.maximum(times_held_out, 1)[:, None])


@inlined
def _gain(totals: Floats, shrink: float, contrasts: bool) -> float:
    """Return the fall in squared error from fitting a shrunk mean to each arm.

    `totals` (K, 2) holds each arm's Σ w × residual and Σ w. With `contrasts`, the fall from one mean for all the arms
    is subtracted, so that only their differences count.
    """
    gain = total = weight = 0.0
    for arm in range(len(totals)):
        gain += totals[arm, 0] ** 2 / (totals[arm, 1] + shrink)
        total += totals[arm, 0]
        weight = weight + totals[arm, 1] + shrink
    return gain - total**2 / weight if contrasts else gain


@compiled
def _grow(
    forest: Forest,
    root: int,
    n_leaves: int,
    columns: Singles,
    arms: Ints,
    sums: Floats,
    rows: Ints,
    smallest_leaf: int,
    tries: int,
    shrink: float,
    contrasts: bool,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Grow one tree on `rows`, breadth first, from the node `root`. Returns the forest's numbers of nodes and leaves.

    `columns` is the (d, n) transpose of z, and `sums` (n, 2) holds each row's w y and w. `rows` is reordered in place,
    so that the rows of each node are the slice from its start to its stop.
    """
    n_arms = forest.values.shape[1]
    capacity = 2 * (len(rows) // smallest_leaf + 1)
    starts, stops = np.zeros(capacity, np.int64), np.full(capacity, len(rows))
    values = np.zeros((capacity, n_arms))
    totals = np.zeros((n_arms, 2))  # each arm's sums in the node
    sides = np.zeros((2, n_arms, 2))  # the same, below and above a cut
    # The node's arms and sums are copied here, so that each try reads them in order.
    node_arms = np.empty_like(rows)
    node_sums = np.empty((len(rows), 2))
    gain_shrink = shrink if n_arms > 1 else 0.0  # with several arms, a side may have few rows of one, or none
    node = 0
    n_nodes = 1
    while node < n_nodes:
        node_rows = rows[starts[node] : stops[node]]
        size = len(node_rows)
        totals[:] = 0
        for i in range(size):
            arm = arms[node_rows[i]]
            weight = sums[node_rows[i], 1]
            node_sums[i, 0] = sums[node_rows[i], 0]
            node_sums[i, 1] = weight
            node_arms[i] = arm
            totals[arm, 0] += node_sums[i, 0]
            totals[arm, 1] += weight
        for arm in range(n_arms):  # a node starts with its parent's values, and is shrunk towards them
            values[node, arm] = (totals[arm, 0] + shrink * values[node, arm]) / (totals[arm, 1] + shrink)

        best_gain = -1.0
        feature = _LEAF
        threshold = np.float32(0)
        if size >= 2 * smallest_leaf:
            for _ in range(tries):
                # Cut a random column at a random point between the values of two random rows.
                candidate = int(rng.random() * len(columns))
                column = columns[candidate]
                one = column[node_rows[int(rng.random() * size)]]
                other = column[node_rows[int(rng.random() * size)]]
                cut = np.float32(one + (other - one) * rng.random())
                n_above = 0
                sides[:] = 0
                for i in range(size):
                    above = int(column[node_rows[i]] > cut)
                    sides[above, node_arms[i], 0] += node_sums[i, 0]
                    sides[above, node_arms[i], 1] += node_sums[i, 1]
                    n_above += above
                if smallest_leaf <= n_above <= size - smallest_leaf:
                    for side in range(2):  # turn the sums of y into sums of the node's residuals
                        for arm in range(n_arms):
                            sides[side, arm, 0] -= values[node, arm] * sides[side, arm, 1]
                    gain = _gain(sides[0], gain_shrink, contrasts) + _gain(sides[1], gain_shrink, contrasts)
                    if gain > best_gain:
                        best_gain = gain
                        feature = candidate
                        threshold = cut

        forest.features[root + node] = feature
        forest.thresholds[root + node] = threshold
        if feature == _LEAF:
            forest.children[root + node] = n_leaves
            for arm in range(n_arms):
                forest.values[n_leaves, arm] = values[node, arm]
            n_leaves += 1
        else:
            n_below = 0
            for i in range(size):  # Lomuto's partition, without a branch
                row = node_rows[i]
                node_rows[i], node_rows[n_below] = node_rows[n_below], row
                n_below += columns[feature, row] <= threshold
            lower, upper = n_nodes, n_nodes + 1
            starts[lower] = starts[node]
            stops[upper] = stops[node]
            stops[lower] = starts[upper] = starts[node] + n_below
            for arm in range(n_arms):
                values[lower, arm] = values[upper, arm] = values[node, arm]
            forest.children[root + node] = root + lower
            n_nodes += 2
        node += 1
    return root + n_nodes, n_leaves


@inlined
def _leaf_of(forest: Forest, tree: int, z: Singles, row: int) -> int:
    """Return the leaf that a row of z reaches in one tree, as an index into `forest.values`."""
    roots, features, thresholds, children, _ = forest
    node = roots[tree]
    while features[node] != _LEAF:
        node = children[node] + (z[row, features[node]] > thresholds[node])
    return int(children[node])


@compiled
def _add_predictions(forest: Forest, tree: int, z: Singles, rows: Ints, out: Floats) -> None:
    """Add one tree's predictions for these rows to `out`."""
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
    out = np.zeros((len(z), forest.values.shape[1]))
    rows = np.arange(len(z))
    for tree in range(len(forest.roots)):
        _add_predictions(forest, tree, z, rows, out)
    return out / len(forest.roots)
