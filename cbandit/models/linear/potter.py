"""Holds the compiled loops of every model that is linear in its weights.

The state is a square root S of the weights' covariance, V⁻¹ = S Sᵀ, kept by Potter's update. Unlike Sherman-Morrison
on V⁻¹ itself, rounding cannot make it indefinite, and it needs half the digits.

The weights are fitted twice, to the rewards and to a column of ones, so that the prior mean can change without a
refit (see prior.py). A group is a set of arms that share weights: there is one for each arm, or one for all.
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

RIDGE, LOG_DET = range(2)  # the entries of `Posterior.ellipsoid`


class Design(NamedTuple):
    """The features of n rows, with the two variances that the linear part leaves out."""

    features: Floats  # (n, 1, p) if each arm has weights of its own; (n, K, p) if all share one vector
    noise: Floats  # (n,): the variance of a reward about the linear part
    unexplained: Floats  # (n,): the variance of the expected reward about the linear part


class Posterior(NamedTuple):
    """The Gaussian posterior over the weights of each group."""

    # (p, K or 1, p + 2): for each feature, its row of S, then its weights as fitted to the rewards and to ones.
    # Features come first so that a row of mostly zeros, as categories give, touches little memory.
    roots: Annotated[Floats, Shape("p", "groups", "p + 2")]
    prior: Annotated[Floats, Shape(PRIOR_SIZE)]  # the prior mean and the noise variance: see prior.py
    # λ and log(det V / λ^p), for a confidence ellipsoid. `play_block` updates the second only if the rule needs it.
    ellipsoid: Annotated[Floats, Shape(2)]
    logistic: bool
    tally: Annotated[Floats, Shape("tallied", 6)] = NO_TALLY  # each arm's pulls and noise: see tally.py


@inlined
def sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


@inner
def logistic_mode(prior: float, variance: float, reward: float) -> float:
    """Return the click probability σ(η) at the posterior mode of the log-odds η, found by Newton's method.

    The posterior is proportional to N(η; prior, variance) × Bernoulli(reward; σ(η)).
    """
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
    """Fill f[:p] with Sᵀφ, and f[p:] with the predictions from the rewards and from ones.

    φ is features[row, a], and g is the group whose S and weights are used.
    """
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
    """Update the posterior with one reward, given f from `project_row`. Returns the factor by which det V grows.

    With v = fᵀf, s = v + noise and c = S f, the update is S -= c fᵀ / (s + √(s noise)) and θ += c error / s. Together
    that is roots[:, g] += c uᵀ. u is filled in, so that the caller can correct other projections with it. A logistic
    model takes a Laplace step: its noise is the inverse of the log-likelihood's curvature at the mode.
    """
    roots = posterior.roots
    p = len(roots)
    v = 0.0
    g = 0 if roots.shape[1] == 1 else arm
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
    """Update the posterior with each row's reward, in order."""
    _, n_groups, q = posterior.roots.shape
    f, u = np.empty(q), np.empty(q)
    for row in range(len(arms)):
        g, a = (0, arms[row]) if n_groups == 1 else (arms[row], 0)
        project_row(posterior.roots, g, design.features, row, a, f)
        growth = potter_update(posterior, arms[row], f, rewards[row], design.noise[row], weights[row], u)
        posterior.ellipsoid[LOG_DET] += math.log(growth)


@compiled
def predict_first_row(posterior: Posterior, tally: Floats, design: Design, mean: Floats, sd: Floats) -> None:
    """Write every arm's mean and standard deviation for the design's first row into two (1, K) arrays.

    For one row this is quicker than a matrix product, which cannot skip zeros.
    """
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
    """Copy group g's two weight vectors out of `roots`, where they are strided, into weights[g]."""
    p = len(roots)
    for i in range(p):
        weights[g, 0, i], weights[g, 1, i] = roots[i, g, p], roots[i, g, p + 1]


