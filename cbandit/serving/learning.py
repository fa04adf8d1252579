"""The parts of `update_many` that work on columns: reading outcomes, and picking the rows to learn."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError, UnfamiliarWarning, note, warn
from cbandit.core.named_files import sha256
from cbandit.core.wording import counted, fold
from cbandit.learn.nuisance.folds import single_rows
from cbandit.serving.batches import Batch
from cbandit.serving.definition import Definition
from cbandit.serving.familiarity import way_to_allow
from cbandit.serving.history import History, fingerprints
from cbandit.serving.options import Options, OptionSource
from cbandit.serving.recommending import availability_column, read_availability
from cbandit.tables.arms import net_reward
from cbandit.tables.offered import refuse_unoffered
from cbandit.tables.outcomes import (
    ITEM_CHECKSUM,
    read_distinct,
    read_known_propensities,
    read_rewards,
    read_weights,
    refuse_blank_actions,
    refuse_rows,
)

MOST_COPIES = 1_000_000
"""Weighted rows are written out as at most this many single rows, unless the batch itself has more."""


class OutcomeColumns(NamedTuple):
    """The columns that the caller named. See `Policy.update_many` for their defaults."""

    action: str | None
    reward: str
    propensity: str | None
    weight: str | None


@dataclass(frozen=True)
class Outcomes:
    """A batch's outcomes, all read and checked."""

    batch: Batch
    options: Options
    offered: Ints | None
    arms: Ints
    rewards: pd.Series  # as the user wrote them
    net: Floats
    propensities: Floats | None
    weights: Ints | None


def read_outcomes(
    batch: Batch,
    columns: OutcomeColumns,
    available: Iterable[Any] | None,
    options: Options | None,
    definition: Definition,
    source: OptionSource,
) -> Outcomes:
    """Read every row's outcome, or refuse the batch. `options` are those of the items that the call brought."""
    action = columns.action or batch.latest("action") or "action"
    propensity = columns.propensity or batch.latest("propensity")
    weight = columns.weight or batch.named(definition.weight)
    named = [fold(str(name)) for name in (action, columns.reward, propensity, weight) if name]
    if len(set(named)) < len(named):
        raise InputError("The action, the reward, the propensity and the weight must be different columns.")

    actions = batch.column(action, "action")
    refuse_blank_actions(actions)
    if available is None:
        available = availability_column(batch, definition, options.arms if options else definition.arms)
    options = options or source.to_learn(actions.unique().tolist(), available is not None)
    codes, places = read_distinct(actions, options.arms.place)
    arms = np.array(places, np.int64)[codes]
    offered = None if options.mean_options is not None else read_availability(batch, options, available)
    if offered is not None:
        refuse_unoffered(actions, actions, arms, offered, "Correct it, or the arms that were available.")
    _refuse_other_items(batch, options, arms)

    cells = batch.numbers(columns.reward, "reward")
    rewards = pd.Series(read_rewards(cells), cells.index, name=cells.name)
    net = net_reward(np.asarray(rewards, np.float64), options.arms.sign, np.array(options.arms.costs)[arms])
    if model := options.arms.needs_binary:
        refuse_rows(cells, ~np.isin(net, (0, 1)), "the reward is not 0 or 1", f"That does not suit {model}.")
    propensities = read_known_propensities(batch.numbers(propensity, "propensity")) if propensity else None
    weights = read_weights(batch.numbers(weight, "weight")) if weight else None
    if weight and not columns.weight:
        note(f"Each row counts as many times as its {weight!r} says, as in training.")
    return Outcomes(batch, options, offered, arms, rewards, net, propensities, weights)


def _refuse_other_items(batch: Batch, options: Options, arms: Ints) -> None:
    if (name := batch.named(ITEM_CHECKSUM)) and options.catalogue.features is not None:
        written = batch.column(name, ITEM_CHECKSUM)
        differs = written.notna().to_numpy() & (
            written.to_numpy(object, na_value="") != options.checksums(arms)
        )
        remedy = "Give the items that these rows were chosen among, as items= or with --items."
        refuse_rows(written, differs, "the item had other features when it was chosen", remedy)


