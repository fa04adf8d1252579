"""Rewards so extreme that a few of them would outweigh all the rest: typing errors, or rare prizes and losses.

The experts see them drawn in. What was cut off goes to the arm's level, as far as it looks like the arm's own.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import inlined

_CHANCE = 4.0  # over √rounds: the chance below which an arm's share of the prizes is no coincidence


def reward_bounds(rewards: Floats) -> tuple[float, float]:
    """The range to which rewards are drawn in, so that none holds over 1 / m of their squares about the median.

    That is the threshold of Wang, Zheng, Zhou and Zhou's tuning-free Huber estimator (2021), and an extreme
    that has come m times lies inside it. Here m is √n / 2 - 4, so the threshold widens with n, and the first
    hundred rewards are all taken at their word.
    """
    centre, low, high = np.median(rewards), float(rewards.min()), float(rewards.max())
    if low == high:
        return low, high
    squares = np.sort(((rewards - centre) / (high - low)) ** 2)
    squares = squares[squares > 0]
    most = max(min(math.sqrt(len(rewards)) / 2 - 4, (len(squares) + 1) / 2), 1.0)
    cut = np.arange(math.ceil(most))
    limits = squares.cumsum()[~cut] / (most - cut)  # the squared threshold, if that many lie beyond it
    if not (first := np.argmax(squares[~cut] <= limits)):
        return low, high
    reach = (high - low) * math.sqrt(limits[first])
    inside = np.unique(rewards[np.abs(rewards - centre) <= reach])
    if len(inside) == 2:  # clicks stay clicks
        return float(inside[0]), float(inside[1])
    return max(low, float(centre - reach)), min(high, float(centre + reach))


class Tails(NamedTuple):
    """What was cut off each arm's payoffs. Each sum lacks its own standard error, so a lone extreme adds nothing."""

    losses: Floats  # (K,)
    loss_errors: Floats  # (K,)
    prizes: Floats  # (K,)
    prize_errors: Floats  # (K,)
    until: Floats  # (K,): the pulls from which the arm's share of the prizes could be chance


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
