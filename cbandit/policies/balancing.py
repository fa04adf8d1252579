"""Makes a log look randomised, for learners that know nothing of its logger."""

from dataclasses import replace

import numpy as np

from cbandit.core.offers import Logged


def balanced(logged: Logged, rng: np.random.Generator) -> Logged:
    """Each arm's rows resampled in proportion to 1 / propensity, so that every arm has met the same contexts.

    Each arm keeps its number of rows, and the rows their order. The sample is systematic: a row is repeated or
    dropped no more than its weight requires, and a log that was already randomised is left as it is. No weight
    counts for more than √n times its arm's mean (Ionides 2008).
    """
    if logged.propensities is None or not len(logged):
        return logged
    arms, copies = logged.arms, np.ones(len(logged), np.int64)
    order = np.argsort(arms, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(arms[order])) + 1):
        weights = 1 / logged.propensities[rows]
        if np.ptp(weights) > 0:
            ends = np.minimum(weights / weights.mean(), np.sqrt(len(rows))).cumsum()
            drawn = ends.searchsorted((np.arange(len(rows)) + rng.random()) * (ends[-1] / len(rows)))
            copies[rows] = np.bincount(drawn.clip(max=len(rows) - 1), minlength=len(rows))
    if (copies == 1).all():
        return logged
    shares = np.bincount(arms)[arms] / len(arms)
    return replace(logged, propensities=shares)[np.repeat(np.arange(len(arms)), copies)]
