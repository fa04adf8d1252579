"""Plays an agent through a sequence of tasks, restarting it or carrying its prior over at each new one."""

from collections.abc import Callable

import numpy as np

from cbandit.agents.agent import Agent, Choices, ModelAgent
from cbandit.agents.initial_pulls import InitialPulls
from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, play_part, shown_by
from cbandit.core.offers import Logged, Offers
from cbandit.models.carried.model import CarriedModel


def carried_model(agent: Agent) -> CarriedModel | None:
    """Return the model of an agent with `carry: learned`, or None for any other agent."""
    inner = agent.agent if isinstance(agent, InitialPulls) else agent
    return inner.model if isinstance(inner, ModelAgent) and isinstance(inner.model, CarriedModel) else None


def innermost(agent: Agent) -> Agent:
    """Return the agent that really chooses, inside any that play tasks or force initial pulls."""
    while isinstance(agent, InitialPulls | TaskAgent):
        agent = agent.agent
    return agent


class TaskAgent(Agent):
    """Wraps an agent to play tasks in turn, for `carry: none` and `carry: learned`.

    `starts` holds the first round of each task after the first, counted from 0. `restart` builds an untrained agent
    for a task, given its number.

    Batches and delays run on across tasks, so a reward may arrive after its task has ended. It is never credited to
    the new task: a carried model adds it to its data on earlier tasks, and a restarted agent never sees it.
    """

    def __init__(self, agent: Agent, starts: Ints, restart: Callable[[int], Agent]) -> None:
        super().__init__(agent.catalogue, agent.generators)
        self.block_size = agent.block_size
        self.wants_raw = agent.wants_raw
        self.transform = agent.transform
        self.map_contexts = agent.map_contexts
        self.agent = agent
        self._carried = carried_model(agent)
        self._restart = restart
        self._starts = np.append(0, starts)
        self._task = 0

    def play(self, offers: Offers, block: Block) -> None:
        rows = np.where(block.events < 0, ~block.events, block.events)
        # For each event: the task that its round belongs to, and the task that is under way when it happens.
        event_task = self._starts.searchsorted(block.rounds[rows]) - 1
        current_task = np.maximum.accumulate(np.maximum(event_task, self._task))
        is_late = event_task < current_task
        cuts = np.flatnonzero(np.diff(current_task) | np.diff(is_late)) + 1
        for first, events in zip(np.append(0, cuts), np.split(block.events, cuts), strict=True):
            if current_task[first] > self._task:
                self._begin(int(current_task[first]))
            if not is_late[first]:
                play_part(offers, block, events, self._play_current)
            elif self._carried:
                self._carried.update_earlier(shown_by(offers, block, events))

    def _begin(self, task: int) -> None:
        self._task = task
        if self._carried:
            self._carried.next_task()
        else:
            self.agent = self._restart(task)

    def _play_current(self, offers: Offers, block: Block) -> None:
        """Play events of the current task. A restarted agent counts its rounds from 1 again."""
        earlier_rounds = 0 if self._carried else self._starts[self._task]
        self.agent.play(offers, block._replace(rounds=block.rounds - earlier_rounds))

    def predict(self, offers: Offers, sd: bool = True) -> tuple[Floats, Floats]:
        return self.agent.predict(offers, sd)

    def fit(self, logged: Logged, n_rounds: int) -> None:
        self.agent.fit(logged, n_rounds)

    def _learn(self, logged: Logged) -> None:
        self.agent._learn(logged)

    def _decide(self, offers: Offers, rounds: Ints, choices: Choices) -> None:
        self.agent._decide(offers, rounds, choices)
