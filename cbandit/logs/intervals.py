"""Empirical-likelihood intervals for a mean of scores, with room for outcomes that the log happens to lack.

A normal interval has no width for an arm without clicks, and too little when a few rows carry most of the
weight. Here the likelihood may also put mass on the most extreme score that any row could have had, so the
interval is the normal one on an easy log and grows, on one side, on a hard one. Where rewards have a tail,
that score lies beyond any that was seen.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, stdtr, stdtrit

from cbandit.core.arrays import Floats, Ints
from cbandit.regret.paired import ALPHA

_ROUNDING = 1e-13


@dataclass(frozen=True)
class Scores:
    """One number for each row, whose mean is an estimate."""

    values: Floats  # (n,)
    slopes: Floats  # (n,): how far each value moves when its row's reward rises by one
    # How far choices that the log cannot judge may lower the mean, and raise it.
    slack: tuple[float, float] = (0.0, 0.0)
    echo: float = 0.0  # variance for each row, beyond the values' own, from folds that train on each other

    def __sub__(self, other: Scores) -> Scores:
        slack = self.slack[0] + other.slack[1], self.slack[1] + other.slack[0]
        return Scores(self.values - other.values, self.slopes - other.slopes, slack, self.echo + other.echo)


@dataclass(frozen=True)
class Mean:
    """An estimate, and the independent units that it is the mean of."""

    value: float
    deviations: Floats  # (units,), with a mean of zero
    counts: Floats  # (units,): how many identical units each stands for
    floor: float  # the least deviation that a unit could have had
    ceiling: float  # and the greatest
    slack: tuple[float, float]
    freedom: float  # degrees of freedom

    @property
    def standard_error(self) -> float:
        return float(np.sqrt(self.counts @ self.deviations**2) / self.counts.sum())

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """Two-sided, at level 1 - alpha."""
        critical = float(stdtrit(self.freedom, alpha / 2)) ** 2
        below = _reach(-self.deviations, self.counts, -self.floor, critical)
        above = _reach(self.deviations, self.counts, self.ceiling, critical)
        return self.value - below - self.slack[0], self.value + above + self.slack[1]

    def p_value(self) -> float:
        """The smallest alpha at which the interval leaves out zero."""
        least, most = self.value - self.slack[0], self.value + self.slack[1]
        if least > 0:
            statistic = _statistic(-self.deviations, self.counts, -self.floor, least)
        elif most < 0:
            statistic = _statistic(self.deviations, self.counts, self.ceiling, -most)
        else:
            return 1.0
        return float(2 * stdtr(self.freedom, -np.sqrt(statistic)))


class Sample:
    """A log's rewards, and its groups, numbered from 0. Without groups each row is an independent unit.

    `counts` says how many identical rows each row stands for, all in that row's group. They are positive.
    """

    def __init__(
        self,
        rewards: Floats,
        groups: Ints | None,
        limits: tuple[float, float] | None = None,
        counts: Floats | Ints | None = None,
    ):
        self.rewards, self.groups = rewards, groups
        self.counts = np.ones(len(rewards)) if counts is None else np.asarray(counts, np.float64)
        self.rows = float(self.counts.sum())
        self.worst, self.best = limits or (float(rewards.min()), float(rewards.max()))
        self.span = self.best - self.worst
        least, greatest = reward_limits(rewards, self.counts)
        self._with_tails = min(least, self.worst), max(greatest, self.best)
        self._sizes = self._totals(np.ones(len(rewards)))
        self._copies = self.counts if groups is None else np.ones(len(self._sizes))
        # Groups of unequal size are worth fewer equal ones, by Kish's count.
        self._freedom = max(1.0, float(self.rows**2 / (self._copies @ self._sizes**2)) - 1)
        # Rewards within a group may move together, but only as far as they do in some group of this log.
        self._swing = float(np.abs(self._totals(rewards - self.average(rewards))).max())

    def average(self, values: Floats) -> float:
        return float(self.counts @ values / self.rows)

    def variance(self, values: Floats) -> float:
        return self.average((values - self.average(values)) ** 2)

    def subset(self, rows: Ints, counts: Floats | Ints | None = None) -> Sample:
        """Some of the rows, whose rewards may still lie anywhere in the whole log's range."""
        groups = None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        counts = self.counts[rows] if counts is None else counts
        return Sample(self.rewards[rows], groups, (self.worst, self.best), counts)

    def mean(self, scores: Scores) -> Mean:
        return self._mean(scores, self._with_tails, self._with_tails)

    def difference(self, first: Scores, second: Scores) -> Mean:
        """Row by row. Whether the two differ at all is judged on the range of rewards that was seen.

        If they do not, what the log lacks of a tail it lacks for both, and to grant it to the loser alone would
        hide even a tenfold gain. So an end that leaves out zero allows for no tail, and any other end does.
        """
        scores, seen = first - second, (self.worst, self.best)
        # Where two policies act alike they differ only by rounding, which must not pass for a gain.
        alike = np.abs(scores.slopes) < _ROUNDING
        alike &= np.abs(scores.values) <= _ROUNDING * max(abs(self.worst), abs(self.best))
        scores = replace(scores, values=scores.values * ~alike, slopes=scores.slopes * ~alike)
        ranges = (seen, self._with_tails) if self.average(scores.values) > 0 else (self._with_tails, seen)
        mean = self._mean(scores, *ranges)
        return mean if seen == self._with_tails or mean.p_value() < ALPHA else self.mean(scores)

    def _mean(self, scores: Scores, downward: tuple[float, float], upward: tuple[float, float]) -> Mean:
        """The two ranges are those of the rewards that may pull the mean down, and up."""
        value = self.average(scores.values)
        deviations = self._totals(scores.values - value)
        fall, rise = -self._room(-scores.slopes, *downward), self._room(scores.slopes, *upward)
        # Two folds' covariance is at most their variance, so the echo can at most double it.
        widening = np.sqrt(1 + min(1.0, scores.echo / (self.variance(scores.values) or 1.0)))
        scale = float(widening * self._copies.sum() / self.rows)
        floor, ceiling = scale * float((deviations + fall).min()), scale * float((deviations + rise).max())
        return Mean(value, scale * deviations, self._copies, floor, ceiling, scores.slack, self._freedom)

    def _room(self, slopes: Floats, least: float, greatest: float) -> Floats:
        """How far each unit's total could rise, if its rewards were any in this range."""
        rises = np.maximum(slopes * (greatest - self.rewards), slopes * (least - self.rewards))
        most = max(greatest - least, self._swing) * self._largest(np.abs(slopes))
        return np.minimum(self._totals(rises), most)

    def _totals(self, values: Floats) -> Floats:
        if self.groups is None:
            return values
        return np.bincount(self.groups, self.counts * values).astype(np.float64)

    def _largest(self, values: Floats) -> Floats:
        if self.groups is None:
            return values
        largest = np.zeros(len(self._sizes))
        np.maximum.at(largest, self.groups, values)
        return largest


