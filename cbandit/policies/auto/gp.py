"""A GP for each arm, on a bounded set of the rows that told it something new.

The covariance is a Matérn 3/2 plus a constant. Callers ask for `gp_mean` first: the other functions use the
covariances that it leaves.
"""

import math
from typing import NamedTuple

import numpy as np

from cbandit.arrays import Floats, Ints
from cbandit.compiled import compiled
from cbandit.policies.auto.history import Singles
from cbandit.policies.models.kernels import matern32

CONSTANT, NUGGET = 0.1, 0.02

_MOST_POINTS = 500  # for an arm
_MOST_ENTRIES = 1 << 21  # in all arms' factors


class GP(NamedTuple):
    points: Singles  # (K, d, room)
    payoffs: Floats  # (K, room)
    sizes: Ints  # (K,)
    inverses: Singles  # (K, room, room): L⁻¹, where L Lᵀ is the points' covariance with the nugget
    duals: Floats  # (K, room): (L Lᵀ)⁻¹ (payoffs - level)
    k: Singles  # (K, room): the points' covariances with the context last given to `gp_mean`
    v: Singles  # (room,): L⁻¹ k, for the arm last given to `gp_doubt`
    r2: Floats  # (room,): scratch
    metric: Singles  # (d,): 1 / ℓ² for each feature
    level: float  # the prior mean


def new_gp(n_arms: int, metric: Floats, level: float) -> GP:
    room = min(_MOST_POINTS, math.isqrt(_MOST_ENTRIES // n_arms))
    return GP(
        np.empty((n_arms, len(metric), room), np.float32),
        np.zeros((n_arms, room)),
        np.zeros(n_arms, np.int64),
        np.zeros((n_arms, room, room), np.float32),
        np.zeros((n_arms, room)),
        np.empty((n_arms, room), np.float32),
        np.empty(room, np.float32),
        np.empty(room),
        metric.astype(np.float32),
        level,
    )


def refitted_gp(old: GP, metric: Floats, level: float) -> GP:
    """A GP on another's points."""
    gp = new_gp(len(old.sizes), metric, level)
    for arm, size in enumerate(old.sizes):
        _add_points(gp, arm, old.points[arm, :, :size].T.copy(), old.payoffs[arm])
    return gp


@compiled
def gp_mean(gp: GP, arm: int, x: Singles) -> float:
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
    mean = gp.level
    for i in range(n):
        k[arm, i] = r2[i] + CONSTANT
        mean += k[arm, i] * duals[arm, i]
    return mean


@compiled
def gp_doubt(gp: GP, arm: int) -> float:
    """The posterior standard deviation, for a Matérn part of unit variance."""
    inverses, k, v, variance = gp.inverses, gp.k, gp.v, 1 + CONSTANT
    for i in range(gp.sizes[arm]):
        total = np.float32(0)
        for j in range(i + 1):
            total += inverses[arm, i, j] * k[arm, j]
        v[i] = total
        variance -= float(total * total)
    return math.sqrt(max(variance, 0.0))


@compiled
def gp_doubt_bound(gp: GP, arm: int) -> float:
    """What the nearest point alone would leave of the doubt: an upper bound that costs n, not n²."""
    k, nearest = gp.k, np.float32(0)
    for i in range(gp.sizes[arm]):
        nearest = max(nearest, k[arm, i])
    return math.sqrt(1 + CONSTANT - nearest * nearest / (1 + CONSTANT + NUGGET))


@compiled
def add_to_gp(gp: GP, arm: int, x: Singles, payoff: float, mean: float, least_doubt: float) -> None:
    """Keep a point if there is room, and the doubt there reaches `least_doubt`.

    L⁻¹ gains the row (-vᵀL⁻¹, 1) / s, where s² is the variance of the payoff about `mean`.
    """
    inverses, n = gp.inverses, gp.sizes[arm]
    if n == len(gp.v):
        return
    doubt = gp_doubt(gp, arm)
    if doubt < least_doubt:
        return
    s, new = math.sqrt(doubt * doubt + NUGGET), inverses[arm, n]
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
def _add_points(gp: GP, arm: int, points: Singles, payoffs: Floats) -> None:
    for i in range(len(points)):
        add_to_gp(gp, arm, points[i], payoffs[i], gp_mean(gp, arm, points[i]), 0.0)
