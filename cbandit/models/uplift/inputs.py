"""Columns as the normal scores of their ranks, so that no unit, skew or wild value matters."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Singles
from cbandit.core.compiling import compiled
from cbandit.core.state import require

_GRID = np.linspace(-3, 3, 49)
_LEVELS = np.array([NormalDist().cdf(z) for z in _GRID])
_STRAIGHT, _FARTHEST = 0.93, 6.0  # the least R² of a line that may stand for the scores, and its reach


class NormalScores(NamedTuple):
    """For each column, a broken line from its values to their scores. It is flat beyond its ends."""

    values: Floats  # (d, knots), in order
    scores: Floats  # (d, knots)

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

    def check(self, n_features: int) -> None:
        require(self.values.shape == self.scores.shape == (n_features, len(_GRID) + 2))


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
