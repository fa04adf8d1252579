"""Fits a Gaussian process for each arm, to a bounded set of the rows at which it was uncertain or wrong.

The kernel is a Matérn 3/2 of unit variance, plus a constant. Call `gp_mean` first for a context and an arm, because
`gp_sd`, `gp_sd_bound` and `add_to_gp` reuse the covariances that it leaves in `k`.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import compiled, inner
from cbandit.core.state import SCRATCH, Shape, Within
from cbandit.learn.kernels import matern32
from cbandit.learn.nystrom import correlations, group_averages, least_squares, nearest_distinct, probes_near

CONSTANT = 0.1  # the kernel's constant term, which is the prior variance of an arm's intercept
NUGGET = 0.02  # the noise variance

_MOST_POINTS = 500  # for one arm
_MOST_ENTRIES = 1 << 21  # in all arms' inverse Cholesky factors together


class CappedGP(NamedTuple):
    """Each arm's exact GP posterior on the points that it has kept. An arm stops learning once its arrays are full."""

    points: Annotated[Singles, Shape("K", "d", "points")]  # the contexts that were kept
    payoffs: Annotated[Floats, Shape("K", "points")]  # the points' payoffs, without winsorising
    sizes: Annotated[Ints, Shape("K"), Within(0, "points + 1")]  # the number of points in use
    # L⁻¹, where L Lᵀ is the points' covariance matrix with the nugget on its diagonal.
    inverses: Annotated[Singles, Shape("K", "points", "points")]
    duals: Annotated[Floats, Shape("K", "points")]  # (L Lᵀ)⁻¹ (payoffs - prior_mean)
    # The points' covariances with the context last given to `gp_mean` for that arm.
    k: Annotated[Singles, Shape("K", "points"), SCRATCH]
    v: Annotated[Singles, Shape("points"), SCRATCH]  # L⁻¹ k, for the arm last given to `gp_sd`
    r2: Annotated[Floats, Shape("points"), SCRATCH]  # squared distances, which `matern32` overwrites
    metric: Annotated[Singles, Shape("d")]  # 1 / ℓ² for each feature, where ℓ is its length scale
    prior_mean: float


