"""The rewards that `auto` remembers, and the units in which its experts see them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.arrays import Floats, Ints

Singles = NDArray[np.float32]

_FARTHEST = 10.0  # standard deviations: beyond this an outlier is no more unusual


class History(NamedTuple):
    """Rows as the experts see them. The arrays have room for those that arrive before the next refit."""

    columns: Singles  # (d, room): the scaled contexts, a feature to a row
    arms: Ints  # (room,)
    payoffs: Floats  # (room,)


class Units(NamedTuple):
    """A payoff is (reward - low) / span, so that the rewards at the last refit run from 0 to 1."""

    low: float
    span: float


def context_scaler(sample: Floats) -> Callable[[Floats], Singles]:
    """Centre each column, and divide it by its standard deviation, or by its range if it has two values.

    Standardising the flag of a rare category would put its rows far from every other.
    """
    low, high, centre = sample.min(axis=0), sample.max(axis=0), sample.mean(axis=0)
    flags = ((sample == low) | (sample == high)).all(axis=0)
    spread = np.where(flags, high - low, sample.std(axis=0))
    spread[high == low] = 1.0
    limit = np.where(flags, 1.0, _FARTHEST)
    return lambda contexts: ((contexts - centre) / spread).clip(-limit, limit).astype(np.float32, order="C")
