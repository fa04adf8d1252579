"""Computes empirical-likelihood intervals for a mean of scores, allowing for outcomes that the log happens to lack.

A normal interval has no width for an arm without clicks, and too little when a few rows carry most of the weight.
Here the likelihood may also put mass on the most extreme score that any row could have had. So the interval is the
normal one on an easy log, and grows on one side on a hard one. If the rewards have a heavy tail, that extreme score
lies beyond any that was seen. In a comparison, a row's reward may stray from its prediction only as far as rewards do
elsewhere in the log, so a covariate that explains the rewards narrows the interval as it would a regression's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, ndtri, stdtr, stdtrit

from cbandit.core.arrays import Floats, Ints
from cbandit.logs.sequential import anytime_p_value, critical_z, single_look_level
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
    sequential: bool = False  # the interval and the p-value hold however often a growing log is evaluated

    @property
    def standard_error(self) -> float:
        """The standard error. If `sequential`, it is inflated as much as the 95% interval is."""
        error = float(np.sqrt(self.counts @ self.deviations**2) / self.counts.sum())
        if self.sequential:
            return error * critical_z(ALPHA, self.counts.sum()) / float(-ndtri(ALPHA / 2))
        return error

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """Return the two-sided interval at confidence level 1 - alpha, with a critical value from Student's t."""
        if self.sequential:
            alpha = single_look_level(alpha, self.counts.sum())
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
        p_value = float(2 * stdtr(self.degrees_of_freedom, -np.sqrt(statistic)))
        return anytime_p_value(p_value, self.counts.sum()) if self.sequential else p_value


class _Range(NamedTuple):
    """The rewards that an interval allows each row to have had."""

    least: Floats | float
    greatest: Floats | float
    residuals: Floats  # (n,): each reward less its prediction
    swing: float  # how far from zero the total of one group's residuals may lie


