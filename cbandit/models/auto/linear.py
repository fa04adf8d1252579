"""Fits `auto`'s linear experts: a ridge regression for each arm, shrunk towards weights that all arms share.

The strength of the shrinkage is chosen by marginal likelihood (empirical Bayes). There are two experts, each with its
own regression for every arm. One never forgets. The other has a memory of 250 rounds: a refit fits it to discounted
rows, and between refits it is a Kalman filter whose weights follow a random walk.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import borrowing, inlined
from cbandit.core.state import SCRATCH, Shape, Within
from cbandit.models.auto.history import History

MEMORIES = (math.inf, 250.0)  # of each linear expert, in rounds

_RIDGES = 4.0 ** np.arange(-3, 11)  # the ridge penalties λ that are tried for the slopes
# The penalties κ that are tried for the intercepts. Even the largest is small, so that an arm's own pulls soon count.
_LEVEL_RIDGES: Floats = 0.5 * 4.0 ** np.arange(5)
# The medians of the priors on the penalties: for an arm's slopes, for its intercept, and for the shared slopes.
_LIKELY_RIDGE = 1.0
_LIKELY_INTERCEPT_RIDGE = 32.0
_LIKELY_SHARED_RIDGE = 256.0
_PRIOR_ROWS = 4.0  # how many rows the prior mean is worth, in estimating the intercept that all arms share


class Ridge(NamedTuple):
    """The posteriors of the regressions for M memories and K arms, which read p of the context's columns.

    The regression for memory m and arm a has the index m K + a.
    """

    weights: Annotated[Floats, Shape("M * K", "p + 1")]  # the slopes, then the intercept
    # The weights' covariance, divided by the noise variance.
    covariances: Annotated[Floats, Shape("M * K", "p + 1", "p + 1")]
    drifts: Annotated[Floats, Shape("M * K", "p + 1")]  # the variance that each round adds to each weight
    idle: Annotated[Floats, Shape("M * K")]  # the number of rounds whose drift is not yet in the covariance
    columns: Annotated[Ints, Shape("p"), Within(0, "d")]  # the columns that are read
    # Those columns of the context last given to `read_context`, then a 1.
    z: Annotated[Floats, Shape("p + 1"), SCRATCH]
    # covariance @ z, for the regression last given to `linear_sd`.
    spread: Annotated[Floats, Shape("p + 1"), SCRATCH]
    noise: float  # the residual standard deviation of the expert that never forgets


class Fit(NamedTuple):
    """One linear expert's posterior, for every arm."""

    weights: Floats  # (K, p + 1)
    covariances: Floats  # (K, p + 1, p + 1), divided by the noise variance
    ridge: float  # the penalty λ that was chosen for the slopes
    noise: float  # the residual standard deviation


