"""The compiled loop of every model that is linear in its weights.

The state is a square root S of the weights' covariance, V⁻¹ = S Sᵀ, kept by Potter's update. Unlike
Sherman-Morrison on V⁻¹ itself, rounding cannot make it indefinite, and it needs half the digits.
"""

import math
from typing import NamedTuple

import numpy as np

from cbandit.arrays import Floats, Ints
from cbandit.compiled import compiled, inlined
from cbandit.policies.base import Block
from cbandit.policies.models.level import VARIANCE, absorb, with_level
from cbandit.policies.rules import (
    THOMPSON,
    UCB_ELLIPSOID,
    Rule,
    choose,
    ellipsoid_radius,
    highest,
    record,
    uses_deviations,
)
from cbandit.policies.thompson import count_joint_wins, draw_jointly


class Design(NamedTuple):
    """A block's rows as a linear model sees them."""

    features: Floats  # (n, 1, p) if each arm has weights of its own; (n, K, p) if all share one vector
    noise: Floats  # (n,): the variance of a reward about the linear part
    unexplained: Floats  # (n,): the variance of the expected reward about the linear part


class State(NamedTuple):
    roots: Floats  # (K or 1, p + 2, p): the rows of Sᵀ, then the weights fitted to the rewards and to ones
    level: Floats
    log_det: Floats  # (1,): log(det V / λ^p), kept only for the ellipsoid
    ridge: float
    logistic: bool


@compiled
def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


@compiled
def _logistic_mode(prior: float, variance: float, reward: float) -> float:
    """The click probability at the mode of N(η; prior, variance) × Bernoulli(reward; σ(η)), by Newton."""
    eta = prior
    for _ in range(100):
        q = _sigmoid(eta)
        step = (prior - eta + variance * (reward - q)) / (1 + variance * q * (1 - q))
        eta += min(max(step, -1.0), 1.0)
        if abs(step) < 1e-6:
            break
    return min(max(_sigmoid(eta), 1e-9), 1 - 1e-9)


@inlined
def _project(roots: Floats, g: int, features: Floats, row: int, a: int, first: int, out: Floats) -> None:
    """From entry `first` on: Sᵀφ, then the two predictions."""
    for j in range(first, roots.shape[1]):
        total = 0.0
        for i in range(roots.shape[2]):
            total += roots[g, j, i] * features[row, a, i]
        out[j] = total


@inlined
def _update(
    state: State, g: int, f: Floats, reward: float, noise: float, weight: float, u: Floats, c: Floats
) -> float:
    """Take in a reward, given f from `_project`. Returns the factor by which det V grows.

    With v = fᵀf, s = v + noise and c = S f: S -= c fᵀ / (s + √(s noise)) and θ += c error / s. Together
    that is roots[g] += u cᵀ, and u is left for the caller.
    """
    roots = state.roots
    p, v = len(c), 0.0
    for j in range(p):
        v += f[j] * f[j]
    if state.logistic:
        q = _logistic_mode(f[p], weight * v, reward)
        noise = 1 / (weight * q * (1 - q))
        u[p], u[p + 1] = weight * (reward - q), 0.0
    else:
        noise /= weight
        u[p], u[p + 1] = (reward - f[p]) / (v + noise), (1 - f[p + 1]) / (v + noise)
        absorb(state.level, reward, weight, u[p] * math.sqrt(v + noise), u[p + 1] * math.sqrt(v + noise))
    shrink = -1 / (v + noise + math.sqrt((v + noise) * noise))
    for j in range(p):
        u[j], c[j] = shrink * f[j], 0.0
    for j in range(p):
        along = f[j]
        for i in range(p):
            c[i] += along * roots[g, j, i]
    for j in range(p + 2):
        along = u[j]
        for i in range(p):
            roots[g, j, i] += along * c[i]
    return 1 + v / noise


@compiled
def learn_rows(state: State, design: Design, arms: Ints, rewards: Floats, weights: Floats) -> None:
    n_groups, q, p = state.roots.shape
    f, u, c = np.empty(q), np.empty(q), np.empty(p)
    for row in range(len(arms)):
        g, a = (0, arms[row]) if n_groups == 1 else (arms[row], 0)
        _project(state.roots, g, design.features, row, a, 0, f)
        state.log_det[0] += math.log(
            _update(state, g, f, rewards[row], design.noise[row], weights[row], u, c)
        )