class Sample:
    """A log's rewards and independent units, from which the means of scores get their intervals.

    The units are the `groups`, numbered from 0, or the rows if there are no groups. `counts`, which are positive, say
    how many identical rows each row stands for, all in that row's group. `limits` are the worst and the best reward,
    and default to the range of `rewards`. `residuals` are the rewards less their held-out predictions, and
    `residual_limits` default to their range. With `sequential`, every interval is a confidence sequence.
    """

    def __init__(
        self,
        rewards: Floats,
        groups: Ints | None,
        limits: tuple[float, float] | None = None,
        counts: Floats | Ints | None = None,
        sequential: bool = False,
        residuals: Floats | None = None,
        residual_limits: tuple[float, float] | None = None,
    ):
        self.rewards = rewards
        self.groups = groups
        self.counts = np.ones(len(rewards)) if counts is None else np.asarray(counts, np.float64)
        self.rows = float(self.counts.sum())
        self.sequential = sequential
        self.worst, self.best = limits or (float(rewards.min()), float(rewards.max()))
        self.span = self.best - self.worst
        self._residuals = residuals
        self._residual_limits = residual_limits
        if residuals is not None and residual_limits is None:
            self._residual_limits = float(residuals.min()), float(residuals.max())
        self._unit_sizes = self._unit_totals(np.ones(len(rewards)))
        self._unit_counts = self.counts if groups is None else np.ones(len(self._unit_sizes))
        # Groups of unequal size are worth fewer equal ones: Kish's effective sample size, (Σ size)² / Σ size².
        self._degrees_of_freedom = max(
            1.0, float(self.rows**2 / (self._unit_counts @ self._unit_sizes**2)) - 1
        )

    def average(self, values: Floats) -> float:
        return float(self.counts @ values / self.rows)

    def variance(self, values: Floats) -> float:
        return self.average((values - self.average(values)) ** 2)

    def with_residuals(self, residuals: Floats) -> Sample:
        """Return this sample with the residuals of a reward model, which narrow the intervals of differences."""
        limits = self.worst, self.best
        return Sample(self.rewards, self.groups, limits, self.counts, self.sequential, residuals)

    def subset(self, rows: Ints, counts: Floats | Ints | None = None) -> Sample:
        """Return a sample of some rows. It keeps the whole range of rewards, since theirs could lie anywhere in it."""
        return Sample(
            self.rewards[rows],
            None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1],
            (self.worst, self.best),
            self.counts[rows] if counts is None else counts,
            self.sequential,
            None if self._residuals is None else self._residuals[rows],
            self._residual_limits,
        )

    def mean(self, scores: Scores) -> Mean:
        """Return the mean of the scores, with an interval that allows for both tails of the rewards."""
        return self._mean(scores, self._any_reward, self._any_reward)

    def mean_of_residuals(self, scores: Scores) -> Mean:
        """Return the mean of scores that vary only with the residuals, in a few rows of a much longer log.

        The range of that log's residuals already reaches further than these rows' tails are likely to.
        """
        return self._mean(scores, self._residuals_seen, self._residuals_seen)

    def difference(self, first: Scores, second: Scores) -> Mean:
        """Return the mean of the paired differences, `first` less `second`.

        Whether the two differ at all is tested on the range of residuals that was seen. Under the null hypothesis they
        share the same unseen tail, and granting it to the loser alone would hide even a tenfold gain. So an end of
        the interval that leaves out zero allows for no tail, and any other end does.
        """
        scores = first - second
        # Where two policies act alike they differ only by rounding, which must not pass for a gain.
        alike = np.abs(scores.slopes) < _ROUNDING
        alike &= np.abs(scores.values) <= _ROUNDING * max(abs(self.worst), abs(self.best))
        scores = replace(scores, values=scores.values * ~alike, slopes=scores.slopes * ~alike)
        ranges = [self._residuals_seen, self._residuals_with_tails]
        mean = self._mean(scores, *(ranges if self.average(scores.values) > 0 else reversed(ranges)))
        has_tails = self._limits_with_tails != (self.worst, self.best)
        if not has_tails or mean.p_value() < ALPHA:
            return mean
        return self._mean(scores, self._residuals_with_tails, self._residuals_with_tails)

    @cached_property
    def _limits_with_tails(self) -> tuple[float, float]:
        least, greatest = reward_limits(self.rewards, self.counts)
        return min(least, self.worst), max(greatest, self.best)

    @cached_property
    def _any_reward(self) -> _Range:
        """The range for a policy's value, in which any reward is allowed, as a context might have been extreme."""
        deviations = self.rewards - self.average(self.rewards)
        # A group may lie twice as far out as the most extreme one that was seen, since there may be few.
        return _Range(*self._limits_with_tails, deviations, 2 * self._largest_total(deviations))

    @cached_property
    def _residuals_seen(self) -> _Range:
        return self._near_predictions((self.worst, self.best), self._residual_limits)

    @cached_property
    def _residuals_with_tails(self) -> _Range:
        if self._residuals is None or self._residual_limits is None:
            return self._near_predictions(self._limits_with_tails, None)
        least, greatest = reward_limits(self._residuals, self.counts)
        lowest, highest = self._residual_limits
        return self._near_predictions(self._limits_with_tails, (min(least, lowest), max(greatest, highest)))

    def _near_predictions(
        self, limits: tuple[float, float], residual_limits: tuple[float, float] | None
    ) -> _Range:
        """Return the range in which each reward keeps within `limits`, and its residual within `residual_limits`."""
        if self._residuals is None or residual_limits is None:
            return self._any_reward._replace(least=limits[0], greatest=limits[1])
        predictions = self.rewards - self._residuals
        return _Range(
            np.maximum(limits[0], predictions + residual_limits[0]),
            np.minimum(limits[1], predictions + residual_limits[1]),
            self._residuals,
            self._largest_total(self._residuals),
        )

    def _mean(self, scores: Scores, downward: _Range, upward: _Range) -> Mean:
        """Return the mean of the scores, given the ranges of rewards to allow for at its lower and its upper end."""
        value = self.average(scores.values)
        deviations = self._unit_totals(scores.values - value)
        fall = -self._possible_rise(-scores.slopes, downward)
        rise = self._possible_rise(scores.slopes, upward)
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
            self.sequential,
        )

    def _possible_rise(self, slopes: Floats, allowed: _Range) -> Floats:
        """Return how far each unit's total score could rise, if its rewards could be anywhere in the allowed range.

        In a group, one row may go to its extreme, or all may move together until their total residual is at its limit.
        """
        rises = np.maximum(
            slopes * (allowed.greatest - self.rewards), slopes * (allowed.least - self.rewards)
        )
        if self.groups is None:
            return np.asarray(rises)
        together = allowed.swing * self._unit_maxima(np.abs(slopes))
        together -= self._unit_totals(slopes * allowed.residuals)
        return np.maximum(self._unit_maxima(rises), np.minimum(self._unit_totals(rises), together))

    def _largest_total(self, values: Floats) -> float:
        return float(np.abs(self._unit_totals(values)).max())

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
