"""The interface of a problem.

Contexts do not depend on earlier actions, so a problem has no `step` method: it hands out its rounds in chunks.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from cbandit.core.arrays import Ints
from cbandit.core.cache import Cache
from cbandit.core.offers import Rounds
from cbandit.core.outline import Outline
from cbandit.core.settings import Spec
from cbandit.core.streams import Streams

CHUNK = 4096
"""Rounds in a chunk: enough to hide Python's overhead, few enough to stay in the processor's cache."""


@dataclass(frozen=True)
class Environment:
    """One replication of a problem. Its chunks of rounds can be iterated over only once."""

    chunks: Iterator[Rounds]
    fitted: dict[str, Any] = field(default_factory=dict)  # JSON for the job's record, such as a vine
    # The rounds, counted from 0, at which the second and later tasks begin.
    task_starts: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    world: Any = None  # the instance of a user's class that draws the rounds


class ProblemSpec(Spec):
    """The settings under a config's `environment`: a problem that is played, or a log that is evaluated."""

    @abstractmethod
    def outline(self, cache: Cache) -> Outline:
        """Return the problem's size and shape, reading or fitting what that needs through `cache.once`.

        Bad data raises InputError.
        """

    @property
    def scope(self) -> str:
        """A sentence on what the intervals over replications cover, or "" if a reader could not mistake that."""
        return ""

    def reserving(self, test: int, cache: Cache) -> Self:
        """Return the problem with room for `test` new rounds after those that are played, or raise InputError."""
        return self

    def preload(self, cache: Cache) -> None:
        self.outline(cache)


class PlayedSpec(ProblemSpec):
    """A problem that knows every arm's reward in each round, so that policies can play it."""

    @abstractmethod
    def open(self, cache: Cache, streams: Streams, raw: bool = False, test: int = 0) -> Environment:
        """Start one replication. With `raw`, its rounds also carry the contexts' values from before encoding.

        After the rounds to play come `test` new ones, in chunks of their own, from the problem as it then stands.
        """
