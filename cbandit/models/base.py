"""Defines the interfaces that every reward model, and every model's settings, must implement."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.blocks import Block, runs_of, shown_by
from cbandit.core.cache import Cache
from cbandit.core.growth import CannotGrow, Growth
from cbandit.core.offers import Catalogue, Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import Chooser, Needs, Prediction, Rule
from cbandit.core.settings import Spec
from cbandit.core.state import Stateful
from cbandit.core.stopwatch import timed
from cbandit.core.streams import Streams


@dataclass(frozen=True)
class Setup:
    """What a policy may know before the first round. It holds no reward."""

    catalogue: Catalogue
    sample: Floats  # (n, d): the first contexts, for scales and inducing points
    feature_names: tuple[
        str, ...
    ]  # `Layout.of` these tells each feature's column and kind: see core/features.py
    horizon: int | None  # the rounds that it will play, where that is known
    cache: Cache
    streams: Streams
    # The rounds that the sample came from, which say what each context was offered.
    first: Offers | None = None

    @property
    def offers(self) -> Offers:
        """The sample's contexts with the arms that they were offered. Without `first`, each gets one arm in turn."""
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
    """Estimates each option's expected reward, with its uncertainty. All that it has learned is in `state`."""

    block_size = 1 << 13
    """The most events to play, or rows to predict, that it should be given at once."""
    estimates_rewards = True
    """False for a baseline whose means only rank the arms."""
    learns_by_row = True
    """False if `update` does nothing, and it learns only when it is refitted."""
    reads_propensities = False
    """Whether it learns from the propensities, in which case `update_row`, which takes none, cannot be used."""
    kept_share: float | None = None
    """For a model that forgets by evidence: the share of the earlier rows' weight that its latest refit kept."""

    def __init__(self, catalogue: Catalogue, **sizes: int) -> None:
        """`sizes` give values to the names in the `Shape` annotations of the state, for checking a saved one."""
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
        """Predict the expected reward of each offered arm, with whatever else `needs` asks for. Changes nothing."""

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        """Play a block's events in order: choose with the rule, and learn each reward when it is shown.

        A model may override this with a faster loop, which must make the same choices.
        """
        for events in runs_of(block.events):
            with timed("choose" if events[0] >= 0 else "fit"):
                if events[0] >= 0:
                    self.choose(offers, block._replace(events=events), rule)
                elif logged := shown_by(offers, block, events):
                    self.update(logged)

    def choose(self, offers: Offers, block: Block, rule: Rule) -> None:
        """Make all of a block's choices at once, and learn nothing."""
        rows = block.events[block.events >= 0]
        if not len(rows):
            return
        to_decide = offers if len(rows) == len(offers) else offers[rows]
        slots = block.slots[rows]
        probability_rows = rows if len(block.probabilities) else rows[:0]
        probabilities = block.probabilities[probability_rows]
        prediction = self.predict(to_decide, rule.needs)
        rule.choose(prediction, to_decide.counts, block.rounds[rows], slots, probabilities)
        block.slots[rows] = slots
        block.probabilities[probability_rows] = probabilities

    def refit(self, only_if_stale: bool = False) -> None:
        """Learn from the rows that `update` has only stored. This is for a model that learns a whole log at once.

        With `only_if_stale`, the model waits until enough new rows have come to be worth a refit.
        """

    def next_task(self) -> None:
        """End the current task. This is for a model that carries a prior between tasks."""

    @property
    def novelty(self) -> Floats | None:
        """For each fixed arm, a number that falls from 1 to 0 as its first rows come.

        It is None unless the model shrinks new arms towards the others so much that it would not try them itself.
        """
        return None

    def held_rows(self) -> Logged | None:
        """Return the rows from which it could be fitted again, oldest first, or None if it keeps none."""
        return None

    def inherit(self, smaller: Self, growth: Growth) -> None:
        """Take over what a model with the same settings, but fewer arms or features, has learned.

        This model must have learned nothing, and the other is left as it is. By default the other's rows are learned
        again, so a model that keeps only sums must override this. Raises CannotGrow if neither is possible.
        """
        rows = smaller.held_rows()
        if rows is None:
            raise CannotGrow("its model keeps no rows to learn from again. Train it anew.")
        if len(rows):
            self.fit(growth.logged(rows))

    def predict_row(self, context: Floats, needs: Needs) -> Prediction:
        """Predict every arm for one context. The next call may overwrite the arrays that are returned."""
        return self.predict(Offers(context[None], self.catalogue), needs)

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        self.update(Logged(Offers(context[None], self.catalogue), np.array([arm]), np.array([reward])))


def fast_chooser(offers: Offers, block: Block, rule: Rule) -> Chooser | None:
    """Return the compiled rule if a model's own loop should play this block, and otherwise None.

    Such a loop needs every arm to be on offer, and is worth using only if the block shows some reward.
    """
    return rule.chooser(block.probabilities) if offers.offered is None and block.events.min() < 0 else None


class ModelSpec(Spec):
    """A model's settings, from which it is checked, sized and built.

    The first line of a subclass's docstring describes the model in a run's report.
    """

    shareable: ClassVar[bool] = False
    """Whether fitting and predicting are so slow that frozen policies with this model should share them."""

    is_batch: ClassVar[bool] = False
    """Whether it learns from a whole log at once, and so cannot start cold or play round by round."""
    handles_items: ClassVar[bool] = False
    """Whether the model that `build` makes works on items as it is. Others are adapted by `build_model`."""
    if_too_large: ClassVar[str] = "Use fewer features or arms, or leave it out with --policy."
    """The advice to give if the model would not fit in memory."""

    @abstractmethod
    def build(self, setup: Setup, rng: np.random.Generator) -> Model:
        """Build a model that has learned nothing. `rng` is the policy's own generator, which is saved with it."""

    @abstractmethod
    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        """Estimate the peak memory in bytes, for `trained` training rounds and then `rewards` rewards in play."""

    def check(self, outline: Outline, cache: Cache) -> None:
        """Raise InputError if the model does not suit the problem."""

    def reads_codes(self, on_items: bool) -> bool:
        """Whether it takes a many-levelled category in the context as a code. If not, it is given one-hot flags."""
        return False

    def binary(self, cache: Cache) -> str | None:
        """Return the model's name for an error message if it takes only rewards of 0 or 1, and otherwise None."""
        return None

    @property
    def sample_rows(self) -> int:
        """How many of the first contexts it needs in `Setup.sample`, or 0 if the usual number will do."""
        return 0
