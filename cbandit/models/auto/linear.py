"""Ridge regression for each arm, shrunk towards slopes that all arms share as far as the evidence says.

There is one regression for each arm and each length of memory. One that forgets is fitted to discounted rows,
and goes on from there as a Kalman filter whose weights follow a random walk.
"""

import math
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled
from cbandit.models.auto.history import History, Singles

MEMORIES = (math.inf, 1500.0, 250.0)  # in rounds
MOST_COLUMNS = 200  # a fit costs their cube

_RIDGES = 4.0 ** np.arange(-3, 11)
_RIDGE_COSTS = np.log(_RIDGES / 4) ** 2 / 4  # a wide log-normal prior, as -2 log p
_INTERCEPT_RIDGE = 0.5


class Ridge(NamedTuple):
    """Regression m K + a is that of memory m and arm a. It reads p of the context's columns."""

    weights: Floats  # (M K, p + 1): the slopes, then the intercept
    covariances: Floats  # (M K, p + 1, p + 1): the weights', over the noise variance
    drifts: Floats  # (M K, p + 1): the variance that each round adds to each weight
    idle: Floats  # (M K,): the rounds whose drift is not yet in the covariances
    columns: Ints  # (p,)
    z: Floats  # (p + 1,): those columns of the context last given to `read_context`, and a 1
    spread: Floats  # (p + 1,): covariance × z, for the regression last given to `linear_sd`


class Moments(NamedTuple):
    """Each arm's Σ w z zᵀ, with z = (x, 1, payoff)."""

    sums: Floats  # (K, p + 2, p + 2)

    def add(self, history: History, rows: slice, columns: Ints, discounts: Floats | float = 1.0) -> "Moments":
        contexts, arms, payoffs = (
            history.contexts[rows][:, columns],
            history.arms[rows],
            history.payoffs[rows],
        )
        z = np.column_stack([contexts, np.ones(len(arms)), payoffs])
        z *= np.sqrt(history.weights[rows] * discounts)[:, None]
        for arm in np.unique(arms):
            own = z[arms == arm]
            self.sums[arm] += own.T @ own
        return self

    def convert(self, factor: float, shift: float) -> None:
        """Change each payoff to factor × payoff + shift."""
        sums = self.sums
        sums[:, -1] = factor * sums[:, -1] + shift * sums[:, -2]
        sums[:, :, -1] = factor * sums[:, :, -1] + shift * sums[:, :, -2]

    def fit(self, prior_mean: float) -> tuple[Floats, Floats, float]:
        """Each arm's weights and their covariances, and the ridge.

        Each intercept's prior is part of a row at x = 0 that pays `prior_mean`. Centring then removes it.
        """
        sums, d = self.sums.copy(), self.sums.shape[1] - 2
        n = sums[:, d, d].sum()
        sums[:, d:, d:] += _INTERCEPT_RIDGE * np.outer([1, prior_mean], [1, prior_mean])
        pulls = sums[:, d, d]
        centres = sums[:, d] / pulls[:, None]
        centred = sums - centres[:, :, None] * sums[:, d, None]
        xx, xy, yy = centred[:, :d, :d], centred[:, :d, -1], centred[:, -1, -1].sum()

        (shared,), *_ = _ridge(xx.sum(0)[None], xy.sum(0)[None], yy, n)
        rest = xy - xx @ shared
        slopes, inverses, ridge = _ridge(xx, rest, yy - (xy + rest).sum(0) @ shared, n)
        slopes += shared

        # The weights are (slopes, mean payoff - centre · slopes), and the mean payoff is independent.
        across = -(inverses @ centres[:, :d, None])
        corner = 1 / pulls[:, None, None] - centres[:, None, :d] @ across
        intercepts = centres[:, -1] - (centres[:, :d] * slopes).sum(axis=1)
        return (
            np.column_stack([slopes, intercepts]),
            np.block([[inverses, across], [across.mT, corner]]),
            ridge,
        )


