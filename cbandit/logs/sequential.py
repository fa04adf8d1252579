"""Turns intervals and p-values for one look at a log into ones that hold however often a growing log is looked at.

This is the asymptotic confidence sequence of Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas (Theorem 2.2 of
"Time-uniform central limit theory and asymptotic confidence sequences"). After n units, its interval at level α
reaches z standard errors each way, where

    z² = (1 + 1/v) (log(1 + v) - 2 log α),  v = n ρ².

That is an ordinary interval at a stricter level, so the empirical-likelihood intervals only need that level.
"""

import math

from scipy.special import ndtr, ndtri

_RHO_SQUARED = 0.008
"""ρ², which must be the same at every look. This value gives the least z, 3.04, at about 1,000 units.

z is under 3.9 from 100 units to a million.
"""


def critical_z(alpha: float, units: float) -> float:
    """Return how many standard errors the confidence sequence at level `alpha` reaches after this many units."""
    v = units * _RHO_SQUARED
    return math.sqrt((1 + 1 / v) * (math.log1p(v) - 2 * math.log(alpha)))


def single_look_level(alpha: float, units: float) -> float:
    """Return the level at which an ordinary interval is the confidence sequence at level `alpha`."""
    return max(float(2 * ndtr(-critical_z(alpha, units))), 1e-100)


def anytime_p_value(p_value: float, units: float) -> float:
    """Return the p-value that holds at every look, from an ordinary one. It inverts `single_look_level`."""
    v = units * _RHO_SQUARED
    z = float(ndtri(p_value / 2))
    return min(1.0, math.sqrt(1 + v) * math.exp(-(z**2) * v / (1 + v) / 2))