class Moments(NamedTuple):
    """The regressions' sufficient statistics: each arm's Σ w z zᵀ, for rows z = (x, 1, payoff) with weights w."""

    sums: Annotated[Floats, Shape("K", "p + 2", "p + 2")]

    def add(self, history: History, rows: slice, columns: Ints, discounts: Floats | float = 1.0) -> Moments:
        """Add these rows of the history in place, with their weights multiplied by `discounts`. Returns itself."""
        contexts = history.contexts[rows][:, columns]
        arms = history.arms[rows]
        payoffs = history.payoffs[rows]
        z = np.column_stack([contexts, np.ones(len(arms)), payoffs])
        z *= np.sqrt(history.weights[rows] * discounts)[:, None]
        for arm in np.unique(arms):
            arm_z = z[arms == arm]
            self.sums[arm] += arm_z.T @ arm_z
        return self

    def convert(self, factor: float, shift: float) -> None:
        """Change the sums in place, as if each payoff had been factor × payoff + shift."""
        sums = self.sums
        sums[:, -1] = factor * sums[:, -1] + shift * sums[:, -2]
        sums[:, :, -1] = factor * sums[:, :, -1] + shift * sums[:, :, -2]

    def fit(self, prior_mean: float) -> Fit:
        """Fit a hierarchical Bayesian regression, with its penalties chosen by marginal likelihood.

        An arm's slopes have the prior N(shared slopes, σ² / λ), and its intercept N(prior_mean + μ, σ² / κ), where
        μ ~ N(0, σ² / _PRIOR_ROWS). Every pair of λ and κ on a grid is scored, with a weak prior on each. The result is
        the posterior given the best pair, and the most probable μ for that pair.
        """
        sums = self.sums
        p = sums.shape[1] - 2
        n = sums[:, p, p].sum()
        shared_slopes = self._shared_slopes()
        # The target is y = z · to_residual: the payoff, less what the shared slopes and the prior mean predict.
        to_residual = np.append(-shared_slopes, [-prior_mean, 1])
        zy = sums @ to_residual
        # In the eigenbasis of an arm's XᵀX, (XᵀX + λ I)⁻¹ is diagonal for every λ. xy and x1 are Xᵀy and Xᵀ1 there.
        eigenvalues, eigenvectors = np.linalg.eigh(sums[:, :p, :p])
        eigenvalues = eigenvalues.clip(0)
        xy, x1 = ((part[:, None, :p] @ eigenvectors)[:, 0] for part in (zy, sums[:, p]))

        # From here on, an array has those of these axes that it varies over: κ, λ, arm, eigenvector.
        inverse = 1 / (eigenvalues + _RIDGES[:, None, None])
        # With the slopes integrated out, an arm's rows estimate the intercept of y as t / s, with precision s / σ².
        s = (sums[:, p, p] - (x1 * x1 * inverse).sum(2)).clip(0)
        t = zy[:, p] - (x1 * xy * inverse).sum(2)
        κ = _LEVEL_RIDGES[:, None, None]
        precision = (s * κ / (s + κ)).sum(2) + _PRIOR_ROWS  # of μ
        μ = (t * κ / (s + κ)).sum(2) / precision
        explained = (xy * xy * inverse).sum((1, 2)) + (t * t / (s + κ)).sum(2) + μ * μ * precision
        unexplained = ((zy @ to_residual).sum() - explained).clip(1e-12)
        # The cost is -2 log (marginal likelihood × prior) at the best σ², up to a constant.
        cost = n * np.log(unexplained) + np.log1p(s / κ).sum(2) + np.log(precision)
        intercept_costs = _prior_cost(_LEVEL_RIDGES[:, None], _LIKELY_INTERCEPT_RIDGE)
        cost += _ridge_costs(eigenvalues, _LIKELY_RIDGE) + intercept_costs
        i, j = np.unravel_index(cost.argmin(), cost.shape)  # the indices of the best κ and λ

        intercept_variances = 1 / (s[j] + κ[i, 0])
        intercepts = (t[j] + κ[i, 0] * μ[i, j]) * intercept_variances
        scaled_vectors = eigenvectors * inverse[j][:, None]
        slopes = shared_slopes + (scaled_vectors @ (xy - x1 * intercepts[:, None])[..., None])[..., 0]
        # How far each weight's posterior mean moves when the intercept rises by 1.
        sensitivity = np.column_stack([-(scaled_vectors @ x1[..., None])[..., 0], np.ones(len(sums))])
        covariances = sensitivity[:, :, None] * (sensitivity * intercept_variances[:, None])[:, None]
        covariances[:, :p, :p] += scaled_vectors @ eigenvectors.mT
        weights = np.column_stack([slopes, prior_mean + intercepts])
        return Fit(weights, covariances, float(_RIDGES[j]), math.sqrt(unexplained[i, j] / max(n - 1, 1)))

    def _shared_slopes(self) -> Floats:
        """Return the slopes of one ridge regression on all arms' rows, after centring the rows within each arm.

        Its penalty is chosen by marginal likelihood too.
        """
        totals = self.sums[:, -2]  # each arm's Σ w z
        centred = self.sums.sum(axis=0) - totals.T @ (totals / totals[:, -2:-1].clip(1e-12))
        eigenvalues, eigenvectors = np.linalg.eigh(centred[:-2, :-2])
        eigenvalues = eigenvalues.clip(0)
        xy = centred[:-2, -1] @ eigenvectors
        unexplained = (centred[-1, -1] - (xy * xy / (eigenvalues + _RIDGES[:, None])).sum(1)).clip(1e-12)
        cost = totals[:, -2].sum() * np.log(unexplained) + _ridge_costs(eigenvalues, _LIKELY_SHARED_RIDGE)
        return np.asarray(eigenvectors @ (xy / (eigenvalues + _RIDGES[cost.argmin()])))


