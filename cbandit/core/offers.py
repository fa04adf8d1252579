"""Decisions as data: who is offered in each round, what each option pays, and what was logged.

A round's options sit in slots, counted from 0. Where every arm is always offered, an arm's slot is its place
in the catalogue.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Bools, Floats, Ints

Index = Ints | Bools | slice
NO_ARM = -1
MAX_ARMS = 200
"""In a user's table or log."""


def _stacked(tables: Sequence[NDArray[Any]], filler: float) -> NDArray[Any]:
    """One under another, with narrower ones filled out."""
    width = max(table.shape[1] for table in tables)
    return np.concatenate(
        [
            t if t.shape[1] == width else np.pad(t, ((0, 0), (0, width - t.shape[1])), constant_values=filler)
            for t in tables
        ]
    )


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Every arm that can be offered."""

    ids: tuple[str, ...]
    features: Floats | None = None  # (K, m)

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, eq=False)
class Offers:
    """What a policy sees before it chooses, for n rounds."""

    contexts: Floats  # (n, d)
    catalogue: Catalogue
    offered: Ints | None = None  # (n, slots): places in the catalogue, then NO_ARM. None offers every arm
    raw: NDArray[Any] | None = None  # (n,) dicts of the values before encoding, if a user's class wants them

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "Offers":
        """Consecutive rounds of one catalogue."""
        offered = None
        if any(part.offered is not None for part in parts):
            offered = _stacked([part.arms for part in parts], NO_ARM)
        raw = [part.raw for part in parts if part.raw is not None]
        contexts = np.concatenate([part.contexts for part in parts])
        return cls(contexts, parts[0].catalogue, offered, np.concatenate(raw) if raw else None)

    def __len__(self) -> int:
        return len(self.contexts)

    def __getitem__(self, rows: Index) -> "Offers":
        offered, raw = (None if part is None else part[rows] for part in (self.offered, self.raw))
        return Offers(self.contexts[rows], self.catalogue, offered, raw)

    @property
    def width(self) -> int:
        """The most slots that a round has."""
        return len(self.catalogue) if self.offered is None else int(self.offered.shape[1])

    @property
    def counts(self) -> Ints:
        """(n,): the options in each round."""
        if self.offered is None:
            return np.full(len(self), self.width)
        return np.asarray((self.offered != NO_ARM).sum(axis=1))

    @property
    def arms(self) -> Ints:
        """(n, width): the arm in each slot."""
        if self.offered is None:
            return np.broadcast_to(np.arange(self.width), (len(self), self.width))
        return self.offered

    def arms_at(self, slots: Ints) -> Ints:
        return slots if self.offered is None else self.offered[np.arange(len(slots)), slots]

    def only(self, allowed: Bools | None) -> "Offers":
        """The same contexts, offering the arms that an (n, K) mask marks."""
        if allowed is None or allowed.all():
            return replace(self, offered=None)
        counts = allowed.sum(axis=1)
        offered = np.argsort(~allowed, axis=1, kind="stable")[:, : counts.max()]
        return replace(self, offered=np.where(np.arange(counts.max()) < counts[:, None], offered, NO_ARM))

    def by_slot(self, by_arm: Floats) -> Floats:
        """An (n, K, ...) array as (n, width, ...). What an empty slot holds means nothing."""
        return by_arm if self.offered is None else by_arm[np.arange(len(self))[:, None], self.offered]

    def by_arm(self, by_slot: Floats, absent: float = 0.0) -> Floats:
        """An (n, width) array as (n, K), with `absent` for an arm that is not offered."""
        if self.offered is None:
            return by_slot
        table = np.full((len(self), len(self.catalogue)), absent)
        rows, slots = np.nonzero(self.offered != NO_ARM)
        table[rows, self.offered[rows, slots]] = by_slot[rows, slots]
        return table


@dataclass(frozen=True, eq=False)
class Rounds:
    """Offers with a reward for each slot, as simulators and tables give them. Arrays are C-ordered."""

    offers: Offers
    rewards: Floats  # (n, width)
    expected: Floats | None = (
        None  # (n, width), where the expected rewards are known and differ from those drawn
    )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "Rounds":
        """Without their expected rewards, which only a scorecard may read."""
        return cls(Offers.joined([p.offers for p in parts]), _stacked([p.rewards for p in parts], np.nan))

    def __len__(self) -> int:
        return len(self.offers)

    def __getitem__(self, rows: Index) -> "Rounds":
        return Rounds(
            self.offers[rows], self.rewards[rows], None if self.expected is None else self.expected[rows]
        )

    @cached_property
    def best_rewards(self) -> Floats:
        return self._best(self.rewards)

    @cached_property
    def best_expected(self) -> Floats:
        return self._best(self.rewards if self.expected is None else self.expected)

    def _best(self, table: Floats) -> Floats:
        if self.offers.offered is not None:
            table = np.where(self.offers.offered == NO_ARM, -np.inf, table)
        # NumPy reduces many short rows far more slowly than a few long ones.
        return np.asarray(np.ascontiguousarray(table.T).max(axis=0))

    def revealed(self) -> "Logged":
        """Training rounds: a row for each option, in the order of the rounds."""
        rows, slots = np.nonzero(self.offers.arms != NO_ARM)
        return Logged(self.offers[rows], np.ascontiguousarray(slots), self.rewards[rows, slots])


@dataclass(frozen=True, eq=False)
class Logged:
    """Offers with the slot that was chosen and its reward: all that a policy ever learns from."""

    offers: Offers
    slots: Ints  # (n,)
    rewards: Floats  # (n,)
    propensities: Floats | None = None  # (n,), where they are known
    importance: Floats | None = None  # (n,): below 1 for a row that is partly forgotten

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "Logged":
        """Without their propensities and importance."""
        slots, rewards = np.concatenate([p.slots for p in parts]), np.concatenate([p.rewards for p in parts])
        return cls(Offers.joined([part.offers for part in parts]), slots, rewards)

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: Index) -> "Logged":
        optional = (None if part is None else part[rows] for part in (self.propensities, self.importance))
        return Logged(self.offers[rows], self.slots[rows], self.rewards[rows], *optional)

    @property
    def contexts(self) -> Floats:
        return self.offers.contexts

    @property
    def arms(self) -> Ints:
        return self.offers.arms_at(self.slots)

    @property
    def weights(self) -> Floats:
        return np.ones(len(self)) if self.importance is None else self.importance

    def same_rows(self, other: "Logged") -> bool:
        """Whether only the arms and rewards differ."""
        return np.array_equal(self.contexts, other.contexts) and np.array_equal(self.weights, other.weights)
