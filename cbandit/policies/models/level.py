"""The prior mean and the variance that all arms share, fixed or estimated as rewards arrive.

A model predicts twice from the same rows: once from the rewards y, and once from a column of ones. With prior
mean m its prediction is then `from_y + m (1 - from_ones)`, so m can move each round at no further cost.
Estimating both makes a policy's choices independent of the rewards' origin and unit.

The state is one flat array, which compiled kernels pass around cheaply.
"""

import numpy as np

from cbandit.arrays import Floats
from cbandit.compiled import compiled, inlined

MEAN, VARIANCE, _POOL_MEAN, _POOL_VARIANCE, _PRECISION, _SQUARES, _COUNT, _AVERAGE, _SPREAD = range(9)


def new_level(mean: float | None, variance: float | None) -> Floats:
    """None asks for the pooled estimate."""
    level = np.zeros(_SPREAD + 1)
    level[MEAN], level[_POOL_MEAN] = mean or 0.0, mean is None
    level[VARIANCE], level[_POOL_VARIANCE] = variance or 1.0, variance is None
    return level


@inlined
def with_level(level: Floats, from_y: float, from_ones: float) -> float:
    return float(from_y + level[MEAN] * (1 - from_ones))


@inlined
def absorb(level: Floats, reward: float, weight: float, z_y: float, z_1: float) -> None:
    """Take in one reward. z_y and z_1 are the errors of the two predictions, over their standard deviation.

    The mean is the generalised least-squares one, Σ z_y z_1 / Σ z_1², by Welford's recurrence. The variance is
    the mean of (z_y - m z_1)², with the rewards' own variance as a prior worth one row.
    """
    before = z_y - level[MEAN] * z_1
    if level[_POOL_MEAN] and z_1 != 0:
        level[_PRECISION] += z_1 * z_1
        level[MEAN] += z_1 * before / level[_PRECISION]
    if level[_POOL_VARIANCE]:
        level[_SQUARES] += max(before * (z_y - level[MEAN] * z_1), 0.0)
        level[_COUNT] += weight
        step = reward - level[_AVERAGE]
        level[_AVERAGE] += step * (weight / level[_COUNT])
        level[_SPREAD] += weight * step * (reward - level[_AVERAGE])
        # While all rewards are equal they have no scale, and any positive variance keeps every arm in play.
        prior = level[_SPREAD] / level[_COUNT] if level[_SPREAD] > 0 else 1.0
        level[VARIANCE] = (prior + level[_SQUARES]) / (1 + level[_COUNT])


@compiled
def absorb_all(level: Floats, rewards: Floats, weights: Floats, z: Floats) -> None:
    for i in range(len(rewards)):
        absorb(level, rewards[i], weights[i], z[i, 0], z[i, 1])
