"""Computes empirical-likelihood intervals for a mean of scores, allowing for outcomes that the log happens to lack.

A normal interval has no width for an arm without clicks, and too little when a few rows carry most of the weight.
Here the likelihood may also put mass on the most extreme score that any row could have had. So the interval is the
normal one on an easy log, and grows on one side on a hard one. If the rewards have a heavy tail, that extreme score
lies beyond any that was seen.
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
"""A relative difference smaller than this is taken for rounding error."""


@dataclass(frozen=True)
class Scores:
    """One score for each row of a log. Their mean estimates a policy's value."""

    values: Floats  # (n,)
    slopes: Floats  # (n,): how far each value moves when its row's reward rises by one
    # How far the true mean may lie below and above the estimate, because of choices that the log does not support.
    slack: tuple[float, float] = (0.0, 0.0)
    # Variance for each row, on top of the values' own, because each fold trains the policy that the others score.
    fold_variance: float = 0.0

    def __sub__(self, other: Scores) -> Scores:
        slack = self.slack[0] + other.slack[1], self.slack[1] + other.slack[0]
        return Scores(
            self.values - other.values,
            self.slopes - other.slopes,
            slack,
            self.fold_variance + other.fold_variance,
        )


@dataclass(frozen=True)
class Mean:
    """A mean of scores, with what its interval needs to know of the independent units: the rows, or their groups."""

    value: float
    deviations: Floats  # (units,): each unit's deviation from the value. Their mean is zero
    counts: Floats  # (units,): how many identical units each stands for
    floor: float  # the least deviation that a unit could have had
    ceiling: float  # the greatest deviation that a unit could have had
    slack: tuple[float, float]  # as in `Scores`
    degrees_of_freedom: float

    @property
    def standard_error(self) -> float:
        return float(np.sqrt(self.counts @ self.deviations**2) / self.counts.sum())

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """Return the two-sided interval at confidence level 1 - alpha, with a critical value from Student's t."""
        critical = float(stdtrit(self.degrees_of_freedom, alpha / 2)) ** 2
        below = _upper_bound(-self.deviations, self.counts, -self.floor, critical)
        above = _upper_bound(self.deviations, self.counts, self.ceiling, critical)
        return self.value - below - self.slack[0], self.value + above + self.slack[1]

    def p_value(self) -> float:
        """Return the smallest alpha at which the interval leaves out zero."""
        least, most = self.value - self.slack[0], self.value + self.slack[1]
        if least > 0:
            statistic = _likelihood_ratio(-self.deviations, self.counts, -self.floor, least)
        elif most < 0:
            statistic = _likelihood_ratio(self.deviations, self.counts, self.ceiling, -most)
        else:
            return 1.0
        return float(2 * stdtr(self.degrees_of_freedom, -np.sqrt(statistic)))


class Sample:
    """A log's rewards and independent units, from which the means of scores get their intervals.

    The units are the `groups`, numbered from 0, or the rows if there are no groups. `counts`, which are positive, say
    how many identical rows each row stands for, all in that row's group. `limits` are the worst and the best reward,
    and default to the range of `rewards`.
    """

    def __init__(
        self,
        rewards: Floats,
        groups: Ints | None,
        limits: tuple[float, float] | None = None,
        counts: Floats | Ints | None = None,
    ):
        self.rewards = rewards
        self.groups = groups
        self.counts = np.ones(len(rewards)) if counts is None else np.asarray(counts, np.float64)
        self.rows = float(self.counts.sum())
        self.worst, self.best = limits or (float(rewards.min()), float(rewards.max()))
        self.span = self.best - self.worst
        least, greatest = reward_limits(rewards, self.counts)
        self._range_with_tails = min(least, self.worst), max(greatest, self.best)
        self._unit_sizes = self._unit_totals(np.ones(len(rewards)))
        self._unit_counts = self.counts if groups is None else np.ones(len(self._unit_sizes))
        # Groups of unequal size are worth fewer equal ones: Kish's effective sample size, (Σ size)² / Σ size².
        self._degrees_of_freedom = max(
            1.0, float(self.rows**2 / (self._unit_counts @ self._unit_sizes**2)) - 1
        )
        # Rewards within a group may move together, but no further than they do in the most extreme group of this log.
        self._largest_swing = float(np.abs(self._unit_totals(rewards - self.average(rewards))).max())

    def average(self, values: Floats) -> float:
        return float(self.counts @ values / self.rows)

    def variance(self, values: Floats) -> float:
        return self.average((values - self.average(values)) ** 2)

    def subset(self, rows: Ints, counts: Floats | Ints | None = None) -> Sample:
        """Return a sample of some rows. It keeps the whole range of rewards, since theirs could lie anywhere in it."""
        groups = None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        counts = self.counts[rows] if counts is None else counts
        return Sample(self.rewards[rows], groups, (self.worst, self.best), counts)

    def mean(self, scores: Scores) -> Mean:
        """Return the mean of the scores, with an interval that allows for both tails of the rewards."""
        return self._mean(scores, self._range_with_tails, self._range_with_tails)

    def difference(self, first: Scores, second: Scores) -> Mean:
        """Return the mean of the paired differences, `first` less `second`.

        Whether the two differ at all is tested on the range of rewards that was seen. Under the null hypothesis they
        share the same unseen tail, and granting it to the loser alone would hide even a tenfold gain. So an end of
        the interval that leaves out zero allows for no tail, and any other end does.
        """
        scores = first - second
        seen = (self.worst, self.best)
        # Where two policies act alike they differ only by rounding, which must not pass for a gain.
        alike = np.abs(scores.slopes) < _ROUNDING
        alike &= np.abs(scores.values) <= _ROUNDING * max(abs(self.worst), abs(self.best))
        scores = replace(scores, values=scores.values * ~alike, slopes=scores.slopes * ~alike)
        ranges = (
            (seen, self._range_with_tails)
            if self.average(scores.values) > 0
            else (self._range_with_tails, seen)
        )
        mean = self._mean(scores, *ranges)
        return mean if seen == self._range_with_tails or mean.p_value() < ALPHA else self.mean(scores)

    def _mean(self, scores: Scores, downward: tuple[float, float], upward: tuple[float, float]) -> Mean:
        """Return the mean of the scores, given the ranges of rewards to allow for at its lower and its upper end."""
        value = self.average(scores.values)
        deviations = self._unit_totals(scores.values - value)
        fall = -self._possible_rise(-scores.slopes, *downward)
        rise = self._possible_rise(scores.slopes, *upward)
        # Two folds' covariance is at most their variance, so it can at most double the variance of the mean.
        widening = np.sqrt(1 + min(1.0, scores.fold_variance / (self.variance(scores.values) or 1.0)))
        scale = float(widening * self._unit_counts.sum() / self.rows)
        floor = scale * float((deviations + fall).min())
        ceiling = scale * float((deviations + rise).max())
        return Mean(
            value,
            scale * deviations,
            self._unit_counts,
            floor,
            ceiling,
            scores.slack,
            self._degrees_of_freedom,
        )

    def _possible_rise(self, slopes: Floats, least: float, greatest: float) -> Floats:
        """Return how far each unit's total score could rise if its rewards could be anywhere from least to greatest."""
        rises = np.maximum(slopes * (greatest - self.rewards), slopes * (least - self.rewards))
        cap = max(greatest - least, self._largest_swing) * self._unit_maxima(np.abs(slopes))
        return np.minimum(self._unit_totals(rises), cap)

    def _unit_totals(self, values: Floats) -> Floats:
        if self.groups is None:
            return values
        return np.bincount(self.groups, self.counts * values).astype(np.float64)

    def _unit_maxima(self, values: Floats) -> Floats:
        if self.groups is None:
            return values
        largest = np.zeros(len(self._unit_sizes))
        np.maximum.at(largest, self.groups, values)
        return largest


