"""Trying every arm a few times before a policy takes over."""

import math
from collections.abc import Mapping
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.agents.agent import Agent, Choices
from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.blocks import Block, play_part
from cbandit.core.draws import draw_marked
from cbandit.core.offers import NO_ARM, Logged, Offers
from cbandit.core.roster import Roster
from cbandit.core.state import Plain, Shape, Stateful, plain, rebuilt, require


class Pulls(NamedTuple):
    ids: Annotated[tuple[str, ...], Shape("ids")]
    counts: Annotated[Ints, Shape("ids")]


class InitialPulls(Agent):
    """While an offered arm lacks its pulls, one of those with the fewest is drawn. The agent learns from all.

    A pull is a reward that it has learned, or in play a choice whose reward is still on its way.
    """

    def __init__(self, agent: Agent, wanted: int) -> None:
        super().__init__(agent.catalogue, agent.generators)
        self.agent, self._wanted = agent, wanted
        self.block_size, self.wants_raw = agent.block_size, agent.wants_raw
        self._roster, self._pulls = Roster(agent.catalogue.ids), np.zeros(len(agent.catalogue), np.int64)
        self.decides_by_row, self.learns_by_row = agent.decides_by_row, agent.learns_by_row
        self._unshown: set[int] = set()  # the rounds of its own choices

    def _places(self, offers: Offers, arms: Ints) -> Ints:
        places = self._roster.places(offers.catalogue, arms)
        if new := len(self._roster) - len(self._pulls):
            self._pulls = np.pad(self._pulls, (0, new))
        return places

    def _due(self, arms: Ints) -> Bools:
        """The slots to draw among, along the last axis. None is marked once the offered arms have their pulls."""
        pulls = np.where(arms == NO_ARM, self._wanted, self._pulls[arms])
        return np.asarray((pulls < self._wanted) & (pulls == pulls.min(axis=-1, keepdims=True)))

    def play(self, offers: Offers, block: Block) -> None:
        passed_on, arms = np.ones(len(block.events), bool), self._places(offers, offers.arms)
        lacking = int(np.maximum(self._wanted - self._pulls, 0).sum())
        for index, event in enumerate(block.events):
            if not (lacking or self._unshown):
                break
            if event >= 0 and lacking and (due := self._due(arms[event])).any():
                slot = block.slots[event] = draw_marked(due, self.rng)
                if len(block.probabilities):
                    block.probabilities[event] = due / due.sum()
                self._pulls[arms[event, slot]] += 1
                self._unshown.add(block.rounds.item(event))
                passed_on[index], lacking = False, lacking - 1
            elif event < 0 and (t := block.rounds.item(~event)) in self._unshown:
                self._unshown.remove(t)
                if math.isnan(block.rewards[~event, block.slots[~event]]):  # a log that holds another arm
                    self._pulls[arms[~event, block.slots[~event]]] -= 1
                    lacking += 1
        play_part(offers, block, block.events[passed_on], self.agent.play)

    def fit(self, logged: Logged, n_rounds: int) -> None:
        self.agent.fit(logged, n_rounds)
        self.clock = n_rounds
        self._count(logged)

    def _learn(self, logged: Logged) -> None:
        self.agent.update(logged)
        self._count(logged)

    def _count(self, logged: Logged) -> None:
        arms = self._places(logged.offers, logged.arms)
        self._pulls += np.bincount(arms, minlength=len(self._pulls))

    def _decide(self, offers: Offers, rounds: Ints, choices: Choices) -> None:
        self.agent._decide(offers, rounds, choices)
        due = self._due(self._places(offers, offers.arms))
        if (rows := due.any(axis=1)).any():
            choices.slots[rows] = draw_marked(due[rows], self.rng)
            choices.probabilities[rows] = due[rows] / due[rows].sum(axis=1, keepdims=True)

    def decide_row(
        self, context: Floats, offered: list[int] | None = None
    ) -> tuple[int, list[float], list[float]]:
        if min(self._pulls.tolist()) < self._wanted:
            return super().decide_row(context, offered)
        self.agent.clock = self.clock
        return self.agent.decide_row(self.transform.row(context), offered)

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        self.agent.update_row(self.transform.row(context), arm, reward)
        self._pulls[arm] += 1
        self.clock += 1

    def next_task(self) -> None:
        self.agent.next_task()

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {"agent": self.agent}

    def own_state(self) -> Plain:
        return plain(Pulls(self._roster.ids, self._pulls))

    def adopt_own(self, saved: Plain) -> None:
        ids, self._pulls = rebuilt(Pulls, saved)
        self._roster = Roster(ids)
        require(len(self._roster) == len(ids) and (self.catalogue.items or ids == self.catalogue.ids))
