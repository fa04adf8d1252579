"""Finds the regions of the context space in which the logging policy never gives an arm.

For each arm, a decision tree separates the rows that got it from the rest. A leaf that lacks the arm is widened by
dropping conditions, for as long as it still lacks it. The arm is unsupported in that region only if its absence is
far beyond chance. That is measured as a *surprise*, -log probability in nats, in one way if the propensities are
known and in another if they are not.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlog1py, xlogy

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.logs.support import Support

CERTAIN = 1 - 1e-9
"""A propensity of at least this leaves no probability for the other arms."""
_SURPRISE = 14.0
"""The surprise that a region needs, on top of the cost of searching about ten cuts of each column per condition."""
_SPLIT_GAIN = 6.0
"""The log-likelihood that a split of the tree must add."""
_MOST_LEAVES = 32
_MOST_ROWS = 60_000
"""Trees and logistic regressions are fitted to a random sample of at most this many rows."""
_MOST_ARMS_SCORED = 12
"""With more arms than this, no rule on a weighted sum of the features is looked for."""
_ARM_WEIGHT = 30.0
"""The total weight of an arm's rows in the logistic regression, as a multiple of the number of all rows."""
_MOST_EXCEPTIONS = 5
"""How many rows of a region may have got the arm against the rule, if they are also under 2% of those expected."""


class Condition(NamedTuple):
    """The condition low < x[column] ≤ high."""

    column: int
    low: float
    high: float

    def holds(self, x: Floats) -> Bools:
        return (x[:, self.column] > self.low) & (x[:, self.column] <= self.high)

    def distance(self, x: Floats) -> Floats:
        """Return how far each row is from meeting the condition. It is negative for rows inside the bounds."""
        return np.maximum(self.low - x[:, self.column], x[:, self.column] - self.high)


Region = list[Condition]
"""The rows that meet all of these conditions."""


def inside(region: Region, x: Floats) -> Bools:
    """Mark the rows of x that lie in the region."""
    rows = np.ones(len(x), bool)
    for condition in region:
        rows &= condition.holds(x)
    return rows


