"""What an agent does when one task ends and the next begins."""

from collections.abc import Callable

import numpy as np

from cbandit.agents.agent import Agent, Choices, ModelAgent
from cbandit.agents.initial_pulls import InitialPulls
from cbandit.core.arrays import Ints
from cbandit.core.blocks import Block, play_part, shown_by
from cbandit.core.offers import Logged, Offers
from cbandit.models.carried.model import CarriedModel


def carried_model(agent: Agent) -> CarriedModel | None:
    """The model of an agent with `carry: learned`."""
    inner = agent.agent if isinstance(agent, InitialPulls) else agent
    return inner.model if isinstance(inner, ModelAgent) and isinstance(inner.model, CarriedModel) else None


class TaskAgent(Agent):
    """Plays tasks in turn, for `carry: none` and `carry: learned`. The driver's batches and delays run on.

    A reward that arrives after its task has ended is never taken for the new task's. A carried model adds it to
    what it knows of the earlier ones, and a policy that started again does not see it.
    """

    def __init__(self, agent: Agent, starts: Ints, restart: Callable[[int], Agent]) -> None:
        """`starts` are the rounds, from 0, that begin the later tasks. `restart` makes a task's cold agent."""
        super().__init__(agent.catalogue, agent.generators)
        self.block_size, self.wants_raw = agent.block_size, agent.wants_raw
        self.transform, self.map_contexts = agent.transform, agent.map_contexts
        self._agent, self._carried, self._restart = agent, carried_model(agent), restart
        self._starts, self._task = np.append(0, starts), 0

    def play(self, offers: Offers, block: Block) -> None:
        shown = block.events < 0
        own = self._starts.searchsorted(block.rounds[np.where(shown, ~block.events, block.events)]) - 1
        current = np.maximum.accumulate(np.maximum(own, self._task))
        late = own < current
        cuts = np.flatnonzero(np.diff(current) | np.diff(late)) + 1
        for first, events in zip(np.append(0, cuts), np.split(block.events, cuts), strict=True):
            if current[first] > self._task:
                self._begin(int(current[first]))
            if not late[first]:
                play_part(offers, block, events, self._play_current)
            elif self._carried:
                self._carried.update_earlier(shown_by(offers, block, events))

    def _begin(self, task: int) -> None:
        self._task = task
        if self._carried:
            self._carried.next_task()
        else:
            self._agent = self._restart(task)

    def _play_current(self, offers: Offers, block: Block) -> None:
        """A policy that starts again counts its rounds from 1."""
        passed = 0 if self._carried else self._starts[self._task]
        self._agent.play(offers, block._replace(rounds=block.rounds - passed))

    def fit(self, logged: Logged, n_rounds: int) -> None:
        self._agent.fit(logged, n_rounds)

    def _learn(self, logged: Logged) -> None:
        self._agent._learn(logged)

    def _decide(self, offers: Offers, rounds: Ints, choices: Choices) -> None:
        self._agent._decide(offers, rounds, choices)
