"""Ridge regression for each arm, shrunk towards slopes that all arms share as far as the evidence says."""

import math
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled
from cbandit.models.auto.history import Singles

_RIDGES = 4.0 ** np.arange(-3, 11)
_RIDGE_COSTS = np.log(_RIDGES / 4) ** 2 / 4  # a wide log-normal prior, as -2 log p
_INTERCEPT_RIDGE = 0.5


class Ridge(NamedTuple):
    weights: Floats  # (K, d + 1): the slopes, then the intercept
    covariances: Floats  # (K, d + 1, d + 1): the weights', over the noise variance
    spread: Floats  # (d + 1,): covariance × (x, 1), for the arm last given to `linear_sd`


class Moments(NamedTuple):
    """Each arm's Σ z zᵀ with z = (x, 1, payoff), over every reward so far, forgotten or not."""

    sums: Floats  # (K, d + 2, d + 2)

    def add(self, contexts: Singles, arms: Ints, payoffs: Floats) -> None:
        for arm in np.unique(arms):
            own = arms == arm
            z = np.column_stack([contexts[own], np.ones(own.sum()), payoffs[own]])
            self.sums[arm] += z.T @ z

    def convert(self, factor: float, shift: float) -> None:
        """Change each payoff to factor × payoff + shift."""
        sums = self.sums
        sums[:, -1] = factor * sums[:, -1] + shift * sums[:, -2]
        sums[:, :, -1] = factor * sums[:, :, -1] + shift * sums[:, :, -2]

    def fit(self, prior_mean: float) -> Ridge:
        """Each intercept's prior is part of a row at x = 0 that pays `prior_mean`. Centring then removes it."""
        sums, d = self.sums.copy(), self.sums.shape[1] - 2
        n = sums[:, d, d].sum()
        sums[:, d:, d:] += _INTERCEPT_RIDGE * np.outer([1, prior_mean], [1, prior_mean])
        pulls = sums[:, d, d]
        centres = sums[:, d] / pulls[:, None]
        centred = sums - centres[:, :, None] * sums[:, d, None]
        xx, xy, yy = centred[:, :d, :d], centred[:, :d, -1], centred[:, -1, -1].sum()

        (shared,), _ = _ridge(xx.sum(0)[None], xy.sum(0)[None], yy, n)
        rest = xy - xx @ shared
        slopes, inverses = _ridge(xx, rest, yy - (xy + rest).sum(0) @ shared, n)
        slopes += shared

        # The weights are (slopes, mean payoff - centre · slopes), and the mean payoff is independent.
        lift = np.concatenate([np.broadcast_to(np.eye(d), xx.shape), -centres[:, None, :d]], axis=1)
        covariances = lift @ inverses @ lift.mT
        covariances[:, d, d] += 1 / pulls
        intercepts = centres[:, -1] - (centres[:, :d] * slopes).sum(axis=1)
        return Ridge(np.column_stack([slopes, intercepts]), covariances, np.zeros(d + 1))


def _ridge(xx: Floats, xy: Floats, yy: float, n: float) -> tuple[Floats, Floats]:
    """Several regressions' slopes and (XᵀX + λI)⁻¹, at the one λ with the highest marginal likelihood."""
    values, vectors = np.linalg.eigh(xx)
    values, along = values.clip(0), (xy[:, None] @ vectors)[:, 0]
    ridges = _RIDGES[:, None, None]
    left = (yy - (along**2 / (values + ridges)).sum(axis=(1, 2))).clip(1e-12)
    cost = n * np.log(left) + np.log1p(values / ridges).sum(axis=(1, 2)) + _RIDGE_COSTS
    inverses = (vectors / (values + _RIDGES[cost.argmin()])[:, None]) @ vectors.mT
    return (inverses @ xy[:, :, None])[:, :, 0], inverses


@compiled
def linear_mean(linear: Ridge, arm: int, x: Singles) -> float:
    weights = linear.weights[arm]
    mean = weights[len(x)]
    for j in range(len(x)):
        mean += weights[j] * x[j]
    return float(mean)


@compiled
def linear_sd(linear: Ridge, arm: int, x: Singles) -> float:
    """The mean's standard deviation at unit noise variance."""
    covariances, d, variance = linear.covariances, len(x), 0.0
    for i in range(d + 1):
        total = covariances[arm, i, d]
        for j in range(d):
            total += covariances[arm, i, j] * x[j]
        linear.spread[i] = total
        variance += total * (x[i] if i < d else 1.0)
    return math.sqrt(max(variance, 0.0))


@compiled
def add_to_linear(linear: Ridge, arm: int, x: Singles, error: float) -> None:
    """Sherman-Morrison. Each refit starts afresh from the moments, so rounding does not build up."""
    spread, variance = linear.spread, 1 + linear_sd(linear, arm, x) ** 2.0
    for i in range(len(spread)):
        row, gain = linear.covariances[arm, i], spread[i] / variance
        linear.weights[arm, i] += gain * error
        for j in range(len(spread)):
            row[j] -= gain * spread[j]
