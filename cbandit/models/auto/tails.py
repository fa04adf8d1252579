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


def new_tails(arms: Ints, excess: Floats, n_arms: int, rounds: float) -> Tails:
    """Sum the rows' excesses by arm, and find the number of pulls up to which each arm's prizes count.

    By chance, an arm with a share f of the pulls gets k of the m prizes with a probability near exp(-m KL(k / m, f)),
    the Chernoff bound. Its prizes count up to the largest f at which that is significant. Pulling the arm raises f,
    so a lucky prize stops counting by itself.
    """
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
    for its losses is tried again too.
    """
    prizes_count = pulls <= tails.until[arm]
    prize_error = prizes_count * tails.prize_errors[arm]
    return float((prize_error + max(underexplored, 0.0) * tails.loss_errors[arm]) / pulls)
