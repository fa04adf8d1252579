"""Records what a policy has learned from, and how it did. Its guards and `cbandit inspect` read that."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints
from cbandit.core.state import NOT_FINITE, Within
from cbandit.serving.cursor import Cursor
from cbandit.tables.encoding.encoder import Encoder

if TYPE_CHECKING:
    import pandas as pd

    from cbandit.tables.reading.sheet import Sheet

FEWEST_RECOGNISED = 20
"""A batch of fewer decisions may equal another by chance."""
_OUTLIER_RANGES = 10
"""A reward is an outlier if it lies beyond the range of those learned by more than this many times that range."""
_FEWEST_REWARDS = 20  # with fewer, their range is too uncertain to call any reward an outlier

Fingerprints = NDArray[np.uint32]
"""A row of 32-bit words for each row of a batch. They are the same whatever format the values were stored in."""


def fingerprints(
    encoder: Encoder,
    values: pd.DataFrame,
    names: Sequence[str],
    arms: Ints,
    rewards: Floats,
    weights: Ints | None,
) -> Fingerprints:
    """Return each row's fingerprint: its features, its reward, its weight, and a checksum of its arm's name.

    The numbers are held in single precision, so that rounding in a saved file does not change them.
    """
    columns = [part.read_column(values[part.column]) for part in encoder.parts]
    table = np.empty((len(arms), len(columns) + 3), "<f4")
    with np.errstate(over="ignore"):
        counts = np.ones(len(arms)) if weights is None else weights
        for place, column in enumerate([*columns, rewards, counts]):
            # NaN and zero each have several bit patterns. Adding 0.0 turns -0.0 into 0.0.
            table[:, place] = np.nan_to_num(column + 0.0, nan=np.inf)
    used, places = np.unique(arms, return_inverse=True)
    checksums = np.array([zlib.crc32(names[arm].encode(errors="replace")) for arm in used], np.uint32)
    words = table.view("<u4")
    words[:, -1] = checksums[places]
    return words


def file_bounds(sheet: Sheet, rows: pd.DataFrame) -> list[int]:
    """Return where each of a sheet's files starts among these of its rows, and where the last ends.

    A log lacks the sheet's rows of weight 0, so the files' boundaries fall elsewhere in it.
    """
    places = sheet.frame.index.get_indexer(rows.index)
    return list(places.searchsorted(list(accumulate(sheet.grid.part_sizes, initial=0))).tolist())


class HashedBatch(NamedTuple):
    """A batch that was learned: its number of rows, and the hash of their fingerprints."""

    length: Annotated[int, Within(1)]
    sha256: str


class Change(StrEnum):
    """What a batch showed to have changed."""

    NONE = "none"
    LEVEL = "level"  # the mean reward, with no sign that the arms compare differently
    ARMS = "arms"  # how the arms compare


class Review(NamedTuple):
    """How a policy did on a batch. Rewards are means, with costs and in the user's sign. None is unknown."""

    earned: float | None = None
    expected: float | None = None  # for the arms that were given, before the batch was learned
    gain: float | None = None  # over uniformly random choice. Higher is always better
    gain_low: float | None = None  # the ends of its 95% interval
    gain_high: float | None = None
    change: Change | None = None
    kept: float | None = (
        None  # the share of the earlier rows' weight that is left, if the model forgets by evidence
    )
    choices_changed: float | None = None  # the share of the rows whose best-rated arm is now another


class Update(NamedTuple):
    """A record of one training, or of one batch of outcomes, for `cbandit inspect` to list."""

    time: str  # in UTC
    source: str  # a file's name without its folder, or "a data frame"
    rows: int
    review: Review
    added: tuple[str, ...]  # the new arms, columns and levels, in words


@dataclass
class History:
    """The batches and files that a policy has learned from, and the range of their rewards. It is saved with it."""

    updates: list[Update] = field(default_factory=list)
    batches: list[HashedBatch] = field(default_factory=list)
    # The SHA-256 of each file, by which one that is too short for `batches` is still recognised.
    files: list[str] = field(default_factory=list)
    # How far it has learned each database of decisions, by the database's id.
    cursors: dict[str, Cursor] = field(default_factory=dict)
    rewards: int = 0  # the number of rewards that `lowest` and `highest` were taken over
    lowest: Annotated[float, NOT_FINITE] = np.inf
    highest: Annotated[float, NOT_FINITE] = -np.inf
    # The rows that are learned for each unit of weight. Below 1 once weights were too large to expand in full.
    rows_per_weight: float = 1.0
    # What it has met while choosing, and may take up in an update: other arms than its own, and other columns.
    offered_arms: list[str] = field(default_factory=list)
    seen_columns: list[str] = field(default_factory=list)

    def already_learned(self, rows: Fingerprints) -> int:
        """Count the leading rows that repeat batches already learned, one batch after another.

        At each position, the longest batch that matches is taken.
        """
        known = set(self.batches)
        lengths = sorted({batch.length for batch in self.batches})
        start = 0
        while True:
            digest = hashlib.sha256()
            n_hashed = 0
            longest = 0
            for length in lengths:
                if start + length > len(rows):
                    break
                digest.update(rows[start + n_hashed : start + length])
                n_hashed = length
                if (length, digest.hexdigest()) in known:
                    longest = length
            if not longest:
                return start
            start += longest

    def add_batch(self, rows: Fingerprints, weights: Ints | None) -> None:
        """Remember a batch, if it is large enough to be recognised."""
        if (len(rows) if weights is None else weights.sum()) >= FEWEST_RECOGNISED:
            batch = HashedBatch(len(rows), hashlib.sha256(rows).hexdigest())
            if batch not in self.batches:
                self.batches.append(batch)

    def add_update(self, source: str, rewards: Floats, review: Review, added: Sequence[str] = ()) -> None:
        """Record a training or a batch with the current time, and widen the range of rewards to cover it."""
        now = datetime.now(UTC).strftime("%Y-%m-%d %H:%M")
        self.updates.append(Update(now, source, len(rewards), review, tuple(added)))
        self.add_rewards(float(rewards.min()), float(rewards.max()), len(rewards))

    def add_rewards(self, lowest: float, highest: float, count: int) -> None:
        self.lowest = min(self.lowest, lowest)
        self.highest = max(self.highest, highest)
        self.rewards += count

    def usual_rewards(self) -> tuple[float, float]:
        """Return the bounds beyond which a reward is an outlier. They are infinite until rewards show their scale."""
        if self.rewards < _FEWEST_REWARDS or self.lowest == self.highest:
            return -np.inf, np.inf
        margin = _OUTLIER_RANGES * (self.highest - self.lowest)
        return self.lowest - margin, self.highest + margin

    def describe_outlier(self, reward: float) -> str:
        return (
            f"the reward {reward:g} is far outside those that the policy has learned, which run from "
            f"{self.lowest:g} to {self.highest:g}"
        )
