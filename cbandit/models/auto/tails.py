"""Corrects each arm's mean and uncertainty for the extreme rewards that were winsorised.

A few extreme rewards would outweigh all the rest, so the experts see them winsorised. They may be typing errors, or
they may be real but rare prizes (high rewards) and losses (low ones). The part that was cut off, the excess, is added
back to the arm's mean, as far as the evidence says that such rewards are typical of that arm.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import xlogy

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import inlined
from cbandit.core.state import Shape

# An arm's share of the prizes is significant if its probability by chance is below _SIGNIFICANCE / √rounds.
_SIGNIFICANCE = 4.0
# An arm is quiet if the range of its rewards is less than this share of the widest range of any arm's.
_QUIET_RANGE = 0.1
# The search for prizes in quiet arms gives each at most this many pulls, and at most this factor times √rounds.
_MOST_SEARCHED = 400
_SEARCH_FACTOR = 2.5
_SEARCH_SHARE = 0.05  # and all of them together at most this share of the payoff that has been missed


class Tails(NamedTuple):
    """The sums of each arm's excesses, in units of payoff.

    Each sum is moved towards 0 by its standard error, √(Σ excess²), so a lone extreme reward adds nothing.
    """

    losses: Annotated[Floats, Shape("K")]  # the sum of the negative excesses, plus its standard error
    loss_errors: Annotated[Floats, Shape("K")]  # that standard error
    prizes: Annotated[Floats, Shape("K")]  # the sum of the positive excesses, less its standard error
    prize_errors: Annotated[Floats, Shape("K")]  # that standard error
    # An arm's prizes count until it has this many pulls. With more, chance could explain its share of the prizes.
    until: Annotated[Floats, Shape("K")]
    least_pulls: Annotated[Floats, Shape("K")]  # an arm with fewer is pulled in search of a first prize


def search_budget(rounds: float) -> float:
    """Return the most pulls to spend, over this many rounds, on searching for rewards of an unseen size."""
    return min(_SEARCH_FACTOR * math.sqrt(rounds), _MOST_SEARCHED)


def searched_pulls(ranges: Floats, rounds: float, mean_payoff: float) -> Floats:
    """Return how many pulls each arm must have before it is given up, given the range of each arm's rewards.

    An arm that has always paid about the same, while others vary, has shown nothing of its tail. It may be a lottery,
    whose worth lies in a prize that comes once in a hundred pulls. The search costs only a small share of what the
    policy misses anyway, so it is negligible where nearly every round is won.
    """
    is_quiet = ranges < _QUIET_RANGE * ranges.max()
    affordable = _SEARCH_SHARE * rounds * (1 - mean_payoff) / max(int(is_quiet.sum()), 1)
    return np.asarray(is_quiet * min(affordable, search_budget(rounds)), float)


def new_tails(arms: Ints, excess: Floats, rounds: float, least_pulls: Floats) -> Tails:
    """Sum the rows' excesses by arm, and find the number of pulls up to which each arm's prizes count.

    By chance, an arm with a share f of the pulls gets k of the m prizes with a probability near exp(-m KL(k / m, f)),
    the Chernoff bound. Its prizes count up to the largest f at which that is significant. Pulling the arm raises f,
    so a lucky prize stops counting by itself.
    """
    n_arms = len(least_pulls)
    losses = np.minimum(excess, 0)
    prizes = np.maximum(excess, 0)
    loss_errors, prize_errors = (np.sqrt(np.bincount(arms, side**2, n_arms)) for side in (losses, prizes))
    k = np.bincount(arms, prizes > 0, n_arms)[:, None]
    m = max(k.sum(), 1)
    f = np.geomspace(1 / (rounds + 2), 0.99, 100)
    minus_log_chance = xlogy(k, k / (m * f)) + xlogy(m - k, (m - k) / (m * (1 - f)))
    is_significant = (f < k / m) & (minus_log_chance > math.log(math.sqrt(rounds + 1) / _SIGNIFICANCE))
    return Tails(
        np.asarray(np.bincount(arms, losses, n_arms) + loss_errors, float),
        loss_errors,
        np.asarray(np.bincount(arms, prizes, n_arms) - prize_errors, float),
        prize_errors,
        rounds * (is_significant * f).max(axis=1),
        least_pulls,
    )


@inlined
def tail_mean(tails: Tails, arm: int, pulls: float) -> float:
    """Return what the excesses add to an arm's mean payoff."""
    prizes_count = pulls <= tails.until[arm]
    return float((tails.losses[arm] + prizes_count * tails.prizes[arm]) / pulls)


@inlined
def tail_sd(tails: Tails, arm: int, pulls: float, underexplored: float) -> float:
    """Return what the excesses add to the standard deviation of an arm's mean payoff.

    This makes an arm with a lone prize worth trying again, although the prize adds nothing to its mean.
    `underexplored` grows while the arm has less than an equal share of the pulls, so in time an arm that was given up
    for its losses is tried again too. An arm that is being searched for a prize gets the whole range of the payoffs.
    """
    prizes_count = pulls <= tails.until[arm]
    prize_error = prizes_count * tails.prize_errors[arm]
    is_searched = pulls < tails.least_pulls[arm]
    return float((prize_error + max(underexplored, 0.0) * tails.loss_errors[arm]) / pulls + is_searched)