@dataclass(frozen=True)
class Assignments:
    """The actions in a log, as evidence of where the logging policy gives each arm."""

    actions: Ints  # (n,)
    tried: Bools  # (K,): false for an arm with only a few stray rows
    draws: Floats  # (n,): how many independent draws of the action each row is worth
    propensities: Floats | None  # (n,), if known
    available: Bools | None = None  # (n, K), unless every row offered every arm

    def _offering(self, arm: int) -> tuple[Assignments, Bools | slice]:
        """Return the rows that offered the arm, and their index. Its absence from the others is no evidence."""
        if self.available is None:
            return self, slice(None)
        rows = self.available[:, arm]
        propensities = None if self.propensities is None else self.propensities[rows]
        return Assignments(self.actions[rows], self.tried, self.draws[rows], propensities), rows

    def support(self, x: Floats, coded: Sequence[int] = ()) -> Support:
        """Find each arm's unsupported regions, in the features x, (n, d), and in a linear score of them.

        The features `coded` hold the codes of categories, each of whose levels may be a region.
        """
        arm_regions: list[tuple[int, Region]] = []
        scores = np.empty((x.shape[1], 0))
        for arm in np.flatnonzero(self.tried).tolist():
            offering, rows = self._offering(arm)
            arm_regions += [(arm, region) for region in offering.regions(x[rows], arm, coded=coded)]
            if x.shape[1] > 1 and self.tried.sum() <= _MOST_ARMS_SCORED:
                score = offering._linear_score(x[rows] * ~np.isin(np.arange(x.shape[1]), coded), arm)
                # Each fitted weight can keep a few more of the arm's rows out of a region, so it costs 2 nats.
                for region in offering.regions(x[rows] @ score, arm, search_cost=2 * x.shape[1]):
                    # The score's column comes after the d features and the scores kept so far.
                    on_score = [condition._replace(column=sum(scores.shape)) for condition in region]
                    arm_regions.append((arm, on_score))
                    scores = np.hstack([scores, score])
        depth = max((len(region) for _, region in arm_regions), default=0)
        padded = [
            region + [Condition(0, -np.inf, np.inf)] * (depth - len(region)) for _, region in arm_regions
        ]
        columns, lows, highs = np.reshape(padded, (len(arm_regions), depth, 3)).transpose(2, 0, 1).copy()
        closes = np.eye(len(self.tried), dtype=bool)[[arm for arm, _ in arm_regions]]
        return Support(self.tried, closes, columns.astype(np.int64), lows, highs, scores)

    def supported_in_log(self, by_features: Bools, x: Floats, probabilities: Floats | None) -> Bools:
        """Return the supported arms in each of the log's rows, (n, K), using more than their features.

        `by_features` is the support according to the features alone. It is narrowed by searching the further columns
        `x`, such as dates, and the probabilities that a model of the logging policy gives, (n, K).
        """
        supported = by_features.copy()
        for arm in np.flatnonzero(self.tried).tolist():
            offering, rows = self._offering(arm)
            for columns in [x] + ([] if probabilities is None else [probabilities[:, [arm]]]):
                for region in offering.regions(columns[rows], arm):
                    supported[inside(region, columns), arm] = False
        return supported

    def regions(
        self, x: Floats, arm: int, search_cost: float = 0.0, coded: Sequence[int] = ()
    ) -> Iterator[Region]:
        """Yield the regions of x in which the arm is absent beyond chance.

        `search_cost` is the extra surprise to demand, in nats, if x itself was fitted to the actions.
        """
        if not x.shape[1] or arm not in self.actions:
            return
        given = self.draws * (self.actions == arm)
        covered = np.zeros(len(x), bool)
        for leaf in chain(self._levels_without(x, given, coded), _leaves(self._tree(x, arm))):
            rows = inside(leaf, x)
            exceptions = given[rows].sum()
            if exceptions > _MOST_EXCEPTIONS or covered[rows].all():
                continue
            region = leaf
            for condition in reversed(leaf):
                wider = [other for other in region if other != condition]
                if given[inside(wider, x)].sum() <= exceptions:
                    region = wider
            if not region:  # the arm is rare everywhere
                continue
            rows = inside(region, x)
            if self.propensities is None:
                surprise = self._surprise_at_the_edge(x, region, given)
            else:
                surprise = self._surprise_from_propensities(rows, arm, self.propensities)
            needed = _SURPRISE + search_cost + len(region) * np.log(10 * x.shape[1])
            if surprise > max(needed, 50 * exceptions):
                covered |= rows
                yield region

    def _levels_without(self, x: Floats, given: Floats, coded: Sequence[int]) -> Iterator[Region]:
        """Yield each level of a coded feature whose rows seldom got the arm, though many should have by its share."""
        for column in coded:
            codes = x[:, column].astype(np.int64)
            expected = np.bincount(codes, self.draws) * given.sum() / self.draws.sum()
            observed = np.bincount(codes, given)
            for code in np.flatnonzero((expected > _SURPRISE / 2) & (observed <= expected / 50)).tolist():
                yield [Condition(column, code - 0.5, code + 0.5)]

    def _linear_score(self, x: Floats, arm: int) -> Floats:
        """Return the coefficients, (d, 1), of a logistic regression of getting the arm on x.

        The arm's rows are weighted so heavily that the boundary runs along their edge, with nearly all on one side.
        """
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        rows = _sampled_rows(len(x))
        given = self.actions[rows] == arm
        if given.all() or not given.any():
            return np.zeros((x.shape[1], 1))
        model = LogisticRegression(class_weight={True: _ARM_WEIGHT / given.mean(), False: 1.0})
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return np.asarray(model.fit(x[rows], given, self.draws[rows]).coef_.T)

    def _tree(self, x: Floats, arm: int) -> Any:
        """Fit a decision tree that predicts which rows got the arm, and return scikit-learn's structure of it."""
        from sklearn.tree import DecisionTreeClassifier

        rows = _sampled_rows(len(x))
        tree = DecisionTreeClassifier(
            criterion="entropy",
            max_leaf_nodes=_MOST_LEAVES,
            min_impurity_decrease=_SPLIT_GAIN / np.log(2) / self.draws[rows].sum(),
            random_state=0,
        )
        return tree.fit(x[rows], self.actions[rows] == arm, self.draws[rows]).tree_

    def _surprise_from_propensities(self, rows: Bools, arm: int, propensities: Floats) -> float:
        """Return the surprise of the arm's absence from `rows`: a low estimate of how many should have got it.

        A row that got the arm with propensity p stands for 1/p rows. Adding these up from the lowest p tells how many
        of `rows` would have got the arm even if they were the rows in which it is least likely. If all of `rows` have
        propensity 1, the surprise is at least that of such rows falling together by chance.
        """
        size = self.draws[rows].sum()
        taken = self.actions == arm
        order = np.argsort(propensities[taken])
        given = self.draws[taken][order]
        stood_for = np.cumsum(given / propensities[taken][order])
        expected = float(np.interp(size, np.r_[0, stood_for], np.r_[0, np.cumsum(given)]))
        certain = propensities >= CERTAIN
        if certain[rows].all():
            return max(expected, float(-size * np.log(np.average(certain, weights=self.draws))))
        return expected

    def _surprise_at_the_edge(self, x: Floats, region: Region, given: Floats) -> float:
        """Return the surprise of the arm's absence from a region, judging by how sharp the region's edges are.

        Under a rule, the rows just outside the region often get the arm. Under a probability that merely fades, they
        do not. For each edge, the region is compared with as many of the nearest rows beyond that edge, by the
        log-likelihood ratio of two rates against one. The result is the mean over the edges.
        """
        size = self.draws[inside(region, x)].sum()
        surprises = []
        for condition in region:
            others = [other for other in region if other != condition]
            beyond = np.flatnonzero(inside(others, x) & ~condition.holds(x))
            distances = condition.distance(x)[beyond]
            order = np.argsort(distances)
            last = min(int(np.searchsorted(np.cumsum(self.draws[beyond][order]), size)), len(beyond) - 1)
            near = beyond[distances <= distances[order[last]]]
            count = given[near].sum()
            neighbours = self.draws[near].sum()
            surprises.append(_log_likelihood(count, neighbours) - _log_likelihood(count, neighbours + size))
        return float(np.mean(surprises))


