"""The compiled loop: ask the experts, choose, and show them each reward."""

import math
from typing import NamedTuple

import numpy as np

from cbandit.arrays import Floats
from cbandit.compiled import compiled
from cbandit.policies.auto.forest import ROOT, SMALL, Forest, add_to_forest, forest_estimates
from cbandit.policies.auto.gp import GP, add_to_gp, gp_doubt, gp_doubt_bound, gp_mean
from cbandit.policies.auto.history import History, Singles, remember
from cbandit.policies.auto.linear import Linear, add_to_linear, linear_doubt, linear_mean
from cbandit.policies.auto.mixture import Mixture, reweigh
from cbandit.policies.base import Block
from cbandit.policies.rules import highest, record, share_among_ties

SMOOTH, LINEAR, N_EXPERTS = ROOT + 1, ROOT + 2, ROOT + 3  # the experts after the forest's four

_NEWS = 0.25  # the GP keeps a row when its doubt plus its error, over the scale, reaches this
_RIVAL = 0.3  # the GP counts a win as a loss for each other arm of which it expected more than this


class Experts(NamedTuple):
    history: History
    forest: Forest
    gp: GP
    linear: Linear
    mixture: Mixture
    optimism: Floats  # (experts,): each one's bonus for a unit of its doubt
    scale: float  # the payoffs' typical distance from the level
    novel: Floats  # (2,): Σ w and Σ w payoff, where w is large for a pull with few like it before


@compiled
def mixture_means(experts: Experts, contexts: Singles) -> Floats:
    """(n, K) expected payoffs."""
    n_arms = len(experts.gp.sizes)
    means, doubts = np.empty((N_EXPERTS, n_arms)), np.empty((N_EXPERTS, n_arms))
    mixed = np.zeros((len(contexts), n_arms))
    for row, x in enumerate(contexts):
        forest_estimates(experts.forest, x, experts.gp.level, means, doubts)
        for a in range(n_arms):
            means[SMOOTH, a], means[LINEAR, a] = gp_mean(experts.gp, a, x), linear_mean(experts.linear, a, x)
            for e in range(N_EXPERTS):
                mixed[row, a] += experts.mixture.weights[e] * means[e, a]
    return mixed


@compiled
def play_events(
    experts: Experts, block: Block, contexts: Singles, first: int, explore: bool, rng: np.random.Generator
) -> int:
    """Carry out events from `first`. Returns the index of one that needs a refit first, or else their number.

    `contexts` are the block's, scaled. Without `explore`, choices are greedy until a reward is shown.
    """
    history, forest, gp, linear, mixture, optimism, scale, novel = experts
    weights, n_arms = mixture.weights, len(gp.sizes)
    means, doubts = np.empty((N_EXPERTS, n_arms)), np.empty((N_EXPERTS, n_arms))
    scores, errors = np.empty(n_arms), np.empty(N_EXPERTS)
    for index in range(first, len(block.events)):
        row = block.events[index]
        if row >= 0:
            x, top = contexts[row], 0
            forest_estimates(forest, x, gp.level, means, doubts)
            for a in range(n_arms):
                means[SMOOTH, a], means[LINEAR, a] = gp_mean(gp, a, x), linear_mean(linear, a, x)
                scores[a] = 0
                for e in range(N_EXPERTS):
                    scores[a] += weights[e] * means[e, a]
                if explore:
                    doubts[SMOOTH, a], doubts[LINEAR, a] = gp_doubt_bound(gp, a), linear_doubt(linear, a, x)
                    # The root's bonus counts in full whatever its weight, so that no arm is starved.
                    for e in range(N_EXPERTS):
                        scores[a] += (weights[e] + (e == ROOT)) * optimism[e] * doubts[e, a]
                top = a if scores[a] > scores[top] else top
            # The GP's exact doubt is dear, so only arms that can still be chosen get it.
            best, bonus = -np.inf, explore * weights[SMOOTH] * optimism[SMOOTH]
            for step in range(n_arms if bonus else 0):
                a = (top + step) % n_arms
                if scores[a] >= best:
                    scores[a] -= bonus * max(doubts[SMOOTH, a] - gp_doubt(gp, a), 0.0)
                    best = max(best, scores[a])
            arm = highest(scores, rng)
            share_among_ties(scores, arm, 0.0)
            record(block, row, arm, scores)
            continue

        x, arm = contexts[~row], block.arms[~row]
        reward = block.rewards[~row, arm]
        if math.isnan(reward):
            continue
        if not remember(history, x, arm, reward):
            return index
        payoff, explore = history.payoffs[history.size[0] - 1], True
        just_chosen = index > first and block.events[index - 1] == ~row
        rivals = history.binary and payoff == 1
        if not just_chosen:
            forest_estimates(forest, x, gp.level, means, doubts)
            for a in range(0 if rivals else arm, n_arms if rivals else arm + 1):
                means[SMOOTH, a], means[LINEAR, a] = gp_mean(gp, a, x), linear_mean(linear, a, x)

        for e in range(N_EXPERTS):
            errors[e] = payoff - (min(max(means[e, arm], 0.0), 1.0) if history.binary else means[e, arm])
        reweigh(mixture, errors)
        novelty = doubts[SMALL, arm] * doubts[SMALL, arm]
        novel[0] += novelty
        novel[1] += novelty * payoff
        add_to_forest(forest, history, rng)
        add_to_linear(linear, arm, x, payoff - means[LINEAR, arm])
        add_to_gp(gp, arm, x, payoff, means[SMOOTH, arm], _NEWS - abs(errors[SMOOTH]) / scale)
        # This is a guess that arms are rivals. Where they are not, the GP errs and loses its weight.
        for a in range(n_arms if rivals else 0):
            if a != arm and means[SMOOTH, a] > _RIVAL:
                add_to_gp(gp, a, x, 0.0, means[SMOOTH, a], 0.0)
    return len(block.events)
