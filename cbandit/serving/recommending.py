"""Reads each row's available arms for `Policy.choose_many`, and adds the decisions to the caller's table."""

from collections.abc import Collection, Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.arrays import Ints
from cbandit.core.errors import InputError, note
from cbandit.core.offers import NO_ARM, compacted
from cbandit.core.wording import fold, listing
from cbandit.serving.arms import Arms
from cbandit.serving.batches import Batch
from cbandit.serving.deciding import Decisions
from cbandit.serving.definition import Definition
from cbandit.serving.options import Options
from cbandit.tables.offered import hashable_cells, lists_arms, read_offered
from cbandit.tables.outcomes import ITEM_CHECKSUM, SCORE, refuse_rows
from cbandit.tables.reading.frames import with_columns_like


def availability_column(batch: Batch, definition: Definition, arms: Arms) -> str | None:
    """Return the name of the column that lists each row's arms, or None. See `Definition.availability_columns`."""
    for name, always_lists_arms in definition.availability_columns:
        column = batch.named(name)
        if not column:
            continue
        if always_lists_arms or lists_arms(batch.column(column, "available").dropna().head(200), arms.finder):
            return column
    return None


def listed_in(batch: Batch, arms: Arms, available: Iterable[Any] | None) -> list[Any]:
    """Return the distinct arms that the rows are offered, as written. `available` is a list or names a column."""
    if not isinstance(available, str):
        return [] if available is None else arms.listed(available)
    cells = hashable_cells(batch.column(available, "available").dropna()).unique()
    return list(
        dict.fromkeys(arm for cell in cells for arm in arms.listed(cell) if isinstance(arm, Hashable))
    )


def read_availability(batch: Batch, options: Options, available: Iterable[Any] | None) -> Ints | None:
    """Return the (n, width) arms on offer, or None for all. `available` is one list for all rows, or names a column."""
    if available is None:
        return options.offered(len(batch), None)
    if isinstance(available, str):
        return options.offered(
            len(batch), read_offered(batch.column(available, "available"), options.arms.offered)
        )
    places = options.arms.offered(available)
    return options.offered(len(batch), np.broadcast_to(places, (len(batch), len(places))))


def offered_arms(
    batch: Batch,
    definition: Definition,
    options: Options,
    available: Iterable[Any] | None,
    exclude: Collection[Any],
) -> Ints | None:
    """Return the (n, width) arms that each row may get, or None for all: its available arms, less `exclude`."""
    if isinstance(available, str):
        note(f"Each row gets one of the arms in its {available!r}.")
    elif available is None and definition.available:
        note(f"The rows lack the policy's column {definition.available!r}, so any arm may be given.")
    offered = read_availability(batch, options, available)
    if not exclude:
        return offered

    excluded = []
    for arm in exclude:
        try:
            excluded.append(options.arms.place(arm))
        except InputError as error:
            # One of the policy's own arms that the call's items leave out is excluded already.
            if definition.arms.finder.find(str(arm)) is None:
                raise InputError(f"--exclude {arm}: {error}") from None
    if offered is None:
        offered = np.broadcast_to(np.arange(len(options.catalogue)), (len(batch), len(options.catalogue)))
    if not isinstance(available, str):  # the rows are alike, so one stands for all
        remaining = np.setdiff1d(offered[:1], excluded)
        if not len(remaining) and len(batch):
            raise InputError("--exclude: no arm is left. A decision needs at least one.")
        return np.broadcast_to(remaining, (len(batch), len(remaining)))
    kept = (offered != NO_ARM) & ~np.isin(offered, excluded)
    remedy = "Offer another, or remove the row."
    refuse_rows(batch.column(available, "available"), ~kept.any(axis=1), "--exclude leaves no arm", remedy)
    return compacted(offered, kept)


def note_decisions(definition: Definition, options: Options, decisions: Decisions) -> None:
    """Tell the user of new items, of how many rows were treated, and if the decisions explore too little."""
    if options.in_policy is not None and not options.catalogue.anonymous and NO_ARM in options.in_policy:
        new = (options.arms.names[place] for place in np.flatnonzero(options.in_policy == NO_ARM))
        note(f"Items that are new to the policy: {listing(new)}.")
    if budget := options.budget(definition):
        treated = (decisions.arms != budget.baseline).sum()
        limit = f" The budget is {budget.share:g}." if budget.share < 1 else ""
        if budget.cost_limit is not None:
            limit = f" The mean cost is within the limit of {budget.cost_limit:g}."
        baseline = options.arms.actions[budget.baseline]
        note(f"{treated:,} of the {len(decisions.arms):,} rows get another arm than {baseline!r}.{limit}")
    if 2 * np.sum(decisions.propensities > 0.999) > len(decisions.arms):
        note("Most actions are certain, so their log could not show what others would earn. See --explore.")


def with_decisions(batch: Batch, options: Options, decisions: Decisions, has_other_features: bool) -> Any:
    """Return the batch's rows with each one's action and propensity, in the type of table that they came in.

    If either name is taken, both start with `new_`. Scores and checksums replace those of an earlier call.
    `has_other_features` adds a checksum of each chosen item's features, which `update_many` verifies.
    """
    arms = options.arms
    prefix = ""
    taken = {fold(str(name)) for name in batch.grid.written.columns}
    while taken & {f"{prefix}action", f"{prefix}propensity"}:
        prefix += "new_"
    actions = pd.Series(arms.spellings if batch.file and arms.spellings else arms.actions)
    added = {
        f"{prefix}action": actions.array.take(decisions.arms),
        f"{prefix}propensity": decisions.propensities,
    }
    added |= {SCORE + name: column for name, column in zip(arms.names, decisions.scores.T, strict=False)}
    if has_other_features or (ITEM_CHECKSUM in taken and options.catalogue.features is not None):
        added[ITEM_CHECKSUM] = options.checksums(decisions.arms)
    return with_columns_like(batch.grid.written if batch.file else batch.source, added)
