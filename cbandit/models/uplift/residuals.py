"""Prepares a log for learning the arms' effects, which is the first step of both `uplift` and `tree`.

It estimates the logging policy q, and then takes two things out of each reward. The *main effect* is what the row would
earn on average under q. An arm's *level* is its constant effect. Any effects that vary with the context remain in the
residuals.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.features import NUMBERS, Layout
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.scaling import NormalScores
from cbandit.learn.shrinkage import shrinkage_factors
from cbandit.learn.stacking import Stack
from cbandit.learn.tails import clip_outliers, huber_pseudo_values, tail_size, winsorise_unless_recurring
from cbandit.models.uplift.logging_policy import fit_logging_policy
from cbandit.models.uplift.main_effect import fit_main_effect
from cbandit.models.uplift.rows import Rows

MOST_ROWS = 200_000  # a longer log is sampled
_MOST_VALUES = 30_000_000  # so is one with more rows × (features + 3 × arms) than this
# The smallest ridge penalty on the levels, in rows. It bounds the level of an arm about which the log says very little.
_LEAST_PENALTY = 0.01
_FEWEST_ARMS_TO_SHRINK = 4  # Stein's shrinkage pays only from three contrasts, which takes four arms


class Residuals(NamedTuple):
    """A log whose rewards are split into a main effect, the arms' levels and residuals.

    Apart from winsorising, reward = origin + unit × (main effect + (e_a - q) · levels + task.y), where e_a is the
    one-hot vector of the logged arm.
    """

    rows: Rows  # the rows to learn from, which are shuffled, and are a sample if the log is long
    counts: Floats  # (n,): how many of the log's rows each stands for
    inputs: NormalScores  # turns the contexts into `task.z`
    origin: float
    unit: float
    main: Fitted[Stack]
    levels: Floats  # (K,)
    task: RegressionTask  # the R-loss, with the residuals as its y
    tail_size: int  # how many residuals may be winsorised


def residuals(rows: Rows, rng: np.random.Generator, layout: Layout = NUMBERS) -> Residuals:
    """Take the main effect and the arms' levels out of the rewards."""
    rows, counts = _shuffled_sample(_with_consistent_offers(rows), rng)
    inputs = NormalScores.fit(rows.contexts, layout)
    codes = layout.codes(rows.contexts)
    z = inputs(rows.contexts)
    n_extremes = tail_size(rows.rewards, rows.arms)
    origin = float(np.median(rows.rewards))
    q, w = fit_logging_policy(rows, z, rng)
    w = counts * np.minimum(w, np.sqrt(rows.size))  # truncated importance sampling (Ionides 2008)
    # Rewards are clipped around their arm's median. Otherwise an arm's cost could be mistaken for their spread.
    medians = np.zeros(rows.n_arms)
    for arm in np.unique(rows.arms):
        medians[arm] = np.median(rows.rewards[rows.arms == arm])
    clipped = medians[rows.arms] + clip_outliers(rows.rewards - medians[rows.arms], n_extremes) - origin
    unit = float(np.abs(clipped).mean()) or 1.0
    task = RegressionTask(z, rows.arms, q, clipped / unit, w / w.mean())

    levels = fit_levels(task.with_target(task.y - np.average(task.y, weights=w)))
    main = fit_main_effect(z, task.y - task.design @ levels, task.w, rng, codes)
    errors = (rows.rewards - origin) / unit - task.design @ levels - main.held_out[:, 0]
    pseudo_errors = huber_pseudo_values(errors, n_extremes)
    if pseudo_errors is not None:  # the noise has heavy tails, so take one step of Huber's robust regression
        first_fit = main.held_out[:, 0]
        main = fit_main_effect(z, first_fit + pseudo_errors, task.w, rng, codes)
        errors += first_fit - main.held_out[:, 0]

    # The levels are fitted again, since there is less noise once the main effect is removed.
    y = winsorise_unless_recurring(errors, rows.arms, n_extremes) + task.design @ levels
    levels = fit_levels(task.with_target(y))
    task = replace(task, y=y - task.design @ levels)
    return Residuals(rows, counts, inputs, origin, unit, main, levels, task, n_extremes)


def fit_levels(task: RegressionTask) -> Floats:
    """Fit each arm's level, which is the constant g that minimises the task's loss, (K,).

    If there are enough arms, the levels are shrunk together, so that a rare arm does not win by luck.
    """
    # Along these axes, which are contrasts between the arms, the estimates are uncorrelated.
    information, axes = np.linalg.eigh((task.design.T * task.w) @ task.design)
    estimable = information > 1e-6
    information = information[estimable]
    axes = axes[:, estimable]
    scores = (task.w * task.y) @ task.design @ axes
    levels = np.asarray(axes @ (scores / (information + _LEAST_PENALTY)))
    if len(information) + 1 < _FEWEST_ARMS_TO_SHRINK:
        return levels
    noise = max(task.noise(task.y - task.design @ levels), task.noise(task.y) / len(task))
    prior_variances = noise / np.geomspace(_LEAST_PENALTY, 10 * np.median(information) + _LEAST_PENALTY, 40)
    # On this geometric grid, these weights make the prior uniform in the levels' standard deviation.
    prior_weights = np.sqrt(prior_variances)
    estimates = scores / information
    factors = shrinkage_factors(estimates, noise / information, prior_variances, prior_weights)
    return np.asarray(axes @ (factors * estimates))


def _with_consistent_offers(rows: Rows) -> Rows:
    """Mark the logged arm as offered in every row, and as the only arm offered where its propensity is 1."""
    taken = np.eye(rows.n_arms, dtype=bool)[rows.arms]
    return rows._replace(offered=taken | (rows.offered & ~(rows.propensities >= 1)[:, None]))


def most_rows(n_features: int, n_arms: int) -> int:
    """Return the most rows that a fit learns from. A longer log is sampled."""
    return min(MOST_ROWS, _MOST_VALUES // (n_features + 3 * n_arms))


def _shuffled_sample(rows: Rows, rng: np.random.Generator) -> tuple[Rows, Floats]:
    """Shuffle the rows, and sample them if there are too many. Also returns 1 / each row's probability of being kept.

    The sample favours rows with small propensities or unusual rewards. If any propensity is unknown it is uniform,
    since the logging policy must then be estimated from it.
    """
    limit = most_rows(rows.contexts.shape[1], rows.n_arms)
    probabilities = np.ones(rows.size)
    if rows.size > limit:
        deviations = np.abs(rows.rewards - np.median(rows.rewards))
        deviations = clip_outliers(deviations, tail_size(rows.rewards, rows.arms))
        inverse_propensities = 1 / rows.propensities
        if not np.isnan(inverse_propensities).any():
            probabilities += deviations / (deviations.mean() or 1.0)
            probabilities *= np.sqrt(inverse_propensities)
        for _ in range(5):  # capping at 1 lowers the sum, so the scaling is repeated
            probabilities = np.minimum(probabilities * (limit / probabilities.sum()), 1)
    kept = rng.permutation(np.flatnonzero(rng.random(rows.size) < probabilities))
    return rows.take(kept), 1 / probabilities[kept]
