"""Notices an abrupt change for the worse, by Page's CUSUM of how far payoffs fall short of their predictions."""

from cbandit.core.arrays import Floats
from cbandit.core.compiling import inlined

EVIDENCE, ROWS = range(2)  # the CUSUM, and the rows since it was last 0
ALARM = 20.0  # with normal errors, a false one takes over e²⁰ rounds on average

_SLACK = 0.5  # smaller shortfalls are left to the experts that forget
_LARGEST = 3.0  # so that no few rewards raise an alarm


@inlined
def watch(change: Floats, error: float) -> None:
    """Take in a payoff's error, in standard deviations."""
    change[EVIDENCE] = max(change[EVIDENCE] - min(max(error, -_LARGEST), _LARGEST) - _SLACK, 0.0)
    change[ROWS] = change[ROWS] + 1 if change[EVIDENCE] else 0.0
