"""Refits a model from the rewards that it remembers: to forget old ones, or where it cannot learn row by row."""

import math
from dataclasses import dataclass

import numpy as np

from cbandit.arrays import Floats
from cbandit.policies.base import Block, Observations
from cbandit.policies.blocks import play_part, shown_by
from cbandit.policies.composed import Chooser, Model


@dataclass(frozen=True)
class Schedule:
    """Refit whenever the rewards in memory have grown by `growth`, and by at least `fewest`."""

    growth: float
    fewest: int = 1
    memory: int | None = None  # the latest rewards to keep
    discount: float = 1.0  # a reward's weight is this to the power of the number of later ones


class Refitted:
    """Between refits the model goes on learning in its own way, if it has one."""

    def __init__(self, model: Model, schedule: Schedule) -> None:
        self._model, self._schedule, self.block_size = model, schedule, model.block_size
        self._remembered: list[Observations] = []
        self._until_refit = schedule.fewest

    def fit(self, seen: Observations) -> None:
        schedule = self._schedule
        seen = seen.take(slice(-schedule.memory, None)) if schedule.memory else seen
        n = len(seen.arms)
        self._model.fit(seen._replace(weights=schedule.discount ** np.arange(n - 1.0, -1, -1)))
        self._remembered = [seen]
        self._until_refit = max(math.ceil(n * schedule.growth), schedule.fewest)

    def predict(self, contexts: Floats) -> tuple[Floats, Floats]:
        return self._model.predict(contexts)

    def play(self, block: Block, chooser: Chooser) -> None:
        events = block.events
        while len(events):
            stop = np.cumsum(events < 0).searchsorted(self._until_refit) + 1
            now, events = events[:stop], events[stop:]
            play_part(block, now, lambda part: self._model.play(part, chooser))
            self._remembered.append(shown_by(block, now))
            self._until_refit -= len(self._remembered[-1].arms)
            if not self._until_refit:
                self.fit(Observations(*map(np.concatenate, zip(*self._remembered, strict=True))))
