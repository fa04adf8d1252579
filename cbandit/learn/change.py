"""Detects a sudden fall in rewards, by a one-sided CUSUM of prediction errors (Page 1954).

The detector is an array of two numbers: the cumulative sum, and the rows since that was last 0. Those rows are
the likeliest to have come after the change.
"""

from cbandit.core.arrays import Floats
from cbandit.core.compiling import compiled, inlined

EVIDENCE, ROWS = range(2)
ALARM = 20.0  # with normal errors, a false alarm takes over e²⁰ rounds on average

_SLACK = 0.5  # a smaller shortfall, in standard deviations, is not worth starting again for
_LARGEST = 3.0  # errors are clipped to this, so that a few outliers cannot raise an alarm


@inlined
def add_error(detector: Floats, error: float) -> None:
    """Take in one reward less its prediction, in standard deviations."""
    detector[EVIDENCE] = max(detector[EVIDENCE] - min(max(error, -_LARGEST), _LARGEST) - _SLACK, 0.0)
    detector[ROWS] = detector[ROWS] + 1 if detector[EVIDENCE] else 0.0


@compiled
def add_errors(detector: Floats, errors: Floats) -> None:
    for error in errors:
        add_error(detector, error)
