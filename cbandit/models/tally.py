"""Each arm's own record, which keeps a model from giving up on an arm too soon.

A pooled noise level fails where one arm pays a constant, as doing nothing does. Its pulls drive the level to
zero, and with it every other arm's bonus. Two things guard against that: an arm's noise is never taken to be
less than half of what its own errors show, and every arm is owed a slowly growing number of pulls.

The linear models and the GPs apply both to Thompson sampling alone, the rule that needs joint draws. Their upper
confidence bounds stay as the textbook has them.

The tally is one array, with a row for each arm and a last row for all together.
"""

import math

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled, inlined, inner

PULLS, NOISE, LOW, HIGH = range(4)
# The last row has the widest range of one arm's rewards, the pulls owed to each, and the most pulled arm.
_WIDEST, _OWED, _LEADER = NOISE, 4, 5


NO_TALLY = np.zeros((0, 6))
"""For a model whose noise level is fixed, as the textbook has it."""


def new_tally(n_arms: int) -> Floats:
    return np.zeros((n_arms + 1, 6))


@inner
def add_to_tally(tally: Floats, arm: int, reward: float, error: float, weight: float) -> None:
    """The noise is a mean of squared errors in which an arm's i-th has a weight of i, as early ones mislead."""
    n_arms = len(tally) - 1
    if n_arms < 0:
        return
    for row in (arm, n_arms):
        first = tally[row, PULLS] == 0
        tally[row, LOW] = reward if first else min(tally[row, LOW], reward)
        tally[row, HIGH] = reward if first else max(tally[row, HIGH], reward)
        tally[row, PULLS] += weight
    tally[arm, NOISE] += (error * error - tally[arm, NOISE]) * 2 * weight / (tally[arm, PULLS] + weight)
    tally[n_arms, _WIDEST] = max(tally[n_arms, _WIDEST], tally[arm, HIGH] - tally[arm, LOW])
    tally[n_arms, _OWED] = math.log(1 + tally[n_arms, PULLS] / n_arms) ** 2
    if tally[arm, PULLS] > tally[int(tally[n_arms, _LEADER]), PULLS]:
        tally[n_arms, _LEADER] = arm


@compiled
def add_all_to_tally(tally: Floats, arms: Ints, rewards: Floats, errors: Floats, weights: Floats) -> None:
    for row, arm in enumerate(arms):
        add_to_tally(tally, arm, rewards[row], errors[row], weights[row])


@inlined
def own_variance(tally: Floats, arm: int, pooled: float) -> float:
    """An arm's own estimate is rough, so it takes over only from twice the pooled one."""
    return float(max(pooled, tally[arm, NOISE] / 2))


@inlined
def owed_bonus(tally: Floats, arm: int) -> float:
    """A bonus for an arm with fewer than log²(rounds / K) pulls, in the rewards' units.

    Its unit is the rewards' range, less the widest of one arm's and that of the most pulled arm. So it acts
    beside a nearly constant arm. Where the noise is as large as the gaps, the model itself keeps arms in play.
    """
    last = len(tally) - 1
    leader = int(tally[last, _LEADER])
    spanned = tally[last, _WIDEST] + tally[leader, HIGH] - tally[leader, LOW]
    unspanned = max(tally[last, HIGH] - tally[last, LOW] - spanned, 0.0)
    return float(2 * unspanned * max(tally[last, _OWED] / (tally[arm, PULLS] + 1) - 1, 0.0))


@inlined
def guarded_sd(tally: Floats, arm: int, variance: float, pooled: float) -> float:
    """A mean's standard deviation, given its variance in units of the pooled one."""
    if not len(tally):
        return math.sqrt(variance * pooled)
    return math.sqrt(variance * own_variance(tally, arm, pooled)) + owed_bonus(tally, arm)


@compiled
def guarded_sds(tally: Floats, variances: Floats, pooled: float) -> Floats:
    """The same for an (n, K) array, which is overwritten."""
    for row in range(len(variances)):
        for arm in range(variances.shape[1]):
            variances[row, arm] = guarded_sd(tally, arm, variances[row, arm], pooled)
    return variances
