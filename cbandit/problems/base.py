"""What a run needs of any problem. Contexts do not depend on actions, so there is no `step`."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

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
    """One replication's rounds, to be read once."""

    chunks: Iterator[Rounds]
    fitted: dict[str, Any] = field(default_factory=dict)  # JSON for the job's record, such as a vine
    task_starts: Ints = field(
        default_factory=lambda: np.zeros(0, np.int64)
    )  # all but the first task's, from 0


class ProblemSpec(Spec):
    """A config's `environment`. It is either played, or evaluated from a log."""

    @abstractmethod
    def outline(self, cache: Cache) -> Outline:
        """Read or fit what is needed, through `cache.once`, and describe it. Bad data raises InputError."""

    @property
    def scope(self) -> str:
        """What the intervals over replications cover, where a reader could take them for more."""
        return ""

    def preload(self, cache: Cache) -> None:
        self.outline(cache)


class PlayedSpec(ProblemSpec):
    @abstractmethod
    def open(self, cache: Cache, streams: Streams, raw: bool = False) -> Environment:
        """One replication's rounds, with their values from before encoding if `raw` is set."""
