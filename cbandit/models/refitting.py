"""Refits a model from the rewards that it remembers: to forget old ones, or where it cannot learn row by row."""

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


class ForgettingSpec(ModelSpec):
    window: Annotated[int, Field(ge=2)] | None = None
    """Keep only this many of the latest rewards."""
    discount: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Weight a reward by this to the power of the number of later ones."""

    @abstractmethod
    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        """The model without its refits."""

    @property
    def refit_growth(self) -> tuple[float, int] | None:
        """For a model that needs refits: by what share, and by how many at least, rewards grow between them."""
        return None

    @property
    def remembered(self) -> int | None:
        """How many rewards it keeps, if it forgets."""
        faded = math.ceil(math.log(FORGOTTEN_WEIGHT) / math.log(self.discount)) if self.discount < 1 else None
        return min(filter(None, (self.window, faded)), default=None)

    def build(self, setup: Setup, rng: np.random.Generator) -> Model:
        return self.with_refits(self.plain_model(setup, rng), setup)

    def with_refits(self, model: Model, setup: Setup) -> Model:
        if self.refit_growth is None and self.remembered is None:
            return model
        growth, fewest = self.refit_growth or (0.0, 1)
        if self.remembered:
            fewest = max(fewest, self.remembered // 16)
        return Refitted(model, Schedule(growth, fewest, self.remembered, self.discount), setup.n_features)


@dataclass(frozen=True)
class Schedule:
    """Refit whenever the rewards in memory have grown by `growth`, and by at least `fewest`."""

    growth: float
    fewest: int = 1
    memory: int | None = None  # the latest rewards to keep
    discount: float = 1.0


class Remembered(NamedTuple):
    contexts: Annotated[Floats, Shape("n", "d")]
    arms: Annotated[Ints, Shape("n"), Within(0)]
    rewards: Annotated[Floats, Shape("n")]
    until_refit: Annotated[int, Within(1)]
    ids: tuple[str, ...] | None  # of items: the catalogue that `arms` are places in
    options: Annotated[Floats | None, Shape("n", 1, "m")]  # of items


class Refitted(Model):
    """Between refits the model goes on learning in its own way, if it has one."""

    def __init__(self, model: Model, schedule: Schedule, n_features: int) -> None:
        super().__init__(model.catalogue, d=n_features, m=model.catalogue.n_features)
        self.model, self._schedule, self.block_size = model, schedule, model.block_size
        nothing = Offers(np.empty((0, n_features)), self.catalogue)
        if self.catalogue.items:
            nothing = replace(nothing, offered=np.empty((0, 1), np.int64))
        self._rows = [Logged(nothing, np.empty(0, np.int64), np.empty(0))]
        self._until_refit = schedule.fewest

    def fit(self, logged: Logged) -> None:
        schedule = self._schedule
        logged = logged[-schedule.memory :] if schedule.memory else logged
        n = len(logged)
        self.model.fit(replace(logged, importance=schedule.discount ** np.arange(n - 1.0, -1, -1)))
        self._rows = [self._kept(logged)]
        self._until_refit = max(math.ceil(n * schedule.growth), schedule.fewest)

    def update(self, logged: Logged) -> None:
        while logged:
            now, logged = logged[: self._until_refit], logged[self._until_refit :]
            self.model.update(now)
            self._remember(now[np.arange(len(now))])  # a copy, which the caller cannot change

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        return self.model.predict(offers, needs)

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        events = block.events
        while len(events):
            stop = np.cumsum(events < 0).searchsorted(self._until_refit) + 1
            now, events = events[:stop], events[stop:]
            play_part(offers, block, now, lambda offers, part: self.model.play(offers, part, rule))
            self._remember(shown_by(offers, block, now))

    def _kept(self, logged: Logged) -> Logged:
        """Of items, only the chosen options, and none of the catalogue that they came from."""
        return logged.chosen().detached() if self.catalogue.items else logged

    def _remember(self, logged: Logged) -> None:
        self._rows.append(self._kept(logged))
        self._until_refit -= len(logged)
        if not self._until_refit:
            self.fit(Logged.joined(self._rows))

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {"model": self.model}

    def to_state(self) -> Remembered:
        rows = self._kept(Logged.joined(self._rows))
        items = (rows.offers.catalogue.ids, rows.offers.options) if self.catalogue.items else (None, None)
        return Remembered(rows.contexts, rows.arms, rows.rewards, self._until_refit, *items)

    def adopt(self, state: Remembered) -> None:
        require((state.ids is not None) == (state.options is not None) == self.catalogue.items)
        require((state.arms < len(self.catalogue if state.ids is None else state.ids)).all())
        offers, slots = Offers(state.contexts, self.catalogue), state.arms
        if state.ids is not None:
            catalogue = self.catalogue.of_ids(state.ids)
            offers = Offers(state.contexts, catalogue, state.arms[:, None], options=state.options)
            slots = np.zeros_like(slots)
        self._rows = [Logged(offers, slots, state.rewards)]
        self._until_refit = state.until_refit

    def training_rows(self) -> Floats:
        return max(np.vstack([rows.contexts for rows in self._rows]), super().training_rows(), key=len)

    def freeze(self) -> None:
        super().freeze()
        self._rows = [self._rows[0][:0]]
