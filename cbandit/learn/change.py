"""Detects a sudden fall in rewards, by a one-sided CUSUM of prediction errors (Page 1954).

A detector is an array of two numbers: the cumulative sum, and the number of rows since that sum was last 0. Those
rows are the likeliest to have come after the change.
"""

import numpy as np

from cbandit.core.arrays import Bools, Floats
from cbandit.core.compiling import compiled, inlined

EVIDENCE, ROWS = range(2)  # the positions of a detector's two numbers
ALARM = 20.0
"""The cumulative sum that signals a change. With normal errors, a false alarm takes over e²⁰ rounds on average."""

_SLACK = 0.5  # in standard deviations. A smaller fall than this is not worth restarting a model for
_ERROR_LIMIT = 3.0  # errors are clipped to this size, so that a few outliers cannot raise an alarm
_FEWEST_SORTED = 20  # a shorter batch may be in order by chance, and could not raise an alarm by much
_PROOF = 6.0  # the log likelihood ratio at which a fall is taken to be shared
_FEWEST_ROWS = 2  # of each kind, before `shared_fall` concludes anything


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


def is_sorted_by_reward(rewards: Floats) -> bool:
    """Return whether a batch's rewards only rise or only fall, so that its order would pass for a change over time."""
    if len(rewards) < _FEWEST_SORTED:
        return False
    steps = np.diff(rewards)
    return bool((steps > 0).any() != (steps < 0).any())


def shared_fall(errors: Floats, preferred: Bools, sd: float) -> float:
    """Return how far rewards have fallen if these rows prove that all arms fell alike, and otherwise 0.

    `errors` are the rewards since an alarm, less the predictions of the model that raised it, whose errors used to have
    the standard deviation `sd`. `preferred` marks the rows in which the arm was that model's best. Those rows alone
    cannot tell a bad season from a change in which arms are best. In a bad season the other rows fall short too, and
    the errors scatter no more than before.
    """
    best, others = errors[preferred], errors[~preferred]
    if min(len(best), len(others)) < _FEWEST_ROWS:
        return 0.0
    variance = (len(best) * best.var() + len(others) * others.var()) / (len(errors) - 2)
    fall = max(-best.mean(), 0)
    # The log likelihood ratio of the others having fallen as far as the best, against their not having fallen.
    evidence = len(others) * fall * (-others.mean() - fall / 2) / max(variance, sd**2 / 2)
    return -float(errors.mean()) if evidence > _PROOF and variance < 2 * sd**2 else 0.0
