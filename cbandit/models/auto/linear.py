"""Ridge regression for each arm, shrunk towards weights that all arms share as far as the evidence says.

There is one regression for each arm and each length of memory. One that forgets is fitted to discounted rows,
and goes on from there as a Kalman filter whose weights follow a random walk.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import inner
from cbandit.core.state import SCRATCH, Shape, Within
from cbandit.models.auto.history import History

MEMORIES = (math.inf, 250.0)  # in rounds
MOST_COLUMNS = 200  # a fit costs their cube

_RIDGES = 4.0 ** np.arange(-3, 11)  # for slopes
_LEVEL_RIDGES: Floats = 0.5 * 4.0 ** np.arange(
    5
)  # for intercepts. The last is small, so that an arm's own pulls soon count
_LIKELY_RIDGE, _LIKELY_LEVEL_RIDGE, _LIKELY_SHARED_RIDGE = 1.0, 32.0, 256.0
_PRIOR_ROWS = 4.0  # what the prior mean is worth, to the intercept that all arms share


class Ridge(NamedTuple):
    """Regression m K + a is that of memory m and arm a. It reads p of the context's columns."""

    weights: Annotated[Floats, Shape("M * K", "p + 1")]  # the slopes, then the intercept
    covariances: Annotated[Floats, Shape("M * K", "p + 1", "p + 1")]  # the weights', over the noise variance
    drifts: Annotated[Floats, Shape("M * K", "p + 1")]  # the variance that each round adds to each weight
    idle: Annotated[Floats, Shape("M * K")]  # the rounds whose drift is not yet in the covariances
    columns: Annotated[Ints, Shape("p"), Within(0, "d")]
    z: Annotated[
        Floats, Shape("p + 1"), SCRATCH
    ]  # those columns of the context last given to `read_context`, and a 1
    spread: Annotated[
        Floats, Shape("p + 1"), SCRATCH
    ]  # covariance × z, for the regression last given to `linear_sd`
    noise: float  # the standard deviation of the payoffs about the lines


class Fit(NamedTuple):
    weights: Floats  # (K, p + 1)
    covariances: Floats  # (K, p + 1, p + 1), over the noise variance
    ridge: float
    noise: float


class Moments(NamedTuple):
    """Each arm's Σ w z zᵀ, with z = (x, 1, payoff)."""

    sums: Annotated[Floats, Shape("K", "p + 2", "p + 2")]

    def add(self, history: History, rows: slice, columns: Ints, discounts: Floats | float = 1.0) -> Moments:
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

    def fit(self, prior_mean: float) -> Fit:
        """Slopes are N(shared slopes, σ² / λ) and intercepts N(μ, σ² / κ), at the likeliest λ, κ and μ.

        With the slopes integrated out, an arm's rows say t / s of its intercept, with a precision of s.
        """
        sums, p = self.sums, self.sums.shape[1] - 2
        n, shared = sums[:, p, p].sum(), self._shared_slopes()
        rest = np.append(-shared, [-prior_mean, 1])  # z · rest is what the arms' own weights must explain
        zy = sums @ rest
        values, vectors = np.linalg.eigh(sums[:, :p, :p])
        values = values.clip(0)
        xy, x1 = ((part[:, None, :p] @ vectors)[:, 0] for part in (zy, sums[:, p]))

        shrunk = 1 / (values + _RIDGES[:, None, None])  # axes from here on: κ, λ, arm, direction
        s, t = (sums[:, p, p] - (x1 * x1 * shrunk).sum(2)).clip(0), zy[:, p] - (x1 * xy * shrunk).sum(2)
        κ = _LEVEL_RIDGES[:, None, None]
        precision = (s * κ / (s + κ)).sum(2) + _PRIOR_ROWS
        μ = (t * κ / (s + κ)).sum(2) / precision
        explained = (xy * xy * shrunk).sum((1, 2)) + (t * t / (s + κ)).sum(2) + μ * μ * precision
        left = ((zy @ rest).sum() - explained).clip(1e-12)
        cost = n * np.log(left) + np.log1p(s / κ).sum(2) + np.log(precision)
        cost += _ridge_costs(values, _LIKELY_RIDGE) + _prior_cost(_LEVEL_RIDGES[:, None], _LIKELY_LEVEL_RIDGE)
        i, j = np.unravel_index(cost.argmin(), cost.shape)

        variances = 1 / (s[j] + κ[i, 0])
        intercepts = (t[j] + κ[i, 0] * μ[i, j]) * variances
        scaled = vectors * shrunk[j][:, None]
        slopes = shared + (scaled @ (xy - x1 * intercepts[:, None])[..., None])[..., 0]
        tilt = np.column_stack(
            [-(scaled @ x1[..., None])[..., 0], np.ones(len(sums))]
        )  # for a unit of intercept
        covariances = tilt[:, :, None] * (tilt * variances[:, None])[:, None]
        covariances[:, :p, :p] += scaled @ vectors.mT
        weights = np.column_stack([slopes, prior_mean + intercepts])
        return Fit(weights, covariances, float(_RIDGES[j]), math.sqrt(left[i, j] / max(n - 1, 1)))

    def _shared_slopes(self) -> Floats:
        """One ridge regression for all arms, on rows that are centred within each."""
        totals = self.sums[:, -2]
        centred = self.sums.sum(axis=0) - totals.T @ (totals / totals[:, -2:-1].clip(1e-12))
        values, vectors = np.linalg.eigh(centred[:-2, :-2])
        values, xy = values.clip(0), centred[:-2, -1] @ vectors
        left = (centred[-1, -1] - (xy * xy / (values + _RIDGES[:, None])).sum(1)).clip(1e-12)
        cost = totals[:, -2].sum() * np.log(left) + _ridge_costs(values, _LIKELY_SHARED_RIDGE)
        return np.asarray(vectors @ (xy / (values + _RIDGES[cost.argmin()])))


def _prior_cost(ridges: ArrayLike, likely: float) -> Floats:
    """A wide log-normal prior. Like every cost here, it is -2 log p."""
    return np.asarray(np.log(np.divide(ridges, likely)) ** 2 / 4)


def _ridge_costs(eigenvalues: Floats, likely: float) -> Floats:
    """For each of _RIDGES: log det(I + XᵀX / λ), and its prior."""
    return np.asarray(np.log1p(eigenvalues.ravel() / _RIDGES[:, None]).sum(1) + _prior_cost(_RIDGES, likely))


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
    weights, covariances, ridges, noises = zip(*fits, strict=True)
    # A filter with a drift of K / m² remembers m rounds. No slope drifts further in that time than its prior allows.
    drifts = [
        np.minimum(n_arms / memory**2, 1 / (memory * np.append(np.full(p, ridge), _LEVEL_RIDGES[0])))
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
        noises[0],
    )


@inner
def read_context(linear: Ridge, x: Singles) -> None:
    for j in range(len(linear.columns)):
        linear.z[j] = x[linear.columns[j]]


@inner
def linear_mean(linear: Ridge, which: int) -> float:
    weights, z, mean = linear.weights, linear.z, 0.0
    for j in range(len(z)):
        mean += weights[which, j] * z[j]
    return mean


@inner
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


@inner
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
