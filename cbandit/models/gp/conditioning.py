"""Plays a block of rounds for an exact Gaussian process, using only each arm's joint Gaussian over the block's rows.

Conditioning that small Gaussian on each reward as it is shown gives the same posterior as updating the whole model,
and reads nothing of the rewards to come.
"""

import math
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, record
from cbandit.core.compiling import compiled
from cbandit.core.prediction import Beliefs, Chooser, choose
from cbandit.models.prior import MEAN, VARIANCE, absorb, with_prior_mean
from cbandit.models.tally import add_to_tally, guarded_sd


class JointGaussians(NamedTuple):
    """Each arm's posterior over a block's n rows as the block starts, at a signal variance of 1."""

    means: (
        Floats  # (K, n, 2): the predictions from the rewards and from ones (see prior.py). Updated in place
    )
    covariances: Floats  # (K, n, n)
    nuggets: Floats  # (K,)
    variances: Floats  # (K,): each arm's signal variance, as a multiple of the shared one


class Shown(NamedTuple):
    """The m rewards that a block showed, in order, with what is needed to extend the arms' Cholesky factors."""

    rows: Ints  # (m,)
    # (m, n): for reward j, the column that it adds to its arm's Cholesky factor, at each of the block's rows.
    # The diagonal entry is at rows[j].
    columns: Floats
    z: Floats  # (m, 2): the standardised errors of the two predictions


@compiled
def condition(block: Block, joint: JointGaussians, prior: Floats, tally: Floats, chooser: Chooser) -> Shown:
    """Play a block's events, conditioning the chosen arm's Gaussian on each reward by one step of Cholesky's method.

    The prior and the tally are updated in place.
    """
    means, covariances, nuggets, variances = joint
    n_arms, n, _ = covariances.shape
    rows = np.empty(n, np.int64)
    columns = np.empty((n, n))
    z = np.empty((n, 2))
    explained = np.zeros((n_arms, n))
    mean = np.empty(n_arms)
    sd = np.empty(n_arms)
    p = np.empty(n_arms)
    beliefs = Beliefs(mean, sd, np.zeros((0, 0)), np.zeros(2), np.zeros((0, 0)))
    fill = len(block.probabilities) > 0
    m = 0
    guards = tally if chooser.needs.joint else tally[:0]
    for event in block.events:
        if event >= 0:
            for a in range(n_arms):
                variance = max(covariances[a, event, event] - explained[a, event], 0.0)
                mean[a] = with_prior_mean(prior, means[a, event, 0], means[a, event, 1])
                sd[a] = guarded_sd(guards, a, variance * variances[a], prior[VARIANCE])
            record(block, event, choose(chooser, beliefs, block.rounds[event], p, fill), p)
            continue
        row = ~event
        a = block.slots[row]
        reward = block.rewards[row, a]
        if math.isnan(reward):
            continue
        for i in range(n):
            columns[m, i] = covariances[a, row, i]
        for j in range(m):
            if block.slots[rows[j]] == a:
                overlap = columns[j, row]
                for i in range(n):
                    columns[m, i] -= overlap * columns[j, i]
        pivot = math.sqrt(max(columns[m, row], 0.0) + nuggets[a])
        z_y, z_1 = (reward - means[a, row, 0]) / pivot, (1 - means[a, row, 1]) / pivot
        for i in range(n):
            columns[m, i] /= pivot
            means[a, i, 0] += columns[m, i] * z_y
            means[a, i, 1] += columns[m, i] * z_1
            explained[a, i] += columns[m, i] ** 2
        absorb(prior, reward, 1.0, z_y, z_1)
        add_to_tally(tally, a, reward, z_y - prior[MEAN] * z_1, 1.0)
        rows[m] = row
        columns[m, row] = pivot
        z[m, 0] = z_y
        z[m, 1] = z_1
        m += 1
    return Shown(rows[:m], columns[:m], z[:m])
