"""Beta quantiles from a table. scipy's own search would cost ten times as much as the rest of a round."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import betaincinv, expit

from cbandit.core.arrays import Floats

_REACH, _STEP = 12.0, 1 / 128  # in log-odds; the few values beyond are computed exactly
_TOLERANCE = 1e-10


@lru_cache(maxsize=16)
def beta_quantiles(alpha: float, beta: float) -> Callable[[Floats], Floats]:
    """The quantile function, to 1e-10: on each step, the cubic through the four nearest exact values."""

    def exact(u: Floats) -> Floats:
        return betaincinv(alpha, beta, u)

    knots = np.arange(-_REACH - _STEP, _REACH + 2.5 * _STEP, _STEP)
    cubics = np.linalg.solve(np.vander([-1, 0, 1, 2]), sliding_window_view(exact(expit(knots)), 4).T)

    def quantiles(u: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            log_odds = np.log(u / (1 - u))
        place = (log_odds.clip(-_REACH, _REACH) + _REACH) / _STEP
        step = place.astype(np.int64)
        place -= step
        result: Floats = cubics[0].take(step)
        for coefficients in cubics[1:]:
            result *= place
            result += coefficients.take(step)
        beyond = np.abs(log_odds) > _REACH
        result[beyond] = exact(u[beyond])
        return result.clip(0, 1, out=result)

    midpoints = expit(knots[1:-2] + _STEP / 2)
    # Very small shapes make the function too steep for the table.
    return quantiles if np.abs(quantiles(midpoints) - exact(midpoints)).max() < _TOLERANCE else exact
