"""A shallow tree with one arm in each leaf, which maximises the sum of doubly robust scores.

The objective is that of Athey and Wager (2021), less a price for each split that grows with the scores' noise.
Each split is the first of the best two levels, found by trying them all.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled, inlined, inner
from cbandit.core.state import Shape, Within, require
from cbandit.models.uplift.residuals import Residuals, residuals
from cbandit.models.uplift.rows import Rows

Bins = NDArray[np.uint8]

LEAF = -1
_BINS, _MOST_COLUMNS = 32, 20
_SMALLEST_SHARE, _SMALLEST_LEAF = 0.01, 20
_PRICE = 1.0  # of a split between two arms, in standard errors of their difference in the node
_COUNT, _VARIANCE, _SCORES = range(3)  # the columns of a row's sums. Every arm has a score


class Condition(NamedTuple):
    feature: int
    threshold: float
    next_value: float  # the log has none between the threshold and this
    above: bool


class PolicyTree(NamedTuple):
    """Node i's children are 2i + 1, for values up to its threshold, and 2i + 2."""

    features: Annotated[Ints, Shape("nodes"), Within(LEAF, "d")]  # LEAF where it does not split
    gaps: Annotated[Floats, Shape("nodes", 2)]  # the threshold, and the log's next value
    rewards: Annotated[Floats, Shape("nodes", "K")]  # each arm's expected reward
    logged: Annotated[Floats, Shape("nodes")]  # the mean reward in the log
    sizes: Annotated[Ints, Shape("nodes")]  # the log's rows in a leaf

    def predict(self, contexts: Floats) -> Floats:
        return self.rewards[self.leaf_of(contexts)]

    def leaf_of(self, contexts: Floats) -> Ints:
        nodes = np.zeros(len(contexts), np.int64)
        while len(rows := np.flatnonzero(self.features[nodes] != LEAF)):
            at = nodes[rows]
            nodes[rows] = 2 * at + 1 + (contexts[rows, self.features[at]] > self.gaps[at, 0])
        return nodes

    def leaves(
        self, node: int = 0, path: tuple[Condition, ...] = ()
    ) -> Iterator[tuple[int, tuple[Condition, ...]]]:
        """Each leaf, and the conditions that lead to it."""
        if self.features[node] == LEAF:
            yield node, path
            return
        threshold, next_value = self.gaps[node].tolist()
        for above in (False, True):
            condition = Condition(int(self.features[node]), threshold, next_value, above)
            yield from self.leaves(2 * node + 1 + above, (*path, condition))

    def without_rows(self, rows: Rows) -> PolicyTree:
        return self

    def check(self) -> None:
        n = len(self.features)
        require(n % 2 and (self.features[n // 2 :] == LEAF).all())


def learn_tree(depth: int, rows: Rows, rng: np.random.Generator) -> PolicyTree:
    left = residuals(rows, rng)
    contexts, counts, scores = left.rows.contexts, left.counts, _scores(left)
    weighted = (scores - scores.mean(axis=1, keepdims=True)) * counts[:, None]
    # The variance of a difference between two arms, raised for the luck of being the best of many.
    variances = 2 * np.log2(rows.n_arms) ** 0.5 * weighted.var(axis=1, ddof=1)
    sums = np.column_stack([counts, _PRICE**2 * variances, weighted])
    cuts = [np.unique(np.quantile(x, np.arange(1, _BINS) / _BINS, method="lower")) for x in contexts.T]
    bins = np.array([own.searchsorted(x) for own, x in zip(cuts, contexts.T, strict=True)], np.uint8)
    smallest, n = max(_SMALLEST_SHARE * rows.size, _SMALLEST_LEAF), 2 ** (depth + 1) - 1
    tree = PolicyTree(
        np.full(n, LEAF), np.zeros((n, 2)), np.zeros((n, rows.n_arms)), np.zeros(n), np.zeros(n, np.int64)
    )

    def grow(node: int, own: Ints, levels: int) -> None:
        tree.rewards[node] = left.origin + left.unit * np.average(scores[own], axis=0, weights=counts[own])
        tree.logged[node] = np.average(left.rows.rewards[own], weights=counts[own])
        if not levels or not len(bins):
            return
        feature, cut = best_split(bins[:, own], sums[own], smallest, levels > 1)
        if feature != LEAF:
            values, above = contexts[own, feature], bins[feature, own] > cut
            tree.features[node], tree.gaps[node] = feature, (values[~above].max(), values[above].min())
            grow(2 * node + 1, own[~above], levels - 1)
            grow(2 * node + 2, own[above], levels - 1)

    grow(0, np.arange(len(scores)), depth)
    return tree._replace(sizes=np.bincount(tree.leaf_of(rows.contexts), minlength=n))


def _scores(left: Residuals) -> Floats:
    """(n, K): each arm's expected reward, plus the logged arm's residual over its propensity."""
    task, taken = left.task, (np.arange(len(left.task)), left.task.arms)
    scores = left.main.held_out + left.levels - (task.q @ left.levels)[:, None]
    stated = left.rows.propensities
    chances = np.where(task.information > 0, np.where(np.isnan(stated), task.q[taken], stated), np.inf)
    scores[taken] += task.y / np.maximum(chances, 1 / (task.n_arms * np.sqrt(len(task))))
    # A leaf's arm gives way, where it is closed, to another: here the best open one by level.
    stand_in = np.where(left.rows.offered, left.levels, -np.inf).argmax(axis=1)
    return np.where(left.rows.offered, scores, scores[taken[0], stand_in][:, None])


def best_split(bins: Bins, sums: Floats, smallest: float, look_ahead: bool) -> tuple[int, int]:
    """The column of (d, n) bins and the last bin below the split, or LEAF if no split earns its price."""
    columns = np.arange(len(bins))
    if len(bins) > _MOST_COLUMNS:
        columns = np.sort(np.argsort([-_association(column, sums) for column in bins])[:_MOST_COLUMNS])
    place, cut = _search(np.ascontiguousarray(bins[columns]), sums, smallest, look_ahead)
    return (LEAF if place == LEAF else int(columns[place])), cut


def _association(column: Bins, sums: Floats) -> float:
    """The largest standardised difference in the arms' scores between the sides of any cut."""
    below = _histogram(column, sums).cumsum(axis=0)
    share = below[:, _COUNT] / below[-1, _COUNT]
    excess = below[:, _SCORES:] - np.outer(share, below[-1, _SCORES:])
    return float((np.square(excess).sum(axis=1) / (share * (1 - share) + _SMALLEST_SHARE)).max())


@compiled
def _histogram(column: Bins, sums: Floats) -> Floats:
    out = np.zeros((_BINS, sums.shape[1]))
    for i in range(len(column)):
        for part in range(sums.shape[1]):
            out[column[i], part] += sums[i, part]
    return out


@inlined
def _best_of(whole: Floats, part: Floats, sign: float) -> float:
    """The best arm's sum in the rows of `whole` plus or minus those of `part`."""
    best = -np.inf
    for arm in range(_SCORES, len(whole)):
        best = max(best, whole[arm] + sign * part[arm])
    return best


@inner
def _one_level(cells: Floats, smallest: float, split: bool) -> float:
    """The value of rows with these sums in each bin: as a leaf or, if `split`, as the best pair of leaves."""
    total, below = np.zeros(cells.shape[1]), np.zeros(cells.shape[1])
    for cell in range(len(cells)):
        for part in range(len(total)):
            total[part] += cells[cell, part]
    best, price = _best_of(total, total, 0.0), np.sqrt(max(total[_VARIANCE], 0.0))
    for cell in range(len(cells) - 1 if split else 0):
        for part in range(len(total)):
            below[part] += cells[cell, part]
        if smallest <= below[_COUNT] <= total[_COUNT] - smallest:
            best = max(best, _best_of(below, below, 0.0) + _best_of(total, below, -1.0) - price)
    return best


@compiled
def _search(bins: Bins, sums: Floats, smallest: float, look_ahead: bool) -> tuple[int, int]:
    (d, n), width = bins.shape, sums.shape[1]
    whole = _histogram(bins[0], sums)
    best, feature, cut = _one_level(whole, smallest, False), LEAF, 0
    size, price = whole[:, _COUNT].sum(), np.sqrt(whole[:, _VARIANCE].sum())
    best += 1e-9 * (abs(best) + price)  # so that rounding makes no split
    cells, rest = np.empty((_BINS, _BINS, width)), np.empty((_BINS, width))
    for first in range(d):
        n_cuts = int(bins[first].max())
        sides, sizes = np.full((n_cuts, 2), -np.inf), np.zeros(n_cuts)
        for second in range(d if look_ahead else 1):
            cells[:] = 0
            for i in range(n):
                for part in range(width):
                    cells[bins[first, i], bins[second, i], part] += sums[i, part]
            for cell in range(1, n_cuts + 1):
                for other in range(_BINS):
                    for part in range(width):
                        cells[cell, other, part] += cells[cell - 1, other, part]
            for cell in range(n_cuts):
                for other in range(_BINS):
                    for part in range(width):
                        rest[other, part] = cells[n_cuts, other, part] - cells[cell, other, part]
                sizes[cell] = cells[cell, :, _COUNT].sum()
                sides[cell, 0] = max(sides[cell, 0], _one_level(cells[cell], smallest, look_ahead))
                sides[cell, 1] = max(sides[cell, 1], _one_level(rest, smallest, look_ahead))
        for cell in range(n_cuts):
            value = sides[cell, 0] + sides[cell, 1] - price
            if smallest <= sizes[cell] <= size - smallest and value > best:
                best, feature, cut = value, first, cell
    return feature, cut
