"""What a policy has learned from. It lets no batch count twice, and no wild reward pass unremarked."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints
from cbandit.core.state import NOT_FINITE, Within
from cbandit.tables.encoding.encoder import Encoder

if TYPE_CHECKING:
    import pandas as pd

FEWEST_RECOGNISED = 20
"""A batch of fewer decisions may equal another by chance."""
_WILD = 10
"""A reward is wild if it lies this many ranges beyond all that the policy has learned."""
_FEWEST_REWARDS = 20

Fingerprints = NDArray[np.uint32]
"""A row of numbers for each row of a batch, which is the same however the values were stored."""


def fingerprints(
    encoder: Encoder,
    values: pd.DataFrame,
    names: Sequence[str],
    arms: Ints,
    rewards: Floats,
    weights: Ints | None,
) -> Fingerprints:
    """Each row's features, action, reward and weight. Single precision hides the rounding of a saved file."""
    columns = [part.read_column(values[part.column]) for part in encoder.parts]
    table = np.empty((len(arms), len(columns) + 3), "<f4")
    with np.errstate(over="ignore"):
        for place, column in enumerate(
            [*columns, rewards, np.ones(len(arms)) if weights is None else weights]
        ):
            table[:, place] = np.nan_to_num(column + 0.0, nan=np.inf)  # NaN and zero each have several forms
    used, places = np.unique(arms, return_inverse=True)
    prints = table.view("<u4")
    prints[:, -1] = np.array([zlib.crc32(names[arm].encode(errors="replace")) for arm in used], np.uint32)[
        places
    ]
    return prints


class Hashed(NamedTuple):
    """Consecutive rows that were learned."""

    length: Annotated[int, Within(1)]
    sha256: str


class Update(NamedTuple):
    """One training, or one batch of outcomes."""

    time: str  # in UTC
    source: str  # a file's name without its folder, or "a data frame"
    rows: int


@dataclass
class History:
    updates: list[Update] = field(default_factory=list)
    batches: list[Hashed] = field(default_factory=list)
    files: list[str] = field(
        default_factory=list
    )  # the SHA-256 of each file, which may be too short to be a batch
    rewards: int = 0  # how many the range below is of
    lowest: Annotated[float, NOT_FINITE] = np.inf
    highest: Annotated[float, NOT_FINITE] = -np.inf
    rows_per_weight: float = 1.0  # below 1 if weights were too large to be written out as rows in full

    def already_learned(self, rows: Fingerprints) -> int:
        """How many of the first rows repeat learned batches, one after another."""
        known, lengths, start = set(self.batches), sorted({batch.length for batch in self.batches}), 0
        while True:
            digest, hashed, longest = hashlib.sha256(), 0, 0
            for length in lengths:
                if start + length > len(rows):
                    break
                digest.update(rows[start + hashed : start + length])
                hashed = length
                if (length, digest.hexdigest()) in known:
                    longest = length
            if not longest:
                return start
            start += longest

    def add_batch(self, rows: Fingerprints, weights: Ints | None) -> None:
        """Remember a batch, if it is large enough to be recognised."""
        if (len(rows) if weights is None else weights.sum()) >= FEWEST_RECOGNISED:
            batch = Hashed(len(rows), hashlib.sha256(rows).hexdigest())
            if batch not in self.batches:
                self.batches.append(batch)

    def add_update(self, source: str, rewards: Floats) -> None:
        self.updates.append(Update(datetime.now(UTC).strftime("%Y-%m-%d %H:%M"), source, len(rewards)))
        self.add_rewards(float(rewards.min()), float(rewards.max()), len(rewards))

    def add_rewards(self, lowest: float, highest: float, count: int) -> None:
        self.lowest = min(self.lowest, lowest)
        self.highest = max(self.highest, highest)
        self.rewards += count

    def usual_rewards(self) -> tuple[float, float]:
        """The range outside which a reward is wild. It is unbounded until the rewards have shown their scale."""
        if self.rewards < _FEWEST_REWARDS or self.lowest == self.highest:
            return -np.inf, np.inf
        margin = _WILD * (self.highest - self.lowest)
        return self.lowest - margin, self.highest + margin

    def describe_wild(self, reward: float) -> str:
        return (
            f"the reward {reward:g} is far outside those that the policy has learned, which run from "
            f"{self.lowest:g} to {self.highest:g}"
        )
