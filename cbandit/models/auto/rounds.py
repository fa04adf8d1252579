"""Holds `auto`'s compiled loops, which mix the experts' predictions and update every expert with each reward."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.blocks import Block, record
from cbandit.core.compiling import borrowing, compiled, inlined, inner
from cbandit.core.offers import NO_ARM
from cbandit.core.prediction import Beliefs, Chooser, Needs, choose
from cbandit.core.state import Shape
from cbandit.learn.change import ALARM, EVIDENCE, add_error
from cbandit.learn.mixture import Mixture, reweigh
from cbandit.learn.season import CURRENT, FLOOR, Season, add_to_season, fade_season
from cbandit.models.auto.categories import Categories, add_to_categories, level_effects
from cbandit.models.auto.forest import (
    LARGE,
    ROOT,
    SMALL,
    Forest,
    add_to_forest,
    check_links,
    forest_estimates,
)
from cbandit.models.auto.gp import CappedGP, add_to_gp, gp_mean, gp_sd, gp_sd_bound
from cbandit.models.auto.history import History, remember
from cbandit.models.auto.linear import (
    MEMORIES,
    Ridge,
    add_to_linear,
    linear_mean,
    linear_sd,
    linear_sd_bound,
    read_context,
)
from cbandit.models.auto.tails import Tails, tail_mean, tail_sd
from cbandit.models.tally import (
    HIGH,
    LOW,
    NOISE,
    PULLS,
    add_to_tally,
    arm_noise_variance,
    forced_exploration_bonus,
)

# The experts' indices. The forest's four come first, then the GP, then a linear expert for each of MEMORIES.
GP = ROOT + 1
LINEAR = ROOT + 2
N_EXPERTS = LINEAR + len(MEMORIES)

# The factors on the standard deviations of the leaf, small node, large node, root and GP. A linear expert's is 1.
_OPTIMISM = np.array([0.4, 0.4, 1.0, 0.9, 1.2])
_ROOT_OPTIMISM = 0.5  # the factor on the root's standard deviation that is added whatever the root's weight
_LEVEL_OPTIMISM = 1.0  # the factor on the standard deviation of the effects of a category's level
# Up to this weight, the standard deviation of the linear expert that forgets is not computed.
_SMALL_WEIGHT = 0.1
_LEAST_SURPRISE = 0.25  # the GP keeps a row if its standard deviation + |its error| / scale reaches this
# The GP counts a binary win as a loss for each other arm whose payoff it predicted to be above this.
_RIVAL_MEAN = 0.3
_FEWEST_CONSTANT = (
    4  # an arm is constant if it has paid the same in at least this many pulls, and in all of them
)
_ROUNDING = 1e-9  # scores that differ by less may be tied


class Experts(NamedTuple):
    """The experts and everything else that the compiled loops read and update."""

    history: History
    forest: Forest
    gp: CappedGP
    linear: Ridge
    mixture: Mixture
    tally: Annotated[Floats, Shape("K + 1", 6)]  # each arm's pulls, noise and range: see models/tally.py
    tails: Tails
    scale: float  # the payoffs' root mean square distance from the prior mean, as of the last refit
    noise: float  # the mixture's root mean square error of prediction, as of the last refit
    # Σ w and Σ w × payoff, where w is large for an arm that had few pulls near the context. They set the prior mean.
    novel: Annotated[Floats, Shape(2)]
    change: Annotated[Floats, Shape(2)]  # the CUSUM detector of learn/change.py
    season: Season
    categories: Categories

    def check(self) -> None:
        check_links(self.forest, self.history)


class Estimates(NamedTuple):
    """The parts of the prediction for one context."""

    means: Floats  # (experts, K)
    sds: Floats  # (experts, K)
    effects: Floats  # (categories + 1, K): see `level_effects`
    effect_variances: Floats  # (K,)


@inner
def _new_estimates(n_arms: int, n_categories: int) -> Estimates:
    shape = N_EXPERTS, n_arms
    return Estimates(np.empty(shape), np.empty(shape), np.empty((n_categories + 1, n_arms)), np.empty(n_arms))


@inlined
def _is_constant(tally: Floats, arm: int) -> bool:
    """Return whether an arm has always paid the same, as doing nothing does. Such an arm has no season."""
    return bool(tally[arm, PULLS] >= _FEWEST_CONSTANT and tally[arm, LOW] == tally[arm, HIGH])


@inlined
def _season_of(tally: Floats, season: Season, arm: int) -> float:
    """Return what the season adds to an arm's reward."""
    return 0.0 if _is_constant(tally, arm) else float(season.levels[CURRENT])


