"""Refits a model on the rewards that it has stored, to forget old ones or because it cannot learn row by row."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, play_part, shown_by
from cbandit.core.offers import Logged, Offers
from cbandit.core.prediction import Needs, Prediction, Rule
from cbandit.core.state import (
    Shape,
    Stateful,
    Within,
    require,
)
from cbandit.models.base import Model, ModelSpec, Setup

FORGOTTEN_WEIGHT = 0.01
"""A discounted reward is dropped once its weight falls below this."""
# A model that forgets is not refitted until at least 1 / this of the rewards that it keeps are new.
_REFITS_PER_MEMORY = 16


class ForgettingSpec(ModelSpec):
    """The settings of a model that can forget old rewards, by a sliding window or by discounting."""

    window: Annotated[int, Field(ge=2)] | None = None
    """Keep only this many of the latest rewards."""
    discount: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Multiply each reward's weight by this factor whenever a later reward arrives. 1 forgets nothing."""

    @abstractmethod
    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        """Build the model itself, without the wrapper that refits it."""

    @property
    def refit_growth(self) -> tuple[float, int] | None:
        """The `growth` and `fewest` of the model's `Schedule`, or None if it needs no refits unless it forgets."""
        return None

    @property
    def remembered(self) -> int | None:
        """How many of the latest rewards the model keeps, or None if it forgets nothing."""
        discount_horizon = (
            math.ceil(math.log(FORGOTTEN_WEIGHT) / math.log(self.discount)) if self.discount < 1 else None
        )
        return min(filter(None, (self.window, discount_horizon)), default=None)

    def build(self, setup: Setup, rng: np.random.Generator) -> Model:
        return self.with_refits(self.plain_model(setup, rng), setup)

    def with_refits(self, model: Model, setup: Setup) -> Model:
        """Wrap the model in `Refitted` if it forgets or needs refits, and otherwise return it as it is."""
        if self.refit_growth is None and self.remembered is None:
            return model
        growth, fewest = self.refit_growth or (0.0, 1)
        if self.remembered:
            fewest = max(fewest, self.remembered // _REFITS_PER_MEMORY)
        return Refitted(model, Schedule(growth, fewest, self.remembered, self.discount), setup.n_features)


@dataclass(frozen=True)
class Schedule:
    """When to refit, and on which rewards.

    A refit comes once the new rewards are a share `growth` of those in the last fit, and at least `fewest`.
    """

    growth: float
    fewest: int = 1
    memory: int | None = None  # how many of the latest rewards to keep. None for all
    discount: float = 1.0


class Remembered(NamedTuple):
    """The saved state of `Refitted`: the rows that it will refit on."""

    contexts: Annotated[Floats, Shape("n", "d")]
    arms: Annotated[Ints, Shape("n"), Within(0)]
    rewards: Annotated[Floats, Shape("n")]
    until_refit: Annotated[int, Within(1)]  # the rewards still to come before the next refit
    ids: tuple[str, ...] | None  # the items' ids, which `arms` index. None for fixed arms
    options: Annotated[Floats | None, Shape("n", 1, "m")]  # each chosen item's features. None for fixed arms


class Refitted(Model):
    """Wraps a model, stores its rewards, and refits it on a schedule.

    Between refits the model goes on learning row by row, if it can.
    """

    def __init__(self, model: Model, schedule: Schedule, n_features: int) -> None:
        super().__init__(model.catalogue, d=n_features, m=model.catalogue.n_features)
        self.model = model
        self._schedule = schedule
        self.block_size = model.block_size
        no_offers = Offers(np.empty((0, n_features)), self.catalogue)
        if self.catalogue.items:
            no_offers = replace(no_offers, offered=np.empty((0, 1), np.int64))
        self._rows = [Logged(no_offers, np.empty(0, np.int64), np.empty(0))]
        self._until_refit = schedule.fewest

    def fit(self, logged: Logged) -> None:
        schedule = self._schedule
        logged = logged[-schedule.memory :] if schedule.memory else logged
        n = len(logged)
        self.model.fit(replace(logged, importance=schedule.discount ** np.arange(n - 1.0, -1, -1)))
        self._rows = [self._to_store(logged)]
        self._until_refit = max(math.ceil(n * schedule.growth), schedule.fewest)

    def update(self, logged: Logged) -> None:
        while logged:
            before_refit, logged = logged[: self._until_refit], logged[self._until_refit :]
            self.model.update(before_refit)
            # Indexing by an array makes a copy, which the caller cannot change.
            self._remember(before_refit[np.arange(len(before_refit))])

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        return self.model.predict(offers, needs)

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        events = block.events
        while len(events):
            stop = np.cumsum(events < 0).searchsorted(self._until_refit) + 1
            before_refit, events = events[:stop], events[stop:]
            play_part(offers, block, before_refit, lambda offers, part: self.model.play(offers, part, rule))
            self._remember(shown_by(offers, block, before_refit))

    def _to_store(self, logged: Logged) -> Logged:
        """Return the rows as they are stored. For items that is only the chosen ones, without their catalogue."""
        return logged.chosen().detached() if self.catalogue.items else logged

    def _remember(self, logged: Logged) -> None:
        """Store rows that the model has just learned, and refit it if that is due."""
        self._rows.append(self._to_store(logged))
        self._until_refit -= len(logged)
        if not self._until_refit:
            self.fit(Logged.joined(self._rows))

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {"model": self.model}

    def to_state(self) -> Remembered:
        rows = self._to_store(Logged.joined(self._rows))
        items = (rows.offers.catalogue.ids, rows.offers.options) if self.catalogue.items else (None, None)
        return Remembered(rows.contexts, rows.arms, rows.rewards, self._until_refit, *items)

    def adopt(self, state: Remembered) -> None:
        require((state.ids is not None) == (state.options is not None) == self.catalogue.items)
        require((state.arms < len(self.catalogue if state.ids is None else state.ids)).all())
        offers = Offers(state.contexts, self.catalogue)
        slots = state.arms
        if state.ids is not None:
            catalogue = self.catalogue.of_ids(state.ids)
            offers = Offers(state.contexts, catalogue, state.arms[:, None], options=state.options)
            slots = np.zeros_like(slots)
        self._rows = [Logged(offers, slots, state.rewards)]
        self._until_refit = state.until_refit

    def held_rows(self) -> Logged:
        return Logged.joined(self._rows)

    def training_rows(self) -> Floats:
        return max(np.vstack([rows.contexts for rows in self._rows]), super().training_rows(), key=len)

    def freeze(self) -> None:
        super().freeze()
        self._rows = [self._rows[0][:0]]