def _upper_bound(z: Floats, counts: Floats, ceiling: float, critical: float) -> float:
    """Return the upper empirical-likelihood bound on the mean of z, whose sample mean is zero.

    That is the greatest mean of a distribution on (-∞, ceiling] whose -2 log likelihood ratio is within `critical`.
    By duality it is the minimum over 0 < λ ≤ 1/ceiling of (1 - exp(mean log(1 - λz) - critical/2n)) / λ.
    """
    if ceiling <= 0:
        return 0.0
    z = z / ceiling
    n = counts.sum()
    return ceiling * _minimum(lambda λ: -math.expm1((counts @ np.log1p(-λ * z) - critical / 2) / n) / λ)


def _likelihood_ratio(z: Floats, counts: Floats, ceiling: float, mean: float) -> float:
    """Return the -2 log likelihood ratio for the hypothesis that z has this mean, m > 0.

    It is 2 max Σ log(1 - λ(z - m)) over 0 < λ ≤ 1/(ceiling - m).
    """
    if mean >= ceiling:
        return np.inf
    z = (z - mean) / (ceiling - mean)
    return max(0.0, -2 * _minimum(lambda λ: -float(counts @ np.log1p(-λ * z))))


def _minimum(function: Callable[[float], float]) -> float:
    """Return the minimum of a unimodal function on (0, 1). The search is coarse: an error only widens an interval."""
    edge = function(1 - 1e-9)
    if edge <= function(1 - 1e-8):  # it is still falling at 1
        return float(edge)
    result = minimize_scalar(
        lambda log_odds: function(expit(log_odds)),
        bounds=(-12, 20),
        method="bounded",
        options={"xatol": 0.02},
    )
    return float(result.fun)


_LENGTH_FACTOR = 4
"""Intervals allow for the most extreme rewards of a log this many times as long."""
_MAX_TAIL_INDEX = 1.25
"""The cap on the estimated tail index. A greater one is taken for noise, since from 1 upwards a tail has no mean."""


def reward_limits(rewards: Floats, counts: Floats) -> tuple[float, float]:
    """Return the least and the greatest reward that intervals allow for. Row i stands for `counts[i]` rows."""
    values, places = np.unique(rewards, return_inverse=True)
    counts = np.bincount(places, counts).astype(np.float64)
    return -_upper_limit(-values[::-1], counts[::-1]), _upper_limit(values, counts)


def _upper_limit(values: Floats, counts: Floats) -> float:
    """Return the greatest reward to expect in a longer log, from the distinct rewards in ascending order.

    The m distances above the median are taken to have a Pareto tail with index γ. In a log c times as long, the
    greatest distance is then about c^γ times as great. Hill's estimate of γ is the mean of log(distance / the (k +
    1)-th greatest distance) over the k greatest, here with k = 2√m.
    """
    median = values[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
    above = values > median
    distances = (values[above] - median)[::-1]
    counts = counts[above][::-1]
    m = counts.sum()
    k = int(min(2 * np.sqrt(m), max(m - 1, 0)))
    distinct = int(np.searchsorted(np.cumsum(counts), k, side="right"))
    if distinct <= k / 4:  # a few values recur, as with clicks, ratings or a cap: there is no tail
        return float(values[-1])
    tail_index = counts[:distinct] @ np.log(distances[:distinct] / distances[distinct]) / k
    return float(median + distances[0] * _LENGTH_FACTOR ** min(tail_index, _MAX_TAIL_INDEX))