@inlined
def season_to_subtract(experts: Experts, arm: int) -> float:
    """Return what to subtract from an arm's next reward. Binary rewards are kept whole, so that wins stay wins."""
    return 0.0 if experts.history.binary else _season_of(experts.tally, experts.season, arm)


@inlined
def _linear_means(linear: Ridge, arm: int, means: Floats) -> None:
    """Write the linear experts' predictions for an arm into the (experts, K) array `means`."""
    for e in range(LINEAR, N_EXPERTS):
        means[e, arm] = linear_mean(linear, (e - LINEAR) * means.shape[1] + arm)


@borrowing
def _weighted_linear_sd(linear: Ridge, arm: int, weights: Floats, exact: bool) -> float:
    """Return the sum of the linear experts' standard deviations for an arm, each times the expert's weight.

    Each costs O(p²) to compute. So if the expert that forgets has only a small weight, it is skipped, and its weight
    is added to that of the expert that never forgets. Unless `exact` is set, the result is only an upper bound.
    """
    sd = 0.0
    weight = 0.0
    n_arms = len(linear.idle) // (N_EXPERTS - LINEAR)
    for e in range(N_EXPERTS - 1, LINEAR - 1, -1):
        weight += weights[e]
        if weight > (_SMALL_WEIGHT if e > LINEAR else 0.0):
            regression = (e - LINEAR) * n_arms + arm
            sd += weight * (linear_sd(linear, regression) if exact else linear_sd_bound(linear, regression))
            weight = 0.0
    return sd


@borrowing
def _mix(
    experts: Experts, x: Singles, arms: Ints, needs: Needs, estimates: Estimates, mean: Floats, sd: Floats
) -> None:
    """Fill in the mixture's mean and standard deviation for each of these arms at `x`, in the rewards' units.

    The standard deviation is the weighted sum of the experts', plus terms that keep every arm explored. It is 0 unless
    `needs` asks for it. The experts' own estimates are left in `estimates`, in units of payoff.
    """
    gp = experts.gp
    linear = experts.linear
    tally = experts.tally
    tails = experts.tails
    weights = experts.mixture.weights
    means, sds, effects, effect_variances = estimates
    leader = 0  # the slot with the highest upper confidence bound so far
    to_beat = -np.inf  # the highest score that some arm is sure to reach
    picks_highest = not math.isnan(needs.bonus)
    gp_factor = weights[GP] * _OPTIMISM[GP] * experts.scale
    # An arm's noise comes from errors of prediction, which include the linear experts' own uncertainty. So that this
    # does not count twice, it is scaled down to their residual noise.
    linear_factor = min(linear.noise / experts.noise, 1.0)
    low = experts.history.low
    span = experts.history.high - experts.history.low
    span = span if span else max(abs(low), 1.0)  # while all rewards are equal, they give no scale
    forest_estimates(experts.forest, x, gp.prior_mean, means, sds)
    read_context(linear, x)
    level_effects(experts.categories, x, effects, effect_variances)
    for slot, a in enumerate(arms):
        means[GP, a] = gp_mean(gp, a, x)
        pulls = tally[a, PULLS] + 1
        _linear_means(linear, a, means)
        mean[slot] = tail_mean(tails, a, pulls) + effects[-1, a] + _season_of(tally, experts.season, a) / span
        sd[slot] = 0.0
        for e in range(N_EXPERTS):
            mean[slot] += weights[e] * means[e, a]
        if not needs.sd:
            continue
        noise = math.sqrt(arm_noise_variance(tally, a, experts.noise * experts.noise))
        root_sd = sds[ROOT, a]
        # These terms count whatever the experts' weights, so that no arm goes unexplored.
        sd[slot] = _ROOT_OPTIMISM * noise * root_sd + forced_exploration_bonus(tally, a) / span
        underexplored = root_sd * math.sqrt(pulls) - 1  # the share by which MOSS's term raises the root's sd
        sd[slot] += tail_sd(tails, a, pulls, underexplored) + _LEVEL_OPTIMISM * math.sqrt(effect_variances[a])
        for e in range(GP):
            sd[slot] += weights[e] * _OPTIMISM[e] * sds[e, a] * (noise if e >= LARGE else experts.scale)
        # The GP's and the linear experts' parts are slow to compute, so they start as upper bounds.
        sds[GP, a] = gp_factor * gp_sd_bound(gp, a)
        sds[LINEAR, a] = linear_factor * noise * _weighted_linear_sd(linear, a, weights, not picks_highest)
        to_beat = max(to_beat, mean[slot] + needs.bonus * sd[slot])
        sd[slot] += sds[GP, a] + sds[LINEAR, a]
        if mean[slot] + needs.bonus * sd[slot] > mean[leader] + needs.bonus * sd[leader]:
            leader = slot
    # Replace the bounds with exact values, but only where that could change the choice. Starting from the leader rules
    # out the most arms.
    n_contenders = 0
    for slot in range(len(arms)):
        n_contenders += mean[slot] + needs.bonus * sd[slot] >= to_beat - _ROUNDING
    if needs.sd and n_contenders != 1:
        for step in range(len(arms)):
            slot = (leader + step) % len(arms)
            a = arms[slot]
            if picks_highest and mean[slot] + needs.bonus * sd[slot] < to_beat - _ROUNDING:
                continue
            if gp_factor:
                sd[slot] -= max(sds[GP, a] - gp_factor * gp_sd(gp, a), 0.0)
            if picks_highest:
                noise = math.sqrt(arm_noise_variance(tally, a, experts.noise * experts.noise))
                exact = linear_factor * noise * _weighted_linear_sd(linear, a, weights, picks_highest)
                sd[slot] += exact - sds[LINEAR, a]
                to_beat = max(to_beat, mean[slot] + needs.bonus * sd[slot])
    for slot in range(len(arms)):
        mean[slot], sd[slot] = low + span * mean[slot], span * sd[slot]


