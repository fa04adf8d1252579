"""Estimates the logging policy as a distribution q(a | x) over all the arms, with an importance weight for each row.

A log states only the probability p of the arm that was taken, but the R-loss needs every arm's. Rows weighted by q / p
look as if q had logged them, whatever q is. So a poor q costs precision but adds no bias, and a good one leaves the
weights near 1.
"""

from typing import Any

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints, Singles
from cbandit.learn.forest import fit_forest
from cbandit.learn.nuisance.folds import assign_folds
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.ridge import fit_kernel_ridge, ridge_by_arm
from cbandit.learn.stacking import FEWEST_ROWS, best_weights, stacked
from cbandit.models.uplift.rows import Rows

_TREES = 24
# The logging policy counts as context-free unless the standard deviation of log p within arms is above this.
_CONTEXT_FREE_SD = 0.05
_ROWS_TO_CLASSIFY = 100  # with fewer rows that lack a propensity, no classifier is fitted to them
_FOLDS = 3
_TEMPERATURE = (
    0.25  # in standard deviations. With it, a softmax is close to Thompson sampling at a scale of 0.3
)
_EPSILONS = np.geomspace(0.01, 0.8, 20).tolist()  # the candidates for the share of uniform exploration


def fit_logging_policy(rows: Rows, z: Singles, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the estimated logging policy q, (n, K), and the weights q / p, (n,).

    Where p is not stated, the arm is assumed to depend only on the features z, and the weight is 1.
    """
    q = rows.offered.astype(np.float64)
    weights = np.ones(rows.size)
    had_choice = rows.offered.sum(axis=1) > 1
    known = had_choice & ~np.isnan(rows.propensities)
    unknown = had_choice & np.isnan(rows.propensities)
    if rows.probabilities is not None:
        is_given = known & ~np.isnan(rows.probabilities[:, 0])
        q[is_given] = rows.probabilities[is_given]
        known &= ~is_given
    if known.any():
        known_rows = rows.take(known)
        q[known] = known_q = _regress_propensities(known_rows, z[known], rng)
        weights[known] = known_q[np.arange(known_rows.size), known_rows.arms] / known_rows.propensities
    if unknown.any():
        q[unknown] = _classify_arms(rows.arms[unknown], rows.offered[unknown], z[unknown], rng)
    if rows.relevance is not None:
        # Rows that are weighted by their arm's relevance look as if that had multiplied its probability.
        q = _normalise_over(q > 0, q * rows.relevance)
        weights *= rows.relevance[np.arange(rows.size), rows.arms]
    return q, weights


def reconstruct_own_policy(rows: Rows, means: Floats, sds: Floats, novelty: Floats) -> Floats:
    """Return q for a batch that the model itself may have decided, (n, K), or NaN if another policy seems to have.

    Such a policy is nearly certain in most rows and changes sharply between them, which regression cannot follow. But
    the model knows it: it favours the highest of its (n, K) `means`, tries `novelty`, and mixes in random choices.
    The taken arm gets its stated probability, so this guess only shares out the rest. That makes q good enough even
    if an earlier version of the model decided the rows, and leaves no weights to add noise.
    """
    q = np.full(means.shape, np.nan)
    known = np.flatnonzero((rows.propensities < 1) & (rows.offered.sum(axis=1) > 1))
    if not len(known):
        return q
    offered = rows.offered[known]
    p = rows.propensities[known]
    taken = (np.arange(len(known)), rows.arms[known])
    uniform = _normalise_over(offered, np.ones(offered.shape))
    gaps = np.where(offered, means[known], -np.inf)
    gaps -= gaps.max(axis=1, keepdims=True)
    guess = _normalise_over(offered, np.exp(gaps / (_TEMPERATURE * sds[known] + 1e-300)))
    tries = uniform * novelty
    guess = (1 - tries.sum(axis=1, keepdims=True)) * guess + tries
    random_share = np.clip(np.min(p / uniform[taken]), 1e-3, 1)
    guess = (1 - random_share) * guess + random_share * uniform
    # A guess is no use unless it is nearer to the propensities than a uniform policy is, or nearly exact.
    error = np.abs(guess[taken] - p).mean()
    if error <= max(np.abs(uniform[taken] - p).mean(), 1e-3):
        guess[taken] = 0
        q[known] = guess * ((1 - p) / guess.sum(axis=1))[:, None]
        q[known, taken[1]] = p
    return q


def _normalise_over(offered: Bools, odds: Floats) -> Floats:
    """Return probabilities in proportion to the odds, among each row's offered arms."""
    odds = np.where(offered, odds, 0.0)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _regress_propensities(rows: Rows, z: Singles, rng: np.random.Generator) -> Floats:
    """Estimate q from stated propensities, by regressing log p on the features for each arm."""
    n = rows.size
    taken = np.eye(rows.n_arms, dtype=bool)[rows.arms]
    n_offered = rows.offered.sum(axis=1)
    if (n_offered <= 2).all():  # the other arm's probability is exactly 1 - p
        p = rows.propensities[:, None]
        return _normalise_over(rows.offered, np.where(taken, p, 1 - p))
    # p is taken relative to a uniform choice, so that the model need not learn that fewer arms have more each.
    log_ratios = np.log(rows.propensities * n_offered)
    counts = taken.sum(axis=0)
    arm_means = np.bincount(rows.arms, log_ratios, rows.n_arms) / np.maximum(counts, 1)
    task = RegressionTask(z, rows.arms, np.zeros(taken.shape), log_ratios - arm_means[rows.arms], np.ones(n))
    predicted = arm_means
    if task.y.std() > _CONTEXT_FREE_SD and z.shape[1] and n >= FEWEST_ROWS:
        experts: list[Fitted[Any]] = [
            ridge_by_arm(task, task.z),
            fit_kernel_ridge(task, ridge_by_arm, rng),
            fit_forest(task, rng, _TREES),
        ]
        stack = stacked(task, experts, best_weights(task, experts), arm_means)
        predicted = stack.held_out.clip(log_ratios.min(), log_ratios.max())
    return _normalise_over(rows.offered & (counts > 0), np.exp(predicted))


def _classify_arms(arms: Ints, offered: Bools, z: Singles, rng: np.random.Generator) -> Floats:
    """Estimate q from the logged arms alone, with the classifier that off-policy evaluation uses."""
    n_arms = offered.shape[1]
    probabilities = shares = np.bincount(arms, minlength=n_arms) / len(arms)
    if len(arms) >= _ROWS_TO_CLASSIFY and np.ptp(arms):
        from cbandit.learn.nuisance.models import NuisanceModels  # here, since scikit-learn is slow to import

        folds = assign_folds(arms, None, _FOLDS, rng)
        predicted = (
            NuisanceModels(z.astype(float), arms, n_arms, None, folds).logging_policy(rng).probabilities
        )
        if predicted is not None:
            # A classifier's probabilities fall towards 0, but those of a policy that explores have a floor.
            # So they are mixed with uniform exploration, whose share is chosen by maximum likelihood.
            p = predicted[np.arange(len(arms)), arms]
            epsilon = max(_EPSILONS, key=lambda epsilon: np.log(epsilon / n_arms + (1 - epsilon) * p).sum())
            probabilities = epsilon / n_arms * (shares > 0) + (1 - epsilon) * predicted
    # An arm that is seldom offered is seldom taken, however likely it is when offered. The division corrects for that.
    return _normalise_over(offered, probabilities / np.maximum(offered.sum(axis=0), 1))
