"""The compiled loops: ask the experts, and show them each reward."""

import math
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, record
from cbandit.core.choosing import Beliefs, Chooser, Needs, choose
from cbandit.core.compiling import compiled
from cbandit.core.offers import NO_ARM
from cbandit.models.auto.forest import ROOT, SMALL, Forest, add_to_forest, forest_estimates
from cbandit.models.auto.gp import CappedGP, add_to_gp, gp_mean, gp_sd, gp_sd_bound
from cbandit.models.auto.history import History, Singles, remember
from cbandit.models.auto.linear import Ridge, add_to_linear, linear_mean, linear_sd
from cbandit.models.auto.mixture import Mixture, reweigh

SMOOTH, LINEAR, N_EXPERTS = ROOT + 1, ROOT + 2, ROOT + 3  # the experts after the forest's four

_NEWS = 0.25  # the GP keeps a row when its standard deviation plus its error, over the scale, reaches this
_RIVAL = 0.3  # the GP counts a win as a loss for each other arm of which it expected more than this


class Experts(NamedTuple):
    history: History
    forest: Forest
    gp: CappedGP
    linear: Ridge
    mixture: Mixture
    optimism: Floats  # (experts,): what a unit of each one's standard deviation adds to the mixture's
    scale: float  # the payoffs' typical distance from the prior mean
    novel: Floats  # (2,): Σ w and Σ w payoff, where w is large for a pull with few like it before


class Estimates(NamedTuple):
    """Each expert's, for one context. Two (experts, K) arrays."""

    means: Floats
    sds: Floats


@compiled
def _mix(
    experts: Experts, x: Singles, arms: Ints, needs: Needs, estimates: Estimates, mean: Floats, sd: Floats
) -> None:
    """Fill in the mixture's mean and standard deviation for each of these arms, in the rewards' units."""
    gp, weights, optimism, (means, sds) = experts.gp, experts.mixture.weights, experts.optimism, estimates
    forest_estimates(experts.forest, x, gp.prior_mean, means, sds)
    top = 0
    for slot, a in enumerate(arms):
        means[SMOOTH, a], means[LINEAR, a] = gp_mean(gp, a, x), linear_mean(experts.linear, a, x)
        mean[slot] = sd[slot] = 0.0
        for e in range(N_EXPERTS):
            mean[slot] += weights[e] * means[e, a]
        if needs.sd:
            sds[SMOOTH, a], sds[LINEAR, a] = gp_sd_bound(gp, a), linear_sd(experts.linear, a, x)
            # The root counts in full whatever its weight, so that no arm is starved.
            for e in range(N_EXPERTS):
                sd[slot] += (weights[e] + (e == ROOT)) * optimism[e] * sds[e, a]
            if mean[slot] + needs.bonus * sd[slot] > mean[top] + needs.bonus * sd[top]:
                top = slot
    share, best = weights[SMOOTH] * optimism[SMOOTH], -np.inf
    if needs.sd and share:
        # The GP's exact standard deviation costs n², so an arm that can no longer be chosen keeps its bound.
        for step in range(len(arms)):
            slot = (top + step) % len(arms)
            if math.isnan(needs.bonus) or mean[slot] + needs.bonus * sd[slot] >= best:
                sd[slot] -= share * max(sds[SMOOTH, arms[slot]] - gp_sd(gp, arms[slot]), 0.0)
                best = max(best, mean[slot] + needs.bonus * sd[slot])
    low, span = experts.history.low, experts.history.high - experts.history.low
    unit = span if span else max(abs(low), 1.0)  # while all rewards are equal they have no scale
    for slot in range(len(arms)):
        mean[slot], sd[slot] = low + unit * mean[slot], unit * sd[slot]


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
    """Carry out events from `first`. Returns the index of one that needs a refit first, or else their number.

    `contexts` are the block's, scaled.
    """
    history, gp, linear = experts.history, experts.gp, experts.linear
    n_arms, fill = len(gp.sizes), len(block.probabilities) > 0
    means, sds = np.empty((N_EXPERTS, n_arms)), np.empty((N_EXPERTS, n_arms))
    beliefs = Beliefs(np.empty(n_arms), np.empty(n_arms), np.zeros((0, 0)), np.zeros(2))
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
        if not remember(history, x, arm, reward):
            return index
        payoff = history.payoffs[history.size[0] - 1]
        just_chosen = index > first and block.events[index - 1] == ~row
        beats_rivals = history.binary and payoff == 1
        if not just_chosen:
            forest_estimates(experts.forest, x, gp.prior_mean, means, sds)
            for a in range(n_arms):
                if a == arm or beats_rivals:
                    means[SMOOTH, a], means[LINEAR, a] = gp_mean(gp, a, x), linear_mean(linear, a, x)

        for e in range(N_EXPERTS):
            errors[e] = payoff - (min(max(means[e, arm], 0.0), 1.0) if history.binary else means[e, arm])
        reweigh(experts.mixture, errors)
        novelty = sds[SMALL, arm] * sds[SMALL, arm]
        experts.novel[0] += novelty
        experts.novel[1] += novelty * payoff
        add_to_forest(experts.forest, history, rng)
        add_to_linear(linear, arm, x, payoff - means[LINEAR, arm])
        add_to_gp(gp, arm, x, payoff, means[SMOOTH, arm], _NEWS - abs(errors[SMOOTH]) / experts.scale)
        # This is a guess that arms are rivals. Where they are not, the GP errs and loses its weight.
        if beats_rivals:
            for a in range(n_arms):
                if a != arm and means[SMOOTH, a] > _RIVAL:
                    add_to_gp(gp, a, x, 0.0, means[SMOOTH, a], 0.0)
    return len(block.events)