def restrict_to_random_rows(supported: Bools, taken: Ints, propensities: Floats | None) -> Bools:
    """Narrow `supported`, (n, columns), in the rows whose action was not random.

    A row with propensity 1, or with no supported arm, supports only its logged action, whose column is `taken`.
    """
    deterministic = supported.sum(axis=1) == 0
    if propensities is not None:
        deterministic |= propensities >= CERTAIN
    return np.where(deterministic[:, None], np.arange(supported.shape[1]) == taken[:, None], supported)


def _sampled_rows(n: int) -> Ints:
    return np.random.default_rng(0).permutation(n)[:_MOST_ROWS]


def _log_likelihood(count: float, size: float) -> float:
    """Return the log-likelihood of `count` successes in `size` trials, at the rate count / size."""
    return float(xlogy(count, count / size) + xlog1py(size - count, -count / size))


def _leaves(tree: Any, node: int = 0, path: tuple[Condition, ...] = ()) -> Iterator[Region]:
    """Yield each leaf of a scikit-learn tree as the conditions on the path to it."""
    if tree.children_left[node] < 0:
        yield list(path)
        return
    column = int(tree.feature[node])
    cut = float(tree.threshold[node])
    yield from _leaves(tree, tree.children_left[node], (*path, Condition(column, -np.inf, cut)))
    yield from _leaves(tree, tree.children_right[node], (*path, Condition(column, cut, np.inf)))
