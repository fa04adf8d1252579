"""A Matérn 3/2 GP for each arm, on a bounded set of the pulls that told it something new."""

import math
from typing import NamedTuple

import numpy as np

from cbandit.arrays import Floats, Ints
from cbandit.compiled import compiled
from cbandit.policies.auto.history import Singles
from cbandit.policies.models.kernels import matern32

_MOST_ENTRIES = 1 << 21  # in all arms' factors


class GP(NamedTuple):
    points: Singles  # (K, d, room)
    payoffs: Floats  # (K, room)
    sizes: Ints  # (K,)
    inverses: Singles  # (K, room, room): L⁻¹, where L Lᵀ is the points' covariance
    duals: Floats  # (K, room): (L Lᵀ)⁻¹ (payoffs - level)
    k: Singles  # (K, room): the points' covariances with the context last given to `gp_mean`
    v: Singles  # (room,): L⁻¹ k, for the arm last given to `gp_doubt`
    r2: Floats  # (room,): scratch
    metric: Singles  # (d,): 1 / ℓ² for each feature
    level: float
    P: Floats


def new_gp(n_arms: int, metric: Floats, level: float, P: Floats) -> GP:
    room = min(int(P[7]), math.isqrt(_MOST_ENTRIES // n_arms))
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
        P,
    )


def copy_points(old: GP, payoffs: Floats, new: GP) -> None:
    """Condition a new GP, with its own metric and level, on an old one's points."""
    for arm, size in enumerate(old.sizes):
        _keep_all(new, arm, old.points[arm, :, :size].T.copy(), payoffs[arm])


@compiled
def gp_mean(gp: GP, arm: int, x: Singles) -> float:
    n = gp.sizes[arm]
    k, r2, duals = gp.k[arm], gp.r2[:n], gp.duals[arm]
    k[:n] = 0
    for feature in range(len(x)):
        column, weight, value = gp.points[arm, feature], gp.metric[feature], x[feature]
        for i in range(n):
            k[i] += weight * (column[i] - value) ** 2
    for i in range(n):
        r2[i] = k[i]
    matern32(r2)
    mean, c = gp.level, gp.P[8]
    for i in range(n):
        k[i] = r2[i] + c
        mean += k[i] * duals[i]
    return mean


@compiled
def gp_doubt_bound(gp: GP, arm: int) -> float:
    """An upper bound on `gp_doubt`: what the nearest point alone leaves. Call `gp_mean` first."""
    nearest = 0.0
    for i in range(gp.sizes[arm]):
        nearest = max(nearest, gp.k[arm, i])
    return math.sqrt(1 + gp.P[8] - nearest**2 / (1 + gp.P[8] + gp.P[9]))


@compiled
def gp_doubt(gp: GP, arm: int) -> float:
    """The posterior standard deviation at unit signal variance. Call `gp_mean` first."""
    k, variance = gp.k[arm], 1 + gp.P[8]
    for i in range(gp.sizes[arm]):
        row, total = gp.inverses[arm, i], np.float32(0)
        for j in range(i + 1):
            total += row[j] * k[j]
        gp.v[i] = total
        variance -= total**2
    return math.sqrt(max(variance, 0.0))


@compiled
def has_room(gp: GP, arm: int) -> bool:
    return bool(gp.sizes[arm] < len(gp.v))


@compiled
def keep(gp: GP, arm: int, x: Singles, payoff: float, mean: float, doubt: float) -> None:
    """Add a point, straight after `gp_mean` and `gp_doubt` for it. L⁻¹ gains the row (-vᵀL⁻¹, 1) / s."""
    n, s = gp.sizes[arm], math.sqrt(doubt**2 + gp.P[9])
    new = gp.inverses[arm, n]
    for i in range(n):
        row, factor = gp.inverses[arm, i], np.float32(-gp.v[i] / s)
        for j in range(i + 1):
            new[j] += factor * row[j]
    new[n] = 1 / s
    for j in range(n + 1):
        gp.duals[arm, j] += new[j] * (payoff - mean) / s
    for feature in range(len(x)):
        gp.points[arm, feature, n] = x[feature]
    gp.payoffs[arm, n] = payoff
    gp.sizes[arm] += 1


@compiled
def _keep_all(gp: GP, arm: int, points: Singles, payoffs: Floats) -> None:
    for i in range(len(points)):
        mean = gp_mean(gp, arm, points[i])
        keep(gp, arm, points[i], payoffs[i], mean, gp_doubt(gp, arm))
