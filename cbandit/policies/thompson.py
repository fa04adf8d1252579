"""The probability that Thompson sampling picks each arm."""

import math

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.compiling import compiled

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_REACH = 7.0  # standard deviations beyond which a normal has no mass worth counting
_PANEL = 1.5  # the width of a panel, in standard deviations
_JOINT_DRAWS = 999
_ROUNDING = 1e-9


@compiled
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


@compiled
def draw_jointly(
    mean: Floats, sd: Floats, root: Floats, scale: float, rng: np.random.Generator, scores: Floats
) -> None:
    """scores = mean + scale · root z, for a (K, p) square root of the covariance of the arms' means.

    What the root leaves of an arm's variance, such as that of an item's own effect, is independent.
    """
    for a in range(len(mean)):
        scores[a], left = mean[a], sd[a] * sd[a]
        for j in range(root.shape[1]):
            left -= root[a, j] * root[a, j]
        if left > _ROUNDING * sd[a] * sd[a]:
            scores[a] += scale * math.sqrt(left) * rng.standard_normal()
    for j in range(root.shape[1]):
        z = scale * rng.standard_normal()
        for a in range(len(mean)):
            scores[a] += root[a, j] * z


@compiled
def count_joint_wins(
    mean: Floats, sd: Floats, root: Floats, scale: float, chosen: int, rng: np.random.Generator, p: Floats
) -> None:
    """Each arm's share of wins over many joint draws, which have no closed form.

    The real draw counts as one of them. So the chosen arm's share is never zero, and its inverse is an all
    but unbiased importance weight.
    """
    scores = np.empty(len(p))
    for a in range(len(p)):
        p[a] = (a == chosen) / (_JOINT_DRAWS + 1)
    for _ in range(_JOINT_DRAWS):
        draw_jointly(mean, sd, root, scale, rng, scores)
        top, ties = scores.max(), 0
        for a in range(len(p)):
            ties += scores[a] == top
        for a in range(len(p)):
            p[a] += (scores[a] == top) / (ties * (_JOINT_DRAWS + 1))
