"""Plays an agent through rounds, and decides when each reward is shown to it under batches and delays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.blocks import Block, play_part, runs_of
from cbandit.core.offers import Rounds
from cbandit.core.stopwatch import Phase, timed


@dataclass(frozen=True)
class Feedback:
    """When rewards are shown.

    The reward of round t is shown at the end of the first batch that ends at or after t + its delay.
    """

    learn: bool = True  # if false, no reward is ever shown
    batch: int = 1  # the rounds in a batch
    delays: Callable[[int], Ints] | None = None  # returns the delays of the next n rounds


class _Rows(NamedTuple):
    """Rounds in play, with what the driver must remember until their rewards are shown."""

    played: Rounds
    rounds: Ints  # each row's round, counted from 1
    slots: Ints  # the slot that was chosen
    due: Ints  # the round after which the reward is shown

    @classmethod
    def joined(cls, parts: list[_Rows]) -> _Rows:
        played, *columns = zip(*parts, strict=True)
        return cls(Rounds.joined(played), *map(np.concatenate, columns))

    def where(self, mask: Bools) -> _Rows:
        return _Rows(self.played[mask], self.rounds[mask], self.slots[mask], self.due[mask])


def _phase_of(events: Ints) -> Phase:
    return "choose" if events.min() >= 0 else "fit" if events.max() < 0 else "fused"


class Driver:
    """Plays one agent through consecutive chunks of rounds.

    With `apart`, no block holds both choices and rewards, so that each can be timed. That is slower.
    """

    def __init__(
        self, agent: Agent, feedback: Feedback, probabilities: bool = False, apart: bool = False
    ) -> None:
        self._apart = apart
        self.agent = agent
        self._feedback = feedback
        self._wants_probabilities = probabilities
        self._n_played = 0
        self._waiting: list[_Rows] = []  # rows whose rewards are not yet due

    def play(self, chunk: Rounds) -> tuple[Ints, Floats]:
        """Play the next n rounds. Returns the chosen slots, and their (n, width) probabilities if those are wanted.

        A reward of NaN is never shown.
        """
        n = len(chunk)
        feedback = self._feedback
        rounds = np.arange(self._n_played + 1, self._n_played + n + 1)
        self._n_played += n
        due = rounds if feedback.delays is None else rounds + feedback.delays(n)
        if feedback.batch > 1:
            due = -(-due // feedback.batch) * feedback.batch  # rounded up to the end of a batch
        new = _Rows(
            Rounds(self.agent.transformed(chunk.offers), chunk.rewards), rounds, np.zeros(n, np.int64), due
        )
        arrived = self._collect_arrivals()
        rows = _Rows.joined([*arrived, new]) if arrived else new
        first_new = len(rows.rounds) - n
        offers = rows.played.offers

        events = np.arange(first_new, first_new + n)
        if feedback.learn:
            shown = np.flatnonzero(rows.due <= self._n_played)
            times = np.concatenate([rounds, rows.due[shown]])
            # The sort is stable, so a round's choice comes before any reward that is due in that round.
            events = np.concatenate([events, ~shown])[times.argsort(kind="stable")]
        probabilities = np.zeros((len(offers) if self._wants_probabilities else 0, offers.width))
        block = Block(events, rows.played.rewards, rows.rounds, rows.slots, probabilities)
        # With nothing to learn, the chunk stays whole, so that policies can share its predictions.
        step = self.agent.block_size if feedback.learn else n
        for start in range(0, len(events), step):
            part = events[start : start + step]
            for run in runs_of(part) if self._apart else [part]:
                with timed(_phase_of(run)):
                    play_part(offers, block, run, self.agent.play)

        slots = rows.slots[first_new:]
        if feedback.learn:
            self._keep_waiting(new._replace(slots=slots))
        return slots, probabilities[first_new:, : chunk.offers.width]

    def _collect_arrivals(self) -> list[_Rows]:
        """Take the rows whose rewards fall due in this chunk off the waiting list, and return them."""
        waiting = self._waiting
        self._waiting = []
        arrived = []
        for rows in waiting:
            is_due = rows.due <= self._n_played
            if is_due.any():
                arrived.append(rows.where(is_due))
                self._keep_waiting(rows)
            else:
                self._waiting.append(rows)
        return arrived

    def _keep_waiting(self, rows: _Rows) -> None:
        """Put the rows whose rewards fall due after this chunk on the waiting list."""
        is_later = rows.due > self._n_played
        if is_later.any():
            self._waiting.append(rows.where(is_later))
