"""Defines `Log`, a log of past decisions as arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.offers import Offers
from cbandit.logs.reading.arms import Arms
from cbandit.logs.reading.balance import Imbalance, feature_blocks
from cbandit.logs.reading.confounders import Confounders
from cbandit.logs.reading.costs import Costs
from cbandit.logs.reading.other_outcomes import OtherOutcome
from cbandit.logs.reading.rankings import Ranking
from cbandit.logs.reading.segments import Segments
from cbandit.logs.reading.times import Times
from cbandit.logs.reading.units import ArmsWithinGroups
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.encoding.number import Number
from cbandit.tables.encoding.raw import raw_rows_of


@dataclass(frozen=True)
class Log:
    """A log's contexts, actions and rewards, with all that is known of how it was collected.

    It has every row of the file, in the file's order, except those with a weight of 0.
    """

    frame: pd.DataFrame  # the source columns that the encoder kept
    encoder: Encoder
    contexts: Floats  # (n, d); d is 0 if no column is left
    actions: Ints  # (n,): indices into `arms`
    rewards: Floats  # (n,): sign * the weighted outcomes - the arm's cost, so that higher is better
    propensities: Floats | None  # (n,): the logged action's probability. None if it must be estimated
    groups: Ints | None  # (n,): each row's unit of assignment, numbered from 0
    arms_within_groups: ArmsWithinGroups
    counts: Ints | None  # (n,): how many identical rows each stands for
    draws: Floats  # (n,): how many independent draws of the action each row is worth
    times: Times | None
    confounders: Confounders
    imbalances: dict[str, Imbalance]  # each feature's, against the propensities or else the arms' shares
    on_offer: Arms
    tried: Bools  # (K,): false for an arm with only a few stray rows
    notes: tuple[str, ...]
    caveats: tuple[str, ...]  # the notes that belong beside the verdict
    sign: int  # -1 if lower is better. Multiplying a reward by it restores the user's own sign
    costs: Costs
    outcomes: Floats  # (n,): the rewards as written
    reward_column: str
    other_outcomes: dict[str, OtherOutcome]  # by column
    candidates: dict[str, Floats]  # probabilities in the columns of `Arms.layout`, by name
    budget: Budget | None  # set whenever there is a baseline arm, even if there is no limit
    rankings: dict[str, Ranking]  # by name
    segments: dict[str, Segments]  # by column
    sequential: bool  # whether the intervals must hold at every look at a growing log
    subject: str  # what a row stands for, such as "customer", or else "row"
    uses: dict[str, str]  # what was done with each column of the file
    flattered: tuple[str, ...] = ()  # the candidates that have learned from some of these rows

    @property
    def arms(self) -> tuple[str, ...]:
        return self.on_offer.catalogue.ids

    @property
    def outcome_weights(self) -> dict[str, float]:
        """The weight of each other outcome that counts in the reward."""
        return {name: outcome.weight for name, outcome in self.other_outcomes.items() if outcome.weight}

    @property
    def binary(self) -> bool:
        """Whether every reward is 0 or 1."""
        return bool(np.isin(self.rewards, (0, 1)).all())

    @property
    def size(self) -> int:
        """The number of decisions."""
        return len(self.actions) if self.counts is None else int(self.counts.sum())

    @cached_property
    def is_event(self) -> Bools:
        """Mark the rows whose outcome is not the commonest one, such as those with a click."""
        outcomes = np.unique(self.outcomes, return_inverse=True)[1]
        return np.asarray(outcomes != np.bincount(outcomes, self.counts).argmax())

    def unwinsorised(self) -> dict[int, Floats]:
        """Return each numeric feature that the encoder winsorised, with its wild values put back, by its column."""
        originals = {}
        for part, block in zip(self.encoder.parts, feature_blocks(self.encoder).values(), strict=True):
            if isinstance(part, Number) and part.sd:
                values = part.read_column(self.frame[part.column])
                if (wild := part.is_wild(values)).any():
                    scaled = np.clip((values - part.mean) / part.sd, -1e9, 1e9)
                    originals[block.start] = np.where(wild, scaled, self.contexts[:, block.start])
        return originals

    def offers(self, rows: Ints, raw: bool = False) -> Offers:
        """Return the contexts and arms of these rows. With `raw`, they also hold the values before encoding.

        The slots are the columns of `Arms.layout`, so some may hold an arm that was not available in that row.
        """
        values = raw_rows_of(self.encoder, self.frame.iloc[rows]) if raw else None
        arms = self.on_offer
        offered = arms.offered[rows] if arms.by_slot and arms.offered is not None else None
        return Offers(
            self.contexts[rows], arms.catalogue, offered, values, costs=self.costs.charged_by_row(rows)
        )

    @property
    def order(self) -> Ints:
        """The rows, oldest first: by their time if that is known, and otherwise as in the file."""
        if self.times is None:
            return np.arange(len(self.actions))
        return np.argsort(self.times.values, kind="stable")
