"""Defines the base class of models that learn in small batches, which shares NumPy's overhead between rounds."""

from abc import abstractmethod

import numpy as np

from cbandit.core.blocks import Block, shown_by
from cbandit.core.offers import Logged, Offers
from cbandit.core.prediction import Rule
from cbandit.models.base import Model

_BATCH_SHARE = 1 / 40  # a batch's size, as a share of the rewards learned so far
_LARGEST_BATCH = 32
# Batches are smaller where items have ids, because a new item keeps its exploration bonus until its batch ends.
_LARGEST_BATCH_WITH_IDS = 12


class Batched(Model):
    """A model that stores rewards until a batch is full, and changes its predictions only then."""

    def batch_size(self, learned: int) -> int:
        """Return the size of the batch that starts once `learned` rewards have been learned."""
        largest = _LARGEST_BATCH if self.catalogue.anonymous else _LARGEST_BATCH_WITH_IDS
        return int(min(max(learned * _BATCH_SHARE, 1), largest))

    @property
    @abstractmethod
    def until_batch_ends(self) -> int:
        """The number of rows that the current batch still lacks."""

    @abstractmethod
    def add_to_batch(self, logged: Logged) -> None:
        """Store these rows without learning from them. There are at most `until_batch_ends` of them."""

    @abstractmethod
    def learn_batch(self) -> None:
        """Learn from the rows of the current batch, and start a new one."""

    def update(self, logged: Logged) -> None:
        while logged:
            n = self.until_batch_ends
            self.add_to_batch(logged[:n])
            logged = logged[n:]
            if not self.until_batch_ends:
                self.learn_batch()

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        """Play a block a batch at a time. Predictions are fixed within a batch, so its choices are made together."""
        after_rewards = np.flatnonzero(block.events < 0) + 1  # the position just after each reward's event
        start = 0
        n_rewards = 0
        while start < len(block.events):
            n_rewards += self.until_batch_ends
            stop = after_rewards[n_rewards - 1] if n_rewards <= len(after_rewards) else len(block.events)
            events = block.events[start:stop]
            self.choose(offers, block._replace(events=events), rule)
            self.update(shown_by(offers, block, events))
            start = stop
