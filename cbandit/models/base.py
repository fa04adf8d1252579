"""What every model and its settings provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.blocks import Block, shown_by
from cbandit.core.cache import Cache
from cbandit.core.offers import Catalogue, Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import Chooser, Needs, Prediction, Rule
from cbandit.core.settings import Spec
from cbandit.core.state import Stateful
from cbandit.core.streams import Streams


@dataclass(frozen=True)
class Setup:
    """What a policy may know before the first round. It holds no reward."""

    catalogue: Catalogue
    sample: Floats  # (n, d): the first contexts, for scales and inducing points
    feature_names: tuple[str, ...]
    horizon: int | None  # the rounds that it will play, where that is known
    cache: Cache
    streams: Streams
    first: Offers | None = None  # the rounds that the sample came from, for their options

    @property
    def offers(self) -> Offers:
        """The sample with its options. Without `first`, each context is offered one item of the catalogue."""
        if self.first is None:
            return Offers(self.sample, self.catalogue, np.arange(len(self.sample))[:, None] % self.n_arms)
        return replace(self.first[: len(self.sample)], contexts=self.sample[: len(self.first)])

    @property
    def n_arms(self) -> int:
        return len(self.catalogue)

    @property
    def n_features(self) -> int:
        return int(self.sample.shape[1])


class Model(Stateful, ABC):
    """Beliefs about each option's expected reward. All that it has learned is in `state`."""

    block_size = 1 << 13
    """The most events, or rows to predict, that it wants at once."""
    estimates_rewards = True
    """False for a baseline whose means only rank the arms."""
    learns_by_row = True
    """False if `update` does nothing, and it learns only when it is refitted."""
    reads_propensities = False
    """Whether it learns from the propensities, so that `update_row` is not enough."""

    def __init__(self, catalogue: Catalogue, **sizes: int) -> None:
        self.catalogue = catalogue
        self.sizes = {"K": len(catalogue)} | sizes

    @abstractmethod
    def fit(self, logged: Logged) -> None:
        """Learn from these rows, in place of anything learned before."""

    @abstractmethod
    def update(self, logged: Logged) -> None:
        """Learn from these rows too, just as if they came one by one."""

    @abstractmethod
    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        """Changes nothing."""

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        """Carry out a block. A model may have a faster loop of its own, which must make the same choices."""
        for events in np.split(block.events, np.flatnonzero(np.diff(block.events < 0)) + 1):
            if events[0] >= 0:
                self.choose(offers, block._replace(events=events), rule)
            elif logged := shown_by(offers, block, events):
                self.update(logged)

    def choose(self, offers: Offers, block: Block, rule: Rule) -> None:
        """Make all of a block's choices at once, and learn nothing."""
        rows = block.events[block.events >= 0]
        if not len(rows):
            return
        asked = offers if len(rows) == len(offers) else offers[rows]
        slots, told = block.slots[rows], rows if len(block.probabilities) else rows[:0]
        probabilities = block.probabilities[told]
        rule.choose(self.predict(asked, rule.needs), asked.counts, block.rounds[rows], slots, probabilities)
        block.slots[rows], block.probabilities[told] = slots, probabilities

    def refit(self, only_if_stale: bool = False) -> None:
        """For a batch model, learn from the rows that `update` has only kept."""

    def next_task(self) -> None:
        """For a model that carries a prior between tasks, end the current one."""

    def predict_row(self, context: Floats, needs: Needs) -> Prediction:
        """For every arm in one round. Its arrays may be overwritten by the next call."""
        return self.predict(Offers(context[None], self.catalogue), needs)

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        self.update(Logged(Offers(context[None], self.catalogue), np.array([arm]), np.array([reward])))


def fast_chooser(offers: Offers, block: Block, rule: Rule) -> Chooser | None:
    """The rule, if a compiled loop over every arm can play the block with it, and has any learning to do."""
    return rule.chooser(block.probabilities) if offers.offered is None and block.events.min() < 0 else None


class ModelSpec(Spec):
    shareable: ClassVar[bool] = False
    """Whether frozen policies should share one fit and its predictions, as these are slow."""

    is_batch: ClassVar[bool] = False
    """Whether it learns from a whole log at once, and so cannot start cold or play round by round."""
    handles_items: ClassVar[bool] = False
    """Whether `build` takes a catalogue of items by itself."""
    if_too_large: ClassVar[str] = "Use fewer features or arms, or leave it out with --policy."

    @abstractmethod
    def build(self, setup: Setup, rng: np.random.Generator) -> Model:
        """`rng` is the policy's own, and is saved with it."""

    @abstractmethod
    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        """Bytes at the peak, with this many rewards learned in play after this many training rounds."""

    def check(self, outline: Outline, cache: Cache) -> None:
        """Raise InputError if the model does not suit the problem."""

    def binary(self, cache: Cache) -> str | None:
        """What to call the model in a refusal, if it takes only rewards of 0 or 1."""
        return None

    @property
    def sample_rows(self) -> int:
        """How many of the first contexts it needs to see, if that is more than usual."""
        return 0
