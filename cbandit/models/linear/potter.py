"""The compiled loops of every model that is linear in its weights.

The state is a square root S of the weights' covariance, V⁻¹ = S Sᵀ, kept by Potter's update. Unlike
Sherman-Morrison on V⁻¹ itself, rounding cannot make it indefinite, and it needs half the digits.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, record
from cbandit.core.compiling import compiled, inlined, inner
from cbandit.core.prediction import Beliefs, Chooser, choose
from cbandit.core.state import Shape
from cbandit.models.prior import MEAN, PRIOR_SIZE, VARIANCE, absorb, with_prior_mean
from cbandit.models.tally import NO_TALLY, add_to_tally, guarded_sd

RIDGE, LOG_DET = range(2)


class Design(NamedTuple):
    """Some rows as a linear model sees them."""

    features: Floats  # (n, 1, p) if each arm has weights of its own; (n, K, p) if all share one vector
    noise: Floats  # (n,): the variance of a reward about the linear part
    unexplained: Floats  # (n,): the variance of the expected reward about the linear part


class Posterior(NamedTuple):
    # (p, K or 1, p + 2): for each feature, its row of S, then its weights as fitted to the rewards and to ones.
    # Features come first so that a row of mostly zeros, as categories give, touches little memory.
    roots: Annotated[Floats, Shape("p", "groups", "p + 2")]
    prior: Annotated[Floats, Shape(PRIOR_SIZE)]
    ellipsoid: Annotated[
        Floats, Shape(2)
    ]  # λ, and log(det V / λ^p), which play keeps only for a rule that needs it
    logistic: bool
    tally: Annotated[Floats, Shape("tallied", 6)] = NO_TALLY


@inlined
def sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


@inner
def logistic_mode(prior: float, variance: float, reward: float) -> float:
    """The click probability at the mode of N(η; prior, variance) × Bernoulli(reward; σ(η)), by Newton."""
    eta = prior
    for _ in range(100):
        q = sigmoid(eta)
        step = (prior - eta + variance * (reward - q)) / (1 + variance * q * (1 - q))
        eta += min(max(step, -1.0), 1.0)
        if abs(step) < 1e-6:
            break
    return min(max(sigmoid(eta), 1e-9), 1 - 1e-9)


@inlined
def project_row(roots: Floats, g: int, features: Floats, row: int, a: int, f: Floats) -> None:
    """f = Sᵀφ, then the two predictions."""
    for j in range(len(f)):
        f[j] = 0.0
    p = len(roots)
    for i in range(0, p - 1, 2):  # in pairs, which halves the passes over f
        first, second = features[row, a, i], features[row, a, i + 1]
        if first != 0 or second != 0:
            for j in range(len(f)):
                f[j] += first * roots[i, g, j] + second * roots[i + 1, g, j]
    if p % 2:
        for j in range(len(f)):
            f[j] += features[row, a, p - 1] * roots[p - 1, g, j]


@inlined
def potter_update(
    posterior: Posterior, arm: int, f: Floats, reward: float, noise: float, weight: float, u: Floats
) -> float:
    """Take in a reward, given f from `project_row`. Returns the factor by which det V grows.

    With v = fᵀf, s = v + noise and c = S f: S -= c fᵀ / (s + √(s noise)) and θ += c error / s. Together
    that is roots[:, g] += c uᵀ, and u is left for the caller.
    """
    roots = posterior.roots
    p, v, g = len(roots), 0.0, 0 if roots.shape[1] == 1 else arm
    for j in range(p):
        v += f[j] * f[j]
    if posterior.logistic:
        q = logistic_mode(f[p], weight * v, reward)
        noise = 1 / (weight * q * (1 - q))
        u[p], u[p + 1] = weight * (reward - q), 0.0
    else:
        noise /= weight
        u[p], u[p + 1] = (reward - f[p]) / (v + noise), (1 - f[p + 1]) / (v + noise)
        z_y, z_1 = u[p] * math.sqrt(v + noise), u[p + 1] * math.sqrt(v + noise)
        absorb(posterior.prior, reward, weight, z_y, z_1)
        if len(posterior.tally):
            add_to_tally(
                posterior.tally, arm, reward, (z_y - posterior.prior[MEAN] * z_1) / math.sqrt(weight), weight
            )
    shrink = -1 / (v + noise + math.sqrt((v + noise) * noise))
    for j in range(p):
        u[j] = shrink * f[j]
    for i in range(p):
        c = 0.0
        for j in range(p):
            c += roots[i, g, j] * f[j]
        for j in range(p + 2):
            roots[i, g, j] += c * u[j]
    return 1 + v / noise


@compiled
def learn_rows(posterior: Posterior, design: Design, arms: Ints, rewards: Floats, weights: Floats) -> None:
    _, n_groups, q = posterior.roots.shape
    f, u = np.empty(q), np.empty(q)
    for row in range(len(arms)):
        g, a = (0, arms[row]) if n_groups == 1 else (arms[row], 0)
        project_row(posterior.roots, g, design.features, row, a, f)
        growth = potter_update(posterior, arms[row], f, rewards[row], design.noise[row], weights[row], u)
        posterior.ellipsoid[LOG_DET] += math.log(growth)


@compiled
def predict_first_row(posterior: Posterior, tally: Floats, design: Design, mean: Floats, sd: Floats) -> None:
    """Fill two (1, K) arrays. For one row this is quicker than a matrix product, which cannot skip zeros."""
    p, n_groups, q = posterior.roots.shape
    f = np.empty(q)
    for arm in range(mean.shape[1]):
        g, a = (0, arm) if n_groups == 1 else (arm, 0)
        project_row(posterior.roots, g, design.features, 0, a, f)
        variance = design.unexplained[0]
        for j in range(p):
            variance += f[j] * f[j]
        mean[0, arm] = with_prior_mean(posterior.prior, float(f[p]), float(f[p + 1]))
        sd[0, arm] = guarded_sd(tally, arm, variance, posterior.prior[VARIANCE])


@inlined
def _copy_weights(roots: Floats, g: int, weights: Floats) -> None:
    p = len(roots)
    for i in range(p):
        weights[g, 0, i], weights[g, 1, i] = roots[i, g, p], roots[i, g, p + 1]


@compiled
def play_block(posterior: Posterior, design: Design, block: Block, look_ahead: int, chooser: Chooser) -> None:
    """One matrix product projects the rows of the next `look_ahead` events for every arm.

    Each reward then corrects those projections as it corrects S, so they stay exact. A rule that reads only
    the means needs none of that.
    """
    roots, prior, features, needs = posterior.roots, posterior.prior, design.features, chooser.needs
    p, n_groups, q = roots.shape
    n_arms, per_row = block.rewards.shape[1], features.shape[1]
    shared, fill = n_groups == 1, len(block.probabilities) > 0
    guards = posterior.tally if needs.joint else posterior.tally[:0]
    stacked = roots.reshape(p, n_groups * q)
    gathered, products = np.empty((look_ahead * per_row, p)), np.empty((look_ahead * per_row, n_groups * q))
    ahead = products.reshape(look_ahead, n_arms, q)
    f, u = np.empty(q), np.empty(q)
    mean, sd, chances = np.empty(n_arms), np.zeros(n_arms), np.empty(n_arms)
    root = np.empty((n_arms if shared and needs.joint else 0, p))
    beliefs = Beliefs(mean, sd, root, posterior.ellipsoid, root[:0])
    weights = np.empty((n_groups, 2, p))  # a copy in which each arm's lie together
    for g in range(n_groups):
        _copy_weights(roots, g, weights)

    for start in range(0, len(block.events), look_ahead):
        stop = min(start + look_ahead, len(block.events))
        n_ahead, n_done, last_chosen = 0, 0, -1
        for index in range(start, stop):
            row = block.events[index]
            if needs.sd and row >= 0:
                for a in range(per_row):
                    for i in range(p):
                        gathered[n_ahead * per_row + a, i] = features[row, a, i]
                n_ahead += 1
        if n_ahead:
            np.dot(gathered[: n_ahead * per_row], stacked, products[: n_ahead * per_row])

        for index in range(start, stop):
            row = block.events[index]
            if row >= 0:
                for a in range(n_arms):
                    if needs.sd:
                        variance = design.unexplained[row]
                        for j in range(p):
                            variance += ahead[n_done, a, j] ** 2
                        sd[a] = guarded_sd(guards, a, variance, prior[VARIANCE])
                        if len(root):
                            scale = sd[a] / math.sqrt(variance) if variance else 0.0
                            for j in range(p):
                                root[a, j] = scale * ahead[n_done, a, j]
                        mean[a] = with_prior_mean(prior, ahead[n_done, a, p], ahead[n_done, a, p + 1])
                    else:
                        g, own = (0, a) if shared else (a, 0)
                        for j in range(2):
                            total = 0.0
                            for i in range(p):
                                total += weights[g, j, i] * features[row, own, i]
                            f[j] = total
                        mean[a] = sigmoid(f[0]) if posterior.logistic else with_prior_mean(prior, f[0], f[1])
                record(block, row, choose(chooser, beliefs, block.rounds[row], chances, fill), chances)
                n_done, last_chosen = n_done + 1, row
                continue

            row = ~row
            arm = block.slots[row]
            reward = block.rewards[row, arm]
            if math.isnan(reward):
                continue
            g = 0 if shared else arm
            if needs.sd and row == last_chosen:
                for j in range(q):
                    f[j] = ahead[n_done - 1, arm, j]
            else:
                project_row(roots, g, features, row, arm if shared else 0, f)
            last_chosen = -1
            growth = potter_update(posterior, arm, f, reward, design.noise[row], 1.0, u)
            if needs.ellipsoid:
                posterior.ellipsoid[LOG_DET] += math.log(growth)
            if not needs.sd:
                _copy_weights(roots, g, weights)
            first, last = (0, n_arms) if shared else (arm, arm + 1)
            for later in range(n_done, n_ahead):
                for a in range(first, last):
                    overlap = 0.0
                    for j in range(p):
                        overlap += ahead[later, a, j] * f[j]
                    for j in range(q):
                        ahead[later, a, j] += overlap * u[j]
