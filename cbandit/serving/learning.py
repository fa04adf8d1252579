"""Reads a batch's outcomes for `Policy.update_many`, and picks the rows that have not been learned yet."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError, UnfamiliarWarning, note, warn
from cbandit.core.named_files import sha256
from cbandit.core.offers import NO_ARM, Logged
from cbandit.core.wording import counted, fold
from cbandit.learn.nuisance.folds import expand_counts
from cbandit.logs.reading.times import named_times, read_times
from cbandit.serving.arms import Arms, given_arms
from cbandit.serving.batches import Batch
from cbandit.serving.costs import costs_in_batch
from cbandit.serving.definition import Definition
from cbandit.serving.familiarity import way_to_allow
from cbandit.serving.history import History, Review, fingerprints
from cbandit.serving.options import Options, OptionSource
from cbandit.serving.recommending import availability_column, listed_in, read_availability
from cbandit.serving.weighing import weighed_batch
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
"""Weighted rows are expanded into at most this many single rows, unless the batch itself has more."""


class OutcomeColumns(NamedTuple):
    """The columns that the caller named. See `Policy.update_many` for their defaults."""

    action: str | None
    reward: str
    propensity: str | None
    weight: str | None
    time: str | None
    outcomes_included: bool


@dataclass(frozen=True)
class Outcomes:
    """A batch's outcomes, all read and checked."""

    batch: Batch
    options: Options
    offered: Ints | None  # (n, width): each row's available arms. None if all were, or if they are not known
    arms: Ints  # (n,): the arm that each row was given
    rewards: pd.Series  # in the user's own units and sign
    net: Floats  # the rewards as agents maximise them, with the sign and the costs applied
    costs: Floats | None  # (n, K): those that differ by row
    propensities: Floats | None
    weights: Ints | None  # the number of identical rows that each stands for
    times: Floats | None  # NaN where unknown
    roles: list[str]  # the columns that these were read from
    # The policy's arms, and then any new ones that some row was given. `options` may end with more, which none was.
    arms_learned: Arms

    def logged(self, rows: Ints, contexts: Floats, raw: Any) -> Logged:
        """Return some of the rows as an agent learns them, given their encoded contexts and their raw values."""
        optional: tuple[Any, ...] = (self.offered, self.propensities, self.times, self.costs)
        offered, propensities, times, costs = (None if part is None else part[rows] for part in optional)
        logged = self.options.logged(
            contexts, raw, offered, self.arms[rows], self.net[rows], propensities, costs
        )
        return replace(logged, times=times)

    def with_own_arms(self, options: Options) -> Outcomes:
        """Return the outcomes with the policy's own fixed arms as their options, leaving out any other offers."""
        offered = self.offered
        if offered is not None:
            offered = np.where(offered < len(options.catalogue), offered, NO_ARM)
        return replace(self, options=options, offered=offered)


