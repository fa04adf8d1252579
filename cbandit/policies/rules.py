"""Rules: from each arm's mean and standard deviation to an arm, and the probability of each.

Every model's compiled kernel calls `choose`, which picks the rule by an integer. Passing a compiled rule as
an argument instead would defeat numba's cache.
"""

import math
from typing import NamedTuple

import numpy as np

from cbandit.arrays import Floats
from cbandit.compiled import compiled, inlined
from cbandit.policies.base import Block
from cbandit.policies.thompson import chances_of_highest

EPSILON_GREEDY, SOFTMAX, SQUARECB, UCB, UCB_LOG, UCB_ELLIPSOID, THOMPSON = range(7)


class Rule(NamedTuple):
    kind: int
    strength: float  # epsilon, the temperature, gamma, alpha, Thompson's scale, or the ellipsoid's noise
    delta: float = 0.0  # for the ellipsoid: the chance that it misses the true parameter
    norm_bound: float = 0.0  # for the ellipsoid: a bound on that parameter's length


@compiled
def uses_deviations(rule: Rule) -> bool:
    return rule.kind >= UCB


@compiled
def ellipsoid_radius(rule: Rule, ridge: float, log_det: float) -> float:
    """√β = √λ m + σ √(2 log(1/δ) + log(det V / λ^p)): Lattimore and Szepesvári, Theorem 20.5."""
    return math.sqrt(ridge) * rule.norm_bound + rule.strength * math.sqrt(log_det - 2 * math.log(rule.delta))


@inlined
def highest(scores: Floats, rng: np.random.Generator) -> int:
    """The index of the highest score, with ties broken at random."""
    best, ties = 0, 1
    for a in range(1, len(scores)):
        if scores[a] > scores[best]:
            best, ties = a, 1
        elif scores[a] == scores[best]:
            ties += 1
            if rng.random() * ties < 1:
                best = a
    return best


@compiled
def share_among_ties(scores: Floats, best: int, epsilon: float) -> None:
    """Replace the scores with probabilities: epsilon spread evenly, the rest among those equal to the best."""
    top, ties = scores[best], 0
    for a in range(len(scores)):
        ties += scores[a] == top
    for a in range(len(scores)):
        scores[a] = epsilon / len(scores) + (1 - epsilon) * (scores[a] == top) / ties


@compiled
def _draw(p: Floats, rng: np.random.Generator) -> int:
    left, arm = rng.random(), 0
    for a in range(len(p)):
        if p[a] > 0 and left >= 0:
            arm = a
        left -= p[a]
    return arm


@compiled
def _softmax(mean: Floats, best: int, temperature: float, p: Floats) -> None:
    """p(a) ∝ exp(mean(a) / temperature)."""
    total = 0.0
    for a in range(len(p)):
        p[a] = math.exp((mean[a] - mean[best]) / temperature)
        total += p[a]
    for a in range(len(p)):
        p[a] /= total


@compiled
def _inverse_gaps(mean: Floats, best: int, gamma: float, p: Floats) -> None:
    """p(a) = 1 / (K + γ gap(a)), and the best arms share the rest: Foster and Rakhlin's SquareCB."""
    rest, ties = 1.0, 0
    for a in range(len(p)):
        if mean[a] == mean[best]:
            ties += 1
        else:
            p[a] = 1 / (len(p) + gamma * (mean[best] - mean[a]))
            rest -= p[a]
    for a in range(len(p)):
        if mean[a] == mean[best]:
            p[a] = rest / ties


@compiled
def choose(
    rule: Rule, mean: Floats, sd: Floats, t: int, rng: np.random.Generator, p: Floats, fill: bool
) -> int:
    """The arm for round t. `p` (K,) is scratch space, left holding the probabilities if `fill` is set.

    For the ellipsoid, the model has already multiplied `sd` by its radius.
    """
    alpha = rule.strength if rule.kind >= UCB else 0.0
    if rule.kind == UCB_LOG:
        alpha = math.sqrt(2 * math.log(t))
    elif rule.kind == UCB_ELLIPSOID:
        alpha = 1.0
    for a in range(len(p)):
        p[a] = mean[a] + alpha * sd[a] * (rng.standard_normal() if rule.kind == THOMPSON else 1.0)
    best = highest(p, rng)

    if rule.kind == SOFTMAX:
        _softmax(mean, best, rule.strength, p)
        return _draw(p, rng)
    if rule.kind == SQUARECB:
        _inverse_gaps(mean, best, rule.strength * math.sqrt(t), p)
        return _draw(p, rng)
    epsilon = rule.strength if rule.kind == EPSILON_GREEDY else 0.0
    if fill and rule.kind == THOMPSON:
        chances_of_highest(mean, sd, alpha, p)
    elif fill:
        share_among_ties(p, best, epsilon)
    if epsilon > 0 and rng.random() < epsilon:
        return int(rng.random() * len(p))
    return best


@inlined
def record(block: Block, row: int, arm: int, p: Floats) -> None:
    """Write a choice into its block."""
    block.arms[row] = arm
    for a in range(len(p) if len(block.probabilities) else 0):
        block.probabilities[row, a] = p[a]


@compiled
def choose_rows(block: Block, mean: Floats, sd: Floats, rule: Rule, rng: np.random.Generator) -> None:
    """Make a block's choices from (n, K) predictions that its rewards do not change."""
    p = np.empty(mean.shape[1])
    fill = len(block.probabilities) > 0
    for row in block.events:
        if row >= 0:
            record(block, row, choose(rule, mean[row], sd[row], block.rounds[row], rng, p, fill), p)
