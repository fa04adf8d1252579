"""Models that take rewards in small batches, so that NumPy's overhead is shared between rounds."""

from abc import abstractmethod

import numpy as np

from cbandit.core.blocks import Block, shown_by
from cbandit.core.offers import Logged, Offers
from cbandit.core.prediction import Rule
from cbandit.models.base import Model

_SHARE = 1 / 40
_LARGEST, _LARGEST_WITH_IDS = 32, 12  # a new item keeps its bonus until its batch ends


class Batched(Model):
    def batch_size(self, learned: int) -> int:
        """After this many rewards."""
        return int(min(max(learned * _SHARE, 1), _LARGEST if self.catalogue.anonymous else _LARGEST_WITH_IDS))

    @property
    @abstractmethod
    def until_batch_ends(self) -> int: ...

    @abstractmethod
    def hold(self, logged: Logged) -> None:
        """Keep rows that fit in the batch."""

    @abstractmethod
    def learn_batch(self) -> None: ...

    def update(self, logged: Logged) -> None:
        while logged:
            n = self.until_batch_ends
            self.hold(logged[:n])
            logged = logged[n:]
            if not self.until_batch_ends:
                self.learn_batch()

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        """Nothing changes within a batch, so its choices are made together."""
        ends, start, shown = np.flatnonzero(block.events < 0) + 1, 0, 0
        while start < len(block.events):
            shown += self.until_batch_ends
            stop = ends[shown - 1] if shown <= len(ends) else len(block.events)
            events, start = block.events[start:stop], stop
            self.choose(offers, block._replace(events=events), rule)
            self.update(shown_by(offers, block, events))
