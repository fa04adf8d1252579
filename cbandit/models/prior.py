"""Holds the prior mean and the variance that all arms share, either fixed or estimated as rewards arrive.

A model makes two predictions from the same rows: `from_y` is fitted to the rewards y, and `from_ones` to a column of
ones. Its prediction under a prior mean m is then `from_y + m (1 - from_ones)`, so m can change every round without a
refit. Estimating both the mean and the variance makes a policy's choices independent of the rewards' origin and unit.

The state is one flat array, which compiled loops pass around cheaply.
"""

from typing import Literal

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.compiling import compiled, inlined
from cbandit.models.tally import NO_TALLY, new_tally

# The entries of the array. Their order is part of the format of a saved policy.
MEAN = 0
VARIANCE = 1
_POOL_MEAN = 2  # 1 if the mean is estimated
_POOL_VARIANCE = 3  # 1 if the variance is estimated
_PRECISION = 4  # Σ z_1², in the terms of `absorb`
_ERROR_SQUARES = 5  # Σ (z_y - m z_1)²
_COUNT = 6  # the rewards' total weight
_AVERAGE = 7  # their weighted mean
_REWARD_SQUARES = 8  # their weighted sum of squared deviations from that mean
PRIOR_SIZE = _REWARD_SQUARES + 1

PriorMean = float | Literal["zero", "pooled"]


def fixed(setting: float | str) -> float | None:
    """Return a setting's fixed value, or None if it is to be estimated."""
    if setting == "zero":
        return 0.0
    return None if isinstance(setting, str) else setting


def new_prior(mean: float | None, variance: float | None) -> Floats:
    """Make the array for a prior. A mean or a variance of None is estimated from all arms' rewards."""
    prior = np.zeros(PRIOR_SIZE)
    prior[MEAN] = mean or 0.0
    prior[_POOL_MEAN] = mean is None
    prior[VARIANCE] = variance or 1.0
    prior[_POOL_VARIANCE] = variance is None
    return prior


def tally_for(prior: Floats, n_arms: int) -> Floats:
    """Return a new tally of each arm's rewards if the variance is estimated, and otherwise `NO_TALLY`.

    Only an estimated variance can collapse to zero, so only that needs the guards in tally.py.
    """
    return new_tally(n_arms) if prior[_POOL_VARIANCE] else NO_TALLY


@inlined
def with_prior_mean(prior: Floats, from_y: float, from_ones: float) -> float:
    """Combine a model's two predictions into its prediction under the current prior mean."""
    return float(from_y + prior[MEAN] * (1 - from_ones))


@inlined
def absorb(prior: Floats, reward: float, weight: float, z_y: float, z_1: float) -> None:
    """Update the estimated mean and variance with one reward.

    z_y and z_1 are the errors of the predictions `from_y` and `from_ones`, divided by their standard deviation. The
    mean m is the generalised least-squares estimate, Σ z_y z_1 / Σ z_1², kept by Welford's recurrence (1962). The
    variance is the mean of (z_y - m z_1)², with the rewards' own variance as a prior worth one row.
    """
    old_error = z_y - prior[MEAN] * z_1
    if prior[_POOL_MEAN] and z_1 != 0:
        prior[_PRECISION] += z_1 * z_1
        prior[MEAN] += z_1 * old_error / prior[_PRECISION]
    if prior[_POOL_VARIANCE]:
        prior[_ERROR_SQUARES] += max(old_error * (z_y - prior[MEAN] * z_1), 0.0)
        prior[_COUNT] += weight
        step = reward - prior[_AVERAGE]
        prior[_AVERAGE] += step * (weight / prior[_COUNT])
        prior[_REWARD_SQUARES] += weight * step * (reward - prior[_AVERAGE])
        # While all rewards are equal they have no scale, and any positive variance keeps every arm in play.
        reward_variance = prior[_REWARD_SQUARES] / prior[_COUNT] if prior[_REWARD_SQUARES] > 0 else 1.0
        prior[VARIANCE] = (reward_variance + prior[_ERROR_SQUARES]) / (1 + prior[_COUNT])


@compiled
def absorb_all(prior: Floats, rewards: Floats, weights: Floats, z: Floats) -> None:
    """Call `absorb` for each reward. `z` is (n, 2), with the columns z_y and z_1."""
    for i in range(len(rewards)):
        absorb(prior, rewards[i], weights[i], z[i, 0], z[i, 1])