def read_outcomes(
    batch: Batch,
    columns: OutcomeColumns,
    available: Iterable[Any] | None,
    options: Options | None,
    definition: Definition,
    source: OptionSource,
    own_arms: Arms,
    offered_arms: Sequence[str],
) -> Outcomes:
    """Read every row's outcome, or raise InputError if any row is bad.

    `options` hold the items that the call brought. If it brought none, they are None and `source` supplies them.
    `own_arms` are the policy's, with any that the call adds. An action may also be a new arm if that is among the
    `offered_arms`, or among the rows' available arms.
    """
    action = columns.action or batch.latest("action") or "action"
    propensity = columns.propensity or batch.latest("propensity")
    weight = columns.weight or batch.named(definition.weight)
    named = [fold(str(name)) for name in (action, columns.reward, propensity, weight) if name]
    if len(set(named)) < len(named):
        raise InputError("The action, the reward, the propensity and the weight must be different columns.")

    actions = batch.column(action, "action")
    refuse_blank_actions(actions)
    if available is None:
        available = availability_column(batch, definition, options.arms if options else own_arms)
    arms_learned = own_arms
    distinct = actions.unique().tolist()
    options = options or source.to_learn(distinct, available is not None)
    if definition.items is None:
        listed = own_arms.unknown(listed_in(batch, own_arms, available), offered_arms)
        arms_learned = own_arms.with_new(given_arms(own_arms, distinct, [*offered_arms, *listed]))
        if listed or len(arms_learned.names) > len(options.catalogue):
            options = options.with_arms(arms_learned.with_new(listed))
    codes, places = read_distinct(actions, options.arms.place)
    arms = np.array(places, np.int64)[codes]
    offered = None if options.mean_options is not None else read_availability(batch, options, available)
    if offered is not None:
        refuse_unoffered(actions, actions, arms, offered, "Correct it, or the arms that were available.")
    _refuse_changed_items(batch, options, arms)

    cells = batch.numbers(columns.reward, "reward")
    rewards = pd.Series(read_rewards(cells), cells.index, name=cells.name)
    costs = costs_in_batch(batch, options.arms, arms[:, None])
    paid = np.array(options.arms.costs)[arms] + (0 if costs is None else costs[np.arange(len(arms)), arms])
    others_add = 0.0 if columns.outcomes_included else weighed_batch(definition.outcome_weights, batch)
    net = net_reward(
        np.asarray(rewards, np.float64) + others_add, options.arms.sign, options.arms.cost_weight * paid
    )
    if model := options.arms.needs_binary:
        refuse_rows(cells, ~np.isin(net, (0, 1)), "the reward is not 0 or 1", f"That does not suit {model}.")
    propensities = read_known_propensities(batch.numbers(propensity, "propensity")) if propensity else None
    weights = read_weights(batch.numbers(weight, "weight")) if weight else None
    if weight and not columns.weight:
        note(f"Each row counts as many times as its {weight!r} says, as in training.")
    times = _read_times(batch, columns.time, definition)
    others = (columns.time, available if isinstance(available, str) else None)
    roles = [*named, *filter(None, others)]
    return Outcomes(
        batch, options, offered, arms, rewards, net, costs, propensities, weights, times, roles, arms_learned
    )


def _read_times(batch: Batch, named: str | None, definition: Definition) -> Floats | None:
    """Read when each decision was made, from the `named` column or the one that training had."""
    name = named or batch.named(definition.time)
    if not name or not len(batch):
        return None
    times = (named_times if named else read_times)(batch.interpreted(name, "time"))
    if definition.time and times.calendar != definition.calendar and not np.isnan(times.values).all():
        held = "dates" if definition.calendar else "plain numbers"
        raise InputError(
            f"Column {name!r}: the times in training were {held}, and these are not. Write them alike."
        )
    return times.values


def _refuse_changed_items(batch: Batch, options: Options, arms: Ints) -> None:
    """Refuse rows whose item's features differ from those it was chosen with, going by `choose_many`'s checksums."""
    if (name := batch.named(ITEM_CHECKSUM)) and options.catalogue.features is not None:
        written = batch.column(name, ITEM_CHECKSUM)
        differs = written.notna().to_numpy() & (
            written.to_numpy(object, na_value="") != options.checksums(arms)
        )
        remedy = "Give the items that these rows were chosen among, as items= or with --items."
        refuse_rows(written, differs, "the item had other features when it was chosen", remedy)


def read_tasks(batch: Batch, task: str) -> Ints:
    """Return each row's task as a number. Tasks are numbered in the order in which they first appear."""
    labels = batch.column(task, "task")
    refuse_rows(labels, labels.isna().to_numpy(), "the task is blank", "Fill it in, or remove the row.")
    return labels.factorize()[0].astype(np.int64)


