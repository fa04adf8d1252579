"""Gives a rough standard deviation for a batch model's predictions, from how many rows each arm has had."""

from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.state import Shape, Within, require

_PRIOR_ROWS = 16  # so an untried arm's standard deviation is a quarter of the rewards'
_EFFECTIVE_PARAMETERS = 8  # about how many numbers a model learns for each arm, as a tree of depth 3 does
# An arm is no longer new once it has this many rows, or this share of the average arm's.
_ENOUGH_ROWS = 200
_ENOUGH_SHARE = 0.2


class RowCounts(NamedTuple):
    """The number of rows of each arm, which is known by its index, or of each item, which is known by its key."""

    keys: Annotated[Ints, Shape("counted")]  # sorted
    counts: Annotated[Ints, Shape("counted"), Within(0)]
    reward_sd: float

    @classmethod
    def of(cls, keys: Ints, rewards: Floats) -> RowCounts:
        return cls(*np.unique(keys, return_counts=True), float(rewards.std()) or 1.0)

    def sds(self, keys: Ints) -> Floats:
        """Return the standard deviation of the expected reward of each of these arms."""
        places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        counts = np.where(self.keys[places] == keys, self.counts[places], 0)
        return np.asarray(self.reward_sd / np.sqrt(_PRIOR_ROWS + counts / _EFFECTIVE_PARAMETERS))

    def novelty(self, n_arms: int) -> Floats:
        """Return, for each of K fixed arms, a number that falls from 1 if it has no row to 0 if it has enough."""
        counts = np.bincount(self.keys, self.counts, n_arms)
        enough = min(_ENOUGH_ROWS, _ENOUGH_SHARE * counts.mean())
        return np.asarray(np.maximum(1 - counts / enough, 0))

    def check(self) -> None:
        require(len(self.keys) and self.counts.all() and self.reward_sd > 0)
