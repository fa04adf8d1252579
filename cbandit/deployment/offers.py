"""Gathers what logged decisions chose among into one list of arms, with each item's features as they were then."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from cbandit.core.arrays import Ints
from cbandit.deployment.reading import Decisions
from cbandit.deployment.records import ItemTable, Row
from cbandit.tables.arms import ArmNames


@dataclass(frozen=True)
class LoggedOffers:
    """The offers of n decisions. An entry is an arm with its features, so an item that changed has several."""

    ids: list[Any]  # each entry's arm. An option without an id goes by its position in its call
    rows: list[Row]  # each entry's features, in the order in which they were first offered
    is_anonymous: bool  # whether any option had no id
    offers: list[tuple[int, ...]]  # the distinct offers, as entries
    offer_of: Ints  # (n,): each decision's index into `offers`
    taken: Ints  # (n,): the entry that each decision chose

    @classmethod
    def of(cls, logged: Decisions, with_features: bool = True) -> Self:
        """Gather the offers. Without features, each arm has one entry."""
        facts = logged.facts
        entries = _Entries(with_features)
        calls = facts[["version", "item_table", "available"]].astype(object).fillna("")
        offer_of, distinct_calls = pd.MultiIndex.from_frame(calls).factorize()
        listings: dict[str, _Listing] = {}
        listing_of = []
        offers = []
        for name, checksum, available in distinct_calls:
            version = logged.versions[name]
            key = checksum or version.item_table or name
            if key not in listings:
                arms = version.arms or []
                table = logged.item_tables.get(key) or ItemTable(arms, [{}] * len(arms))
                listings[key] = _Listing(table, entries)
            listing = listings[key]
            listing_of.append(listing)
            offers.append(tuple(map(listing.entry, json.loads(available))) if available else listing.whole)
        actions = zip(offer_of.tolist(), facts["action"].tolist(), strict=True)
        taken = np.array([listing_of[offer].entry(action) for offer, action in actions], np.int64)
        is_anonymous = any(table.ids is None for table in logged.item_tables.values())
        return cls(entries.ids, entries.rows, is_anonymous, offers, offer_of.astype(np.int64), taken)

    def columns(self, labels: list[Any], index: pd.Index) -> tuple[pd.Series[Any], pd.Series[Any]]:
        """Return the decisions' actions and their tuples of available arms, given a label for each entry."""
        offers = pd.Series([tuple(labels[entry] for entry in offer) for offer in self.offers], dtype=object)
        return pd.Series(labels).take(self.taken).set_axis(index), offers.take(self.offer_of).set_axis(index)

    def is_always(self, labels: list[Any], arms: list[Any]) -> bool:
        """Return whether every decision was among just these arms, given a label for each entry."""
        return all({labels[entry] for entry in offer} == set(arms) for offer in set(self.offers))

    def first_entries(self) -> Ints:
        """Return, for each entry, the first one with the same id."""
        first: dict[Any, int] = {}
        return np.array([first.setdefault(id, entry) for entry, id in enumerate(self.ids)], np.int64)


class _Entries:
    """Numbers the distinct pairs of an arm and its features."""

    def __init__(self, with_features: bool) -> None:
        self.ids: list[Any] = []
        self.rows: list[Row] = []
        self._with_features = with_features
        self._numbers: dict[tuple[str, str], int] = {}
        self._spellings: dict[str, Any] = {}  # one version may have the arm 1, and another the arm "1"

    def number(self, id: Any, row: Row) -> int:
        row = row if self._with_features else {}
        key = (str(id), repr(row))
        if key not in self._numbers:
            self._numbers[key] = len(self.ids)
            self.ids.append(self._spellings.setdefault(str(id), id))
            self.rows.append(row)
        return self._numbers[key]


class _Listing:
    """Finds the entries of one table of items, or of one version's arms, by any name that a policy accepts."""

    def __init__(self, table: ItemTable, entries: _Entries) -> None:
        ids = list(range(len(table.rows))) if table.ids is None else table.ids
        self.whole = tuple(entries.number(id, row) for id, row in zip(ids, table.rows, strict=True))
        self._names = ArmNames(map(str, ids))
        self._found = dict(zip(map(str, ids), self.whole, strict=True))
        self._entries = entries

    def entry(self, arm: Any) -> int:
        """Return an arm's entry. One that is not listed is a new arm, which a call offered."""
        name = str(arm)
        if name not in self._found:
            place = self._names.search(name)
            self._found[name] = self._entries.number(arm, {}) if place is None else self.whole[place]
        return self._found[name]
