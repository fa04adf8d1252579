"""Estimates an arm that an adaptive experiment all but gave up, such as a loser under Thompson sampling.

Such an arm has a few early rows with ordinary propensities and a few late ones with tiny propensities. The weights 1/p
then leave only a handful of effective rows. Weights of 1/√p stabilise the variance (Hadad et al. 2021; Zhang, Janson
and Murphy 2021). They are unbiased only if the arm's reward did not change while the log ran, and if the logging
policy did not keep the arm for particular rows. So these estimates are shown, but take no part in any claim.
"""

from dataclasses import replace

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.logs.estimators import LEAST_ROWS, Assessment, Evaluator
from cbandit.logs.intervals import Scores

_FEWEST_ROWS = 5
_LEAST_FALL = 5
"""An arm counts as given up only if its greatest propensity is at least this many times its least."""
_MOST_Z = 3.5
"""The arm's rows must lie within this many standard errors of the whole log's mean, in every feature."""


def was_given_up(evaluator: Evaluator, arm: int, x: Floats) -> bool:
    """Return whether an arm is very rare or its propensities range widely, for no reason that the features x show."""
    taken = evaluator.actions == arm
    p = evaluator.propensities[taken]
    is_stray = (
        evaluator.supported is not None and not evaluator.supported[~taken, arm].any() and len(p) < LEAST_ROWS
    )
    if len(p) < _FEWEST_ROWS or not (is_stray or p.max() >= _LEAST_FALL * p.min()):
        return False
    counts = evaluator.sample.counts
    gaps = np.average(x[taken], axis=0, weights=counts[taken]) - np.average(x, axis=0, weights=counts)
    return bool(np.abs(gaps).max() * np.sqrt(len(p)) < _MOST_Z)


def assess_given_up(evaluator: Evaluator, arm: int) -> Assessment:
    """Assess the policy that always gives this arm. Its doubly robust estimates have the weights 1/√p."""
    policy = np.eye(evaluator.expected.shape[1])[arm]
    plain = replace(evaluator, supported=None).assess(policy)
    rows = np.flatnonzero(evaluator.actions == arm)
    whole = evaluator.sample
    sample = whole.subset(rows)
    q = evaluator.expected[:, arm]
    w = evaluator.propensities[rows] ** -0.5
    w /= sample.average(w)
    residuals = sample.rewards - q[rows]
    correction = sample.average(w * residuals)
    mean = sample.mean_of_residuals(Scores(w * (residuals - correction), w))
    # The mean prediction has its own sampling error, which is independent of the correction's.
    below, above = np.hypot(mean.interval(), 2 * whole.mean(Scores(q, np.zeros(len(q)))).standard_error)
    value = whole.average(q) + correction
    low = min(value, max(value - below, whole.worst))
    high = max(value, min(value + above, whole.best))
    estimates = []
    for estimate in plain.estimates:
        if estimate.estimator in ("dr", "dr_shrunk"):
            estimate = estimate._replace(value=value, low=low, high=high)
        elif estimate.estimator == "dm":
            estimate = estimate._replace(low=min(low, estimate.value), high=max(high, estimate.value))
        estimates.append(estimate)
    return Assessment(estimates, plain.overlap._replace(fault="given up", unjudged=0.0), plain.scores)