def _prior_cost(ridges: ArrayLike, median: float) -> Floats:
    """Return -2 log p of each penalty, up to a constant, under the wide prior log(penalty) ~ N(log(median), 2²)."""
    return np.asarray(np.log(np.divide(ridges, median)) ** 2 / 4)


def _ridge_costs(eigenvalues: Floats, median: float) -> Floats:
    """Return log det(I + XᵀX / λ) plus the prior's cost for each λ of _RIDGES, given the eigenvalues of XᵀX."""
    return np.asarray(np.log1p(eigenvalues.ravel() / _RIDGES[:, None]).sum(1) + _prior_cost(_RIDGES, median))


def new_ridge(history: History, dropped: Moments, columns: Ints, prior_mean: float) -> Ridge:
    """Fit the linear experts to the history.

    The expert that never forgets also gets `dropped`, the moments of the rows that have left the history. The one that
    forgets weights a row by exp(-age / memory), or starts from the same fit if there are fewer rows than its memory.
    """
    n = int(history.size[0])
    n_arms = len(dropped.sums)
    p = len(columns)
    fits = [Moments(dropped.sums.copy()).add(history, slice(n), columns).fit(prior_mean)]
    for memory in MEMORIES[1:]:
        if n < memory:
            fits.append(fits[0])
            continue
        ages = np.arange(min(n, int(5 * memory)))[::-1]  # older rows would have weights below 1%
        recent = Moments(np.zeros_like(dropped.sums))
        recent.add(history, slice(n - len(ages), n), columns, np.exp(-ages / memory))
        fits.append(recent.fit(prior_mean))
    weights, covariances, ridges, noises = zip(*fits, strict=True)
    # A Kalman filter whose weights gain a variance of K / memory² a round remembers about `memory` rounds. The drift is
    # capped, so that in that time a weight gains no more than its prior variance (the widest one, for the intercept).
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


@inlined
def read_context(linear: Ridge, x: Singles) -> None:
    """Copy the columns that the regressions read into `linear.z`. The functions below all work on that context."""
    for j in range(len(linear.columns)):
        linear.z[j] = x[linear.columns[j]]


@inlined
def linear_mean(linear: Ridge, regression: int) -> float:
    """Return a regression's predicted payoff."""
    weights = linear.weights
    z = linear.z
    mean = 0.0
    for j in range(len(z)):
        mean += weights[regression, j] * z[j]
    return mean


@borrowing
def linear_sd(linear: Ridge, regression: int) -> float:
    """Return the standard deviation of a regression's mean, for a noise variance of 1. Also fills `linear.spread`."""
    covariances = linear.covariances
    z = linear.z
    variance = 0.0
    for i in range(len(z)):
        total = 0.0
        for j in range(len(z)):
            total += covariances[regression, i, j] * z[j]
        total += linear.idle[regression] * linear.drifts[regression, i] * z[i]
        linear.spread[i] = total
        variance += total * z[i]
    return math.sqrt(max(variance, 0.0))


@inlined
def linear_sd_bound(linear: Ridge, regression: int) -> float:
    """Return an upper bound on `linear_sd` in O(p), not O(p²): its value if all weights were perfectly correlated."""
    sd = 0.0
    for i in range(len(linear.z)):
        variance = (
            linear.covariances[regression, i, i] + linear.idle[regression] * linear.drifts[regression, i]
        )
        sd += abs(linear.z[i]) * math.sqrt(abs(variance))
    return sd


@borrowing
def add_to_linear(linear: Ridge, regression: int, payoff: float, weight: float) -> None:
    """Update a regression with one payoff by a Kalman step (Sherman-Morrison), adding the drift since its last update.

    Each refit starts afresh from the moments, so rounding errors do not build up.
    """
    covariances = linear.covariances
    spread = linear.spread
    sd = linear_sd(linear, regression)
    error = payoff - linear_mean(linear, regression)
    for i in range(len(spread)):
        gain = spread[i] / (1 / weight + sd * sd)
        linear.weights[regression, i] += gain * error
        covariances[regression, i, i] += linear.idle[regression] * linear.drifts[regression, i]
        for j in range(len(spread)):
            covariances[regression, i, j] -= gain * spread[j]
    linear.idle[regression] = 0