@compiled
def play_block(posterior: Posterior, design: Design, block: Block, look_ahead: int, chooser: Chooser) -> None:
    """Play a block's events: make each choice, and learn each reward.

    One matrix product gives the projections f of `project_row` for every arm, in the rows of the next `look_ahead`
    events. Each reward then corrects the projections still to be used, just as it corrects S, so they stay exact. A
    rule that reads only the means needs none of that.
    """
    roots = posterior.roots
    prior = posterior.prior
    features = design.features
    needs = chooser.needs
    p, n_groups, q = roots.shape
    n_arms = block.rewards.shape[1]
    arms_per_group = features.shape[1]
    shared = n_groups == 1
    fill = len(block.probabilities) > 0
    guards = posterior.tally if needs.joint else posterior.tally[:0]
    stacked = roots.reshape(p, n_groups * q)
    gathered = np.empty((look_ahead * arms_per_group, p))
    products = np.empty((look_ahead * arms_per_group, n_groups * q))
    projections = products.reshape(look_ahead, n_arms, q)
    f, u = np.empty(q), np.empty(q)
    mean = np.empty(n_arms)
    sd = np.zeros(n_arms)
    chances = np.empty(n_arms)
    root = np.empty((n_arms if shared and needs.joint else 0, p))
    beliefs = Beliefs(mean, sd, root, posterior.ellipsoid, root[:0])
    weights = np.empty((n_groups, 2, p))  # a copy in which each group's weights are contiguous
    for g in range(n_groups):
        _copy_weights(roots, g, weights)

    for start in range(0, len(block.events), look_ahead):
        stop = min(start + look_ahead, len(block.events))
        n_ahead = 0
        n_done = 0
        last_chosen = -1
        for index in range(start, stop):
            row = block.events[index]
            if needs.sd and row >= 0:
                for a in range(arms_per_group):
                    for i in range(p):
                        gathered[n_ahead * arms_per_group + a, i] = features[row, a, i]
                n_ahead += 1
        if n_ahead:
            np.dot(gathered[: n_ahead * arms_per_group], stacked, products[: n_ahead * arms_per_group])

        for index in range(start, stop):
            row = block.events[index]
            if row >= 0:
                for a in range(n_arms):
                    if needs.sd:
                        variance = design.unexplained[row]
                        for j in range(p):
                            variance += projections[n_done, a, j] ** 2
                        sd[a] = guarded_sd(guards, a, variance, prior[VARIANCE])
                        if len(root):
                            scale = sd[a] / math.sqrt(variance) if variance else 0.0
                            for j in range(p):
                                root[a, j] = scale * projections[n_done, a, j]
                        mean[a] = with_prior_mean(
                            prior, projections[n_done, a, p], projections[n_done, a, p + 1]
                        )
                    else:
                        g, feature_row = (0, a) if shared else (a, 0)
                        for j in range(2):
                            total = 0.0
                            for i in range(p):
                                total += weights[g, j, i] * features[row, feature_row, i]
                            f[j] = total
                        mean[a] = sigmoid(f[0]) if posterior.logistic else with_prior_mean(prior, f[0], f[1])
                record(block, row, choose(chooser, beliefs, block.rounds[row], chances, fill), chances)
                n_done += 1
                last_chosen = row
                continue

            row = ~row
            arm = block.slots[row]
            reward = block.rewards[row, arm]
            if math.isnan(reward):
                continue
            g = 0 if shared else arm
            if needs.sd and row == last_chosen:
                for j in range(q):
                    f[j] = projections[n_done - 1, arm, j]
            else:
                project_row(roots, g, features, row, arm if shared else 0, f)
            last_chosen = -1
            growth = potter_update(posterior, arm, f, reward, design.noise[row], 1.0, u)
            if needs.ellipsoid:
                posterior.ellipsoid[LOG_DET] += math.log(growth)
            if not needs.sd:
                _copy_weights(roots, g, weights)
            # S has gained c uᵀ with c = S f, so a later row's projection h gains (h · f) u.
            first, last = (0, n_arms) if shared else (arm, arm + 1)
            for later in range(n_done, n_ahead):
                for a in range(first, last):
                    overlap = 0.0
                    for j in range(p):
                        overlap += projections[later, a, j] * f[j]
                    for j in range(q):
                        projections[later, a, j] += overlap * u[j]
