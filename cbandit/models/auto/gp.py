"""Fits a Gaussian process for each arm, to a bounded set of the rows at which it was uncertain or wrong.

The kernel is a Matérn 3/2 of unit variance, plus a constant. Call `gp_mean` first for a context and an arm, because
`gp_sd`, `gp_sd_bound` and `add_to_gp` reuse the covariances that it leaves in `k`.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import borrowing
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
    # A usual context. Distances are worked out from it, which skips the features that have their usual value.
    origin: Annotated[Singles, Shape("d")]
    norms: Annotated[Singles, Shape("K", "points")]  # the points' squared distances from the origin


def gp_capacity(n_arms: int) -> int:
    """Return the most points that each arm can keep."""
    return min(_MOST_POINTS, math.isqrt(_MOST_ENTRIES // n_arms))


def new_gp(n_arms: int, metric: Floats, prior_mean: float, origin: Singles) -> CappedGP:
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
        origin,
        np.zeros((n_arms, capacity), np.float32),
    )


def _set_points(gp: CappedGP, arm: int, points: Floats | Singles) -> None:
    """Give an arm these (n, d) points. The caller must fill in its duals and L⁻¹."""
    n = gp.sizes[arm] = len(points)
    gp.points[arm, :, :n] = points.T
    gp.norms[arm, :n] = (points - gp.origin) ** 2 @ gp.metric


def refitted_gp(old: CappedGP, metric: Floats, prior_mean: float, origin: Singles) -> CappedGP:
    """Fit a GP with a new metric and prior mean to the points of `old`, with their payoffs winsorised to [0, 1]."""
    from scipy.linalg import lapack

    gp = new_gp(len(old.sizes), metric, prior_mean, origin)
    for arm in np.flatnonzero(old.sizes).tolist():
        n = old.sizes[arm]
        points = old.points[arm, :, :n].T
        _set_points(gp, arm, points)
        stretched = points * np.sqrt(metric)
        covariance = correlations("matern32", stretched, stretched) + CONSTANT
        covariance.flat[:: n + 1] += NUGGET
        L = lapack.spotrf(covariance.astype(np.float32).T, lower=1, overwrite_a=1)[0]
        inverse = gp.inverses[arm, :n, :n] = lapack.strtri(L, lower=1, overwrite_c=1)[0]
        gp.duals[arm, :n] = (
            inverse @ (old.payoffs[arm, :n].clip(0, 1) - prior_mean).astype(np.float32) @ inverse
        )
    # Keep the extreme payoffs whole, since a later refit may widen the range to include them.
    gp.payoffs[:] = old.payoffs
    return gp


def gp_without_rows(old: CappedGP, rows: Singles) -> CappedGP:
    """Return a GP whose points are averages of these rows, so that a frozen policy holds no training row.

    It has about the same posterior as `old` near the rows, but cannot learn. Least squares gives the matrix M for
    which k(x, old points) ≈ k(x, new points) M, and M is then multiplied into the duals and L⁻¹.
    """
    gp = new_gp(len(old.sizes), old.metric.astype(float), old.prior_mean, np.zeros_like(old.origin))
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
        n = len(new_points)
        _set_points(gp, arm, new_points / np.where(inverse_lengths > 0, inverse_lengths, 1))
        gp.duals[arm, :n] = M @ old.duals[arm, :size]
        # `gp_sd` needs a lower triangle T with |T k| = |L⁻¹ Mᵀ k| for every k. QR on the reversed columns gives it.
        product = old.inverses[arm, :size, :size] @ M.T
        gp.inverses[arm, :n, :n] = np.linalg.qr(product[:, ::-1], "r")[::-1, ::-1]
    return gp


@borrowing
def gp_mean(gp: CappedGP, arm: int, x: Singles) -> float:
    """Return an arm's posterior mean at `x`, and leave its points' covariances with `x` in `gp.k`."""
    points = gp.points
    k = gp.k
    duals = gp.duals
    n = gp.sizes[arm]
    r2 = gp.r2[:n]
    # With both measured from the origin, a point p has |p - x|² = |p|² - 2 p·x + |x|².
    for i in range(n):
        k[arm, i] = gp.norms[arm, i]
    x_norm = 0.0
    for j in range(len(x)):
        origin = gp.origin[j]
        if x[j] != origin:
            factor = np.float32(2) * gp.metric[j] * (x[j] - origin)
            x_norm += factor * (x[j] - origin) / 2
            for i in range(n):
                k[arm, i] -= factor * (points[arm, j, i] - origin)
    for i in range(n):
        r2[i] = k[arm, i] + x_norm
    matern32(r2)
    mean = gp.prior_mean
    for i in range(n):
        k[arm, i] = r2[i] + CONSTANT
        mean += k[arm, i] * duals[arm, i]
    return mean


@borrowing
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


@borrowing
def gp_sd_bound(gp: CappedGP, arm: int) -> float:
    """Return an upper bound on `gp_sd` in O(n), not O(n²): the standard deviation given only the nearest point."""
    k = gp.k
    # Positive floats are in the same order as their bits, and only a search among integers is vectorised.
    bits = np.int32(0)
    for i in range(gp.sizes[arm]):
        bits = max(bits, np.float32(k[arm, i]).view(np.int32))
    nearest = np.int32(bits).view(np.float32)  # the nearest point's covariance with the context
    return math.sqrt(1 + CONSTANT - nearest * nearest / (1 + CONSTANT + NUGGET))


@borrowing
def add_to_gp(gp: CappedGP, arm: int, x: Singles, payoff: float, mean: float, least_sd: float) -> None:
    """Add a point to an arm's GP, unless that is full or its standard deviation at `x` is below `least_sd`.

    `mean` is what `gp_mean` returned for `x`. L⁻¹ gains the row (-vᵀL⁻¹, 1) / s, where s² is the predictive variance
    of the payoff.
    """
    inverses = gp.inverses
    n = gp.sizes[arm]
    if n == len(gp.v) or gp_sd_bound(gp, arm) < least_sd:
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
    gp.norms[arm, n] = 0
    for j in range(len(x)):
        gp.points[arm, j, n] = x[j]
        gp.norms[arm, n] += gp.metric[j] * (x[j] - gp.origin[j]) ** 2
    gp.payoffs[arm, n] = payoff
    gp.sizes[arm] += 1
