"""Forces a few pulls of every arm before a policy chooses for itself."""

import math
from collections.abc import Mapping
from typing import Annotated, NamedTuple, Self

import numpy as np

from cbandit.agents.agent import Agent, Choices
from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.blocks import Block, play_part
from cbandit.core.draws import draw_marked
from cbandit.core.growth import Growth
from cbandit.core.offers import NO_ARM, Logged, Offers
from cbandit.core.roster import Roster
from cbandit.core.state import Plain, Shape, Stateful, plain, rebuilt, require


class Pulls(NamedTuple):
    """The saved count of each arm's pulls."""

    ids: Annotated[tuple[str, ...], Shape("ids")]
    counts: Annotated[Ints, Shape("ids")]


class InitialPulls(Agent):
    """Wraps an agent, and chooses for it until every offered arm has had `min_pulls` pulls.

    Each forced choice is drawn uniformly among the offered arms with the fewest pulls. The wrapped agent learns from
    all rewards, forced or not. A pull is a reward that has been learned or, in `play`, a forced choice whose reward
    is still on its way.
    """

    def __init__(self, agent: Agent, min_pulls: int) -> None:
        super().__init__(agent.catalogue, agent.generators)
        self.agent = agent
        self.block_size = agent.block_size
        self.wants_raw = agent.wants_raw
        self.decides_by_row = agent.decides_by_row
        self.learns_by_row = agent.learns_by_row
        self._min_pulls = min_pulls
        self._roster = Roster(agent.catalogue.ids)
        self._pulls = np.zeros(len(agent.catalogue), np.int64)
        self._pending_rounds: set[int] = set()  # rounds with a forced choice whose reward has not come

    def _places(self, offers: Offers, arms: Ints) -> Ints:
        """Return these arms' indices in `_pulls`, which grows to take in any new items."""
        places = self._roster.places(offers.catalogue, arms)
        n_new = len(self._roster) - len(self._pulls)
        if n_new:
            self._pulls = np.pad(self._pulls, (0, n_new))
        return places

    def _candidates(self, arms: Ints) -> Bools:
        """Mark the slots with the fewest pulls, along the last axis. None is marked once all have had enough."""
        pulls = np.where(arms == NO_ARM, self._min_pulls, self._pulls[arms])
        return np.asarray((pulls < self._min_pulls) & (pulls == pulls.min(axis=-1, keepdims=True)))

    def play(self, offers: Offers, block: Block) -> None:
        passed_on = np.ones(len(block.events), bool)  # the events that the wrapped agent carries out
        arms = self._places(offers, offers.arms)
        missing_pulls = int(np.maximum(self._min_pulls - self._pulls, 0).sum())
        for index, event in enumerate(block.events):
            if not (missing_pulls or self._pending_rounds):
                break
            if event >= 0 and missing_pulls:
                candidates = self._candidates(arms[event])
                if not candidates.any():
                    continue
                slot = block.slots[event] = draw_marked(candidates, self.rng)
                if len(block.probabilities):
                    block.probabilities[event] = candidates / candidates.sum()
                self._pulls[arms[event, slot]] += 1
                self._pending_rounds.add(block.rounds.item(event))
                passed_on[index] = False
                missing_pulls -= 1
            elif event < 0 and (t := block.rounds.item(~event)) in self._pending_rounds:
                self._pending_rounds.remove(t)
                slot = block.slots[~event]
                # The log recorded another arm, so no reward comes and the pull must be made again.
                if math.isnan(block.rewards[~event, slot]):
                    self._pulls[arms[~event, slot]] -= 1
                    missing_pulls += 1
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
        candidates = self._candidates(self._places(offers, offers.arms))
        forced = candidates.any(axis=1)
        if forced.any():
            choices.slots[forced] = draw_marked(candidates[forced], self.rng)
            choices.probabilities[forced] = candidates[forced] / candidates[forced].sum(axis=1, keepdims=True)

    def decide_row(
        self, context: Floats, offered: list[int] | None = None
    ) -> tuple[int, list[float], list[float]]:
        if min(self._pulls.tolist()) < self._min_pulls:
            return super().decide_row(context, offered)
        self.agent.clock = self.clock
        return self.agent.decide_row(self.transform.row(context), offered)

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        self.agent.update_row(self.transform.row(context), arm, reward)
        self._pulls[arm] += 1
        self.clock += 1

    @property
    def is_greedy(self) -> bool:
        return self.agent.is_greedy and bool(self._pulls.min() >= self._min_pulls)

    def predict(self, offers: Offers, sd: bool = True) -> tuple[Floats, Floats]:
        return self.agent.predict(self.transformed(offers), sd)

    def inherit(self, smaller: Self, growth: Growth) -> None:
        self.agent.inherit(smaller.agent, growth)
        if self.catalogue.items:
            self._roster = Roster(smaller._roster.ids)
        self._pulls = np.pad(smaller._pulls, (0, len(self._roster) - len(smaller._pulls)))
        self._inherit_common(smaller)

    def next_task(self) -> None:
        self.agent.next_task()

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {"agent": self.agent}

    def extra_state(self) -> Plain:
        return plain(Pulls(self._roster.ids, self._pulls))

    def adopt_extra(self, saved: Plain) -> None:
        ids, self._pulls = rebuilt(Pulls, saved)
        self._roster = Roster(ids)
        require(len(self._roster) == len(ids) and (self.catalogue.items or ids == self.catalogue.ids))
