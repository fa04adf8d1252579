"""Lets a served `uplift` policy forget as far as the evidence says.

A linear tracker (see learn/tracking.py) finds how relevant each period still is, and `uplift` is fitted to the rows
with those weights. The tracker reacts sooner, and `uplift` finds what is not linear. So a prediction has the tracker's
level for each arm, a weighted average of the two models' slopes, and the rest of `uplift`'s, which is its *remainder*.
"""

from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.features import Layout
from cbandit.core.state import Shape
from cbandit.learn.tails import tail_size, winsorise_unless_recurring
from cbandit.learn.tracking import Period, Sums, Track, effect_variances, track
from cbandit.models.uplift.learner import Uplift, learn_uplift
from cbandit.models.uplift.ramps import Ramps
from cbandit.models.uplift.rows import Rows
from cbandit.models.uplift.timeline import Timeline

_LEAST_RELEVANCE = 0.1  # less relevant rows are left out of the fit
_TRACKER_SHARE = 0.75  # of the slopes
_LEAST_NOISE = 0.7  # no period's noise is taken to be below this share of the typical one's
_RIDGE = 10.0
_PRIOR_ROWS = 5  # the weight, in rows, of the prior on a period's noise
_LOST_VARIANCE = 3.0  # the variance that a forgotten remainder adds, as a multiple of its mean square
_LEAST_PLAIN_RELEVANCE = 0.2  # a first log is learned whole unless some part of it is less relevant than this
_PROJECTION_RIDGE = 0.1
_PROJECTED_ROWS = 3000  # the rows on which `uplift` is split into linear terms and a remainder


class Tracking(NamedTuple):
    """The linear part of a prediction, with K arms and p terms."""

    ramps: Ramps
    # What is added to `uplift`'s predictions, as weights on the terms.
    correction: Annotated[Floats, Shape("ramps + 1", "K")]
    # Of the tracker's weights for each arm.
    covariances: Annotated[Floats, Shape("K", "ramps + 1", "ramps + 1")]

    def shifts(self, contexts: Floats) -> Floats:
        """Return what to add to `uplift`'s predictions, (n, K)."""
        return np.asarray(self.ramps(contexts) @ self.correction)

    def sds(self, contexts: Floats) -> Floats:
        """Return the standard deviation of each arm's expected reward, (n, K)."""
        terms = self.ramps(contexts)
        return np.asarray(np.einsum("knp,np->nk", terms @ self.covariances, terms).clip(0) ** 0.5)


