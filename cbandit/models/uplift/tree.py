"""A shallow tree with one arm in each leaf, which maximises the sum of doubly robust scores."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.state import require
from cbandit.models.uplift.learner import inverse_propensities, learn_uplift
from cbandit.models.uplift.rows import Rows

LEAF = -1


class Condition(NamedTuple):
    feature: int
    threshold: float
    above: bool


class PolicyTree(NamedTuple):
    """Node i's children are 2i + 1, for values up to its threshold, and 2i + 2."""

    features: Ints  # (nodes,): LEAF where it does not split
    thresholds: Floats  # (nodes,)
    rewards: Floats  # (nodes, K): each arm's expected reward
    logged: Floats  # (nodes,): the mean reward in the log
    sizes: Ints  # (nodes,)

    def predict(self, contexts: Floats) -> Floats:
        nodes = np.zeros(len(contexts), np.int64)
        while len(rows := np.flatnonzero(self.features[nodes] != LEAF)):
            at = nodes[rows]
            nodes[rows] = 2 * at + 1 + (contexts[rows, self.features[at]] > self.thresholds[at])
        return self.rewards[nodes]

    def leaves(
        self, node: int = 0, path: tuple[Condition, ...] = ()
    ) -> Iterator[tuple[int, tuple[Condition, ...]]]:
        """Each leaf, and the conditions that lead to it."""
        if self.features[node] == LEAF:
            yield node, path
            return
        for above in (False, True):
            condition = Condition(int(self.features[node]), float(self.thresholds[node]), above)
            yield from self.leaves(2 * node + 1 + above, (*path, condition))

    def check(self, n_features: int, n_arms: int) -> None:
        n = len(self.features)
        require(self.features.shape == self.thresholds.shape == self.logged.shape == self.sizes.shape == (n,))
        require(n % 2 and self.rewards.shape == (n, n_arms) and (self.features[n // 2 :] == LEAF).all())
        require(((self.features >= LEAF) & (self.features < n_features)).all())


def learn_tree(depth: int, rows: Rows, rng: np.random.Generator) -> PolicyTree:
    scores, taken = learn_uplift(rows, rng).predict(rows.contexts), (np.arange(rows.size), rows.arms)
    scores[taken] += (rows.rewards - scores[taken]) * inverse_propensities(rows)
    n = 2 ** (depth + 1) - 1
    tree = PolicyTree(
        np.full(n, LEAF), np.zeros(n), np.zeros((n, rows.n_arms)), np.zeros(n), np.zeros(n, int)
    )

    def grow(node: int, own: Ints) -> None:
        tree.rewards[node], tree.logged[node] = scores[own].mean(axis=0), rows.rewards[own].mean()
        tree.sizes[node], total = len(own), scores[own].sum(axis=0)
        best = total.max() + scores[own].std() * np.sqrt(len(own))
        for feature, values in enumerate(rows.contexts[own].T if node < n // 2 else ()):
            for threshold in np.unique(np.quantile(values, np.arange(1, 10) / 10, method="lower")):
                left = (values <= threshold) @ scores[own]
                if (value := left.max() + (total - left).max()) > best:
                    best, tree.features[node], tree.thresholds[node] = value, feature, threshold
        if tree.features[node] != LEAF:
            above = rows.contexts[own, tree.features[node]] > tree.thresholds[node]
            grow(2 * node + 1, own[~above])
            grow(2 * node + 2, own[above])

    grow(0, np.arange(rows.size))
    return tree