def _ridge(xx: Floats, xy: Floats, yy: float, n: float) -> tuple[Floats, Floats, float]:
    """Several regressions' slopes and (XᵀX + λI)⁻¹, and λ: the one with the highest marginal likelihood."""
    values, vectors = np.linalg.eigh(xx)
    values, along = values.clip(0), (xy[:, None] @ vectors)[:, 0]
    ridges = _RIDGES[:, None, None]
    left = (yy - (along**2 / (values + ridges)).sum(axis=(1, 2))).clip(1e-12)
    ridge = _RIDGES[np.argmin(n * np.log(left) + np.log1p(values / ridges).sum(axis=(1, 2)) + _RIDGE_COSTS)]
    inverses = (vectors / (values + ridge)[:, None]) @ vectors.mT
    return (inverses @ xy[:, :, None])[:, :, 0], inverses, float(ridge)


def screened_columns(history: History) -> Ints:
    """At most MOST_COLUMNS: those that alone explain most of each arm's payoffs."""
    n, d = history.size[0], history.contexts.shape[1]
    if d <= MOST_COLUMNS:
        return np.arange(d)
    explained = np.zeros(d)
    for arm in np.unique(history.arms[:n]):
        own = np.flatnonzero(history.arms[:n] == arm)
        x = history.contexts[own]
        x -= x.mean(axis=0)
        explained += (history.payoffs[own].astype(x.dtype) @ x) ** 2 / (np.einsum("ij,ij->j", x, x) + 1)
    return np.sort(np.argsort(-explained, kind="stable")[:MOST_COLUMNS])


def new_ridge(history: History, dropped: Moments, columns: Ints, prior_mean: float) -> Ridge:
    """Fit to the history. The regressions that never forget also get the rows that it has `dropped`."""
    n, n_arms, p = int(history.size[0]), len(dropped.sums), len(columns)
    fits = [Moments(dropped.sums.copy()).add(history, slice(n), columns).fit(prior_mean)]
    for memory in MEMORIES[1:]:
        if n < memory:
            fits.append(fits[0])
            continue
        ages = np.arange(min(n, int(5 * memory)))[::-1]
        recent = Moments(np.zeros_like(dropped.sums))
        fits.append(
            recent.add(history, slice(n - len(ages), n), columns, np.exp(-ages / memory)).fit(prior_mean)
        )
    weights, covariances, ridges = zip(*fits, strict=True)
    # A filter with a drift of K / m² remembers m rounds. No slope drifts further in that time than its prior allows.
    drifts = [
        np.minimum(n_arms / memory**2, 1 / (memory * np.append(np.full(p, ridge), _INTERCEPT_RIDGE)))
        for memory, ridge in zip(MEMORIES, ridges, strict=True)
    ]
    return Ridge(
        np.concatenate(weights),
        np.concatenate(covariances),
        np.repeat(drifts, n_arms, axis=0),
        np.zeros(len(MEMORIES) * n_arms),
        columns,
        np.ones(p + 1),
        np.zeros(p + 1),
    )


@compiled
def read_context(linear: Ridge, x: Singles) -> None:
    for j in range(len(linear.columns)):
        linear.z[j] = x[linear.columns[j]]


@compiled
def linear_mean(linear: Ridge, which: int) -> float:
    weights, z, mean = linear.weights, linear.z, 0.0
    for j in range(len(z)):
        mean += weights[which, j] * z[j]
    return mean


@compiled
def linear_sd(linear: Ridge, which: int) -> float:
    """The mean's standard deviation at unit noise variance."""
    covariances, z, variance = linear.covariances, linear.z, 0.0
    for i in range(len(z)):
        total = 0.0
        for j in range(len(z)):
            total += covariances[which, i, j] * z[j]
        total += linear.idle[which] * linear.drifts[which, i] * z[i]
        linear.spread[i] = total
        variance += total * z[i]
    return math.sqrt(max(variance, 0.0))


@compiled
def add_to_linear(linear: Ridge, which: int, payoff: float, weight: float) -> None:
    """Sherman-Morrison. Each refit starts afresh from the moments, so rounding does not build up."""
    covariances, spread, sd = linear.covariances, linear.spread, linear_sd(linear, which)
    error = payoff - linear_mean(linear, which)
    for i in range(len(spread)):
        gain = spread[i] / (1 / weight + sd * sd)
        linear.weights[which, i] += gain * error
        covariances[which, i, i] += linear.idle[which] * linear.drifts[which, i]
        for j in range(len(spread)):
            covariances[which, i, j] -= gain * spread[j]
    linear.idle[which] = 0
