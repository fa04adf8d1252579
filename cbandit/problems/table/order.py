"""The order in which a table's rounds are played."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cbandit.core.arrays import Ints
from cbandit.core.streams import Streams


@dataclass(frozen=True)
class Order:
    rounds: int
    shuffle: bool = True
    replace: bool = False

    def chunks(self, n: int, size: int, streams: Streams) -> Iterator[Ints]:
        """Which of a table's n rounds to play, `size` at a time. Fewer rounds are the start of more."""
        rng = streams("rows")
        order = rng.permutation(n) if self.shuffle else np.arange(n)
        for start in range(0, self.rounds, size):
            stop = min(start + size, self.rounds)
            yield rng.integers(n, size=stop - start) if self.replace else order[start:stop]
