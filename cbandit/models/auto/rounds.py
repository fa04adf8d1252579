"""The compiled loops: ask the experts, and show them each reward."""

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

SMOOTH, LINEAR = ROOT + 1, ROOT + 2  # the experts after the forest's four. Each memory has a linear one
N_EXPERTS = LINEAR + len(MEMORIES)

_OPTIMISM = np.array([0.4, 0.4, 1.0, 0.9, 1.2])  # the multiples of their standard deviations. A line's is 1
_ROOT_OPTIMISM = 0.5
_SLIGHT = 0.1
_NEWS = 0.25  # the GP keeps a row when its standard deviation plus its error, over the scale, reaches this
_RIVAL = 0.3  # the GP counts a win as a loss for each other arm of which it expected more than this


class Experts(NamedTuple):
    history: History
    forest: Forest
    gp: CappedGP
    linear: Ridge
    mixture: Mixture
    tally: Annotated[Floats, Shape("K + 1", 6)]
    tails: Tails
    scale: float  # the payoffs' typical distance from the prior mean
    noise: float  # their typical distance from the mixture's prediction
    novel: Annotated[
        Floats, Shape(2)
    ]  # Σ w and Σ w payoff, where w is large for a pull with few like it before
    change: Annotated[Floats, Shape(2)]  # the detector of learn/change.py

    def check(self) -> None:
        check_links(self.forest, self.history)


class Estimates(NamedTuple):
    """Each expert's, for one context. Two (experts, K) arrays."""

    means: Floats
    sds: Floats


@inlined
def _linear_means(linear: Ridge, arm: int, means: Floats) -> None:
    for e in range(LINEAR, N_EXPERTS):
        means[e, arm] = linear_mean(linear, (e - LINEAR) * means.shape[1] + arm)


@inlined
def _lines_sd(linear: Ridge, arm: int, weights: Floats) -> float:
    """The lines' standard deviations, by weight. Each costs p², so a slight weight passes to the next longer memory."""
    sd, weight, n_arms = 0.0, 0.0, len(linear.idle) // (N_EXPERTS - LINEAR)
    for e in range(N_EXPERTS - 1, LINEAR - 1, -1):
        weight += weights[e]
        if weight > (_SLIGHT if e > LINEAR else 0.0):
            sd += weight * linear_sd(linear, (e - LINEAR) * n_arms + arm)
            weight = 0.0
    return sd


@inner
def _mix(
    experts: Experts, x: Singles, arms: Ints, needs: Needs, estimates: Estimates, mean: Floats, sd: Floats
) -> None:
    """Fill in the mixture's mean and standard deviation for each of these arms, in the rewards' units."""
    gp, linear, tally, tails = experts.gp, experts.linear, experts.tally, experts.tails
    weights, (means, sds), top = experts.mixture.weights, estimates, 0
    low, span = experts.history.low, experts.history.high - experts.history.low
    span = span if span else max(abs(low), 1.0)  # while all rewards are equal they have no scale
    forest_estimates(experts.forest, x, gp.prior_mean, means, sds)
    read_context(linear, x)
    for slot, a in enumerate(arms):
        means[SMOOTH, a], pulls = gp_mean(gp, a, x), tally[a, PULLS] + 1
        _linear_means(linear, a, means)
        mean[slot], sd[slot] = tail_mean(tails, a, pulls), 0.0
        for e in range(N_EXPERTS):
            mean[slot] += weights[e] * means[e, a]
        if not needs.sd:
            continue
        noise, root = math.sqrt(arm_noise_variance(tally, a, experts.noise * experts.noise)), sds[ROOT, a]
        # These count whatever the weights, so that no arm is starved.
        sd[slot] = _ROOT_OPTIMISM * noise * root + forced_exploration_bonus(tally, a) / span
        sd[slot] += tail_sd(tails, a, pulls, root * math.sqrt(pulls) - 1)
        sds[SMOOTH, a] = gp_sd_bound(gp, a)
        for e in range(LINEAR):
            sd[slot] += (
                weights[e] * _OPTIMISM[e] * sds[e, a] * (noise if LARGE <= e <= ROOT else experts.scale)
            )
        # Errors of prediction hold the lines' own uncertainty, which must not count twice.
        sd[slot] += noise * min(linear.noise / experts.noise, 1.0) * _lines_sd(linear, a, weights)
        if mean[slot] + needs.bonus * sd[slot] > mean[top] + needs.bonus * sd[top]:
            top = slot
    share, best = weights[SMOOTH] * _OPTIMISM[SMOOTH] * experts.scale, -np.inf
    if needs.sd and share:
        # The GP's exact standard deviation costs n², so an arm that can no longer be chosen keeps its bound.
        for step in range(len(arms)):
            slot = (top + step) % len(arms)
            if math.isnan(needs.bonus) or mean[slot] + needs.bonus * sd[slot] >= best:
                sd[slot] -= share * max(sds[SMOOTH, arms[slot]] - gp_sd(gp, arms[slot]), 0.0)
                best = max(best, mean[slot] + needs.bonus * sd[slot])
    for slot in range(len(arms)):
        mean[slot], sd[slot] = low + span * mean[slot], span * sd[slot]


