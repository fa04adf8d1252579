"""How far rewards reach beyond those that a log happens to hold.

Most samples of a heavy-tailed reward lack its largest values, and so understate both its mean and its spread.
"""

import numpy as np

from cbandit.core.arrays import Floats

_LONGER = 4
"""Intervals allow for the most extreme rewards of a log this many times as long."""
_HEAVIEST = 1.25
"""A greater tail index is taken for noise: from 1, a tail has no mean."""


def reward_limits(rewards: Floats, counts: Floats) -> tuple[float, float]:
    """The least and the greatest reward to allow for. Each row stands for its count of identical ones."""
    values, places = np.unique(rewards, return_inverse=True)
    counts = np.bincount(places, counts).astype(np.float64)
    return -_greatest(-values[::-1], counts[::-1]), _greatest(values, counts)


def _greatest(values: Floats, counts: Floats) -> float:
    """From distinct values in ascending order, whose m distances above the median may have a Pareto tail.

    In a log c times as long the greatest distance is about c^γ times as great. Hill's estimate of the tail
    index γ is the mean of log(distance / the (k + 1)-th greatest) over the k greatest, here with k = 2√m.
    """
    median = values[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
    above = values > median
    distances, counts = (values[above] - median)[::-1], counts[above][::-1]
    m = counts.sum()
    k = int(min(2 * np.sqrt(m), max(m - 1, 0)))
    distinct = int(np.searchsorted(np.cumsum(counts), k, side="right"))
    if distinct <= k / 4:  # a few values recur, as with clicks, ratings or a cap: there is no tail
        return float(values[-1])
    index = counts[:distinct] @ np.log(distances[:distinct] / distances[distinct]) / k
    return float(median + distances[0] * _LONGER ** min(index, _HEAVIEST))
