"""What every environment hands out. Contexts do not depend on actions, so there is no `step`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cbandit.arrays import Floats

CHUNK = 4096
"""Rounds in a chunk: enough to hide Python's overhead, few enough to stay in the processor's cache."""


def _row_maxima(table: Floats) -> Floats:
    """NumPy reduces many short rows far more slowly than a few long ones."""
    return np.asarray(np.ascontiguousarray(table.T).max(axis=0))


@dataclass(frozen=True)
class Rounds:
    """Consecutive rounds, as C-ordered float64 arrays."""

    contexts: Floats  # (n, d)
    rewards: Floats  # (n, K)
    expected: Floats | None = None  # (n, K), where the expected rewards are known and differ from those drawn

    @cached_property
    def best_rewards(self) -> Floats:
        return _row_maxima(self.rewards)

    @cached_property
    def best_expected(self) -> Floats:
        return _row_maxima(self.rewards if self.expected is None else self.expected)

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
