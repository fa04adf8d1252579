"""Holds a log's rows in the form in which `uplift` and `tree` store them and learn from them."""

from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.growth import Growth
from cbandit.core.offers import Index, Logged
from cbandit.core.state import NOT_FINITE, SCRATCH, Shape, Within
from cbandit.models.items.keys import keys_of, with_flags


class Rows(NamedTuple):
    """The rows of a log with a fixed set of arms."""

    contexts: Annotated[Floats, Shape("n", "d")]
    arms: Annotated[Ints, Shape("n"), Within(0, "K")]
    rewards: Annotated[Floats, Shape("n")]
    propensities: Annotated[Floats, Shape("n"), NOT_FINITE]  # NaN where unknown
    offered: Annotated[Bools, Shape("n", "K")]
    # These two are (n, K), and are given only for one fit. The first holds each arm's probability under the logging
    # policy, or NaN. The second says how much the row would count if it had each arm, from 0 to 1.
    probabilities: Annotated[Floats | None, SCRATCH] = None
    relevance: Annotated[Floats | None, SCRATCH] = None

    @classmethod
    def of(cls, logged: Logged) -> Rows:
        offers = logged.offers
        n = len(logged)
        offered = np.ones((n, len(offers.catalogue)), bool)
        if offers.offered is not None:
            offered = offers.by_arm(np.ones((n, offers.width))) > 0
        propensities = np.full(n, np.nan) if logged.propensities is None else logged.propensities
        return cls(logged.contexts, logged.arms, logged.rewards, propensities, offered)

    @classmethod
    def empty(cls, n_features: int, n_arms: int) -> Rows:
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

    @property
    def keys(self) -> Ints:
        """What tells each row's arm from the others, as in `ItemRows`."""
        return self.arms

    def take(self, rows: Index) -> Rows:
        return Rows._make(None if field is None else field[rows] for field in self)

    def widened(self, growth: Growth) -> Rows:
        """Return the rows with more features, and with more arms, none of which was on offer."""
        offered = np.pad(self.offered, ((0, 0), (0, len(growth.catalogue) - self.n_arms)))
        return self._replace(contexts=growth.contexts(self.contexts), offered=offered)


class ItemRows(NamedTuple):
    """The rows of a log of items. Each keeps only the item that was chosen, and not the others on offer."""

    contexts: Annotated[Floats, Shape("n", "d")]
    options: Annotated[Floats, Shape("n", "m")]  # the chosen item's features
    keys: Annotated[Ints, Shape("n")]  # the hash of the chosen item's id
    rewards: Annotated[Floats, Shape("n")]
    propensities: Annotated[Floats, Shape("n"), NOT_FINITE]  # NaN where unknown
    relevance: Annotated[Floats | None, SCRATCH] = (
        None  # (n,): how much each row counts in one fit, from 0 to 1
    )

    @classmethod
    def of(cls, logged: Logged, flagged: Ints) -> ItemRows:
        """Convert logged rows. `flagged` holds the keys of the ids that get a one-hot feature."""
        chosen = logged.chosen().offers
        propensities = (
            np.full(len(logged), np.nan) if logged.propensities is None else logged.propensities.copy()
        )
        keys = keys_of(chosen.catalogue)[logged.arms]
        options = with_flags(chosen, flagged)[:, 0]
        return cls(chosen.contexts, options, keys, logged.rewards.copy(), propensities)

    @property
    def size(self) -> int:
        return len(self.keys)

    def take(self, rows: Index) -> ItemRows:
        return ItemRows._make(None if field is None else field[rows] for field in self)

    def widened(self, growth: Growth) -> ItemRows:
        return self._replace(contexts=growth.contexts(self.contexts))
