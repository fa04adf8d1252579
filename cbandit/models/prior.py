"""The prior mean and the variance that all arms share, fixed or estimated as rewards arrive.

A model predicts twice from the same rows: once from the rewards y, and once from a column of ones. With prior
mean m its prediction is then `from_y + m (1 - from_ones)`, so m can move each round at no further cost.
Estimating both makes a policy's choices independent of the rewards' origin and unit.

The state is one flat array, which compiled loops pass around cheaply.
"""

from typing import Literal

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.compiling import compiled, inlined
from cbandit.models.tally import NO_TALLY, new_tally

MEAN, VARIANCE, _POOL_MEAN, _POOL_VARIANCE, _PRECISION, _SQUARES, _COUNT, _AVERAGE, _SPREAD = range(9)
PRIOR_SIZE = _SPREAD + 1

PriorMean = float | Literal["zero", "pooled"]


def fixed(setting: float | str) -> float | None:
    """A setting's number, or None where it is left to be estimated."""
    if setting == "zero":
        return 0.0
    return None if isinstance(setting, str) else setting


def new_prior(mean: float | None, variance: float | None) -> Floats:
    """None asks for the pooled estimate."""
    prior = np.zeros(PRIOR_SIZE)
    prior[MEAN], prior[_POOL_MEAN] = mean or 0.0, mean is None
    prior[VARIANCE], prior[_POOL_VARIANCE] = variance or 1.0, variance is None
    return prior


def tally_for(prior: Floats, n_arms: int) -> Floats:
    """Only an estimated variance can collapse, so only that needs each arm's record beside it."""
    return new_tally(n_arms) if prior[_POOL_VARIANCE] else NO_TALLY


@inlined
def with_prior_mean(prior: Floats, from_y: float, from_ones: float) -> float:
    return float(from_y + prior[MEAN] * (1 - from_ones))


@inlined
def absorb(prior: Floats, reward: float, weight: float, z_y: float, z_1: float) -> None:
    """Take in one reward. z_y and z_1 are the errors of the two predictions, over their standard deviation.

    The mean is the generalised least-squares one, Σ z_y z_1 / Σ z_1², by Welford's recurrence. The variance is
    the mean of (z_y - m z_1)², with the rewards' own variance as a prior worth one row.
    """
    before = z_y - prior[MEAN] * z_1
    if prior[_POOL_MEAN] and z_1 != 0:
        prior[_PRECISION] += z_1 * z_1
        prior[MEAN] += z_1 * before / prior[_PRECISION]
    if prior[_POOL_VARIANCE]:
        prior[_SQUARES] += max(before * (z_y - prior[MEAN] * z_1), 0.0)
        prior[_COUNT] += weight
        step = reward - prior[_AVERAGE]
        prior[_AVERAGE] += step * (weight / prior[_COUNT])
        prior[_SPREAD] += weight * step * (reward - prior[_AVERAGE])
        # While all rewards are equal they have no scale, and any positive variance keeps every arm in play.
        own = prior[_SPREAD] / prior[_COUNT] if prior[_SPREAD] > 0 else 1.0
        prior[VARIANCE] = (own + prior[_SQUARES]) / (1 + prior[_COUNT])


@compiled
def absorb_all(prior: Floats, rewards: Floats, weights: Floats, z: Floats) -> None:
    for i in range(len(rewards)):
        absorb(prior, rewards[i], weights[i], z[i, 0], z[i, 1])
