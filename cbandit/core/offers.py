"""The data of decisions: which arms are offered in each round, what each pays, and what was logged.

A round's options sit in slots, counted from 0. Where every arm is always offered, an arm's slot is its place in the
catalogue. For items, only `by_arm` takes time or memory that grows with the catalogue's size.

In shapes, n is the number of rounds, K of arms, d of context features and m of an option's features. The width is the
largest number of options in a round.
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
"""Fills the empty slots of a round that offers fewer options than the widest."""
MAX_ARMS = 200
"""The most arms in a user's table or log, unless the arms are items."""
MAX_ITEMS = 1_000_000
MAX_OFFERED = 10_000
"""The most options in one round."""


def rounds_in_chunk(width: int, n_features: int) -> int:
    """Return how many rounds to handle at once, so that their options' features take only a few megabytes."""
    return min(max((1 << 20) // (width * (n_features + 1)), 1), 4096)


def compacted(arms: Ints, kept: Bools) -> Ints:
    """Move the arms that `kept` marks to the front of each row, and pad the rows with NO_ARM."""
    counts = kept.sum(axis=1)
    table = np.full((len(kept), counts.max(initial=1)), NO_ARM)
    table[np.arange(table.shape[1]) < counts[:, None]] = arms[kept]
    return table


def _stacked(tables: Sequence[NDArray[Any]], filler: float) -> NDArray[Any]:
    """Concatenate tables by rows, padding the narrower ones with `filler`."""
    width = max(table.shape[1] for table in tables)
    padded = []
    for table in tables:
        if table.shape[1] < width:
            padding = [(0, 0), (0, width - table.shape[1]), (0, 0)][: table.ndim]
            table = np.pad(table, padding, constant_values=filler)
        padded.append(table)
    return np.concatenate(padded)


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The ids and features of every arm that can be offered."""

    ids: tuple[str, ...]
    features: Floats | None = None  # (K, m), unless they change from round to round
    feature_names: tuple[
        str, ...
    ] = ()  # of an item's features, whether their values are here or in the offers
    items: bool = False  # models know arms by features and ids, not places, so the catalogue can be replaced
    anonymous: bool = False  # options never come back, and the ids only number a round's slots

    @classmethod
    def of_slots(cls, width: int, feature_names: tuple[str, ...]) -> Self:
        """Return an anonymous catalogue, whose ids only number `width` slots."""
        return cls(tuple(map(str, range(width))), None, feature_names, items=True, anonymous=True)

    def of_ids(self, ids: tuple[str, ...]) -> Self:
        """Return a catalogue of the same kind with these ids and no features, for offers that carry their own."""
        return replace(self, ids=ids, features=None)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def n_features(self) -> int:
        return len(self.feature_names) if self.features is None else int(self.features.shape[1])

    @cached_property
    def places(self) -> dict[str, int]:
        """The index of each id."""
        return {name: place for place, name in enumerate(self.ids)}


@dataclass(frozen=True, eq=False)
class Offers:
    """What a policy sees before it chooses, for n rounds."""

    contexts: Floats  # (n, d)
    catalogue: Catalogue
    offered: Ints | None = (
        None  # (n, width): places in the catalogue, padded with NO_ARM. None offers every arm
    )
    raw: NDArray[Any] | None = None  # (n,) dicts of the values before encoding, if a user's class wants them
    options: Floats | None = None  # (n, width, m): each option's features, if the catalogue has none
    average: Floats | None = (
        None  # (n, m): the mean features of the whole round, where `at` has kept one option
    )
    costs: Floats | None = None  # (n, K): what each arm costs, if that differs by round

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Offers:
        """Concatenate offers in order. The parts may have different catalogues only if the arms are items."""
        catalogue = parts[0].catalogue
        offered = options = None
        catalogues = list(dict.fromkeys(part.catalogue for part in parts)) if catalogue.items else [catalogue]
        if len(catalogues) > 1:
            starts = dict(zip(catalogues, accumulate(map(len, catalogues), initial=0), strict=False))
            renumbered = [np.where(p.arms == NO_ARM, NO_ARM, p.arms + starts[p.catalogue]) for p in parts]
            ids = tuple(chain.from_iterable(each.ids for each in catalogues))
            catalogue = catalogue.of_ids(ids)
            offered = _stacked(renumbered, NO_ARM)
        elif any(part.offered is not None for part in parts):
            offered = _stacked([part.arms for part in parts], NO_ARM)
        if len(catalogues) > 1 or any(part.options is not None for part in parts):
            options = _stacked([part.option_features for part in parts], 0.0)
        raw = [part.raw for part in parts if part.raw is not None]
        contexts = np.concatenate([part.contexts for part in parts])
        has_average = any(part.average is not None for part in parts)
        average = np.concatenate([part.mean_option for part in parts]) if has_average else None
        return cls(contexts, catalogue, offered, np.concatenate(raw) if raw else None, options, average)

    def __len__(self) -> int:
        return len(self.contexts)

    def __getitem__(self, rows: Index) -> Offers:
        optional: tuple[Any, ...] = (self.offered, self.raw, self.options, self.average, self.costs)
        offered, raw, options, average, costs = (None if part is None else part[rows] for part in optional)
        return Offers(self.contexts[rows], self.catalogue, offered, raw, options, average, costs)

    def at(self, rows: Ints, slots: Ints) -> Offers:
        """Return one round for each (row, slot) pair, which offers only that option."""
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
        """The (n, width, m) features of each slot's option. The values in an empty slot are meaningless."""
        if self.options is not None:
            return self.options
        if self.catalogue.features is None:
            return np.zeros((len(self), self.width, self.catalogue.n_features))
        return self.catalogue.features[self.arms]

    @property
    def mean_option(self) -> Floats:
        """The (n, m) mean features of each round's options."""
        if self.average is not None:
            return self.average
        shares = (self.arms != NO_ARM) / self.counts[:, None]
        return np.asarray((shares[:, None] @ self.option_features)[:, 0])

    @property
    def width(self) -> int:
        """The number of slots, which is enough for the round with the most options."""
        return len(self.catalogue) if self.offered is None else int(self.offered.shape[1])

    @property
    def counts(self) -> Ints:
        """The (n,) number of options in each round."""
        if self.offered is None:
            return np.full(len(self), self.width)
        return np.asarray((self.offered != NO_ARM).sum(axis=1))

    @property
    def arms(self) -> Ints:
        """The (n, width) arm in each slot, or NO_ARM."""
        if self.offered is None:
            return np.broadcast_to(np.arange(self.width), (len(self), self.width))
        return self.offered

    def arms_at(self, slots: Ints) -> Ints:
        """Return the arm in the given slot of each round."""
        return slots if self.offered is None else self.offered[np.arange(len(slots)), slots]

    def only(self, kept: Bools | None) -> Offers:
        """Keep only the slots that an (n, width) mask marks, in their order. None keeps them all.

        `options` is not rearranged, so any item features must be held in the catalogue.
        """
        if kept is None or (self.offered is None and kept.all()):
            return self
        return replace(self, offered=compacted(self.arms, kept))

    def by_slot(self, by_arm: Floats) -> Floats:
        """Rearrange an (n, K, ...) array as (n, width, ...). The values in an empty slot are meaningless."""
        return by_arm if self.offered is None else by_arm[np.arange(len(self))[:, None], self.offered]

    def by_arm(self, by_slot: Floats, absent: float = 0.0) -> Floats:
        """Rearrange an (n, width) array as (n, K), with `absent` for an arm that is not offered."""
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
    # (n, width), where the expected rewards are known and differ from those drawn
    expected: Floats | None = None

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Rounds:
        """Concatenate rounds in order, dropping their expected rewards, which only a scorecard may read."""
        return cls(Offers.joined([p.offers for p in parts]), _stacked([p.rewards for p in parts], np.nan))

    def __len__(self) -> int:
        return len(self.offers)

    def __getitem__(self, rows: Index) -> Rounds:
        return Rounds(
            self.offers[rows], self.rewards[rows], None if self.expected is None else self.expected[rows]
        )

    @property
    def means(self) -> Floats:
        """The expected rewards where they are known, and otherwise those that were drawn."""
        return self.rewards if self.expected is None else self.expected

    @cached_property
    def best_rewards(self) -> Floats:
        return self._best(self.rewards)

    @cached_property
    def best_expected(self) -> Floats:
        return self._best(self.means)

    def _best(self, table: Floats) -> Floats:
        """Return each round's largest value among its offered slots."""
        if self.offers.offered is not None:
            table = np.where(self.offers.offered == NO_ARM, -np.inf, table)
        # NumPy reduces many short rows far more slowly than a few long ones.
        return np.asarray(np.ascontiguousarray(table.T).max(axis=0))

    def revealed(self) -> Logged:
        """Return a log that shows every option's reward, for training: a row for each option, in order of rounds."""
        rows, slots = np.nonzero(self.offers.arms != NO_ARM)
        if self.offers.catalogue.items:  # copying the whole round for each option would take width² numbers
            return Logged(self.offers.at(rows, slots), np.zeros_like(rows), self.rewards[rows, slots])
        return Logged(self.offers[rows], np.ascontiguousarray(slots), self.rewards[rows, slots])


@dataclass(frozen=True, eq=False)
class Logged:
    """Offers with the slot that was chosen and its reward: all that a policy ever learns from."""

    offers: Offers
    slots: Ints  # (n,)
    rewards: Floats  # (n,)
    propensities: Floats | None = None  # (n,), where they are known
    importance: Floats | None = None  # (n,): each row's weight, below 1 for a row that is partly forgotten
    times: Floats | None = None  # (n,): when each decision was made, in any unit. NaN where that is not known

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Logged:
        """Concatenate logs in order, keeping only their offers, slots and rewards."""
        slots = np.concatenate([part.slots for part in parts])
        rewards = np.concatenate([part.rewards for part in parts])
        return cls(Offers.joined([part.offers for part in parts]), slots, rewards)

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: Index) -> Logged:
        parts = (self.propensities, self.importance, self.times)
        optional = (None if part is None else part[rows] for part in parts)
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

    def before_costs(self) -> Logged:
        """Return the same rows, with the offers' costs added back to the rewards."""
        if self.offers.costs is None:
            return self
        costs = self.offers.costs[np.arange(len(self)), self.arms]
        rewards = self.rewards + costs
        # Models recognise rewards such as 0 and 1, which rounding must not disguise.
        rewards = np.where(
            np.abs(rewards - rewards.round()) < 1e-14 * np.abs(costs), rewards.round(), rewards
        )
        return replace(self, offers=replace(self.offers, costs=None), rewards=rewards)

    def chosen(self) -> Logged:
        """Return the same rows, each offering only the option that was chosen."""
        offers = self.offers.at(np.arange(len(self)), self.slots)
        return replace(self, offers=offers, slots=np.zeros_like(self.slots))

    def detached(self) -> Logged:
        """Return rows that came from `chosen` with a new catalogue, which lists only the items that they use."""
        full_catalogue = self.offers.catalogue
        used, places = np.unique(self.arms, return_inverse=True)
        catalogue = full_catalogue.of_ids(tuple(full_catalogue.ids[arm] for arm in used))
        offers = Offers(self.contexts, catalogue, places[:, None], options=self.offers.option_features)
        return replace(self, offers=offers)

    def same_rows(self, other: Logged) -> bool:
        """Whether two logs have the same contexts and weights, whatever their arms and rewards."""
        return np.array_equal(self.contexts, other.contexts) and np.array_equal(self.weights, other.weights)
