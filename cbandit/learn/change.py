"""Detects a sudden fall in rewards, by a one-sided CUSUM of prediction errors (Page 1954).

A detector is an array of two numbers: the cumulative sum, and the number of rows since that sum was last 0. Those
rows are the likeliest to have come after the change.
"""

from cbandit.core.arrays import Floats
from cbandit.core.compiling import compiled, inlined

EVIDENCE, ROWS = range(2)  # the positions of a detector's two numbers
ALARM = 20.0
"""The cumulative sum that signals a change. With normal errors, a false alarm takes over e²⁰ rounds on average."""

_SLACK = 0.5  # in standard deviations. A smaller fall than this is not worth restarting a model for
_ERROR_LIMIT = 3.0  # errors are clipped to this size, so that a few outliers cannot raise an alarm


@inlined
def add_error(detector: Floats, error: float) -> None:
    """Update the detector in place with one error: a reward minus its prediction, in standard deviations."""
    clipped = min(max(error, -_ERROR_LIMIT), _ERROR_LIMIT)
    detector[EVIDENCE] = max(detector[EVIDENCE] - clipped - _SLACK, 0.0)
    detector[ROWS] = detector[ROWS] + 1 if detector[EVIDENCE] else 0.0


@compiled
def add_errors(detector: Floats, errors: Floats) -> None:
    for error in errors:
        add_error(detector, error)
