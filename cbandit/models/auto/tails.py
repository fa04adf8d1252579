"""Rewards so extreme that a few of them would outweigh all the rest: typing errors, or rare prizes and losses.

The experts see them drawn in. What was cut off goes to the arm's level, as far as it looks like the arm's own.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import xlogy

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import inlined
from cbandit.core.state import Shape

_CHANCE = 4.0  # over √rounds: the chance below which an arm's share of the prizes is no coincidence


class Tails(NamedTuple):
    """What was cut off each arm's payoffs. Each sum lacks its own standard error, so a lone extreme adds nothing."""

    losses: Annotated[Floats, Shape("K")]
    loss_errors: Annotated[Floats, Shape("K")]
    prizes: Annotated[Floats, Shape("K")]
    prize_errors: Annotated[Floats, Shape("K")]
    until: Annotated[Floats, Shape("K")]  # the pulls from which the arm's share of the prizes could be chance


def new_tails(arms: Ints, excess: Floats, n_arms: int, rounds: float) -> Tails:
    """An arm with a share f of the pulls gets k of m prizes by chance with a probability near exp(-m KL(k/m, f)).

    Prizes count until that reaches _CHANCE / √rounds. Pulling the arm raises f, so a false lead ends by itself.
    """
    losses, prizes = np.minimum(excess, 0), np.maximum(excess, 0)
    loss_errors, prize_errors = (np.sqrt(np.bincount(arms, side**2, n_arms)) for side in (losses, prizes))
    counts = np.bincount(arms, prizes > 0, n_arms)[:, None]
    total, shares = max(counts.sum(), 1), np.geomspace(1 / (rounds + 2), 0.99, 100)
    rest = total - counts
    surprise = xlogy(counts, counts / (total * shares)) + xlogy(rest, rest / (total * (1 - shares)))
    believed = (shares < counts / total) & (surprise > math.log(math.sqrt(rounds + 1) / _CHANCE))
    return Tails(
        np.asarray(np.bincount(arms, losses, n_arms) + loss_errors, float),
        loss_errors,
        np.asarray(np.bincount(arms, prizes, n_arms) - prize_errors, float),
        prize_errors,
        rounds * (believed * shares).max(axis=1),
    )


@inlined
def tail_mean(tails: Tails, arm: int, pulls: float) -> float:
    return float((tails.losses[arm] + (pulls <= tails.until[arm]) * tails.prizes[arm]) / pulls)


@inlined
def tail_sd(tails: Tails, arm: int, pulls: float, neglect: float) -> float:
    """A lone prize is worth a second look. So, in time, is an arm that was left for its losses."""
    prizes = (pulls <= tails.until[arm]) * tails.prize_errors[arm]
    return float((prizes + max(neglect, 0.0) * tails.loss_errors[arm]) / pulls)