@compiled
def predict_rows(
    experts: Experts, contexts: Singles, arms: Ints, needs: Needs, mean: Floats, sd: Floats
) -> None:
    """Fill two (n, width) arrays, for the arms in each row's slots."""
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
    """Carry out events from `first`. Returns the index of one that must wait for a refit, or else their number.

    `contexts` are the block's, scaled.
    """
    history, gp, linear = experts.history, experts.gp, experts.linear
    n_arms, fill = len(gp.sizes), len(block.probabilities) > 0
    means, sds = np.empty((N_EXPERTS, n_arms)), np.empty((N_EXPERTS, n_arms))
    beliefs = Beliefs(np.empty(n_arms), np.empty(n_arms), np.zeros((0, 0)), np.zeros(2), np.zeros((0, 0)))
    every_arm, chances, errors = np.arange(n_arms), np.empty(n_arms), np.empty(N_EXPERTS)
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

        x, arm = contexts[~row], block.slots[~row]
        reward = block.rewards[~row, arm]
        if math.isnan(reward):
            continue
        if experts.change[EVIDENCE] > ALARM or not remember(history, x, arm, reward):
            return index
        payoff, weight = history.payoffs[history.size[0] - 1], history.weights[history.size[0] - 1]
        just_chosen = index > first and block.events[index - 1] == ~row
        beats_rivals = history.binary and payoff == 1
        if not just_chosen:
            forest_estimates(experts.forest, x, gp.prior_mean, means, sds)
            read_context(linear, x)
            for a in range(n_arms):
                if a == arm or beats_rivals:
                    means[SMOOTH, a] = gp_mean(gp, a, x)
            _linear_means(linear, arm, means)

        error = 0.0
        for e in range(N_EXPERTS):
            errors[e] = payoff - (min(max(means[e, arm], 0.0), 1.0) if history.binary else means[e, arm])
            error += experts.mixture.weights[e] * errors[e]
        news = _NEWS - abs(errors[SMOOTH]) / experts.scale
        for e in range(N_EXPERTS):
            errors[e] *= math.sqrt(weight)
        reweigh(experts.mixture, errors)
        novelty = sds[SMALL, arm] * sds[SMALL, arm]
        experts.novel[0] += novelty
        experts.novel[1] += novelty * payoff
        # A payoff in an unfamiliar place may fall short without any change in the world.
        variance = max(experts.noise**2.0, experts.tally[arm, NOISE]) + novelty * experts.scale**2.0
        add_error(experts.change, error / math.sqrt(variance))
        add_to_tally(experts.tally, arm, reward, error, weight)
        add_to_forest(experts.forest, history, rng)
        for which in range(len(linear.idle)):
            linear.idle[which] += 1
        for which in range(arm, len(linear.idle), n_arms):
            add_to_linear(linear, which, payoff, weight)
        size = gp.sizes[arm]
        add_to_gp(gp, arm, x, payoff, means[SMOOTH, arm], news)
        if gp.sizes[arm] > size and history.high > history.low:
            gp.payoffs[arm, size] = (reward - history.low) / (history.high - history.low)
        # This is a guess that arms are rivals. Where they are not, the GP errs and loses its weight.
        if beats_rivals:
            for a in range(n_arms):
                if a != arm and means[SMOOTH, a] > _RIVAL:
                    add_to_gp(gp, a, x, 0.0, means[SMOOTH, a], 0.0)
    return len(block.events)
