"""Keeps a few extreme rewards from deciding a fit, without hiding rare gains and losses that are real."""

import math

import numpy as np

from cbandit.core.arrays import Floats, Ints

_WILD = 5.0  # times the bound
_HARD_SHARE = 0.1


def tail_size(rewards: Floats, arms: Ints) -> int:
    """How many values may be drawn in. Where most rewards are alike, as with clicks, the rest are the signal."""
    events = sum(
        len(own) - int(np.unique(own, return_counts=True)[1].max())
        for own in (rewards[arms == arm] for arm in np.unique(arms))
    )
    return min(int(0.6 * np.sqrt(len(rewards))), events // 4)


def _bound(y: Floats, size: int) -> float:
    return float(np.partition(np.abs(y), -size - 1)[-size - 1])


def drawn_in(y: Floats, size: int) -> Floats:
    """With the `size` values farthest from 0 moved to the next."""
    bound = _bound(y, size)
    return y.clip(-bound, bound)


def tamed(y: Floats, size: int) -> Floats:
    """With only wild values drawn in."""
    bound = _WILD * _bound(y, size)
    return y.clip(-bound, bound)


def huberised(y: Floats, size: int) -> Floats | None:
    """Huber's pseudo-values, if the noise has heavy tails on both sides, where they are far more precise."""
    mild, hard = drawn_in(y, size), drawn_in(y, int(_HARD_SHARE * len(y))) / (1 - _HARD_SHARE)
    lesser_side = min(np.mean(hard == hard.max()), np.mean(hard == hard.min())) if hard.any() else 0.0
    balanced = lesser_side > _HARD_SHARE / 3 and np.median(np.abs(hard)) > hard.max() / 6
    return hard if balanced and 1.3 * hard.var() < mild.var() else None


def _recurring(excess: Floats, arms: Ints, least: float) -> Floats:
    """What was cut off, as far as it recurs with an arm: k like values keep 1 - least / k (James and Stein).

    An arm's largest counts as its second largest, so that the size of a lone wild value changes nothing.
    """
    kept = np.zeros(len(excess))
    for arm in np.unique(arms[excess != 0]):
        rows = np.flatnonzero((arms == arm) & (excess != 0))
        own = drawn_in(excess[rows], 1) if len(rows) > 1 else np.zeros(1)
        if own.sum() ** 2 > least * own @ own:
            kept[rows] = own * (1 - least * own @ own / own.sum() ** 2)
    return kept


def steadied(y: Floats, arms: Ints, size: int) -> Floats:
    """Without the extremes that look like luck. Noise with two heavy tails has more of those."""
    steady = huberised(y, size)
    steady, least = (tamed(y, size), 1.0) if steady is None else (steady, 4.0)
    return steady + _recurring(y - steady, arms, least)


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
