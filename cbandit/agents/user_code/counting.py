"""Counts each arm's rewards, for a user's rule that asks for `counts`."""

from typing import Annotated, NamedTuple

import numpy as np

from cbandit.agents.agent import Agent, Choices, ModelAgent
from cbandit.agents.rules.basic import Generators
from cbandit.agents.user_code.parts import UserRule
from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, runs_of, shown_by
from cbandit.core.offers import Logged, Offers
from cbandit.core.roster import Roster
from cbandit.core.state import Plain, Shape, plain, rebuilt, require
from cbandit.core.stopwatch import timed
from cbandit.models.base import Model


class _Counts(NamedTuple):
    """What a `CountingAgent` saves."""

    ids: Annotated[tuple[str, ...], Shape("ids")]
    counts: Annotated[Ints, Shape("ids")]
    rule: Plain  # what any `ModelAgent` saves


class CountingAgent(ModelAgent):
    """A model with a user's rule, which is told how many rewards of each offered arm the model has learned."""

    def __init__(self, model: Model, rule: UserRule, generators: Generators) -> None:
        super().__init__(model, rule, generators)
        self.decides_by_row = self.learns_by_row = False
        self._user_rule = rule
        self._roster = Roster(model.catalogue.ids)
        self._counts = np.zeros(len(self._roster), np.int64)

    def _places(self, offers: Offers, arms: Ints) -> Ints:
        """Return these arms' indices in `_counts`, which grows to take in any new items."""
        places = self._roster.places(offers.catalogue, arms)
        if len(self._roster) > len(self._counts):
            self._counts = np.pad(self._counts, (0, len(self._roster) - len(self._counts)))
        return places

    def _count(self, logged: Logged) -> None:
        places = self._places(logged.offers, logged.arms)
        np.add.at(self._counts, places, 1)

    def play(self, offers: Offers, block: Block) -> None:
        places = self._places(offers, offers.arms)
        for events in runs_of(block.events):
            with timed("choose" if events[0] >= 0 else "fit"):
                if events[0] >= 0:
                    self._user_rule.reward_counts = self._counts[places[events]]
                    self.model.choose(offers, block._replace(events=events), self.rule)
                elif logged := shown_by(offers, block, events):
                    self.model.update(logged)
                    self._count(logged)

    def fit(self, logged: Logged, n_rounds: int) -> None:
        super().fit(logged, n_rounds)
        self._count(logged)

    def _learn(self, logged: Logged) -> None:
        super()._learn(logged)
        self._count(logged)

    def _decide(self, offers: Offers, rounds: Ints, choices: Choices) -> None:
        places = self._places(offers, offers.arms)
        self._user_rule.reward_counts = self._counts[places]
        super()._decide(offers, rounds, choices)

    def decide_row(
        self, context: Floats, offered: list[int] | None = None
    ) -> tuple[int, list[float], list[float]]:
        return Agent.decide_row(self, context, offered)

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        Agent.update_row(self, context, arm, reward)

    def extra_state(self) -> Plain:
        return plain(_Counts(self._roster.ids, self._counts, super().extra_state()))

    def adopt_extra(self, saved: Plain) -> None:
        ids, counts, rule = rebuilt(_Counts, saved)
        super().adopt_extra(rule)
        # With fixed arms, the saved ones come first among this agent's, which may have gained some.
        self._roster = Roster(ids if self.catalogue.items else self.catalogue.ids)
        require(self._roster.ids[: len(ids)] == ids)
        self._counts = np.pad(counts, (0, len(self._roster) - len(ids)))
