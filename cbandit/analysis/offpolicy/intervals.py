"""Empirical-likelihood intervals for a mean of scores, with room for outcomes that the log happens to lack.

A normal interval has no width for an arm without clicks, and too little when a few rows carry most of the
weight. Here the likelihood may also put mass on the most extreme score that any row could have had, so the
interval is the normal one on an easy log and grows, on one side, on a hard one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, stdtr, stdtrit

from cbandit.analysis.paired import ALPHA
from cbandit.arrays import Floats, Ints


@dataclass(frozen=True)
class Scores:
    """One number for each row, whose mean is an estimate."""

    values: Floats  # (n,)
    slopes: Floats  # (n,): how far each value moves when its row's reward rises by one
    slack: float = 0.0  # the most that rounds of a kind that the log never shows can move the mean
    echo: float = 0.0  # variance for each row, beyond the values' own, from folds that train on each other

    def __sub__(self, other: "Scores") -> "Scores":
        values, slopes = self.values - other.values, self.slopes - other.slopes
        return Scores(values, slopes, self.slack + other.slack, self.echo + other.echo)


@dataclass(frozen=True)
class Mean:
    """An estimate, and the independent units that it is the mean of."""

    value: float
    deviations: Floats  # (units,), summing to zero
    floor: float  # the least deviation that a unit could have had
    ceiling: float  # and the greatest
    slack: float
    freedom: float  # degrees of freedom

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """Two-sided, at level 1 - alpha."""
        critical = float(stdtrit(self.freedom, alpha / 2)) ** 2
        below = _reach(-self.deviations, -self.floor, critical)
        above = _reach(self.deviations, self.ceiling, critical)
        return self.value - below - self.slack, self.value + above + self.slack

    def p_value(self) -> float:
        """The smallest alpha at which the interval leaves out zero."""
        distance = abs(self.value) - self.slack
        if distance <= 0:
            return 1.0
        if self.value > 0:
            statistic = _statistic(-self.deviations, -self.floor, distance)
        else:
            statistic = _statistic(self.deviations, self.ceiling, distance)
        return float(2 * stdtr(self.freedom, -np.sqrt(statistic)))


class Sample:
    """A log's rewards, and its groups, numbered from 0. Without groups each row is an independent unit."""

    def __init__(self, rewards: Floats, groups: Ints | None, limits: tuple[float, float] | None = None):
        self.rewards, self.groups = rewards, groups
        self.worst, self.best = limits or (float(rewards.min()), float(rewards.max()))
        self.span = self.best - self.worst
        self._sizes = self._totals(np.ones(len(rewards)))
        # Groups of unequal size are worth fewer equal ones, by Kish's count.
        self._freedom = max(1.0, float(len(rewards) ** 2 / (self._sizes @ self._sizes)) - 1)
        # Rewards within a group may move together, but only as far as they do in some group of this log.
        self._swing = max(self.span, float(np.abs(self._totals(rewards - rewards.mean())).max()))

    def mean(self, scores: Scores) -> Mean:
        value = float(scores.values.mean())
        deviations = self._totals(scores.values - value)
        if_best = scores.slopes * (self.best - self.rewards)
        if_worst = scores.slopes * (self.worst - self.rewards)
        most = self._swing * self._largest(np.abs(scores.slopes))
        rise = np.minimum(self._totals(np.maximum(if_best, if_worst)), most)
        fall = np.maximum(self._totals(np.minimum(if_best, if_worst)), -most)
        # Two folds' covariance is at most their variance, so the echo can at most double it.
        widening = np.sqrt(1 + min(1.0, scores.echo / (scores.values.var() or 1.0)))
        scale = float(widening / self._sizes.mean())
        floor, ceiling = float((deviations + fall).min()), float((deviations + rise).max())
        return Mean(value, scale * deviations, scale * floor, scale * ceiling, scores.slack, self._freedom)

    def _totals(self, values: Floats) -> Floats:
        return values if self.groups is None else np.bincount(self.groups, values).astype(np.float64)

    def _largest(self, values: Floats) -> Floats:
        if self.groups is None:
            return values
        largest = np.zeros(len(self._sizes))
        np.maximum.at(largest, self.groups, values)
        return largest


def _reach(z: Floats, ceiling: float, critical: float) -> float:
    """The greatest mean of a distribution on (-∞, ceiling] whose likelihood ratio on z is within `critical`.

    By duality it is the minimum over 0 < λ ≤ 1/ceiling of (1 - exp(mean log(1 - λz) - critical/2n)) / λ.
    """
    if ceiling <= 0:
        return 0.0
    z = z / ceiling
    budget = critical / (2 * len(z))
    return ceiling * _least(lambda λ: -np.expm1(np.log1p(-λ * z).mean() - budget) / λ)


def _statistic(z: Floats, ceiling: float, mean: float) -> float:
    """-2 log likelihood ratio of a mean m > 0: 2 max Σ log(1 - λ(z - m)) over λ ≤ 1/(ceiling - m)."""
    if mean >= ceiling:
        return np.inf
    z = (z - mean) / (ceiling - mean)
    return max(0.0, -2 * _least(lambda λ: -np.log1p(-λ * z).sum()))


def _least(function: Callable[[float], float]) -> float:
    """The minimum over (0, 1) of a function with one dip. Missing it a little only widens an interval."""
    if (edge := function(1 - 1e-9)) <= function(1 - 1e-8):
        return float(edge)
    found = minimize_scalar(
        lambda odds: function(expit(odds)), bounds=(-12, 20), method="bounded", options={"xatol": 0.02}
    )
    return float(found.fun)
