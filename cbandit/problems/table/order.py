"""Decides the order in which a replication plays a table's rounds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cbandit.core.arrays import Ints
from cbandit.core.streams import Streams


@dataclass(frozen=True)
class Order:
    """How many of a table's rounds to play, and how to pick them."""

    rounds: int
    shuffle: bool = True
    replace: bool = False  # draw each round from the whole table, with replacement
    tasks: Ints | None = None  # each round's task, numbered from 0
    test: int = 0  # the rounds to hold out, and hand out after those that are played

    def _order(self, n: int, rng: np.random.Generator) -> Ints:
        """Order all n rounds, with each task's together. Shuffling moves whole tasks, and the rounds within each."""
        order = rng.permutation(n) if self.shuffle else np.arange(n)
        if self.tasks is None:
            return order
        task_positions = rng.permutation(self.tasks.max() + 1)[self.tasks] if self.shuffle else self.tasks
        return order[task_positions[order].argsort(kind="stable")]

    def task_starts(self, streams: Streams) -> Ints:
        """Return the rounds, counted from 0, at which the second and later tasks begin."""
        if self.tasks is None:
            return np.zeros(0, np.int64)
        played = self._order(len(self.tasks), streams("rows"))[: self.rounds]
        return np.flatnonzero(np.diff(self.tasks[played])) + 1

    def chunks(self, n: int, size: int, streams: Streams) -> Iterator[Ints]:
        """Yield the indices of the rounds to play, among a table's n, `size` at a time.

        With the same streams, a shorter run plays the first rounds of a longer one.
        """
        rng = streams("rows")
        order = self._order(n, rng)
        for start in range(0, self.rounds, size):
            stop = min(start + size, self.rounds)
            if not self.replace:
                yield order[start:stop]
            elif self.test:
                yield order[rng.integers(n - self.test, size=stop - start)]
            else:
                yield rng.integers(n, size=stop - start)
        first_held_out = n - self.test if self.replace else self.rounds
        held_out = order[first_held_out : first_held_out + self.test]
        yield from (held_out[start : start + size] for start in range(0, self.test, size))
