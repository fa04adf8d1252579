"""The probability that Thompson sampling picks each arm."""

import math
from statistics import NormalDist

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.compiling import inlined, inner

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_REACH = 7.0  # standard deviations beyond which a normal has no mass worth counting
_PANEL = 1.5  # the width of a panel, in standard deviations
_BLOCKS, _BLOCK = 9, 111  # of joint draws
_POOL = 1 << 14
_QUANTILES = np.vectorize(NormalDist().inv_cdf)((np.arange(_POOL // 2) + 0.5) / _POOL)
_NORMALS = np.resize(np.random.default_rng(0).permutation(np.r_[_QUANTILES, -_QUANTILES]), _POOL + _BLOCK)
"""The normal's quantiles, shuffled into a ring. A run of them from a random start stands for fresh draws."""
_ROUNDING = 1e-9


@inner
def chances_of_highest(mean: Floats, sd: Floats, scale: float, p: Floats) -> None:
    """For independent normals, p(a) = ∫ f_a(x) ∏_{b≠a} F_b(x) dx, by Gauss-Legendre panels.

    Each panel is sized to the narrowest normal that still has mass there, so scales may differ widely.
    """
    n_arms, top = len(p), mean.max()
    floor = 1e-9 * (scale * sd.max() + top - mean.min()) + 1e-150
    centre, width, density = np.empty(n_arms), np.empty(n_arms), np.empty(n_arms)
    left = -math.inf
    for a in range(n_arms):
        centre[a], width[a], p[a] = mean[a] - top, max(scale * sd[a], floor), 0.0
        left = max(left, centre[a] - _REACH * width[a])
    while True:
        step = math.inf
        for a in range(n_arms):
            if centre[a] + _REACH * width[a] > left:
                step = min(step, _PANEL * width[a])
        if step == math.inf:
            break
        for node in range(len(_NODES)):
            x, all_below = left + step * (1 + _NODES[node]) / 2, step * _WEIGHTS[node]
            for a in range(n_arms):
                z, density[a] = (x - centre[a]) / width[a], 0.0
                if z < _REACH:
                    below = math.erfc(-z / math.sqrt(2)) / 2
                    density[a] = math.exp(-z * z / 2) / (width[a] * below)
                    all_below *= below
            for a in range(n_arms):
                p[a] += density[a] * all_below
        left += step
    total = p.sum()
    for a in range(n_arms):
        p[a] /= total


@inlined
def _own_sd(sd: Floats, root: Floats, arm: int) -> float:
    """What the root leaves of an arm's variance, such as that of an item's own effect, is independent."""
    left = sd[arm] * sd[arm]
    for j in range(root.shape[1]):
        left -= root[arm, j] * root[arm, j]
    return math.sqrt(left) if left > _ROUNDING * sd[arm] * sd[arm] else 0.0


@inlined
def _add_normals(scores: Floats, factor: float, start: int) -> None:
    normals = _NORMALS[start : start + _BLOCK]
    for i in range(_BLOCK):
        scores[i] += factor * normals[i]


@inner
def draw_jointly(
    mean: Floats, sd: Floats, root: Floats, scale: float, rng: np.random.Generator, scores: Floats
) -> None:
    """scores = mean + scale · root z, for a (K, p) square root of the covariance of the arms' means."""
    for a in range(len(mean)):
        scores[a], own = mean[a], _own_sd(sd, root, a)
        if own:
            scores[a] += scale * own * rng.standard_normal()
    for j in range(root.shape[1]):
        z = scale * rng.standard_normal()
        for a in range(len(mean)):
            scores[a] += root[a, j] * z


@inner
def count_joint_wins(
    mean: Floats, sd: Floats, root: Floats, scale: float, chosen: int, rng: np.random.Generator, p: Floats
) -> None:
    """Each arm's share of wins over many joint draws, which have no closed form.

    The real draw counts as one of them. So the chosen arm's share is never zero, and its inverse is an all
    but unbiased importance weight. The others are made in blocks, which vectorise.
    """
    n_arms, share = len(p), 1 / (_BLOCKS * _BLOCK + 1)
    scores, top, ties = np.empty((n_arms, _BLOCK)), np.empty(_BLOCK), np.empty(_BLOCK)
    starts = np.empty(root.shape[1], np.int64)
    for a in range(n_arms):
        p[a] = share * (a == chosen)
    for _ in range(_BLOCKS):
        for j in range(len(starts)):
            starts[j] = int(rng.random() * _POOL)
        for i in range(_BLOCK):
            top[i], ties[i] = -math.inf, 0.0
        for a in range(n_arms):
            own = scores[a]
            for i in range(_BLOCK):
                own[i] = mean[a]
            _add_normals(own, scale * _own_sd(sd, root, a), int(rng.random() * _POOL))
            for j in range(len(starts)):
                if root[a, j]:
                    _add_normals(own, scale * root[a, j], starts[j])
            for i in range(_BLOCK):
                top[i] = max(top[i], own[i])
        for a in range(n_arms):
            for i in range(_BLOCK):
                ties[i] += scores[a, i] == top[i]
        for i in range(_BLOCK):
            ties[i] = share / ties[i]
        for a in range(n_arms):
            wins = 0.0
            for i in range(_BLOCK):
                wins += ties[i] * (scores[a, i] == top[i])
            p[a] += wins
