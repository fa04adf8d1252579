"""Ways to put columns on a common scale. Each is fitted once to a sample of the rows."""

from statistics import NormalDist
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Singles
from cbandit.core.compiling import compiled
from cbandit.core.state import Shape

_FAR = 10.0  # in standard deviations
_GRID = np.linspace(-3, 3, 49)
_LEVELS = np.array([NormalDist().cdf(z) for z in _GRID])
_STRAIGHT, _FARTHEST = 0.93, 6.0  # the least R² of a line that may stand for the scores, and its reach


class NormalScores(NamedTuple):
    """Maps each column to the normal scores of its ranks, so that no unit, skew or wild value matters.

    The map is piecewise linear, and flat beyond its ends.
    """

    values: Annotated[Floats, Shape("d", len(_GRID) + 2)]  # in order
    scores: Annotated[Floats, Shape("d", len(_GRID) + 2)]

    @classmethod
    def fit(cls, contexts: Floats) -> NormalScores:
        values, scores = np.empty((2, contexts.shape[1], len(_GRID) + 2))
        for column, own in enumerate(contexts.T):
            own = np.sort(own)
            values[column] = own[np.r_[0, (_LEVELS * len(own)).astype(int), -1]]
            # Tied values share the middle of their ranks.
            middle = (own.searchsorted(values[column]) + own.searchsorted(values[column], "right")) / 2
            scores[column] = np.interp(middle / len(own), _LEVELS, _GRID)
            if own[0] < own[-1]:
                scores[column] = _straightened(values[column], scores[column])
        return cls(values, scores)

    def __call__(self, contexts: Floats) -> Singles:
        return _interpolate(np.ascontiguousarray(contexts), self.values, self.scores)


def _straightened(values: Floats, scores: Floats) -> Floats:
    """The nearest straight line, if it is near: ranks would only add their own noise to such a column."""
    values = (values - values[0]) / (values[-1] - values[0])
    density = np.exp(-(np.pad(_GRID, 1, "edge") ** 2) / 2)
    (spread, shared), (_, own) = np.cov(values, scores, aweights=density)
    line = np.average(scores, weights=density) + shared / spread * (
        values - np.average(values, weights=density)
    )
    return line if shared**2 > _STRAIGHT * spread * own and np.abs(line).max() < _FARTHEST else scores


@compiled
def _interpolate(x: Floats, values: Floats, scores: Floats) -> Singles:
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
                share = (x[i, j] - values[j, low]) / (values[j, high] - values[j, low])
                z[i, j] = scores[j, low] + share * (scores[j, high] - scores[j, low])
    return z


class Scaler(NamedTuple):
    """Centres each column, and divides it by its standard deviation, or by its range if it has two values.

    Standardising the flag of a rare category would put its rows far from every other. Outliers are drawn in
    by a logarithm, which keeps their order for the trees.
    """

    centre: Annotated[Floats, Shape("d")]
    spread: Annotated[Floats, Shape("d")]

    @classmethod
    def fit(cls, sample: Floats) -> Scaler:
        low, high = sample.min(axis=0), sample.max(axis=0)
        spread = np.where(((sample == low) | (sample == high)).all(axis=0), high - low, sample.std(axis=0))
        return cls(sample.mean(axis=0), np.where(spread == 0, 1.0, spread))

    def __call__(self, contexts: Floats) -> Singles:
        z = (contexts - self.centre) / self.spread
        if (far := np.abs(z) > _FAR).any():
            z[far] = np.sign(z[far]) * (_FAR + np.log1p(np.abs(z[far]) - _FAR))
        return np.ascontiguousarray(z, np.float32)

    def inverse(self, scaled: Singles) -> Floats:
        z = scaled.astype(float)
        far = np.abs(z) > _FAR
        z[far] = np.sign(z[far]) * (_FAR + np.expm1(np.abs(z[far]) - _FAR))
        return np.asarray(self.centre + self.spread * z)


class RobustScaler(NamedTuple):
    """Inputs of about unit size. Long tails are drawn in, so that they neither swamp a column nor flatten it."""

    centre: Annotated[Floats, Shape("d")]
    spread: Annotated[Floats, Shape("d")]

    @classmethod
    def fit(cls, sample: Floats) -> RobustScaler:
        low, median, high = np.quantile(sample, [0.1, 0.5, 0.9], axis=0)
        flags = np.isin(sample, (0, 1)).all(axis=0)
        spread = np.where(high > low, (high - low) / 2.56, np.ptp(sample, axis=0))  # a normal's sd
        return cls(np.where(flags, 0.0, median), np.where(flags | (spread == 0), 1.0, spread))

    def __call__(self, contexts: Floats) -> Floats:
        return 2 * np.arcsinh((contexts - self.centre) / (2 * self.spread))
