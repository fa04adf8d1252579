"""Computes the probability that each arm's draw is the highest, for Beta and Student t distributions.

Their CDFs have no closed form, so the same quadrature that gives the probabilities also integrates the densities.
"""

import math

import numpy as np
from numpy.polynomial import legendre

from cbandit.core.arrays import Floats
from cbandit.core.compiling import inlined, inner

_ORDER = 8  # Gauss-Legendre nodes in a panel
_NODES, _WEIGHTS = legendre.leggauss(_ORDER)
# Row i integrates the polynomial through a panel's values, from the panel's start to its node i.
_PARTIAL = np.ascontiguousarray(
    legendre.legval(_NODES, legendre.legint(np.linalg.inv(legendre.legvander(_NODES, _ORDER - 1)), lbnd=-1)).T
)
_GROWTH = 0.4  # a panel far from an arm's centre may span this share of the distance
_NEGLIGIBLE = 1e-9  # integration stops once the probability that every draw lies further left is below this
_BETA, _STUDENT = range(2)  # the families of distributions


@inlined
def _log_density(family: int, x: float, parameters: Floats, arm: int) -> float:
    """Return an arm's log density at x, where for a Beta distribution x is the log-odds of the draw.

    A row of `parameters` is (a, b, c) for a Beta and (centre, scale, df, c) for a Student t, where c is the log of
    the normalising factor.
    """
    if family == _BETA:
        a, b = parameters[arm, 0], parameters[arm, 1]
        return float((a if x < 0 else -b) * x - (a + b) * math.log1p(math.exp(-abs(x))) + parameters[arm, 2])
    centre, scale, df = parameters[arm, 0], parameters[arm, 1], parameters[arm, 2]
    return float(-(df + 1) / 2 * math.log1p(((x - centre) / scale) ** 2 / df) + parameters[arm, 3])


@inner
def _integrate(
    family: int, parameters: Floats, centre: Floats, width: Floats, max_widths: float, p: Floats
) -> None:
    """Fill in p(a) = ∫ f_a(x) ∏_{b≠a} F_b(x) dx, by Gauss-Legendre quadrature on panels from right to left.

    Each CDF F starts at 1 and falls by the integral of its density f over the same panels. `centre` and `width` give
    each arm's rough location and spread, and no arm may have mass beyond `max_widths` widths from its centre.
    """
    n_arms = len(p)
    left, right = -math.inf, -math.inf
    cdf = np.ones(n_arms)  # each F at the right end of the panel
    density = np.empty((n_arms, _ORDER))  # each f at the panel's nodes, times half the panel's width
    ratio = np.empty(n_arms)
    for a in range(n_arms):
        right = max(right, centre[a] + max_widths * width[a])
        left = max(left, centre[a] - max_widths * width[a])
        p[a] = 0.0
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
                F = cdf[a]
                for j in range(_ORDER):
                    F -= _PARTIAL[i, j] * density[a, j]
                F = max(F, _NEGLIGIBLE**2)
                ratio[a] = density[a, i] / F
                all_below *= F
            for a in range(n_arms):
                p[a] += _WEIGHTS[i] * ratio[a] * all_below
        for a in range(n_arms):
            for i in range(_ORDER):
                cdf[a] -= _WEIGHTS[i] * density[a, i]
        right -= 2 * half
    total = p.sum()
    for a in range(n_arms):
        p[a] = max(p[a] / total, _NEGLIGIBLE**2)  # any arm can be drawn, and no propensity may be 0


@inner
def beta_chances(shapes: Floats, p: Floats) -> None:
    """Fill `p` with the probability that each arm's Beta draw is the highest, for (K, 2) shapes of at least 0.1.

    The integral is taken in log-odds, where the densities are smooth and have no end points.
    """
    parameters = np.empty((len(p), 3))
    centre = np.empty(len(p))
    width = np.empty(len(p))
    for arm in range(len(p)):
        a, b = shapes[arm, 0], shapes[arm, 1]
        parameters[arm, 0], parameters[arm, 1] = a, b
        parameters[arm, 2] = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
        centre[arm] = math.log(a / b)
        width[arm] = min(math.sqrt(1 / a + 1 / b), 1.5)
    # The tails fall as exp(-shape |x|), so a small shape needs a longer range.
    _integrate(_BETA, parameters, centre, width, 25 / min(shapes.min(), 1.0), p)


@inner
def student_chances(mean: Floats, scale: Floats, df: Floats, p: Floats) -> None:
    """Fill `p` with the probability that each arm's draw of mean + scale × t(df) is the highest, for df above 2."""
    parameters = np.empty((len(p), 4))
    centre = np.empty(len(p))
    width = np.empty(len(p))
    top = mean.max()
    min_width = 1e-12 * (top - mean.min()) + 1e-150  # so that a panel is never lost in rounding
    for arm in range(len(p)):
        centre[arm] = mean[arm] - top
        width[arm] = max(scale[arm], min_width)
        ν = df[arm]
        parameters[arm, 0], parameters[arm, 1], parameters[arm, 2] = centre[arm], width[arm], ν
        parameters[arm, 3] = (
            math.lgamma((ν + 1) / 2) - math.lgamma(ν / 2) - math.log(math.sqrt(ν * math.pi) * width[arm])
        )
    # The mass beyond x falls as x^-df, so few degrees of freedom need a longer range.
    _integrate(_STUDENT, parameters, centre, width, 8 * math.exp(18 / df.min()), p)
