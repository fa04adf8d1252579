"""Reviews a batch of outcomes: how the policy did against its own forecast and against random choice.

The forecast is made before the batch is learned, so none of it flatters the policy.
"""

import math
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import alert, note
from cbandit.core.offers import NO_ARM, Logged
from cbandit.core.wording import figure, with_span
from cbandit.logs.intervals import Sample, Scores
from cbandit.serving.history import FEWEST_RECOGNISED, Change, History, Review

MOST_ROWS = 20_000
"""A longer batch is reviewed on an even sample of this many rows."""
_LEAST_MEAN_WEIGHT = (
    0.5  # importance weights average 1 if the log tried every arm, and 1 / K if it never explored
)
_SURE_Z = 4.0  # a shift in the mean reward is reported from this many standard errors
_LEAST_SHIFT = 0.05  # and from this many standard deviations of a reward
_MOSTLY_KEPT = 0.8
_LEAST_KEPT = 0.3  # a model that keeps a smaller share of its earlier rows' weight has seen a change


class Forecast(NamedTuple):
    """What a policy expected of n rows, and what they earned. Rewards are net, so that higher is better."""

    rewards: Floats
    given: Floats  # the expected reward of the arm that was given. NaN if the policy has no estimate
    random: Floats  # the mean expected reward of the arms on offer
    weights: Floats  # 1 / (arms on offer × propensity). NaN where either is not known
    best: Ints  # the arm with the highest expected reward, or NO_ARM

    @classmethod
    def of(cls, logged: Logged, means: Floats) -> Forecast:
        """`means` holds the (n, width) expected rewards, with NaN for an empty slot or an arm with no estimate."""
        offers = logged.offers
        is_known = ~np.isnan(means)
        n_known = is_known.sum(axis=1)
        random = np.where(n_known, np.nansum(means, axis=1) / np.maximum(n_known, 1), np.nan)
        knows_offers = offers.average is None
        weights = np.full(len(logged), np.nan)
        if logged.propensities is not None and knows_offers:
            weights = 1 / (offers.counts * logged.propensities)
        best = offers.arms_at(np.where(is_known, means, -np.inf).argmax(axis=1))
        best = np.where(knows_offers & (n_known > 0), best, NO_ARM)
        return cls(logged.rewards, means[np.arange(len(logged)), logged.slots], random, weights, best)

    @classmethod
    def joined(cls, parts: list[Forecast]) -> Forecast:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))


def review(
    before: Forecast, after: Forecast, rounds: int, kept: float | None, sign: int, history: History
) -> Review:
    """Review a batch from the forecasts made before and after learning it.

    `rounds` counts the rows that the policy had learned before. `kept` is the share of their weight that its model
    keeps, if the model forgets by evidence. `history` does not have this batch yet.
    """
    rewards = before.rewards
    earned = sign * float(rewards.mean())
    if len(rewards) < FEWEST_RECOGNISED:
        return Review(earned)
    has_forecast = ~np.isnan(before.given) & (rounds > 0)
    gain, low, high = _gain_over_random(before) or (None, None, None)
    if not has_forecast.any():
        return Review(earned, None, gain, low, high)

    errors = (rewards - before.given)[has_forecast]
    # The forecast has an error of its own, which falls with the rows that it was learned from.
    standard_error = errors.std() * math.sqrt(1 / len(errors) + 1 / rounds)
    expected_gain = float((before.given - before.random)[has_forecast].mean())
    change = Change.NONE
    if abs(errors.mean()) > max(_SURE_Z * standard_error, _LEAST_SHIFT * rewards.std()):
        change = Change.LEVEL
    gain_has_halved = high is not None and expected_gain > 0 and high < expected_gain / 2
    # A fit that was made just after a change rests on little, and is often dropped in its turn. That is no new change.
    was_settled = not history.updates or history.updates[-1].review.change is not Change.ARMS
    if gain_has_halved or (kept is not None and kept < _LEAST_KEPT and was_settled):
        change = Change.ARMS
    compared = before.best != NO_ARM
    choices_changed = float((before.best != after.best)[compared].mean()) if compared.any() else None
    expected = sign * float(before.given[has_forecast].mean())
    return Review(earned, expected, gain, low, high, change, kept, choices_changed)


def _gain_over_random(forecast: Forecast) -> tuple[float, float, float] | None:
    """Estimate how much more the rows earned than uniformly random arms would have, with a 95% interval.

    The estimate is doubly robust. Returns None if a propensity is unknown, or if the rows explored too little.
    """
    rewards, given, random, weights, _ = forecast
    if not weights.mean() > _LEAST_MEAN_WEIGHT or not np.ptp(rewards):
        return None
    random = np.nan_to_num(random)
    given = np.where(np.isnan(given), random, given)
    shift = np.mean(rewards - given)  # a change that all arms share would otherwise add noise
    values = rewards - (random + shift) - weights * (rewards - given - shift)
    mean = Sample(rewards, None).mean(Scores(values, 1 - weights))
    return mean.value, *mean.interval()


def tell(found: Review) -> None:
    """Tell the user what a review found."""
    if found.expected is not None and found.earned is not None:
        note(
            f"It expected a mean reward of {figure(found.expected)}, and the rows earned {figure(found.earned)}."
        )
    if found.gain is not None and found.gain_low is not None and found.gain_high is not None:
        gain = with_span(found.gain, found.gain_low, found.gain_high)
        note(f"Their gain over random choice, with its 95% interval, is {gain} a row.")
    elif found.expected is not None:
        note(
            "Their gain over random choice cannot be estimated. That takes propensities, and some exploring."
        )
    if found.change is Change.ARMS:
        remedy = (
            "This policy does not forget as a change calls for, so consider training one on the latest rows."
        )
        if found.kept is not None and found.kept > _MOSTLY_KEPT:
            remedy = "It will forget its earlier rows if the next batches bear that out."
        elif found.kept is not None:
            remedy = f"The earlier rows now count {found.kept:.0%} as much as they did."
        alert(f"The world has changed: the arms no longer compare as the policy had learned. {remedy}")
    elif found.change is Change.LEVEL:
        note("The rewards' level has changed, but there is no sign that the arms compare differently.")
    elif found.expected is not None:
        note("There is no sign that the world has changed.")
    if found.choices_changed is not None:
        note(f"The arm that it rates best has changed for {found.choices_changed:.0%} of these rows.")
