"""A log as a batch model keeps it."""

from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.offers import Index, Logged
from cbandit.core.state import NOT_FINITE, Shape, Within
from cbandit.models.items.keys import keys_of, with_flags


class Rows(NamedTuple):
    contexts: Annotated[Floats, Shape("n", "d")]
    arms: Annotated[Ints, Shape("n"), Within(0, "K")]
    rewards: Annotated[Floats, Shape("n")]
    propensities: Annotated[Floats, Shape("n"), NOT_FINITE]  # NaN where unknown
    offered: Annotated[Bools, Shape("n", "K")]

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


class ItemRows(NamedTuple):
    contexts: Annotated[Floats, Shape("n", "d")]
    options: Annotated[Floats, Shape("n", "m")]  # the chosen item's features
    keys: Annotated[Ints, Shape("n")]
    rewards: Annotated[Floats, Shape("n")]
    propensities: Annotated[Floats, Shape("n"), NOT_FINITE]  # NaN where unknown

    @classmethod
    def of(cls, logged: Logged, flagged: Ints) -> ItemRows:
        chosen = logged.chosen().offers
        propensities = (
            np.full(len(logged), np.nan) if logged.propensities is None else logged.propensities.copy()
        )
        keys = keys_of(chosen.catalogue)[logged.arms]
        return cls(
            chosen.contexts, with_flags(chosen, flagged)[:, 0], keys, logged.rewards.copy(), propensities
        )

    @property
    def size(self) -> int:
        return len(self.keys)

    def take(self, rows: Ints) -> ItemRows:
        return ItemRows._make(part[rows] for part in self)
