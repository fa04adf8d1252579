"""The one driver: it decides when each reward is shown."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.blocks import Block, play_part
from cbandit.core.offers import Rounds


@dataclass(frozen=True)
class Feedback:
    """The reward of round t is shown at the end of the first batch that ends at or after t + its delay."""

    learn: bool = True
    batch: int = 1
    delays: Callable[[int], Ints] | None = None  # the delays of the next n rounds


class _Rows(NamedTuple):
    played: Rounds
    rounds: Ints
    slots: Ints
    due: Ints

    @classmethod
    def joined(cls, parts: list[_Rows]) -> _Rows:
        played, *columns = zip(*parts, strict=True)
        return cls(Rounds.joined(played), *map(np.concatenate, columns))

    def where(self, mask: Bools) -> _Rows:
        return _Rows(self.played[mask], self.rounds[mask], self.slots[mask], self.due[mask])


class Driver:
    """Plays one agent through consecutive chunks of rounds."""

    def __init__(self, agent: Agent, feedback: Feedback, probabilities: bool = False) -> None:
        self.agent, self._feedback, self._probabilities = agent, feedback, probabilities
        self._played = 0
        self._waiting: list[_Rows] = []

    def play(self, chunk: Rounds) -> tuple[Ints, Floats]:
        """The slots chosen in the next n rounds, and their (n, width) probabilities if those were asked for.

        A reward of NaN is never shown.
        """
        n, feedback = len(chunk), self._feedback
        rounds = np.arange(self._played + 1, self._played + n + 1)
        self._played += n
        due = rounds if feedback.delays is None else rounds + feedback.delays(n)
        if feedback.batch > 1:
            due = -(-due // feedback.batch) * feedback.batch
        new = _Rows(
            Rounds(self.agent.transformed(chunk.offers), chunk.rewards), rounds, np.zeros(n, np.int64), due
        )
        arrived = self._collect_arrivals()
        rows = _Rows.joined([*arrived, new]) if arrived else new
        first, offers = len(rows.rounds) - n, rows.played.offers

        events = np.arange(first, first + n)
        if feedback.learn:
            shown = np.flatnonzero(rows.due <= self._played)
            times = np.concatenate([rounds, rows.due[shown]])
            events = np.concatenate([events, ~shown])[times.argsort(kind="stable")]
        probabilities = np.zeros((len(offers) if self._probabilities else 0, offers.width))
        block = Block(events, rows.played.rewards, rows.rounds, rows.slots, probabilities)
        # With nothing to learn, the chunk stays whole, so that policies can share its predictions.
        step = self.agent.block_size if feedback.learn else n
        for start in range(0, len(events), step):
            play_part(offers, block, events[start : start + step], self.agent.play)

        slots = rows.slots[first:]
        if feedback.learn:
            self._wait(new._replace(slots=slots))
        return slots, probabilities[first:, : chunk.offers.width]

    def _collect_arrivals(self) -> list[_Rows]:
        """Earlier chunks' rows whose rewards fall due in this one."""
        waiting, self._waiting, arrived = self._waiting, [], []
        for rows in waiting:
            if (now := rows.due <= self._played).any():
                arrived.append(rows.where(now))
                self._wait(rows)
            else:
                self._waiting.append(rows)
        return arrived

    def _wait(self, rows: _Rows) -> None:
        if (late := rows.due > self._played).any():
            self._waiting.append(rows.where(late))
