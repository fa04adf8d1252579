"""Draws for Gaussian Thompson sampling, and computes the probability that it picks each arm."""

import math
from statistics import NormalDist

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.compiling import inlined, inner

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_TAIL_SDS = 7.0  # standard deviations beyond which a normal has negligible mass
_PANEL_SDS = 1.5  # the width of a quadrature panel, in standard deviations
_N_BLOCKS, _BLOCK_SIZE = 9, 111  # 999 simulated joint draws, which make 1,000 with the real one
_POOL_SIZE = 1 << 14  # the number of precomputed normal values
_QUANTILES = np.vectorize(NormalDist().inv_cdf)((np.arange(_POOL_SIZE // 2) + 0.5) / _POOL_SIZE)
_NORMALS = np.resize(
    np.random.default_rng(0).permutation(np.r_[_QUANTILES, -_QUANTILES]), _POOL_SIZE + _BLOCK_SIZE
)
"""Shuffled normal quantiles, wrapped round at the end. A run of them from a random start stands in for fresh draws."""
_ROUNDING = 1e-9  # a share of a variance this small is taken for rounding error


@inner
def chances_of_highest(mean: Floats, sd: Floats, scale: float, p: Floats) -> None:
    """Fill `p` with the probability that each arm's independent draw from N(mean, (scale × sd)²) is the highest.

    p(a) = ∫ f_a(x) ∏_{b≠a} F_b(x) dx, by Gauss-Legendre quadrature on panels from left to right. Each panel is sized
    to the narrowest normal that still has mass there, so the standard deviations may differ widely.
    """
    n_arms = len(p)
    top = mean.max()
    # A floor on the standard deviations, so that a panel is never lost in rounding.
    min_width = 1e-9 * (scale * sd.max() + top - mean.min()) + 1e-150
    centre = np.empty(n_arms)
    width = np.empty(n_arms)
    ratio = np.empty(n_arms)  # f / F at a node, up to a constant factor
    left = -math.inf
    for a in range(n_arms):
        centre[a] = mean[a] - top
        width[a] = max(scale * sd[a], min_width)
        p[a] = 0.0
        left = max(left, centre[a] - _TAIL_SDS * width[a])
    while True:
        step = math.inf
        for a in range(n_arms):
            if centre[a] + _TAIL_SDS * width[a] > left:
                step = min(step, _PANEL_SDS * width[a])
        if step == math.inf:
            break
        for node in range(len(_NODES)):
            x = left + step * (1 + _NODES[node]) / 2
            all_below = step * _WEIGHTS[node]  # becomes the node's weight times ∏ F
            for a in range(n_arms):
                z = (x - centre[a]) / width[a]
                ratio[a] = 0.0
                if z < _TAIL_SDS:
                    F = math.erfc(-z / math.sqrt(2)) / 2
                    ratio[a] = math.exp(-z * z / 2) / (width[a] * F)
                    all_below *= F
            for a in range(n_arms):
                p[a] += ratio[a] * all_below
        left += step
    total = p.sum()
    for a in range(n_arms):
        p[a] /= total


@inlined
def _independent_sd(sd: Floats, root: Floats, arm: int) -> float:
    """Return the standard deviation of the part of an arm's mean that is independent of the other arms'.

    Its variance is sd² - ‖root[arm]‖², which comes, for example, from an item's own effect.
    """
    variance = sd[arm] * sd[arm]
    for j in range(root.shape[1]):
        variance -= root[arm, j] * root[arm, j]
    return math.sqrt(variance) if variance > _ROUNDING * sd[arm] * sd[arm] else 0.0


@inlined
def _add_normals(scores: Floats, factor: float, start: int) -> None:
    """Add `factor` times a block of precomputed normal values to the scores."""
    normals = _NORMALS[start : start + _BLOCK_SIZE]
    for i in range(_BLOCK_SIZE):
        scores[i] += factor * normals[i]


@inner
def draw_jointly(
    mean: Floats, sd: Floats, root: Floats, scale: float, rng: np.random.Generator, scores: Floats
) -> None:
    """Fill `scores` with one joint draw: mean + scale × (root z + independent noise), for standard normal z.

    `root` is a (K, p) square root of the covariance that the arms' means share.
    """
    for a in range(len(mean)):
        scores[a] = mean[a]
        independent_sd = _independent_sd(sd, root, a)
        if independent_sd:
            scores[a] += scale * independent_sd * rng.standard_normal()
    for j in range(root.shape[1]):
        z = scale * rng.standard_normal()
        for a in range(len(mean)):
            scores[a] += root[a, j] * z


@inner
def count_joint_wins(
    mean: Floats, sd: Floats, root: Floats, scale: float, chosen: int, rng: np.random.Generator, p: Floats
) -> None:
    """Fill `p` with each arm's share of wins in many joint draws, since these probabilities have no closed form.

    The real draw, which `chosen` won, counts as one of them. So the chosen arm's share is never zero, and its inverse
    is a nearly unbiased importance weight. The other draws are made in blocks, so that the loops vectorise.
    """
    n_arms = len(p)
    draw_share = 1 / (_N_BLOCKS * _BLOCK_SIZE + 1)
    scores = np.empty((n_arms, _BLOCK_SIZE))
    top = np.empty(_BLOCK_SIZE)
    ties = np.empty(_BLOCK_SIZE)  # each draw's number of winners, and then the share that each winner gets
    starts = np.empty(root.shape[1], np.int64)
    for a in range(n_arms):
        p[a] = draw_share * (a == chosen)
    for _ in range(_N_BLOCKS):
        for j in range(len(starts)):
            starts[j] = int(rng.random() * _POOL_SIZE)
        for i in range(_BLOCK_SIZE):
            top[i] = -math.inf
            ties[i] = 0.0
        for a in range(n_arms):
            arm_scores = scores[a]
            for i in range(_BLOCK_SIZE):
                arm_scores[i] = mean[a]
            _add_normals(arm_scores, scale * _independent_sd(sd, root, a), int(rng.random() * _POOL_SIZE))
            for j in range(len(starts)):
                if root[a, j]:
                    _add_normals(arm_scores, scale * root[a, j], starts[j])
            for i in range(_BLOCK_SIZE):
                top[i] = max(top[i], arm_scores[i])
        for a in range(n_arms):
            for i in range(_BLOCK_SIZE):
                ties[i] += scores[a, i] == top[i]
        for i in range(_BLOCK_SIZE):
            ties[i] = draw_share / ties[i]
        for a in range(n_arms):
            wins = 0.0
            for i in range(_BLOCK_SIZE):
                wins += ties[i] * (scores[a, i] == top[i])
            p[a] += wins
