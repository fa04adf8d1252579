"""Decisions as data: who is offered in each round, what each option pays, and what was logged.

A round's options sit in slots, counted from 0. Where every arm is always offered, an arm's slot is its place
in the catalogue. Nothing about items takes time or memory in the catalogue's size, except `by_arm`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Bools, Floats, Ints

Index = Ints | Bools | slice
NO_ARM = -1
MAX_ARMS = 200
"""In a user's table or log, unless the arms are items."""
MAX_ITEMS = 1_000_000
MAX_OFFERED = 10_000
"""In one round."""


def rounds_in_chunk(width: int, n_features: int) -> int:
    """So that a chunk's options stay within a few megabytes, however many a round offers."""
    return min(max((1 << 20) // (width * (n_features + 1)), 1), 4096)


def compacted(arms: Ints, kept: Bools) -> Ints:
    """Each row's marked arms, and then NO_ARM."""
    counts = kept.sum(axis=1)
    table = np.full((len(kept), counts.max(initial=1)), NO_ARM)
    table[np.arange(table.shape[1]) < counts[:, None]] = arms[kept]
    return table


def _stacked(tables: Sequence[NDArray[Any]], filler: float) -> NDArray[Any]:
    """One under another, with narrower ones filled out."""
    width = max(table.shape[1] for table in tables)
    return np.concatenate(
        [
            table
            if table.shape[1] == width
            else np.pad(
                table,
                [(0, 0), (0, width - table.shape[1]), (0, 0)][: table.ndim],
                constant_values=filler,
            )
            for table in tables
        ]
    )


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Every arm that can be offered."""

    ids: tuple[str, ...]
    features: Floats | None = None  # (K, m), unless they change from round to round
    feature_names: tuple[str, ...] = ()  # an item's, wherever their values are held
    items: bool = False  # models go by features and ids, and so can be given another catalogue later
    anonymous: bool = False  # options never come back, and the ids only number a round's slots

    @classmethod
    def of_slots(cls, width: int, feature_names: tuple[str, ...]) -> Self:
        return cls(tuple(map(str, range(width))), None, feature_names, items=True, anonymous=True)

    def of_ids(self, ids: tuple[str, ...]) -> Self:
        """A catalogue of the same kind, for offers that carry their own features."""
        return replace(self, ids=ids, features=None)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def n_features(self) -> int:
        return len(self.feature_names) if self.features is None else int(self.features.shape[1])

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.ids)}


@dataclass(frozen=True, eq=False)
class Offers:
    """What a policy sees before it chooses, for n rounds."""

    contexts: Floats  # (n, d)
    catalogue: Catalogue
    offered: Ints | None = None  # (n, slots): places in the catalogue, then NO_ARM. None offers every arm
    raw: NDArray[Any] | None = None  # (n,) dicts of the values before encoding, if a user's class wants them
    options: Floats | None = None  # (n, slots, m): each option's features, if the catalogue has none
    average: Floats | None = None  # (n, m): the round's mean option, where `at` has cut the others away

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Offers:
        """Consecutive rounds. Only items may come from several catalogues."""
        catalogue, offered, options = parts[0].catalogue, None, None
        catalogues = list(dict.fromkeys(part.catalogue for part in parts)) if catalogue.items else [catalogue]
        if len(catalogues) > 1:
            starts = dict(zip(catalogues, accumulate(map(len, catalogues), initial=0), strict=False))
            moved = [np.where(p.arms == NO_ARM, NO_ARM, p.arms + starts[p.catalogue]) for p in parts]
            ids = tuple(chain.from_iterable(each.ids for each in catalogues))
            catalogue, offered = catalogue.of_ids(ids), _stacked(moved, NO_ARM)
        elif any(part.offered is not None for part in parts):
            offered = _stacked([part.arms for part in parts], NO_ARM)
        if len(catalogues) > 1 or any(part.options is not None for part in parts):
            options = _stacked([part.option_features for part in parts], 0.0)
        raw = [part.raw for part in parts if part.raw is not None]
        contexts = np.concatenate([part.contexts for part in parts])
        cut = any(part.average is not None for part in parts)
        average = np.concatenate([part.mean_option for part in parts]) if cut else None
        return cls(contexts, catalogue, offered, np.concatenate(raw) if raw else None, options, average)

    def __len__(self) -> int:
        return len(self.contexts)

    def __getitem__(self, rows: Index) -> Offers:
        optional: tuple[Any, ...] = (self.offered, self.raw, self.options, self.average)
        offered, raw, options, average = (None if part is None else part[rows] for part in optional)
        return Offers(self.contexts[rows], self.catalogue, offered, raw, options, average)

    def at(self, rows: Ints, slots: Ints) -> Offers:
        """Each of these options as a round of its own."""
        return Offers(
            self.contexts[rows],
            self.catalogue,
            self.arms[rows, slots][:, None],
            None if self.raw is None else self.raw[rows],
            None if self.options is None else self.options[rows, slots][:, None],
            self.mean_option[rows],
        )

    @property
    def option_features(self) -> Floats:
        """(n, width, m). What an empty slot holds means nothing."""
        if self.options is not None:
            return self.options
        if self.catalogue.features is None:
            return np.zeros((len(self), self.width, self.catalogue.n_features))
        return self.catalogue.features[self.arms]

    @property
    def mean_option(self) -> Floats:
        """(n, m): the mean features of each round's options."""
        if self.average is not None:
            return self.average
        shares = (self.arms != NO_ARM) / self.counts[:, None]
        return np.asarray((shares[:, None] @ self.option_features)[:, 0])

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

    def only(self, kept: Bools | None) -> Offers:
        """With the slots that an (n, width) mask marks, in their order. Items' features are the catalogue's."""
        if kept is None or (self.offered is None and kept.all()):
            return self
        return replace(self, offered=compacted(self.arms, kept))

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
    def joined(cls, parts: Sequence[Self]) -> Rounds:
        """Without their expected rewards, which only a scorecard may read."""
        return cls(Offers.joined([p.offers for p in parts]), _stacked([p.rewards for p in parts], np.nan))

    def __len__(self) -> int:
        return len(self.offers)

    def __getitem__(self, rows: Index) -> Rounds:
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

    def revealed(self) -> Logged:
        """Training rounds: a row for each option, in the order of the rounds."""
        rows, slots = np.nonzero(self.offers.arms != NO_ARM)
        if self.offers.catalogue.items:  # a copy of its round for each option would take width² numbers
            return Logged(self.offers.at(rows, slots), np.zeros_like(rows), self.rewards[rows, slots])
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
    def joined(cls, parts: Sequence[Self]) -> Logged:
        """Without their propensities and importance."""
        slots, rewards = np.concatenate([p.slots for p in parts]), np.concatenate([p.rewards for p in parts])
        return cls(Offers.joined([part.offers for part in parts]), slots, rewards)

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: Index) -> Logged:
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

    def chosen(self) -> Logged:
        """The same rows, offering only what was chosen."""
        offers = self.offers.at(np.arange(len(self)), self.slots)
        return replace(self, offers=offers, slots=np.zeros_like(self.slots))

    def detached(self) -> Logged:
        """Rows of `chosen`, with a catalogue of only their own items."""
        own, (used, places) = self.offers.catalogue, np.unique(self.arms, return_inverse=True)
        catalogue = own.of_ids(tuple(own.ids[arm] for arm in used))
        offers = Offers(self.contexts, catalogue, places[:, None], options=self.offers.option_features)
        return replace(self, offers=offers)

    def same_rows(self, other: Logged) -> bool:
        """Whether only the arms and rewards differ."""
        return np.array_equal(self.contexts, other.contexts) and np.array_equal(self.weights, other.weights)
