"""A GP for each arm, on a bounded set of the rows that told it something new.

The covariance is a Matérn 3/2 plus a constant. Callers ask for `gp_mean` first: the other functions use the
covariances that it leaves.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import compiled, inner
from cbandit.core.state import SCRATCH, Shape, Within
from cbandit.learn.kernels import matern32
from cbandit.learn.nystrom import correlations, group_averages, least_squares, nearest_distinct, probes_near

CONSTANT, NUGGET = 0.1, 0.02

_MOST_POINTS = 500  # for an arm
_MOST_ENTRIES = 1 << 21  # in all arms' factors


class CappedGP(NamedTuple):
    points: Annotated[Singles, Shape("K", "d", "points")]
    payoffs: Annotated[Floats, Shape("K", "points")]
    sizes: Annotated[Ints, Shape("K"), Within(0, "points + 1")]
    inverses: Annotated[
        Singles, Shape("K", "points", "points")
    ]  # L⁻¹, where L Lᵀ is the points' covariance with the nugget
    duals: Annotated[Floats, Shape("K", "points")]  # (L Lᵀ)⁻¹ (payoffs - prior_mean)
    k: Annotated[
        Singles, Shape("K", "points"), SCRATCH
    ]  # the points' covariances with the context last given to `gp_mean`
    v: Annotated[Singles, Shape("points"), SCRATCH]  # L⁻¹ k, for the arm last given to `gp_sd`
    r2: Annotated[Floats, Shape("points"), SCRATCH]  # scratch
    metric: Annotated[Singles, Shape("d")]  # 1 / ℓ² for each feature
    prior_mean: float


def gp_room(n_arms: int) -> int:
    """The most points for each arm."""
    return min(_MOST_POINTS, math.isqrt(_MOST_ENTRIES // n_arms))


def new_gp(n_arms: int, metric: Floats, prior_mean: float) -> CappedGP:
    room = gp_room(n_arms)
    return CappedGP(
        np.zeros((n_arms, len(metric), room), np.float32),
        np.zeros((n_arms, room)),
        np.zeros(n_arms, np.int64),
        np.zeros((n_arms, room, room), np.float32),
        np.zeros((n_arms, room)),
        np.zeros((n_arms, room), np.float32),
        np.zeros(room, np.float32),
        np.zeros(room),
        metric.astype(np.float32),
        prior_mean,
    )


def refitted_gp(old: CappedGP, metric: Floats, prior_mean: float) -> CappedGP:
    """A GP on another's points, with their payoffs drawn in to [0, 1]."""
    gp = new_gp(len(old.sizes), metric, prior_mean)
    for arm, size in enumerate(old.sizes):
        _add_points(gp, arm, old.points[arm, :, :size].T.copy(), old.payoffs[arm].clip(0, 1))
    gp.payoffs[:] = old.payoffs  # a later refit may find the extremes real
    return gp


def gp_without_rows(old: CappedGP, rows: Singles) -> CappedGP:
    """A GP on averages of these rows, with about the same posterior near them. It cannot learn.

    Least squares gives M, for which k(x, old points) ≈ k(x, new points) M. The duals and L⁻¹ then absorb M.
    """
    gp, root = (
        new_gp(len(old.sizes), old.metric.astype(float), old.prior_mean),
        np.sqrt(old.metric, dtype=float),
    )
    averages, probes = group_averages(rows * root), probes_near(rows * root)
    for arm, size in enumerate(old.sizes):
        before = old.points[arm, :, :size].T * root
        after = nearest_distinct(before, averages)
        M = least_squares(
            *(correlations("matern32", probes, points) + CONSTANT for points in (after, before))
        )
        n = gp.sizes[arm] = len(after)
        gp.points[arm, :, :n] = (after / np.where(root > 0, root, 1)).T
        gp.duals[arm, :n] = M @ old.duals[arm, :size]
        # A QR factorisation, backwards, gives the lower triangle that has the same norms as L⁻¹ Mᵀ.
        gp.inverses[arm, :n, :n] = np.linalg.qr((old.inverses[arm, :size, :size] @ M.T)[:, ::-1], "r")[
            ::-1, ::-1
        ]
    return gp


@inner
def gp_mean(gp: CappedGP, arm: int, x: Singles) -> float:
    points, k, duals, n = gp.points, gp.k, gp.duals, gp.sizes[arm]
    r2 = gp.r2[:n]
    for i in range(n):
        k[arm, i] = 0
    for j in range(len(x)):
        weight, value = gp.metric[j], x[j]
        for i in range(n):
            step = points[arm, j, i] - value
            k[arm, i] += weight * step * step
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
    """The posterior standard deviation, for a Matérn part of unit variance."""
    inverses, k, v, variance = gp.inverses, gp.k, gp.v, 1 + CONSTANT
    for i in range(gp.sizes[arm]):
        total = np.float32(0)
        for j in range(i + 1):
            total += inverses[arm, i, j] * k[arm, j]
        v[i] = total
        variance -= float(total * total)
    return math.sqrt(max(variance, 0.0))


@inner
def gp_sd_bound(gp: CappedGP, arm: int) -> float:
    """What the nearest point alone would leave of the standard deviation: an upper bound that costs n, not n²."""
    k, nearest = gp.k, np.float32(0)
    for i in range(gp.sizes[arm]):
        nearest = max(nearest, k[arm, i])
    return math.sqrt(1 + CONSTANT - nearest * nearest / (1 + CONSTANT + NUGGET))


@inner
def add_to_gp(gp: CappedGP, arm: int, x: Singles, payoff: float, mean: float, least_sd: float) -> None:
    """Keep a point if there is room, and the standard deviation there reaches `least_sd`.

    L⁻¹ gains the row (-vᵀL⁻¹, 1) / s, where s² is the variance of the payoff about `mean`.
    """
    inverses, n = gp.inverses, gp.sizes[arm]
    if n == len(gp.v):
        return
    sd = gp_sd(gp, arm)
    if sd < least_sd:
        return
    s, new = math.sqrt(sd * sd + NUGGET), inverses[arm, n]
    for i in range(n):
        row, factor = inverses[arm, i], np.float32(-gp.v[i] / s)
        for j in range(i + 1):
            new[j] += factor * row[j]
    new[n] = 1 / s
    for j in range(n + 1):
        gp.duals[arm, j] += new[j] * (payoff - mean) / s
    for j in range(len(x)):
        gp.points[arm, j, n] = x[j]
    gp.payoffs[arm, n] = payoff
    gp.sizes[arm] += 1


@compiled
def _add_points(gp: CappedGP, arm: int, points: Singles, payoffs: Floats) -> None:
    for i in range(len(points)):
        add_to_gp(gp, arm, points[i], payoffs[i], gp_mean(gp, arm, points[i]), 0.0)
