"""A lasting place for each id, since a catalogue of items may be replaced by another."""

import numpy as np

from cbandit.core.arrays import Ints
from cbandit.core.offers import NO_ARM, Catalogue


class Roster:
    """Ids in the order in which they were first met."""

    def __init__(self, ids: tuple[str, ...]) -> None:
        self._places = {name: place for place, name in enumerate(ids)}
        self._catalogue: Catalogue | None = None  # the last that was met, with its ids' places
        self._its_places = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self._places)

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(self._places)

    def places(self, catalogue: Catalogue, arms: Ints) -> Ints:
        """The lasting places of these arms of a catalogue, whose new ids are taken in. NO_ARM stays."""
        if not catalogue.items:
            return arms
        if catalogue is not self._catalogue:
            own = [self._places.setdefault(name, len(self._places)) for name in catalogue.ids]
            self._catalogue, self._its_places = catalogue, np.array([*own, NO_ARM])
        return self._its_places.take(arms)
