"""Detects wild values: extreme outliers, such as 999999999 among ages.

One such value would set a column's standard deviation, and standardising would then make all other rows look alike.
"""

import numpy as np

from cbandit.core.arrays import Floats

FEWEST_ROWS = 20  # a shorter column is not checked
RARE_SHARE = 0.01  # the share of the rows, at each end, that may be wild
MOST_CODES = 3  # the distinct values, at each end, that may be wild however common they are
FEWEST_FOR_RANGE = 10  # it takes this many distinct values to show a column's range


def fences(low: float, high: float, distinct: int) -> tuple[float, float]:
    """Return the limits beyond which a value is wild, given `distinct` ordinary values from `low` to `high`.

    The limits lie 10 times the range beyond each end, or 100 times if the values are too few to show their range.
    """
    margin = (10 if distinct >= FEWEST_FOR_RANGE else 100) * (high - low)
    return low - margin, high + margin


def ordinary_values(values: Floats) -> Floats:
    """Return the sorted distinct values that are not wild.

    The search starts from the middle of the column. At each end it sets aside 1% of the rows or three distinct
    values, whichever is more, since a code for "unknown" may be common. It then takes back every value within the
    `fences` of those that it has, until no more join. So only a wide gap stops it, and a long tail is kept. If the
    values that it ends with cover no more than half of the rows, nothing is wild.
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
        widened = min(start, distinct.searchsorted(floor)), max(stop, distinct.searchsorted(ceiling, "right"))
        if widened == (start, stop):
            return distinct[start:stop] if 2 * counts[start:stop].sum() > len(values) else distinct
        start, stop = map(int, widened)
