"""Tallies each arm's pulls, noise and range of rewards, to keep a model from giving up on an arm too soon.

A pooled noise variance fails where one arm pays a constant, as doing nothing does. That arm's pulls drive the
variance to zero, and with it every other arm's exploration bonus. There are two guards against that. An arm's noise
variance is never taken to be less than half of what its own errors show, and forced exploration gives every arm a
slowly growing minimum number of pulls.

The linear models and the GPs apply both guards only under Thompson sampling, the rule that needs joint draws. Their
upper confidence bounds stay as the textbook has them.

The tally is one array, with a row for each arm and a last row for all arms together.
"""

import math

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled, inlined, inner

# The columns: an arm's pulls, its noise variance, and its lowest and highest reward.
PULLS, NOISE, LOW, HIGH = range(4)
# The last row has PULLS, LOW and HIGH for all arms together, and these.
_WIDEST_RANGE = NOISE  # the widest range of one arm's rewards
_FORCED_PULLS = 4  # the number of pulls below which an arm gets the bonus for forced exploration
_MOST_PULLED = 5  # that arm's index

NO_TALLY = np.zeros((0, 6))
"""The empty tally, which turns both guards off, as for a model whose noise variance is fixed."""


def new_tally(n_arms: int) -> Floats:
    return np.zeros((n_arms + 1, 6))


@inner
def add_to_tally(tally: Floats, arm: int, reward: float, error: float, weight: float) -> None:
    """Record one reward, and the model's error in predicting it.

    An arm's noise variance is a weighted mean of its squared errors. The i-th has a weight of i, since early errors
    say more about the untrained model than about the noise.
    """
    n_arms = len(tally) - 1
    if n_arms < 0:
        return
    for row in (arm, n_arms):
        first = tally[row, PULLS] == 0
        tally[row, LOW] = reward if first else min(tally[row, LOW], reward)
        tally[row, HIGH] = reward if first else max(tally[row, HIGH], reward)
        tally[row, PULLS] += weight
    tally[arm, NOISE] += (error * error - tally[arm, NOISE]) * 2 * weight / (tally[arm, PULLS] + weight)
    tally[n_arms, _WIDEST_RANGE] = max(tally[n_arms, _WIDEST_RANGE], tally[arm, HIGH] - tally[arm, LOW])
    tally[n_arms, _FORCED_PULLS] = math.log(1 + tally[n_arms, PULLS] / n_arms) ** 2
    if tally[arm, PULLS] > tally[int(tally[n_arms, _MOST_PULLED]), PULLS]:
        tally[n_arms, _MOST_PULLED] = arm


@compiled
def add_all_to_tally(tally: Floats, arms: Ints, rewards: Floats, errors: Floats, weights: Floats) -> None:
    for row, arm in enumerate(arms):
        add_to_tally(tally, arm, rewards[row], errors[row], weights[row])


@inlined
def arm_noise_variance(tally: Floats, arm: int, pooled: float) -> float:
    """Return the noise variance to use for an arm: the pooled one, or half the arm's own estimate if that is larger.

    An arm's own estimate is rough, so it takes over only once it is twice the pooled one.
    """
    return float(max(pooled, tally[arm, NOISE] / 2))


@inlined
def forced_exploration_bonus(tally: Floats, arm: int) -> float:
    """Return the bonus that forces exploration of an arm with fewer than log²(1 + rounds / K) pulls.

    The bonus is in the rewards' units. It is proportional to the range of all rewards, less the widest range of one
    arm's rewards and the range of the most pulled arm's. So it acts when there is a nearly constant arm. Where the
    noise is as large as the gaps between arms it is 0, since the model's own uncertainty keeps them in play.
    """
    last = len(tally) - 1
    most_pulled = int(tally[last, _MOST_PULLED])
    within_arms = tally[last, _WIDEST_RANGE] + tally[most_pulled, HIGH] - tally[most_pulled, LOW]
    between_arms = max(tally[last, HIGH] - tally[last, LOW] - within_arms, 0.0)
    return float(2 * between_arms * max(tally[last, _FORCED_PULLS] / (tally[arm, PULLS] + 1) - 1, 0.0))


@inlined
def guarded_sd(tally: Floats, arm: int, variance: float, pooled: float) -> float:
    """Return the standard deviation of an arm's expected reward, with both guards unless the tally is empty.

    `variance` is the posterior variance as a multiple of the `pooled` variance.
    """
    if not len(tally):
        return math.sqrt(variance * pooled)
    return math.sqrt(variance * arm_noise_variance(tally, arm, pooled)) + forced_exploration_bonus(tally, arm)


@compiled
def guarded_sds(tally: Floats, variances: Floats, pooled: float) -> Floats:
    """Overwrite an (n, K) array of variances with `guarded_sd` of each, and return it."""
    for row in range(len(variances)):
        for arm in range(variances.shape[1]):
            variances[row, arm] = guarded_sd(tally, arm, variances[row, arm], pooled)
    return variances
