"""Winsorises rewards, so that a few extreme ones do not decide a fit, without hiding rare gains and losses that recur.

To winsorise is to clip the most extreme values to a bound. Where a function takes `y`, it expects residuals or rewards
that are centred near 0. Its `size` is the number of values that may be clipped, from `tail_size`.
"""

import math

import numpy as np

from cbandit.core.arrays import Floats, Ints

_OUTLIER_FACTOR = 5.0  # a gross outlier is more than this many times the usual winsorising bound
_HUBER_SHARE = 0.1  # the share of the values that `huber_pseudo_values` clips


def tail_size(rewards: Floats, arms: Ints) -> int:
    """Return how many values may be winsorised: 0.6 √n, but at most a quarter of the events.

    An event is a reward that differs from its arm's commonest, such as a click or a purchase. Where most rewards are
    the same, the events are the signal, so most of them must be kept.
    """
    n_events = 0
    for arm in np.unique(arms):
        _, counts = np.unique(rewards[arms == arm], return_counts=True)
        n_events += int(counts.sum() - counts.max())
    return min(int(0.6 * np.sqrt(len(rewards))), n_events // 4)


def _bound(y: Floats, size: int) -> float:
    """Return the largest |y| that remains once the `size` largest are set aside."""
    return float(np.partition(np.abs(y), -size - 1)[-size - 1])


def winsorise(y: Floats, size: int) -> Floats:
    """Winsorise y: clip the `size` values farthest from 0 to the magnitude of the next farthest."""
    bound = _bound(y, size)
    return y.clip(-bound, bound)


def clip_outliers(y: Floats, size: int) -> Floats:
    """Winsorise only the gross outliers of y, with a bound several times as wide as that of `winsorise`."""
    bound = _OUTLIER_FACTOR * _bound(y, size)
    return y.clip(-bound, bound)


def huber_pseudo_values(y: Floats, size: int) -> Floats | None:
    """Return Huber's pseudo-values if y has heavy tails on both sides, and otherwise None.

    They are y with a tenth of its values winsorised, divided by the share that is not. With such tails they give a far
    more precise fit than y does. With one heavy tail they would bias it.
    """
    lightly_clipped = winsorise(y, size)
    pseudo = winsorise(y, int(_HUBER_SHARE * len(y))) / (1 - _HUBER_SHARE)
    if not pseudo.any():
        return None
    has_two_tails = min(np.mean(pseudo == pseudo.max()), np.mean(pseudo == pseudo.min())) > _HUBER_SHARE / 3
    # If most values are close to 0, the clipped ones are rare events and not noise.
    has_wide_centre = np.median(np.abs(pseudo)) > pseudo.max() / 6
    is_more_precise = 1.3 * pseudo.var() < lightly_clipped.var()
    return pseudo if has_two_tails and has_wide_centre and is_more_precise else None


def _recurring_excess(excess: Floats, arms: Ints, threshold: float) -> Floats:
    """Return the part of the clipped `excess` that recurs with its arm, and so is unlikely to be luck.

    An arm's excesses e are multiplied by the James-Stein factor max(1 - threshold × Σ e² / (Σ e)², 0). For k equal
    values that is 1 - threshold / k. The largest is first clipped to the second largest, so that the size of a lone
    outlier changes nothing.
    """
    kept = np.zeros(len(excess))
    for arm in np.unique(arms[excess != 0]):
        rows = np.flatnonzero((arms == arm) & (excess != 0))
        e = winsorise(excess[rows], 1) if len(rows) > 1 else np.zeros(1)
        if e.sum() ** 2 > threshold * e @ e:
            kept[rows] = e * (1 - threshold * e @ e / e.sum() ** 2)
    return kept


def winsorise_unless_recurring(y: Floats, arms: Ints, size: int) -> Floats:
    """Winsorise y, and then give back what was clipped as far as it recurs with an arm.

    Noise with two heavy tails makes more extremes by luck, so it is clipped harder and they must recur more often.
    """
    clipped = huber_pseudo_values(y, size)
    threshold = 4.0
    if clipped is None:
        clipped = clip_outliers(y, size)
        threshold = 1.0
    return clipped + _recurring_excess(y - clipped, arms, threshold)


def reward_bounds(rewards: Floats) -> tuple[float, float]:
    """Return the bounds at which to winsorise rewards, so that none holds over 1 / m of their sum of squares.

    With r a reward's distance from the median, the radius τ solves Σ min(r², τ²) = m τ². That is the threshold of the
    tuning-free Huber estimator (Wang, Zheng, Zhou and Zhou 2021). An extreme that has occurred m times lies inside it.
    Here m is √n / 2 - 4, so the bounds widen with n, and the first hundred rewards are never clipped. For rare events,
    m is at most about half the number of rewards that differ from the median.
    """
    centre = np.median(rewards)
    low, high = float(rewards.min()), float(rewards.max())
    if low == high:
        return low, high
    squares = np.sort(((rewards - centre) / (high - low)) ** 2)
    squares = squares[squares > 0]
    m = max(min(math.sqrt(len(rewards)) / 2 - 4, (len(squares) + 1) / 2), 1.0)
    # Solve for τ² on the assumption that k rewards lie beyond it, and take the first k for which that holds.
    k = np.arange(math.ceil(m))
    squared_radii = squares.cumsum()[~k] / (m - k)
    n_clipped = np.argmax(squares[~k] <= squared_radii)
    if not n_clipped:
        return low, high
    radius = (high - low) * math.sqrt(squared_radii[n_clipped])
    inside = np.unique(rewards[np.abs(rewards - centre) <= radius])
    if len(inside) == 2:  # rewards with two values, such as clicks, must still have two after clipping
        return float(inside[0]), float(inside[1])
    return max(low, float(centre - radius)), min(high, float(centre + radius))
