"""Holds `auto`'s compiled loops, which mix the experts' predictions and update every expert with each reward."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.blocks import Block, record
from cbandit.core.compiling import compiled, inlined, inner
from cbandit.core.offers import NO_ARM
from cbandit.core.prediction import Beliefs, Chooser, Needs, choose
from cbandit.core.state import Shape
from cbandit.learn.change import ALARM, EVIDENCE, add_error
from cbandit.learn.mixture import Mixture, reweigh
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
from cbandit.models.auto.linear import MEMORIES, Ridge, add_to_linear, linear_mean, linear_sd, read_context
from cbandit.models.auto.tails import Tails, tail_mean, tail_sd
from cbandit.models.tally import NOISE, PULLS, add_to_tally, arm_noise_variance, forced_exploration_bonus

# The experts' indices. The forest's four come first, then the GP, then a linear expert for each of MEMORIES.
GP = ROOT + 1
LINEAR = ROOT + 2
N_EXPERTS = LINEAR + len(MEMORIES)

# The factors on the standard deviations of the leaf, small node, large node, root and GP. A linear expert's is 1.
_OPTIMISM = np.array([0.4, 0.4, 1.0, 0.9, 1.2])
_ROOT_OPTIMISM = 0.5  # the factor on the root's standard deviation that is added whatever the root's weight
# Up to this weight, the standard deviation of the linear expert that forgets is not computed.
_SMALL_WEIGHT = 0.1
_LEAST_SURPRISE = 0.25  # the GP keeps a row if its standard deviation + |its error| / scale reaches this
# The GP counts a binary win as a loss for each other arm whose payoff it predicted to be above this.
_RIVAL_MEAN = 0.3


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

    def check(self) -> None:
        check_links(self.forest, self.history)


class Estimates(NamedTuple):
    """Each expert's means and standard deviations for one context, as two (experts, K) arrays."""

    means: Floats
    sds: Floats


@inlined
def _linear_means(linear: Ridge, arm: int, means: Floats) -> None:
    """Write the linear experts' predictions for an arm into the (experts, K) array `means`."""
    for e in range(LINEAR, N_EXPERTS):
        means[e, arm] = linear_mean(linear, (e - LINEAR) * means.shape[1] + arm)


@inlined
def _weighted_linear_sd(linear: Ridge, arm: int, weights: Floats) -> float:
    """Return the sum of the linear experts' standard deviations for an arm, each times the expert's weight.

    Each costs O(p²) to compute. So if the expert that forgets has only a small weight, it is skipped, and its weight
    is added to that of the expert that never forgets.
    """
    sd = 0.0
    weight = 0.0
    n_arms = len(linear.idle) // (N_EXPERTS - LINEAR)
    for e in range(N_EXPERTS - 1, LINEAR - 1, -1):
        weight += weights[e]
        if weight > (_SMALL_WEIGHT if e > LINEAR else 0.0):
            sd += weight * linear_sd(linear, (e - LINEAR) * n_arms + arm)
            weight = 0.0
    return sd


@inner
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
    means, sds = estimates
    leader = 0  # the slot with the highest upper confidence bound so far
    low = experts.history.low
    span = experts.history.high - experts.history.low
    span = span if span else max(abs(low), 1.0)  # while all rewards are equal, they give no scale
    forest_estimates(experts.forest, x, gp.prior_mean, means, sds)
    read_context(linear, x)
    for slot, a in enumerate(arms):
        means[GP, a] = gp_mean(gp, a, x)
        pulls = tally[a, PULLS] + 1
        _linear_means(linear, a, means)
        mean[slot], sd[slot] = tail_mean(tails, a, pulls), 0.0
        for e in range(N_EXPERTS):
            mean[slot] += weights[e] * means[e, a]
        if not needs.sd:
            continue
        noise = math.sqrt(arm_noise_variance(tally, a, experts.noise * experts.noise))
        root_sd = sds[ROOT, a]
        # These terms count whatever the experts' weights, so that no arm goes unexplored.
        sd[slot] = _ROOT_OPTIMISM * noise * root_sd + forced_exploration_bonus(tally, a) / span
        underexplored = root_sd * math.sqrt(pulls) - 1  # the share by which MOSS's term raises the root's sd
        sd[slot] += tail_sd(tails, a, pulls, underexplored)
        sds[GP, a] = gp_sd_bound(gp, a)
        for e in range(LINEAR):
            sd[slot] += (
                weights[e] * _OPTIMISM[e] * sds[e, a] * (noise if LARGE <= e <= ROOT else experts.scale)
            )
        # `noise` comes from errors of prediction, which include the linear experts' own uncertainty. So that this does
        # not count twice, it is scaled down to their residual noise.
        sd[slot] += noise * min(linear.noise / experts.noise, 1.0) * _weighted_linear_sd(linear, a, weights)
        if mean[slot] + needs.bonus * sd[slot] > mean[leader] + needs.bonus * sd[leader]:
            leader = slot
    gp_factor = weights[GP] * _OPTIMISM[GP] * experts.scale
    best_score = -np.inf
    if needs.sd and gp_factor:
        # Replace the bound on the GP's standard deviation with the exact value. That costs O(n²), so an arm that could
        # not be chosen even with its bound is skipped. Starting from the leader rules out the most arms.
        for step in range(len(arms)):
            slot = (leader + step) % len(arms)
            if math.isnan(needs.bonus) or mean[slot] + needs.bonus * sd[slot] >= best_score:
                sd[slot] -= gp_factor * max(sds[GP, arms[slot]] - gp_sd(gp, arms[slot]), 0.0)
                best_score = max(best_score, mean[slot] + needs.bonus * sd[slot])
    for slot in range(len(arms)):
        mean[slot], sd[slot] = low + span * mean[slot], span * sd[slot]


