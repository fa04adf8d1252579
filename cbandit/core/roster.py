"""Gives each item's id a permanent index, which stays the same when one catalogue replaces another."""

import numpy as np

from cbandit.core.arrays import Ints
from cbandit.core.offers import NO_ARM, Catalogue


class Roster:
    """The ids seen so far, indexed in the order of their first appearance."""

    def __init__(self, ids: tuple[str, ...]) -> None:
        self._places = {name: place for place, name in enumerate(ids)}
        # The latest catalogue, and the permanent index of each of its ids.
        self._catalogue: Catalogue | None = None
        self._catalogue_places = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self._places)

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(self._places)

    def places(self, catalogue: Catalogue, arms: Ints) -> Ints:
        """Return the permanent indices of these arms of a catalogue, adding any new ids. NO_ARM stays NO_ARM."""
        if not catalogue.items:
            return arms
        if catalogue is not self._catalogue:
            places = [self._places.setdefault(name, len(self._places)) for name in catalogue.ids]
            self._catalogue = catalogue
            self._catalogue_places = np.array([*places, NO_ARM])  # NO_ARM is -1, so it indexes the last entry
        return self._catalogue_places.take(arms)