@compiled
def predict_rows(
    experts: Experts, contexts: Singles, arms: Ints, needs: Needs, mean: Floats, sd: Floats
) -> None:
    """Fill the (n, width) arrays `mean` and `sd` with the mixture's predictions for the arms in each row's slots."""
    estimates = _new_estimates(len(experts.gp.sizes), len(experts.categories.columns))
    for row in range(len(contexts)):
        count = arms.shape[1]
        while arms[row, count - 1] == NO_ARM:
            count -= 1
        _mix(experts, contexts[row], arms[row][:count], needs, estimates, mean[row], sd[row])


@borrowing
def _score_latest(experts: Experts, estimates: Estimates, errors: Floats) -> None:
    """Learn from the errors in predicting the history's latest row, before the experts learn the row itself.

    They update the mixture, the change detector, the season, the categories' effects and the tally. `estimates` must
    be those for the row, and `errors` is scratch space.
    """
    history = experts.history
    weights = experts.mixture.weights
    tally = experts.tally
    season = experts.season
    row = history.size[0] - 1
    arm = history.arms[row]
    payoff = history.payoffs[row]
    weight = history.weights[row]
    span = history.high - history.low or 1.0
    level = _season_of(tally, season, arm)
    error = 0.0  # the mixture's
    # The season is measured against the experts that never forget, since the other would follow it and so hide it.
    lasting_error = 0.0
    lasting_weight = 0.0
    for e in range(N_EXPERTS):
        mean = estimates.means[e, arm] + estimates.effects[-1, arm]
        errors[e] = payoff - (min(max(mean, 0.0), 1.0) if history.binary else mean)
        if e <= LINEAR:
            lasting_error += (weights[e] + _ROUNDING) * errors[e]
            lasting_weight += weights[e] + _ROUNDING
            errors[e] -= (
                level - history.seasons[row]
            ) / span  # any season that was not subtracted from the reward
        error += weights[e] * errors[e]
        errors[e] *= math.sqrt(weight)
    reweigh(experts.mixture, errors)
    novelty = (
        estimates.sds[SMALL, arm] * estimates.sds[SMALL, arm]
    )  # about 1 / (1 + the arm's pulls near here)²
    experts.novel[0] += novelty
    experts.novel[1] += novelty * payoff
    # Where the arm has had few pulls, a payoff may fall short of its prediction although nothing has changed.
    variance = max(experts.noise * experts.noise, tally[arm, NOISE]) + novelty * experts.scale * experts.scale
    sd = math.sqrt(variance + estimates.effect_variances[arm])
    add_to_categories(experts.categories, history.contexts[row], arm, error, weight, estimates.effects)
    add_to_tally(tally, arm, history.rewards[row], error, weight)
    if _is_constant(tally, arm):
        fade_season(season)
    else:
        add_to_season(season, arm, history.seasons[row] + span * lasting_error / lasting_weight, span * sd)
        # A season below the floor may be no season, so the detector still counts that part of the fall.
        error -= max(season.levels[FLOOR] - level, 0.0) / span
    add_error(experts.change, error / sd)