@compiled
def predict_rows(
    experts: Experts, contexts: Singles, arms: Ints, needs: Needs, mean: Floats, sd: Floats
) -> None:
    """Fill the (n, width) arrays `mean` and `sd` with the mixture's predictions for the arms in each row's slots."""
    n_arms = len(experts.gp.sizes)
    estimates = Estimates(np.empty((N_EXPERTS, n_arms)), np.empty((N_EXPERTS, n_arms)))
    for row in range(len(contexts)):
        count = arms.shape[1]
        while arms[row, count - 1] == NO_ARM:
            count -= 1
        _mix(experts, contexts[row], arms[row][:count], needs, estimates, mean[row], sd[row])


@compiled
def play_events(
    experts: Experts, block: Block, contexts: Singles, first: int, chooser: Chooser, rng: np.random.Generator
) -> int:
    """Play a block's events from the index `first`: make each choice, and update the experts with each reward.

    It stops at a reward that the history cannot take without a refit, or at the first reward after the change
    detector's alarm. Returns the index of that event, or the number of events if all were played. `contexts` are the
    block's, after scaling.
    """
    history = experts.history
    gp = experts.gp
    linear = experts.linear
    n_arms = len(gp.sizes)
    fill = len(block.probabilities) > 0
    means, sds = np.empty((N_EXPERTS, n_arms)), np.empty((N_EXPERTS, n_arms))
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
                Estimates(means, sds),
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
        if experts.change[EVIDENCE] > ALARM or not remember(history, x, arm, reward):
            return index
        payoff = history.payoffs[history.size[0] - 1]
        weight = history.weights[history.size[0] - 1]
        # A reward that comes straight after its choice reuses the estimates that were made for the choice.
        just_chosen = index > first and block.events[index - 1] == ~row
        is_win = history.binary and payoff == 1
        if not just_chosen:
            forest_estimates(experts.forest, x, gp.prior_mean, means, sds)
            read_context(linear, x)
            for a in range(n_arms):
                if a == arm or is_win:
                    means[GP, a] = gp_mean(gp, a, x)
            _linear_means(linear, arm, means)

        # Score the experts before they learn this payoff. `error` is the mixture's.
        error = 0.0
        for e in range(N_EXPERTS):
            errors[e] = payoff - (min(max(means[e, arm], 0.0), 1.0) if history.binary else means[e, arm])
            error += experts.mixture.weights[e] * errors[e]
        least_gp_sd = _LEAST_SURPRISE - abs(errors[GP]) / experts.scale
        for e in range(N_EXPERTS):
            errors[e] *= math.sqrt(weight)
        reweigh(experts.mixture, errors)
        novelty = sds[SMALL, arm] * sds[SMALL, arm]  # about 1 / (1 + the arm's pulls near this context)²
        experts.novel[0] += novelty
        experts.novel[1] += novelty * payoff
        # Where the arm has had few pulls, a payoff may fall short of its prediction although nothing has changed.
        variance = max(experts.noise**2.0, experts.tally[arm, NOISE]) + novelty * experts.scale**2.0
        add_error(experts.change, error / math.sqrt(variance))

        add_to_tally(experts.tally, arm, reward, error, weight)
        add_to_forest(experts.forest, history, rng)
        for regression in range(len(linear.idle)):
            linear.idle[regression] += 1
        for regression in range(arm, len(linear.idle), n_arms):
            add_to_linear(linear, regression, payoff, weight)
        old_size = gp.sizes[arm]
        add_to_gp(gp, arm, x, payoff, means[GP, arm], least_gp_sd)
        if gp.sizes[arm] > old_size and history.high > history.low:
            # Store the new point's payoff without winsorising, since a later refit may widen the range.
            gp.payoffs[arm, old_size] = (reward - history.low) / (history.high - history.low)
        # Guess that when one arm wins the others would have lost, as in classification. Where that is wrong, the GP
        # predicts badly and loses its weight.
        if is_win:
            for a in range(n_arms):
                if a != arm and means[GP, a] > _RIVAL_MEAN:
                    add_to_gp(gp, a, x, 0.0, means[GP, a], 0.0)
    return len(block.events)