def read_tasks(batch: Batch, task: str) -> Ints:
    """Each row's task, numbered in the order of the tasks' first rows."""
    labels = batch.column(task, "task")
    refuse_rows(labels, labels.isna().to_numpy(), "the task is blank", "Fill it in, or remove the row.")
    return labels.factorize()[0].astype(np.int64)


class NewRows:
    """The rows of a batch that a policy has not learned yet."""

    def __init__(self, outcomes: Outcomes, definition: Definition, history: History, again: bool) -> None:
        self._outcomes, self._history = outcomes, history
        batch, weights = outcomes.batch, outcomes.weights
        counting = np.arange(len(batch)) if weights is None else np.flatnonzero(weights)
        self._weights = None if weights is None else weights[counting]
        names, rewards = outcomes.options.catalogue.ids, outcomes.rewards.to_numpy()
        self._prints = fingerprints(definition.encoder, batch.values, names, outcomes.arms, rewards, weights)[
            counting
        ]
        is_rereadable = batch.file and (batch.file.is_file() or batch.file.is_dir())  # unlike a pipe
        self._file = sha256(batch.file) if batch.file and is_rereadable else None

        self._skipped = 0
        if not again:
            self._skipped = (
                len(counting) if self._file in history.files else history.already_learned(self._prints)
            )
        self.rows = counting[self._skipped :]
        if self._skipped:
            which = f"the first {self._skipped:,}" if len(self.rows) else "all"
            warn(
                f"The policy has already learned {which} of these {counted(len(counting), 'row')}, so they are "
                "skipped. If they are new outcomes that only look the same, give --again, or again=True."
            )

    def warn_of_wild_rewards(self, allow_new: Collection[str]) -> None:
        rewards = self._outcomes.rewards.iloc[self.rows]
        wild = rewards[~rewards.between(*self._history.usual_rewards())]
        if len(wild) and fold(str(rewards.name)) not in map(fold, allow_new):
            others = f" ({len(wild):,} rows are like it)" if len(wild) > 1 else ""
            warn(
                f"Column {rewards.name!r}, row {wild.index[0]}: {self._history.describe_wild(wild.iloc[0])}{others}. "
                f"One such value can outweigh all the rest. {way_to_allow(str(rewards.name))}",
                UnfamiliarWarning,
            )

    def written_out(self) -> Ints:
        """The rows in the order to learn them, each as often as its weight says.

        A row's copies are spread evenly among the others, or a run of them would look like a change in the world.
        """
        if self._outcomes.weights is None or not len(self.rows):
            return self.rows
        weights, history = self._outcomes.weights[self.rows], self._history
        most = max(MOST_COPIES, len(weights))
        history.rows_per_weight = min(history.rows_per_weight, most / int(weights.sum()))
        if history.rows_per_weight < 1:
            note(
                f"The weights are large, so each {1 / history.rows_per_weight:,.3g} decisions are learned as one row."
            )
        copies = single_rows(weights, max(round(weights.sum() * history.rows_per_weight), 1))
        nth = np.arange(len(copies)) - copies.searchsorted(copies)
        return self.rows[copies[np.argsort((nth + 0.5) / np.bincount(copies)[copies], kind="stable")]]

    def record(self) -> None:
        """Add the batch to the history, once it has been learned."""
        if not len(self.rows):
            return
        history, file = self._history, self._outcomes.batch.file
        history.add_batch(self._prints, self._weights)
        history.add_batch(
            self._prints[self._skipped :], None if self._weights is None else self._weights[self._skipped :]
        )
        history.add_update(
            file.name if file else "a data frame", self._outcomes.rewards.to_numpy()[self.rows]
        )
        if self._file:
            history.files.append(self._file)
