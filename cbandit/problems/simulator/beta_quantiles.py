"""The Beta quantile function, interpolated from a table.

scipy's root search would cost ten times as much as the rest of a round.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import betaincinv, expit

from cbandit.core.arrays import Floats

# The table spans the log-odds of u from -_LIMIT to _LIMIT. The few values beyond are computed exactly.
_LIMIT = 12.0
_STEP = 1 / 128  # between knots, in log-odds
_TOLERANCE = 1e-10


@lru_cache(maxsize=16)
def beta_quantiles(alpha: float, beta: float) -> Callable[[Floats], Floats]:
    """Return the quantile function of Beta(alpha, beta), accurate to 1e-10.

    Between two knots it is the cubic, in the log-odds of u, through the exact values at the four nearest knots.
    """

    def exact(u: Floats) -> Floats:
        return betaincinv(alpha, beta, u)

    knots = np.arange(-_LIMIT - _STEP, _LIMIT + 2.5 * _STEP, _STEP)
    cubics = np.linalg.solve(np.vander([-1, 0, 1, 2]), sliding_window_view(exact(expit(knots)), 4).T)

    def quantiles(u: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            log_odds = np.log(u / (1 - u))
        position = (log_odds.clip(-_LIMIT, _LIMIT) + _LIMIT) / _STEP
        interval = position.astype(np.int64)
        position -= interval
        result: Floats = cubics[0].take(interval)
        for coefficients in cubics[1:]:  # Horner's rule
            result *= position
            result += coefficients.take(interval)
        beyond = np.abs(log_odds) > _LIMIT
        result[beyond] = exact(u[beyond])
        return result.clip(0, 1, out=result)

    midpoints = expit(knots[1:-2] + _STEP / 2)
    # Very small shape parameters make the function too steep for the table.
    return quantiles if np.abs(quantiles(midpoints) - exact(midpoints)).max() < _TOLERANCE else exact