def linear_part(fit: Uplift, ramps: Ramps, contexts: Floats) -> Floats:
    """Return the (p, K) weights on the terms that come nearest to `uplift`'s predictions in the latest contexts."""
    latest = contexts[-max(_PROJECTED_ROWS, len(contexts) // 4) :]
    latest = latest[:: len(latest) // _PROJECTED_ROWS + 1]
    terms = ramps(latest)
    penalties = np.r_[0.0, np.full(terms.shape[1] - 1, _PROJECTION_RIDGE)]
    return np.linalg.solve(terms.T @ terms + np.diag(penalties), terms.T @ fit.predict(latest))


def remainders(by_arm: Floats, mix: Floats, arms: Ints) -> Floats:
    """Split the (n, K) remainders of all arms as `Timeline.remainders` has them, by `uplift`'s `mix` of the arms."""
    shared = by_arm @ mix
    return np.column_stack([shared, by_arm[np.arange(len(arms)), arms] - shared])


def learn_with_forgetting(
    rows: Rows, timeline: Timeline, ramps: Ramps, layout: Layout, rng: np.random.Generator
) -> tuple[Uplift, Tracking, Floats]:
    """Fit `uplift` and the tracker to the rows. Also returns each row's weight."""
    periods, elapsed = timeline.periods()
    found = _track(rows, timeline, ramps, periods, elapsed)
    relevance = np.empty((rows.size, rows.n_arms))
    for period, by_arm in zip(periods, found.relevance, strict=True):
        relevance[period] = by_arm
    # A first log that shows no change is learned exactly as it was evaluated.
    is_plain = not timeline.batches.any() and found.relevance.min() > _LEAST_PLAIN_RELEVANCE
    relevance = np.ones(relevance.shape) if is_plain else np.where(relevance < _LEAST_RELEVANCE, 0, relevance)
    weights = relevance[np.arange(rows.size), rows.arms]
    kept = rows._replace(probabilities=timeline.probabilities, relevance=relevance).take(weights > 0)
    fit = learn_uplift(rows if is_plain else kept, rng, layout)

    latest = np.concatenate(periods)
    differences = found.weights.T - linear_part(fit, ramps, rows.contexts[latest])
    correction = _TRACKER_SHARE * differences
    correction[0] += ramps(rows.contexts[latest[-_PROJECTED_ROWS:]]).mean(axis=0) @ (differences - correction)
    # What has been forgotten of the remainders has to be found again, so it counts as uncertainty for a while.
    forgotten = np.mean((1 - weights) * timeline.remainders[:, 1] ** 2)
    found.covariances[:, 0, 0] += (
        _LOST_VARIANCE * forgotten * min(rows.size / (timeline.batches.max() + 1) / weights.sum(), 1)
    )
    return fit, Tracking(ramps, correction * (not is_plain), found.covariances), weights


def item_weights(rewards: Floats, timeline: Timeline) -> Floats:
    """Return each row's weight where the arms are items.

    The tracker then has no terms and one arm, and follows only how far the predicted differences between items held.
    """
    n = len(rewards)
    weights = np.ones(n)
    if not timeline.batches.any():
        return weights
    # The training rows have no predictions, so their mean stands in.
    remainders = timeline.remainders.copy()
    is_training = timeline.batches == 0
    remainders[is_training, 0] = rewards[is_training].mean()
    rows = Rows(np.empty((n, 0)), np.zeros(n, np.int64), rewards, weights, np.ones((n, 1), bool))
    periods, elapsed = timeline.periods()
    found = _track(rows, timeline._replace(remainders=remainders), Ramps.none(0), periods, elapsed)
    for period, (relevance,) in zip(periods, found.relevance, strict=True):
        weights[period] = relevance if relevance >= _LEAST_RELEVANCE else 0
    return weights


def _track(rows: Rows, timeline: Timeline, ramps: Ramps, periods: list[Ints], elapsed: Floats) -> Track:
    """Run the tracker, and return its results in the rewards' own units."""
    y = _without_outliers(rows) - timeline.remainders[:, 0]
    origin = float(y.mean())
    y -= origin
    overall_sd = float(y.std()) or 1.0

    def sums_of(part: Ints) -> Sums:
        terms = ramps(rows.contexts[part])
        return Sums.of(terms, rows.arms[part], timeline.remainders[part, 1], y[part], rows.n_arms)

    sums = [Sums.within(list(map(sums_of, timeline.by_batch(period)))) for period in periods]
    noise_sds = np.array([_noise_sd(each, overall_sd) for each in sums])
    batches = np.array([np.median(timeline.batches[period]) for period in periods])
    renewals = np.diff(batches, prepend=batches[0]) != 0
    # The state is in units of the typical noise, apart from γ.
    unit = float(np.average(noise_sds, weights=list(map(len, periods))))
    scales = np.r_[np.full(len(sums[0].scores) - 1, unit), 1.0]
    scaled = [
        Period(each.gram * np.outer(scales, scales) / sd**2, each.scores * scales / sd**2, gap, renews)
        for each, sd, gap, renews in zip(
            sums, np.maximum(noise_sds, _LEAST_NOISE * unit), elapsed, renewals, strict=True
        )
    ]
    weights = np.array([max(timeline.weights[period].mean(), _LEAST_RELEVANCE) for period in periods])
    gram = np.tensordot(weights, [period.gram for period in scaled], 1)
    scores = weights @ [period.scores for period in scaled]
    columns = np.r_[0, ramps.features + 1]
    found = track(scaled, effect_variances(gram, scores, columns, rows.n_arms), columns, rows.n_arms)
    found.weights[:] *= unit
    found.weights[:, 0] += origin
    return found._replace(covariances=unit**2 * found.covariances)


def _without_outliers(rows: Rows) -> Floats:
    """Return the rewards with their extremes winsorised around their arm's median, as `uplift` itself does."""
    medians = np.zeros(rows.n_arms)
    for arm in np.unique(rows.arms):
        medians[arm] = np.median(rows.rewards[rows.arms == arm])
    centres = medians[rows.arms]
    return centres + winsorise_unless_recurring(
        rows.rewards - centres, rows.arms, tail_size(rows.rewards, rows.arms)
    )


def _noise_sd(sums: Sums, overall_sd: float) -> float:
    """Estimate a period's noise from the residuals of a ridge regression on its own rows."""
    precision = sums.gram + _RIDGE * np.eye(len(sums.scores))
    solved = np.linalg.solve(precision, np.column_stack([sums.scores, sums.gram]))
    weights = solved[:, 0]
    squares = max(float(sums.squares - 2 * weights @ sums.scores + weights @ sums.gram @ weights), 0.0)
    degrees_of_freedom = sums.gram[0, 0] - np.trace(solved[:, 1:])
    return float(np.sqrt((squares + _PRIOR_ROWS * overall_sd**2) / (degrees_of_freedom + _PRIOR_ROWS)))
