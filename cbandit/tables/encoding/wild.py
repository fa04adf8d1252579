"""Values so far from the rest of a column, as 999999999 is among ages, that they would flatten it."""

import numpy as np

from cbandit.core.arrays import Floats

FEWEST_ROWS = 20
RARE_SHARE = 0.01
MOST_CODES = 3
VARIED = 10


def fences(low: float, high: float, distinct: int) -> tuple[float, float]:
    """Where wild values start, around `distinct` ordinary ones from `low` to `high`.

    That is 10 ranges away, or 100 if the values are too few to show their range.
    """
    reach = (10 if distinct >= VARIED else 100) * (high - low)
    return low - reach, high + reach


def ordinary_values(values: Floats) -> Floats:
    """The distinct values in order, less the wild ones.

    The ends are suspect: 1% of the rows, or three distinct values, since a code for "unknown" may be common.
    The middle then takes in every value within its fences, and so on. A long tail has no gap that stops this.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(values) < FEWEST_ROWS or len(distinct) < 3:
        return distinct
    shares = np.cumsum(counts) / len(values)
    bottom, median, top = shares.searchsorted([RARE_SHARE, 0.5, 1 - RARE_SHARE]).tolist()
    start = min(max(bottom, MOST_CODES), median)
    stop = max(min(top, len(distinct) - 1 - MOST_CODES), median) + 1
    if stop - start == 1:  # one value has no range, so its nearest neighbour joins it
        start = int(np.abs(np.delete(distinct, median) / 2 - distinct[median] / 2).argmin())
        stop = start + 2
    while True:
        floor, ceiling = fences(float(distinct[start]), float(distinct[stop - 1]), stop - start)
        within = min(start, distinct.searchsorted(floor)), max(stop, distinct.searchsorted(ceiling, "right"))
        if within == (start, stop):
            return distinct[start:stop] if 2 * counts[start:stop].sum() > len(values) else distinct
        start, stop = map(int, within)