def gp_capacity(n_arms: int) -> int:
    """Return the most points that each arm can keep."""
    return min(_MOST_POINTS, math.isqrt(_MOST_ENTRIES // n_arms))


def new_gp(n_arms: int, metric: Floats, prior_mean: float) -> CappedGP:
    """Return a GP with no points."""
    capacity = gp_capacity(n_arms)
    return CappedGP(
        np.zeros((n_arms, len(metric), capacity), np.float32),
        np.zeros((n_arms, capacity)),
        np.zeros(n_arms, np.int64),
        np.zeros((n_arms, capacity, capacity), np.float32),
        np.zeros((n_arms, capacity)),
        np.zeros((n_arms, capacity), np.float32),
        np.zeros(capacity, np.float32),
        np.zeros(capacity),
        metric.astype(np.float32),
        prior_mean,
    )


def refitted_gp(old: CappedGP, metric: Floats, prior_mean: float) -> CappedGP:
    """Fit a GP with a new metric and prior mean to the points of `old`, with their payoffs winsorised to [0, 1]."""
    gp = new_gp(len(old.sizes), metric, prior_mean)
    for arm, size in enumerate(old.sizes):
        _add_points(gp, arm, old.points[arm, :, :size].T.copy(), old.payoffs[arm].clip(0, 1))
    # Keep the extreme payoffs whole, since a later refit may widen the range to include them.
    gp.payoffs[:] = old.payoffs
    return gp


def gp_without_rows(old: CappedGP, rows: Singles) -> CappedGP:
    """Return a GP whose points are averages of these rows, so that a frozen policy holds no training row.

    It has about the same posterior as `old` near the rows, but cannot learn. Least squares gives the matrix M for
    which k(x, old points) ≈ k(x, new points) M, and M is then multiplied into the duals and L⁻¹.
    """
    gp = new_gp(len(old.sizes), old.metric.astype(float), old.prior_mean)
    inverse_lengths = np.sqrt(old.metric, dtype=float)
    averages = group_averages(rows * inverse_lengths)
    probes = probes_near(rows * inverse_lengths)
    for arm, size in enumerate(old.sizes):
        old_points = old.points[arm, :, :size].T * inverse_lengths
        new_points = nearest_distinct(old_points, averages)
        M = least_squares(
            correlations("matern32", probes, new_points) + CONSTANT,
            correlations("matern32", probes, old_points) + CONSTANT,
        )
        n = gp.sizes[arm] = len(new_points)
        gp.points[arm, :, :n] = (new_points / np.where(inverse_lengths > 0, inverse_lengths, 1)).T
        gp.duals[arm, :n] = M @ old.duals[arm, :size]
        # `gp_sd` needs a lower triangle T with |T k| = |L⁻¹ Mᵀ k| for every k. QR on the reversed columns gives it.
        product = old.inverses[arm, :size, :size] @ M.T
        gp.inverses[arm, :n, :n] = np.linalg.qr(product[:, ::-1], "r")[::-1, ::-1]
    return gp


@inner
def gp_mean(gp: CappedGP, arm: int, x: Singles) -> float:
    """Return an arm's posterior mean at `x`, and leave its points' covariances with `x` in `gp.k`."""
    points = gp.points
    k = gp.k
    duals = gp.duals
    n = gp.sizes[arm]
    r2 = gp.r2[:n]
    for i in range(n):
        k[arm, i] = 0
    for j in range(len(x)):
        weight = gp.metric[j]
        value = x[j]
        for i in range(n):
            difference = points[arm, j, i] - value
            k[arm, i] += weight * difference * difference
    for i in range(n):
        r2[i] = k[arm, i]
    matern32(r2)
    mean = gp.prior_mean
    for i in range(n):
        k[arm, i] = r2[i] + CONSTANT
        mean += k[arm, i] * duals[arm, i]
    return mean


@inner
def gp_sd(gp: CappedGP, arm: int) -> float:
    """Return an arm's posterior standard deviation at the context last given to `gp_mean`, and leave L⁻¹ k in `gp.v`.

    It is in units of the Matérn part's prior standard deviation.
    """
    inverses = gp.inverses
    k = gp.k
    v = gp.v
    variance = 1 + CONSTANT
    for i in range(gp.sizes[arm]):
        total = np.float32(0)
        for j in range(i + 1):
            total += inverses[arm, i, j] * k[arm, j]
        v[i] = total
        variance -= float(total * total)
    return math.sqrt(max(variance, 0.0))


@inner
def gp_sd_bound(gp: CappedGP, arm: int) -> float:
    """Return an upper bound on `gp_sd` in O(n), not O(n²): the standard deviation given only the nearest point."""
    k = gp.k
    nearest = np.float32(0)  # the nearest point's covariance with the context
    for i in range(gp.sizes[arm]):
        nearest = max(nearest, k[arm, i])
    return math.sqrt(1 + CONSTANT - nearest * nearest / (1 + CONSTANT + NUGGET))


@inner
def add_to_gp(gp: CappedGP, arm: int, x: Singles, payoff: float, mean: float, least_sd: float) -> None:
    """Add a point to an arm's GP, unless that is full or its standard deviation at `x` is below `least_sd`.

    `mean` is what `gp_mean` returned for `x`. L⁻¹ gains the row (-vᵀL⁻¹, 1) / s, where s² is the predictive variance
    of the payoff.
    """
    inverses = gp.inverses
    n = gp.sizes[arm]
    if n == len(gp.v):
        return
    sd = gp_sd(gp, arm)
    if sd < least_sd:
        return
    s = math.sqrt(sd * sd + NUGGET)
    new_row = inverses[arm, n]
    for i in range(n):
        row = inverses[arm, i]
        factor = np.float32(-gp.v[i] / s)
        for j in range(i + 1):
            new_row[j] += factor * row[j]
    new_row[n] = 1 / s
    for j in range(n + 1):
        gp.duals[arm, j] += new_row[j] * (payoff - mean) / s
    for j in range(len(x)):
        gp.points[arm, j, n] = x[j]
    gp.payoffs[arm, n] = payoff
    gp.sizes[arm] += 1


@compiled
def _add_points(gp: CappedGP, arm: int, points: Singles, payoffs: Floats) -> None:
    for i in range(len(points)):
        add_to_gp(gp, arm, points[i], payoffs[i], gp_mean(gp, arm, points[i]), 0.0)