class NewRows:
    """The rows of a batch that a policy has not learned yet. `rows` holds their positions in the batch.

    Rows of weight 0 are left out. So are leading rows that the history recognises, with a warning, unless `again` is
    set.
    """

    def __init__(self, outcomes: Outcomes, definition: Definition, history: History, again: bool) -> None:
        self._outcomes = outcomes
        self._history = history
        batch = outcomes.batch
        weights = outcomes.weights
        nonzero_rows = np.arange(len(batch)) if weights is None else np.flatnonzero(weights)
        self._weights = None if weights is None else weights[nonzero_rows]
        names = outcomes.options.catalogue.ids
        rewards = outcomes.rewards.to_numpy()
        # The encoder from training is used, so that rows are still recognised after the policy has grown.
        self._fingerprints = fingerprints(
            definition.first_encoder or definition.encoder,
            batch.values,
            names,
            outcomes.arms,
            rewards,
            weights,
        )[nonzero_rows]
        is_rereadable = batch.file and (batch.file.is_file() or batch.file.is_dir())  # unlike a pipe
        self._file_hash = sha256(batch.file) if batch.file and is_rereadable else None

        if again:
            self._n_skipped = 0
        elif self._file_hash in history.files:
            self._n_skipped = len(nonzero_rows)
        else:
            self._n_skipped = history.already_learned(self._fingerprints)
        self.rows = nonzero_rows[self._n_skipped :]
        if self._n_skipped:
            which = f"the first {self._n_skipped:,}" if len(self.rows) else "all"
            warn(
                f"The policy has already learned {which} of these {counted(len(nonzero_rows), 'row')}, so they are "
                "skipped. If they are new outcomes that only look the same, give --again, or again=True."
            )

    def warn_of_outliers(self, allow_new: Collection[str]) -> None:
        """Warn of rewards far outside those learned so far, unless `allow_new` names the reward's column."""
        rewards = self._outcomes.rewards.iloc[self.rows]
        outliers = rewards[~rewards.between(*self._history.usual_rewards())]
        if len(outliers) and fold(str(rewards.name)) not in map(fold, allow_new):
            others = f" ({len(outliers):,} rows are like it)" if len(outliers) > 1 else ""
            description = self._history.describe_outlier(outliers.iloc[0])
            warn(
                f"Column {rewards.name!r}, row {outliers.index[0]}: {description}{others}. "
                f"One such value can outweigh all the rest. {way_to_allow(str(rewards.name))}",
                UnfamiliarWarning,
            )

    def expanded_by_weight(self) -> Ints:
        """Return the rows in the order in which to learn them, each repeated as often as its weight says.

        A row's copies are spread evenly among the others, since a run of them would look like a change in the
        rewards. Weights that add up to more than `MOST_COPIES` are scaled down, and the history keeps that scale for
        later batches.
        """
        if self._outcomes.weights is None or not len(self.rows):
            return self.rows
        weights = self._outcomes.weights[self.rows]
        history = self._history
        most_copies = max(MOST_COPIES, len(weights))
        history.rows_per_weight = min(history.rows_per_weight, most_copies / int(weights.sum()))
        if history.rows_per_weight < 1:
            note(
                f"The weights are large, so each {1 / history.rows_per_weight:,.3g} decisions are learned as one row."
            )
        copies = expand_counts(weights, max(round(weights.sum() * history.rows_per_weight), 1))
        copy_number = np.arange(len(copies)) - copies.searchsorted(copies)
        position = (copy_number + 0.5) / np.bincount(copies)[copies]  # from 0 to 1 along the result
        return self.rows[copies[np.argsort(position, kind="stable")]]

    def record(self, review: Review, added: Sequence[str]) -> None:
        """Add the batch to the history once it has been learned, with its review and what it added to the policy."""
        history = self._history
        file = self._outcomes.batch.file
        # The same rows may come again either whole or as only the part that was new.
        history.add_batch(self._fingerprints, self._weights)
        new = slice(self._n_skipped, None)
        history.add_batch(self._fingerprints[new], None if self._weights is None else self._weights[new])
        history.add_update(
            file.name if file else "a data frame", self._outcomes.rewards.to_numpy()[self.rows], review, added
        )
        if self._file_hash:
            history.files.append(self._file_hash)
