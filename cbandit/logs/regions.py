"""Finds the regions of the contexts in which the logger never gives an arm.

For each arm a tree separates the rows that got it from the rest. A leaf without the arm is widened as far as
it stays so, and is closed only if the arm's absence is far beyond chance. What chance would give depends on
whether the propensities are known.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlog1py, xlogy

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.logs.support import Support

CERTAIN = 1 - 1e-9
"""A propensity from here on leaves nothing for the other arms."""
_SURPRISE = 14.0  # in nats, beyond the cost of searching about ten cuts of each column for each condition
_SPLIT_GAIN = 6.0  # the log-likelihood that a split must add
_MOST_LEAVES = 32
_MOST_ROWS = 60_000
_MOST_ARMS_SCORED = 12
_HUGGING = 30.0
_MOST_SLIPS = 5  # rows that got the arm against the rule, if they are also under 2% of those expected


class Condition(NamedTuple):
    column: int
    low: float
    high: float

    def holds(self, x: Floats) -> Bools:
        return (x[:, self.column] > self.low) & (x[:, self.column] <= self.high)

    def distance(self, x: Floats) -> Floats:
        return np.maximum(self.low - x[:, self.column], x[:, self.column] - self.high)


Region = list[Condition]


def inside(region: Region, x: Floats) -> Bools:
    rows = np.ones(len(x), bool)
    for condition in region:
        rows &= condition.holds(x)
    return rows


@dataclass(frozen=True)
class Assignments:
    """What a log shows of its logger."""

    actions: Ints  # (n,)
    tried: Bools  # (K,)
    draws: Floats  # (n,): how many independent draws of the action each row is worth
    propensities: Floats | None  # (n,), if known
    available: Bools | None = None  # (n, K), unless every row offered every arm

    def _offering(self, arm: int) -> tuple[Assignments, Bools | slice]:
        """The rows that offered the arm. Its absence from the others says nothing of the logger."""
        if self.available is None:
            return self, slice(None)
        rows = self.available[:, arm]
        known = None if self.propensities is None else self.propensities[rows]
        return Assignments(self.actions[rows], self.tried, self.draws[rows], known), rows

    def support(self, x: Floats) -> Support:
        """Over the columns of x, (n, d)."""
        found: list[tuple[int, Region]] = []
        scores = np.empty((x.shape[1], 0))
        for arm in np.flatnonzero(self.tried).tolist():
            own, rows = self._offering(arm)
            found += [(arm, region) for region in own.regions(x[rows], arm)]
            if x.shape[1] > 1 and self.tried.sum() <= _MOST_ARMS_SCORED:
                score = own._score(x[rows], arm)
                # Each fitted weight can keep a few more rows of the arm out of a region.
                for region in own.regions(x[rows] @ score, arm, searched=2 * x.shape[1]):
                    found.append((arm, [part._replace(column=sum(scores.shape)) for part in region]))
                    scores = np.hstack([scores, score])
        depth = max((len(region) for _, region in found), default=0)
        padded = [region + [Condition(0, -np.inf, np.inf)] * (depth - len(region)) for _, region in found]
        columns, lows, highs = np.reshape(padded, (len(found), depth, 3)).transpose(2, 0, 1).copy()
        closes = np.eye(len(self.tried), dtype=bool)[[arm for arm, _ in found]]
        return Support(self.tried, closes, columns.astype(np.int64), lows, highs, scores)

    def judged(self, by_features: Bools, x: Floats, chances: Floats | None) -> Bools:
        """(n, K): where each arm can be judged in the log's own rows, which show more than their features.

        `by_features` is what the features leave open, `x` has any further columns to search, such as dates, and
        `chances` is a model of the logger, (n, K).
        """
        judged = by_features.copy()
        for arm in np.flatnonzero(self.tried).tolist():
            offering, rows = self._offering(arm)
            for columns in [x] + ([] if chances is None else [chances[:, [arm]]]):
                for region in offering.regions(columns[rows], arm):
                    judged[inside(region, columns), arm] = False
        return judged

    def regions(self, x: Floats, arm: int, searched: float = 0.0) -> Iterator[Region]:
        """`searched` is the surprise, in nats, that finding x itself may have cost."""
        if not x.shape[1] or arm not in self.actions:
            return
        given = self.draws * (self.actions == arm)
        covered = np.zeros(len(x), bool)
        for leaf in _leaves(self._tree(x, arm)):
            rows = inside(leaf, x)
            if (slips := given[rows].sum()) > _MOST_SLIPS or covered[rows].all():
                continue
            region = leaf
            for condition in reversed(leaf):
                wider = [other for other in region if other != condition]
                if given[inside(wider, x)].sum() <= slips:
                    region = wider
            if not region:  # the arm is rare everywhere
                continue
            rows = inside(region, x)
            if self.propensities is None:
                surprise = self._surprise_at_the_edge(x, region, given)
            else:
                surprise = self._surprise_by_design(rows, arm, self.propensities)
            if surprise > max(_SURPRISE + searched + len(region) * np.log(10 * x.shape[1]), 50 * slips):
                covered |= rows
                yield region

    def _score(self, x: Floats, arm: int) -> Floats:
        """(d, 1): logistic regression in which the arm's rows weigh so much that its boundary hugs them."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        rows = _some_rows(len(x))
        given = self.actions[rows] == arm
        if given.all() or not given.any():
            return np.zeros((x.shape[1], 1))
        model = LogisticRegression(class_weight={True: _HUGGING / given.mean(), False: 1.0})
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return np.asarray(model.fit(x[rows], given, self.draws[rows]).coef_.T)

    def _tree(self, x: Floats, arm: int) -> Any:
        from sklearn.tree import DecisionTreeClassifier

        rows = _some_rows(len(x))
        tree = DecisionTreeClassifier(
            criterion="entropy",
            max_leaf_nodes=_MOST_LEAVES,
            min_impurity_decrease=_SPLIT_GAIN / np.log(2) / self.draws[rows].sum(),
            random_state=0,
        )
        return tree.fit(x[rows], self.actions[rows] == arm, self.draws[rows]).tree_

    def _surprise_by_design(self, rows: Bools, arm: int, propensities: Floats) -> float:
        """A row that got the arm with propensity p stands for 1/p rows, so the log tells how many would have
        got it even if these were the rows in which it is least likely. Propensities of 1 say so outright."""
        size, taken = self.draws[rows].sum(), self.actions == arm
        rising = np.argsort(propensities[taken])
        given = self.draws[taken][rising]
        stood_for = np.cumsum(given / propensities[taken][rising])
        expected = float(np.interp(size, np.r_[0, stood_for], np.r_[0, np.cumsum(given)]))
        certain = propensities >= CERTAIN
        if certain[rows].all():
            return max(expected, float(-size * np.log(np.average(certain, weights=self.draws))))
        return expected

    def _surprise_at_the_edge(self, x: Floats, region: Region, given: Floats) -> float:
        """A rule has a sharp edge: as many rows just beyond it often get the arm. A chance that fades has
        none. This is the log-likelihood ratio of two rates against one, averaged over the region's edges."""
        size, surprises = self.draws[inside(region, x)].sum(), []
        for condition in region:
            others = [other for other in region if other != condition]
            beyond = np.flatnonzero(inside(others, x) & ~condition.holds(x))
            distances = condition.distance(x)[beyond]
            rising = np.argsort(distances)
            last = min(int(np.searchsorted(np.cumsum(self.draws[beyond][rising]), size)), len(beyond) - 1)
            near = beyond[distances <= distances[rising[last]]]
            count, neighbours = given[near].sum(), self.draws[near].sum()
            surprises.append(_likelihood(count, neighbours) - _likelihood(count, neighbours + size))
        return float(np.mean(surprises))


def left_to_chance(judged: Bools, taken: Ints, propensities: Floats | None) -> Bools:
    """The same, but a row whose action was certain, or that has no arm left, can judge only its own column."""
    settled = judged.sum(axis=1) == 0
    if propensities is not None:
        settled |= propensities >= CERTAIN
    return np.where(settled[:, None], np.arange(judged.shape[1]) == taken[:, None], judged)


def _some_rows(n: int) -> Ints:
    return np.random.default_rng(0).permutation(n)[:_MOST_ROWS]


def _likelihood(count: float, size: float) -> float:
    """The log-likelihood of `count` successes in `size` trials, at their own rate."""
    return float(xlogy(count, count / size) + xlog1py(size - count, -count / size))


def _leaves(tree: Any, node: int = 0, path: tuple[Condition, ...] = ()) -> Iterator[Region]:
    if tree.children_left[node] < 0:
        yield list(path)
        return
    column, cut = int(tree.feature[node]), float(tree.threshold[node])
    yield from _leaves(tree, tree.children_left[node], (*path, Condition(column, -np.inf, cut)))
    yield from _leaves(tree, tree.children_right[node], (*path, Condition(column, cut, np.inf)))
