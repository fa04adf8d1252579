"""What every environment hands out. Contexts do not depend on actions, so there is no `step`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cbandit.arrays import Floats

CHUNK = 4096
"""Rounds in a chunk: enough to hide Python's overhead, few enough to stay in the processor's cache."""


@dataclass(frozen=True)
class Rounds:
    """Consecutive rounds, as C-ordered float64 arrays."""

    contexts: Floats  # (n, d)
    rewards: Floats  # (n, K)
    expected: Floats | None = None  # (n, K), where the expected rewards are known and differ from those drawn

    def __len__(self) -> int:
        return len(self.contexts)

    def __getitem__(self, rows: slice) -> "Rounds":
        expected = None if self.expected is None else self.expected[rows]
        return Rounds(self.contexts[rows], self.rewards[rows], expected)


@dataclass(frozen=True)
class Environment:
    """One replication's rounds, to be read once."""

    chunks: Iterator[Rounds]
    arm_features: Floats | None = None  # (K, m), where the rewards are built from them
    fitted: dict[str, Any] = field(default_factory=dict)  # JSON for the job's record, such as a vine