@compiled
def play_block(
    state: State,
    design: Design,
    block: Block,
    look_ahead: int,
    rule: Rule,
    rng: np.random.Generator,
    spare_rng: np.random.Generator,
) -> None:
    """One matrix product projects the rows of the next `look_ahead` events for every arm.

    Each reward then corrects those projections as it corrects S, so they stay exact.
    """
    roots, level, features = state.roots, state.level, design.features
    n_groups, q, p = len(roots), len(roots[0]), len(roots[0, 0])
    n_arms, per_row = block.rewards.shape[1], features.shape[1]
    shared, fill, deviations = n_groups == 1, len(block.probabilities) > 0, uses_deviations(rule)
    stacked = roots.reshape(n_groups * q, p).T
    gathered, products = np.empty((look_ahead * per_row, p)), np.empty((look_ahead * per_row, n_groups * q))
    ahead = products.reshape(look_ahead, n_arms, q)
    f, u, c = np.empty(q), np.empty(q), np.empty(p)
    mean, sd, chances = np.empty(n_arms), np.zeros(n_arms), np.empty(n_arms)

    for start in range(0, len(block.events), look_ahead):
        stop = min(start + look_ahead, len(block.events))
        n_ahead, n_done, last_chosen = 0, 0, -1
        for index in range(start, stop if deviations else start):
            row = block.events[index]
            if row >= 0:
                for a in range(per_row):
                    for i in range(p):
                        gathered[n_ahead * per_row + a, i] = features[row, a, i]
                n_ahead += 1
        if n_ahead:
            np.dot(gathered[: n_ahead * per_row], stacked, products[: n_ahead * per_row])

        for index in range(start, stop):
            row = block.events[index]
            if row >= 0:
                scale = math.sqrt(level[VARIANCE])
                if rule.kind == UCB_ELLIPSOID:
                    scale = ellipsoid_radius(rule, state.ridge, state.log_det[0])
                for a in range(n_arms):
                    if deviations:
                        variance = design.unexplained[row]
                        for j in range(p):
                            variance += ahead[n_done, a, j] ** 2
                        sd[a] = scale * math.sqrt(variance)
                        mean[a] = with_level(level, ahead[n_done, a, p], ahead[n_done, a, p + 1])
                    else:
                        _project(roots, 0 if shared else a, features, row, a if shared else 0, p, f)
                        # Bounds and draws keep their order under the sigmoid, so only these rules need it.
                        mean[a] = _sigmoid(f[p]) if state.logistic else with_level(level, f[p], f[p + 1])
                if shared and rule.kind == THOMPSON:
                    draw_jointly(mean, ahead[n_done, :, :p], scale * rule.strength, rng, chances)
                    arm = highest(chances, rng)
                    if fill:
                        count_joint_wins(
                            mean, ahead[n_done, :, :p], scale * rule.strength, arm, spare_rng, chances
                        )
                else:
                    arm = choose(rule, mean, sd, block.rounds[row], rng, chances, fill)
                record(block, row, arm, chances)
                n_done, last_chosen = n_done + 1, row
                continue

            row = ~row
            arm = block.arms[row]
            reward = block.rewards[row, arm]
            if math.isnan(reward):
                continue
            g = 0 if shared else arm
            if deviations and row == last_chosen:
                for j in range(q):
                    f[j] = ahead[n_done - 1, arm, j]
            else:
                _project(roots, g, features, row, arm if shared else 0, 0, f)
            last_chosen = -1
            growth = _update(state, g, f, reward, design.noise[row], 1.0, u, c)
            if rule.kind == UCB_ELLIPSOID:
                state.log_det[0] += math.log(growth)
            for later in range(n_done, n_ahead):
                for a in range(0 if shared else arm, n_arms if shared else arm + 1):
                    overlap = 0.0
                    for j in range(p):
                        overlap += ahead[later, a, j] * f[j]
                    for j in range(q):
                        ahead[later, a, j] += overlap * u[j]