def _reach(z: Floats, counts: Floats, ceiling: float, critical: float) -> float:
    """The greatest mean of a distribution on (-∞, ceiling] whose likelihood ratio on z is within `critical`.

    By duality it is the minimum over 0 < λ ≤ 1/ceiling of (1 - exp(mean log(1 - λz) - critical/2n)) / λ.
    """
    if ceiling <= 0:
        return 0.0
    z = z / ceiling
    n = counts.sum()
    return ceiling * _least(lambda λ: -math.expm1((counts @ np.log1p(-λ * z) - critical / 2) / n) / λ)


def _statistic(z: Floats, counts: Floats, ceiling: float, mean: float) -> float:
    """-2 log likelihood ratio of a mean m > 0: 2 max Σ log(1 - λ(z - m)) over λ ≤ 1/(ceiling - m)."""
    if mean >= ceiling:
        return np.inf
    z = (z - mean) / (ceiling - mean)
    return max(0.0, -2 * _least(lambda λ: -float(counts @ np.log1p(-λ * z))))


def _least(function: Callable[[float], float]) -> float:
    """The minimum over (0, 1) of a function with one dip. Missing it a little only widens an interval."""
    if (edge := function(1 - 1e-9)) <= function(1 - 1e-8):
        return float(edge)
    found = minimize_scalar(
        lambda odds: function(expit(odds)), bounds=(-12, 20), method="bounded", options={"xatol": 0.02}
    )
    return float(found.fun)


_LONGER = 4
"""Intervals allow for the most extreme rewards of a log this many times as long."""
_HEAVIEST = 1.25
"""A greater tail index is taken for noise: from 1, a tail has no mean."""


def reward_limits(rewards: Floats, counts: Floats) -> tuple[float, float]:
    """The least and the greatest reward to allow for. Each row stands for its count of identical ones."""
    values, places = np.unique(rewards, return_inverse=True)
    counts = np.bincount(places, counts).astype(np.float64)
    return -_greatest(-values[::-1], counts[::-1]), _greatest(values, counts)


def _greatest(values: Floats, counts: Floats) -> float:
    """From distinct values in ascending order, whose m distances above the median may have a Pareto tail.

    In a log c times as long the greatest distance is about c^γ times as great. Hill's estimate of the tail
    index γ is the mean of log(distance / the (k + 1)-th greatest) over the k greatest, here with k = 2√m.
    """
    median = values[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
    above = values > median
    distances, counts = (values[above] - median)[::-1], counts[above][::-1]
    m = counts.sum()
    k = int(min(2 * np.sqrt(m), max(m - 1, 0)))
    distinct = int(np.searchsorted(np.cumsum(counts), k, side="right"))
    if distinct <= k / 4:  # a few values recur, as with clicks, ratings or a cap: there is no tail
        return float(values[-1])
    index = counts[:distinct] @ np.log(distances[:distinct] / distances[distinct]) / k
    return float(median + distances[0] * _LONGER ** min(index, _HEAVIEST))
