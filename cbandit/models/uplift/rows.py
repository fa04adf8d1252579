"""A log as a batch model keeps it."""

from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.offers import Index, Logged
from cbandit.core.state import require


class Rows(NamedTuple):
    contexts: Floats  # (n, d)
    arms: Ints  # (n,)
    rewards: Floats  # (n,)
    propensities: Floats  # (n,): NaN where unknown
    offered: Bools  # (n, K)

    @classmethod
    def of(cls, logged: Logged) -> Rows:
        offers, n = logged.offers, len(logged)
        offered = np.ones((n, len(offers.catalogue)), bool)
        if offers.offered is not None:
            offered = offers.by_arm(np.ones((n, offers.width))) > 0
        propensities = np.full(n, np.nan) if logged.propensities is None else logged.propensities
        return cls(logged.contexts, logged.arms, logged.rewards, propensities, offered)

    @classmethod
    def none(cls, n_features: int, n_arms: int) -> Rows:
        nothing = np.empty(0)
        return cls(
            np.empty((0, n_features)), np.empty(0, np.int64), nothing, nothing, np.empty((0, n_arms), bool)
        )

    @property
    def size(self) -> int:
        return len(self.arms)

    @property
    def n_arms(self) -> int:
        return int(self.offered.shape[1])

    def take(self, rows: Index) -> Rows:
        return Rows._make(part[rows] for part in self)

    def check(self, n_features: int, n_arms: int) -> None:
        n = self.size
        require(self.contexts.shape == (n, n_features) and self.offered.shape == (n, n_arms))
        require(self.arms.shape == self.rewards.shape == self.propensities.shape == (n,))
        require(((self.arms >= 0) & (self.arms < n_arms)).all())
