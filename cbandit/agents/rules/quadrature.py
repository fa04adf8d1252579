"""The probability that each arm's draw is the highest, for distributions that are known only by their density."""

import math

import numpy as np
from numpy.polynomial import legendre

from cbandit.core.arrays import Floats
from cbandit.core.compiling import inlined, inner

_ORDER = 8
_NODES, _WEIGHTS = legendre.leggauss(_ORDER)
# Row i integrates the polynomial through a panel's values, from the panel's start to its node i.
_PARTIAL = np.ascontiguousarray(
    legendre.legval(_NODES, legendre.legint(np.linalg.inv(legendre.legvander(_NODES, _ORDER - 1)), lbnd=-1)).T
)
_GROWTH = 0.4  # a panel far from an arm's centre may span this share of the distance
_NEGLIGIBLE = 1e-9
_BETA, _STUDENT = range(2)


@inlined
def _log_density(family: int, x: float, parameters: Floats, arm: int) -> float:
    if family == _BETA:
        a, b = parameters[arm, 0], parameters[arm, 1]
        return float((a if x < 0 else -b) * x - (a + b) * math.log1p(math.exp(-abs(x))) + parameters[arm, 2])
    centre, scale, df = parameters[arm, 0], parameters[arm, 1], parameters[arm, 2]
    return float(-(df + 1) / 2 * math.log1p(((x - centre) / scale) ** 2 / df) + parameters[arm, 3])


@inner
def _integrate(
    family: int, parameters: Floats, centre: Floats, width: Floats, reach: float, p: Floats
) -> None:
    """p(a) = ∫ f_a(x) ∏_{b≠a} F_b(x) dx, by Gauss-Legendre panels from the right, which also give each F.

    No arm has mass beyond `reach` of its widths from its centre.
    """
    n_arms, right, left = len(p), -math.inf, -math.inf
    below, density, ratio = np.ones(n_arms), np.empty((n_arms, _ORDER)), np.empty(n_arms)
    for a in range(n_arms):
        right, left, p[a] = (
            max(right, centre[a] + reach * width[a]),
            max(left, centre[a] - reach * width[a]),
            0.0,
        )
    all_below = 1.0
    while all_below > _NEGLIGIBLE and right > left:
        half = math.inf
        for a in range(n_arms):
            half = min(half, max(width[a], _GROWTH * abs(right - centre[a])) / 2)
        for a in range(n_arms):
            for i in range(_ORDER):
                density[a, i] = half * math.exp(
                    _log_density(family, right - half * (1 + _NODES[i]), parameters, a)
                )
        for i in range(_ORDER):
            all_below = 1.0
            for a in range(n_arms):
                F = below[a]
                for j in range(_ORDER):
                    F -= _PARTIAL[i, j] * density[a, j]
                F = max(F, _NEGLIGIBLE**2)
                ratio[a], all_below = density[a, i] / F, all_below * F
            for a in range(n_arms):
                p[a] += _WEIGHTS[i] * ratio[a] * all_below
        for a in range(n_arms):
            for i in range(_ORDER):
                below[a] -= _WEIGHTS[i] * density[a, i]
        right -= 2 * half
    total = p.sum()
    for a in range(n_arms):
        p[a] = max(p[a] / total, _NEGLIGIBLE**2)  # any arm can be drawn, and no propensity may be 0


@inner
def beta_chances(shapes: Floats, p: Floats) -> None:
    """For (K, 2) shapes of at least 0.1. In log-odds their densities are smooth, and have no ends."""
    parameters, centre, width = np.empty((len(p), 3)), np.empty(len(p)), np.empty(len(p))
    for arm in range(len(p)):
        a, b = shapes[arm, 0], shapes[arm, 1]
        parameters[arm, 0], parameters[arm, 1] = a, b
        parameters[arm, 2] = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
        centre[arm], width[arm] = math.log(a / b), min(math.sqrt(1 / a + 1 / b), 1.5)
    _integrate(_BETA, parameters, centre, width, 25 / min(shapes.min(), 1.0), p)


@inner
def student_chances(mean: Floats, scale: Floats, df: Floats, p: Floats) -> None:
    """For mean + scale × t(df), with df above 2."""
    parameters, centre, width = np.empty((len(p), 4)), np.empty(len(p)), np.empty(len(p))
    top = mean.max()
    floor = 1e-12 * (top - mean.min()) + 1e-150  # so that a panel is never lost in rounding
    for arm in range(len(p)):
        centre[arm], width[arm], ν = mean[arm] - top, max(scale[arm], floor), df[arm]
        parameters[arm, 0], parameters[arm, 1], parameters[arm, 2] = centre[arm], width[arm], ν
        parameters[arm, 3] = (
            math.lgamma((ν + 1) / 2) - math.lgamma(ν / 2) - math.log(math.sqrt(ν * math.pi) * width[arm])
        )
    _integrate(_STUDENT, parameters, centre, width, 8 * math.exp(18 / df.min()), p)
