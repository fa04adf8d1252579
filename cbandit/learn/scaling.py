"""Puts feature columns on a common scale. Each scaler is fitted once, to a sample of the rows."""

from statistics import NormalDist
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Singles
from cbandit.core.compiling import compiled
from cbandit.core.features import NUMBERS, Layout
from cbandit.core.state import Shape

_FAR = 10.0  # `Scaler` compresses values that lie more than this many standard deviations from the mean
_GRID = np.linspace(-3, 3, 49)  # the normal scores at which `NormalScores` puts its knots
_QUANTILES = np.array([NormalDist().cdf(z) for z in _GRID])
# A straight line replaces a column's normal scores if its R² is above the first, and its values stay within the second.
_LEAST_R_SQUARED = 0.93
_LARGEST_LINEAR_SCORE = 6.0


class NormalScores(NamedTuple):
    """Maps each column to the normal scores of its ranks, so that units, skew and outliers do not matter.

    The map is piecewise linear, and constant beyond the sample's range. A column whose scores are nearly linear in its
    values is only rescaled. Given a layout, blocks are left as they are, and codes become 0.
    """

    values: Annotated[Floats, Shape("d", len(_GRID) + 2)]  # the knots: the minimum, quantiles and maximum
    scores: Annotated[Floats, Shape("d", len(_GRID) + 2)]  # what each knot maps to

    @classmethod
    def fit(cls, contexts: Floats, layout: Layout = NUMBERS) -> NormalScores:
        values, scores = np.empty((2, contexts.shape[1], len(_GRID) + 2))
        for column, x in enumerate(contexts.T):
            x = np.sort(x)
            values[column] = x[np.r_[0, (_QUANTILES * len(x)).astype(int), -1]]
            # Tied values share the middle of their ranks.
            ranks = (x.searchsorted(values[column]) + x.searchsorted(values[column], "right")) / 2
            scores[column] = np.interp(ranks / len(x), _QUANTILES, _GRID)
            if x[0] < x[-1]:
                scores[column] = _linear_if_close(values[column], scores[column])
        for block in layout.blocks:
            scores[block] = values[block]
        scores[list(layout.coded)] = 0
        return cls(values, scores)

    def __call__(self, contexts: Floats) -> Singles:
        return _interpolate(np.ascontiguousarray(contexts), self.values, self.scores)


def _linear_if_close(values: Floats, scores: Floats) -> Floats:
    """Return the least-squares line of the scores on the values if it fits well, and otherwise the scores.

    A column that the line fits is already close to normal, so ranks would only add their sampling noise to it.
    """
    values = (values - values[0]) / (values[-1] - values[0])
    density = np.exp(-(np.pad(_GRID, 1, "edge") ** 2) / 2)
    (value_variance, covariance), (_, score_variance) = np.cov(values, scores, aweights=density)
    slope = covariance / value_variance
    line = np.average(scores, weights=density) + slope * (values - np.average(values, weights=density))
    fits_well = covariance**2 > _LEAST_R_SQUARED * value_variance * score_variance
    return line if fits_well and np.abs(line).max() < _LARGEST_LINEAR_SCORE else scores


@compiled
def _interpolate(x: Floats, values: Floats, scores: Floats) -> Singles:
    """Map each column of x from its row of `values` to its row of `scores`, by linear interpolation."""
    z = np.empty(x.shape, np.float32)
    for i in range(len(x)):
        for j in range(x.shape[1]):
            low, high = 0, values.shape[1] - 1
            if x[i, j] <= values[j, low]:
                z[i, j] = scores[j, low]
            elif x[i, j] >= values[j, high]:
                z[i, j] = scores[j, high]
            else:
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (middle, high) if values[j, middle] <= x[i, j] else (low, middle)
                fraction = (x[i, j] - values[j, low]) / (values[j, high] - values[j, low])
                z[i, j] = scores[j, low] + fraction * (scores[j, high] - scores[j, low])
    return z


class Scaler(NamedTuple):
    """Centres each column, and divides it by its standard deviation, or by its range if it has two values.

    Standardising the 0/1 flag of a rare category would put its rows far from all the others. Outliers are compressed
    by a logarithm and not clipped, so that trees still see their order. Given a layout, a block keeps its scale.
    """

    centre: Annotated[Floats, Shape("d")]
    spread: Annotated[Floats, Shape("d")]

    @classmethod
    def fit(cls, sample: Floats, layout: Layout = NUMBERS) -> Scaler:
        low, high = sample.min(axis=0), sample.max(axis=0)
        two_valued = ((sample == low) | (sample == high)).all(axis=0)
        spread = np.where(two_valued, high - low, sample.std(axis=0))
        for block in layout.blocks:
            spread[block] = 1.0
        return cls(sample.mean(axis=0), np.where(spread == 0, 1.0, spread))

    def __call__(self, contexts: Floats) -> Singles:
        z = (contexts - self.centre) / self.spread
        far = np.abs(z) > _FAR
        if far.any():
            z[far] = np.sign(z[far]) * (_FAR + np.log1p(np.abs(z[far]) - _FAR))
        return np.ascontiguousarray(z, np.float32)

    def inverse(self, scaled: Singles) -> Floats:
        z = scaled.astype(float)
        far = np.abs(z) > _FAR
        z[far] = np.sign(z[far]) * (_FAR + np.expm1(np.abs(z[far]) - _FAR))
        return np.asarray(self.centre + self.spread * z)


class RobustScaler(NamedTuple):
    """Scales each column to about unit size, by its median and the range between its 10th and 90th percentiles.

    An arcsinh then compresses long tails. So outliers neither dominate a column nor squash its other values together.
    A column of 0s and 1s is not centred or rescaled. Given a layout, nor is a block.
    """

    centre: Annotated[Floats, Shape("d")]
    spread: Annotated[Floats, Shape("d")]

    @classmethod
    def fit(cls, sample: Floats, layout: Layout = NUMBERS) -> RobustScaler:
        low, median, high = np.quantile(sample, [0.1, 0.5, 0.9], axis=0)
        unscaled = np.isin(sample, (0, 1)).all(axis=0)
        for block in layout.blocks:
            unscaled[block] = True
        # In a normal distribution, these two percentiles are 2.56 standard deviations apart.
        spread = np.where(high > low, (high - low) / 2.56, np.ptp(sample, axis=0))
        return cls(np.where(unscaled, 0.0, median), np.where(unscaled | (spread == 0), 1.0, spread))

    def __call__(self, contexts: Floats) -> Floats:
        return 2 * np.arcsinh((contexts - self.centre) / (2 * self.spread))