@borrowing
def _learn_latest(experts: Experts, estimates: Estimates, errors: Floats, just_chosen: bool) -> None:
    """Score the experts on the history's latest row, and then update them with it. `errors` is scratch space.

    If the row was `just_chosen`, `estimates` still holds what `_mix` found for it, which saves finding that again.
    """
    history = experts.history
    gp = experts.gp
    linear = experts.linear
    n_arms = len(gp.sizes)
    means, sds, effects, effect_variances = estimates
    row = history.size[0] - 1
    x = history.contexts[row]
    arm = history.arms[row]
    payoff = history.payoffs[row]
    weight = history.weights[row]
    is_win = history.binary and payoff == 1
    if not just_chosen:
        forest_estimates(experts.forest, x, gp.prior_mean, means, sds)
        read_context(linear, x)
        level_effects(experts.categories, x, effects, effect_variances)
        for a in range(n_arms):
            if a == arm or is_win:
                means[GP, a] = gp_mean(gp, a, x)
        _linear_means(linear, arm, means)
    _score_latest(experts, estimates, errors)

    add_to_forest(experts.forest, history)
    for regression in range(len(linear.idle)):
        linear.idle[regression] += 1
    for regression in range(arm, len(linear.idle), n_arms):
        add_to_linear(linear, regression, payoff, weight)
    gp_error = payoff - (min(max(means[GP, arm], 0.0), 1.0) if history.binary else means[GP, arm])
    old_size = gp.sizes[arm]
    add_to_gp(gp, arm, x, payoff, means[GP, arm], _LEAST_SURPRISE - abs(gp_error) / experts.scale)
    if gp.sizes[arm] > old_size and history.high > history.low:
        # Store the new point's payoff without winsorising, since a later refit may widen the range.
        gp.payoffs[arm, old_size] = (history.rewards[row] - history.low) / (history.high - history.low)
    # Guess that when one arm wins the others would have lost, as in classification. Where that is wrong, the GP
    # predicts badly and loses its weight.
    if is_win:
        for a in range(n_arms):
            if a != arm and means[GP, a] > _RIVAL_MEAN:
                add_to_gp(gp, a, x, 0.0, means[GP, a], 0.0)


@compiled
def play_events(experts: Experts, block: Block, contexts: Singles, first: int, chooser: Chooser) -> int:
    """Play a block's events from the index `first`: make each choice, and update the experts with each reward.

    It stops at a reward that the history cannot take without a refit, or at the first reward after the change
    detector's alarm. Returns the index of that event, or the number of events if all were played. `contexts` are the
    block's, after scaling.
    """
    history = experts.history
    n_arms = len(experts.gp.sizes)
    fill = len(block.probabilities) > 0
    estimates = _new_estimates(n_arms, len(experts.categories.columns))
    beliefs = Beliefs(np.empty(n_arms), np.empty(n_arms), np.zeros((0, 0)), np.zeros(2), np.zeros((0, 0)))
    every_arm = np.arange(n_arms)
    chances = np.empty(n_arms)
    errors = np.empty(N_EXPERTS)
    for index in range(first, len(block.events)):
        row = block.events[index]
        if row >= 0:
            _mix(
                experts,
                contexts[row],
                every_arm,
                chooser.needs,
                estimates,
                beliefs.mean,
                beliefs.sd,
            )
            record(block, row, choose(chooser, beliefs, block.rounds[row], chances, fill), chances)
            continue

        x = contexts[~row]
        arm = block.slots[~row]
        reward = block.rewards[~row, arm]
        if math.isnan(reward):
            continue
        subtracted = season_to_subtract(experts, arm)
        if experts.change[EVIDENCE] > ALARM or not remember(history, x, arm, reward - subtracted):
            return index
        history.seasons[history.size[0] - 1] = subtracted
        just_chosen = index > first and block.events[index - 1] == ~row
        _learn_latest(experts, estimates, errors, just_chosen)
    return len(block.events)
