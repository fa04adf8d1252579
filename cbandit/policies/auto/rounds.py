"""The compiled loop: ask the experts, choose, and show them each reward."""

import math
from typing import NamedTuple

import numpy as np

from cbandit.arrays import Floats, Ints
from cbandit.compiled import compiled
from cbandit.policies.auto.forest import GRAINS, SMALL, Forest, add_to_forest, forest_estimates
from cbandit.policies.auto.gp import GP, gp_doubt, gp_doubt_bound, gp_mean, has_room, keep
from cbandit.policies.auto.history import History, Singles, Units
from cbandit.policies.auto.linear import Linear, add_to_linear, linear_doubt, linear_mean
from cbandit.policies.auto.mixture import Mixture, reweigh
from cbandit.policies.base import Block
from cbandit.policies.rules import highest, record, share_among_ties

SMOOTH, LINEAR = len(GRAINS), len(GRAINS) + 1


class Experts(NamedTuple):
    history: History
    rewards: Floats
    units: Units
    forest: Forest
    gp: GP
    linear: Linear
    mixture: Mixture
    optimism: Floats
    tally: Floats
    scale: float
    P: Floats


@compiled
def play_events(
    experts: Experts,
    n: int,
    block: Block,
    contexts: Singles,
    first: int,
    explore: bool,
    rng: np.random.Generator,
) -> tuple[int, int]:
    history, rewards, units, forest, gp, linear, mixture, optimism, tally, scale, P = experts
    weights, n_arms = mixture.weights, len(gp.sizes)
    means, doubts = np.zeros((len(weights), n_arms)), np.zeros((len(weights), n_arms))
    scores, errors = np.empty(n_arms), np.empty(len(weights))
    for index in range(first, len(block.events)):
        row = block.events[index]
        if row >= 0:
            x = contexts[row]
            forest_estimates(forest, x, gp.level, means, doubts)
            best = 0
            for a in range(n_arms):
                means[SMOOTH, a], means[LINEAR, a] = gp_mean(gp, a, x), linear_mean(linear, a, x)
                if explore:
                    doubts[SMOOTH, a] = gp_doubt_bound(gp, a)
                    doubts[LINEAR, a] = linear_doubt(linear, a, x)
                scores[a] = 0
                for e in range(len(weights)):
                    scores[a] += (
                        weights[e] * means[e, a] + explore * (weights[e] + P[20]) * optimism[e] * doubts[e, a]
                    )
                best = a if scores[a] > scores[best] else best
            floor, bonus = -np.inf, (weights[SMOOTH] + P[20]) * optimism[SMOOTH]
            for step in range(n_arms if explore and bonus else 0):
                a = (best + step) % n_arms
                if scores[a] >= floor:
                    scores[a] -= bonus * max(doubts[SMOOTH, a] - gp_doubt(gp, a), 0.0)
                    floor = max(floor, scores[a])
            arm = highest(scores, rng)
            share_among_ties(scores, arm, 0.0)
            record(block, row, arm, scores)
            continue

        x, arm = contexts[~row], block.arms[~row]
        reward = block.rewards[~row, arm]
        if math.isnan(reward):
            continue
        if n == len(rewards) or (units.span == 0 and reward != units.low):
            return index, n
        payoff, explore = (reward - units.low) / units.span if units.span else 0.0, True
        if index == first or block.events[index - 1] != ~row:
            forest_estimates(forest, x, gp.level, means, doubts)
            means[SMOOTH, arm], means[LINEAR, arm] = gp_mean(gp, arm, x), linear_mean(linear, arm, x)
        for e in range(len(weights)):
            errors[e] = payoff - (min(max(means[e, arm], 0.0), 1.0) if forest.rivalry else means[e, arm])
        reweigh(mixture, errors)
        novelty = doubts[SMALL, arm] ** P[12]
        tally[0] += novelty
        tally[1] += novelty * payoff

        if has_room(gp, arm):
            doubt = gp_doubt(gp, arm)
            if abs(errors[SMOOTH]) / scale + doubt > P[10]:
                keep(gp, arm, x, payoff, means[SMOOTH, arm], doubt)
        if P[11] < 2 and forest.rivalry * payoff == 1:
            for a in range(n_arms):
                if a != arm and has_room(gp, a):
                    m = gp_mean(gp, a, x)
                    if m > P[11]:
                        keep(gp, a, x, 0.0, m, gp_doubt(gp, a))
        add_to_linear(linear, arm, x, payoff - means[LINEAR, arm])
        for j in range(len(x)):
            history.columns[j, n] = x[j]
        history.arms[n], history.payoffs[n], rewards[n] = arm, payoff, reward
        add_to_forest(forest, history, n, rng)
        n += 1
    return len(block.events), n
