"""Reads a log's arms: which arms there are, which of them each row offered, and their features."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.memory import refuse_beyond_memory
from cbandit.core.offers import MAX_ARMS, MAX_ITEMS, MAX_OFFERED, NO_ARM, Catalogue
from cbandit.core.wording import fold, listing
from cbandit.logs.reading.cells import read_actions, require_actions
from cbandit.logs.reading.propensities import tried_arms, tried_items
from cbandit.tables.arm_features import KEY_NAME
from cbandit.tables.arms import ArmNames
from cbandit.tables.encoding.column import NO_REQUESTS, Requests
from cbandit.tables.encoding.items import ItemEncoding, check_ids
from cbandit.tables.offered import offered_places, read_offered, refuse_unoffered
from cbandit.tables.options import constant_within, first_rows, item_places
from cbandit.tables.outcomes import OPTION
from cbandit.tables.reading.notation import notation_of
from cbandit.tables.reading.numerals import spell
from cbandit.tables.reading.sheet import Sheet
from cbandit.tables.reading.stored import as_text_or_lists, holds_lists

_NEGLIGIBLE_SHARE = 0.01
"""Items that were never chosen are ignored if they seem to make up no more than this share of the log."""
_ITEMS_KEY = "environment.items"
"""The config key that errors in the file of items are reported under."""


@dataclass(frozen=True)
class Arms:
    """A log's arms, with the one that each row took and those that it offered."""

    actions: Ints  # (n,): indices into the catalogue
    catalogue: Catalogue  # the arms that the log offered
    offered: Ints | None = None  # (n, width): each row's arms, then NO_ARM. None if all offered all
    column: str | None = None  # the log's column that lists the arms on offer
    encoding: ItemEncoding | None = None  # turns an item's row into features
    listed: Catalogue | None = None  # the log's items, followed by the other items in their file
    notes: tuple[str, ...] = ()

    @property
    def by_slot(self) -> bool:
        """Whether there are too many arms for a column each, so that a row's columns are the slots of its offer."""
        return len(self.catalogue) > MAX_ARMS

    @property
    def width(self) -> int:
        """The most arms that one row offers."""
        return len(self.catalogue) if self.offered is None else int(self.offered.shape[1])

    @cached_property
    def layout(self) -> Ints:
        """The arm in each row and column of the arrays that the estimators use, or NO_ARM if none is on offer there."""
        n = len(self.actions)
        n_arms = len(self.catalogue)
        if self.offered is None:
            return np.broadcast_to(np.arange(n_arms), (n, n_arms))
        if self.by_slot:
            return self.offered
        # The extra column takes the writes at index NO_ARM, which is -1.
        layout = np.full((n, n_arms + 1), NO_ARM)
        layout[np.arange(n)[:, None], self.offered] = self.offered
        return layout[:, :-1]

    @property
    def available(self) -> Bools | None:
        """Which cells of `layout` hold an arm, or None if every row offered every arm."""
        return None if self.offered is None else np.asarray(self.layout != NO_ARM)

    @cached_property
    def taken(self) -> Ints:
        """The column of `layout` that holds each row's logged action, (n,)."""
        if self.by_slot and self.offered is not None:
            return np.asarray((self.offered == self.actions[:, None]).argmax(axis=1))
        return self.actions

    def total_where_offered(self, weights: Floats) -> Floats:
        """Return for each arm the sum of the (n,) weights over the rows that offered it, (K,)."""
        if self.offered is None:
            return np.full(len(self.catalogue), weights.sum())
        cells = np.repeat(weights, self.width)
        return np.bincount(self.offered.ravel() + 1, cells, len(self.catalogue) + 1)[1:].astype(np.float64)

    @cached_property
    def n_offered(self) -> Ints:
        """The number of arms on offer in each row, (n,)."""
        if self.offered is None:
            return np.full(len(self.actions), len(self.catalogue))
        return np.asarray((self.offered != NO_ARM).sum(axis=1))

    def sizes(self, counts: Floats | Ints) -> Floats:
        """Return how many decisions took each arm, (K,), where row i stands for `counts[i]` decisions."""
        return np.bincount(self.actions, counts, len(self.catalogue)).astype(np.float64)

    def tried(self, counts: Ints) -> Bools:
        """Mark the arms that were taken often enough not to be strays, (K,)."""
        if self.catalogue.items:
            return tried_items(self.sizes(counts), self.total_where_offered(counts / self.n_offered))
        return tried_arms(self.sizes(counts))


def read_arms(
    sheet: Sheet,
    action: str,
    available: str | None,
    items: Sheet | None,
    options: list[str],
    counts: Ints,
    requests: Requests = NO_REQUESTS,
) -> Arms:
    """Read the arms from the column `action`, with their offers and features if there are any.

    `available` names the column that lists each row's arms. Features come from the table `items`, or else from
    `options`, the columns in which a trace holds the chosen option's features.
    """
    labels = sheet.labels(action)
    if available is None and items is None and not options:
        actions, ids = read_actions(labels, counts)
        return Arms(actions, Catalogue(ids))
    require_actions(labels)
    actions, ids = item_places(labels)
    offered = None
    notes: list[str] = []
    if available is not None:
        actions, ids, offered = _read_offers(
            labels, as_text_or_lists(sheet.grid.cells[available]), ArmNames(ids)
        )
    elif len(ids) > MAX_OFFERED:
        raise InputError(
            f"environment.action: {action!r} names {len(ids):,} items, and a row may offer {MAX_OFFERED:,}. Name "
            "the column of each row's options with --available."
        )

    frame = pd.DataFrame(index=range(len(ids)))
    key = action
    listed = ids
    if items is not None:
        key, listed, frame = _items_from_file(items, action, ids, actions, offered, labels.index)
        # Where many items were taken only once, many more were on offer and never taken (Good 1953).
        has_many_singletons = np.mean(np.bincount(actions, counts)[actions] == 1) > _NEGLIGIBLE_SHARE
        if offered is None and has_many_singletons and len(ids) < len(listed) <= MAX_OFFERED:
            ids = listed
            notes.append(
                f"Many items were seldom chosen, so all {len(ids):,} are taken to have been on offer."
            )
    elif options:
        frame, notes = _items_from_trace(sheet.frame[options], len(ids), actions, offered)
    width = len(ids) if offered is None else offered.shape[1]
    description = f"environment: a log of {len(labels):,} rows that offer up to {width:,} arms"
    refuse_beyond_memory(64.0 * len(labels) * width, description, "Evaluate a sample of the rows.")
    encoding = ItemEncoding.fit(frame, key, requests)
    encoder = encoding.encoder.with_notation(notation_of(items or sheet))
    if items is not None and not encoder.columns:
        raise InputError(" ".join([f"{_ITEMS_KEY}: no column can serve as a feature.", *encoder.notes]))
    if offered is not None and offered.shape[1] == len(ids) and (offered != NO_ARM).all():
        offered = None
    if not encoder.columns and len(ids) <= MAX_ARMS:
        return Arms(actions, Catalogue(ids), offered, available, notes=tuple(notes))

    features = encoding.encoder.encode(frame) if encoder.columns else None
    if encoder.columns:
        notes += [f"The items' features: {listing(encoder.columns, 30)}.", *encoder.notes]
    if unoffered := listed[len(ids) :]:
        notes.append(
            "Items that the log never offered, which a trained policy scores from their features: "
            f"{listing(unoffered)}."
        )
    return Arms(
        actions,
        Catalogue(ids, None if features is None else features[: len(ids)], encoder.features, items=True),
        offered,
        available,
        ItemEncoding(key, encoder),
        Catalogue(listed, features, encoder.features, items=True),
        tuple(notes),
    )


def _read_offers(
    labels: pd.Series[str], cells: pd.Series, names: ArmNames
) -> tuple[Ints, tuple[str, ...], Ints]:
    """Parse each row's list of arms. Returns the actions, the arms' ids and the (n, width) offers.

    An arm that was offered and never taken is an arm too.
    """

    def place(arm: Any) -> int:
        name = "" if isinstance(arm, tuple) or pd.isna(arm) else spell(arm).strip()
        if not name:
            raise InputError(f"the list holds {arm!r}, which is not an arm's name.")
        return names.add(name)

    offered = read_offered(cells, partial(offered_places, place=place))
    if len(names.places) > MAX_ITEMS:
        raise InputError(
            f"Column {cells.name!r} names {len(names.places):,} items, and the limit is {MAX_ITEMS:,}."
        )
    # Renumber the arms in the natural order of their ids, which does not reveal which of them were taken.
    places, ids = item_places(pd.Series(list(names.places), name=cells.name, dtype="str"))
    offered = np.sort(np.append(places, len(ids))[offered], axis=1)
    offered[offered == len(ids)] = NO_ARM
    actions = pd.Index(ids).get_indexer(pd.Index(labels)).astype(np.int64)
    remedy = "List every arm that could be chosen, the chosen one too, joined by |."
    refuse_unoffered(cells, labels, actions, offered, remedy)
    if offered.shape[1] == 1:
        raise InputError(f"environment.available: no row of {cells.name!r} lists two arms. Join them with |.")
    return actions, ids, offered


def _items_from_file(
    items: Sheet, action: str, ids: tuple[str, ...], actions: Ints, offered: Ints | None, rows: pd.Index
) -> tuple[str, tuple[str, ...], pd.DataFrame]:
    """Match the log's arms to the rows of the file of items.

    Returns the name of the file's id column, and the file's ids and rows with the log's arms first. `rows` holds the
    log's row numbers, for errors.
    """
    key = _key_column(items, action, ids)
    labels = items.labels(key)
    check_ids(labels, _ITEMS_KEY)
    names = ArmNames(labels.tolist())
    file_rows = [names.find(name) for name in ids]
    if None in file_rows:
        arm = file_rows.index(None)
        n_missing = file_rows.count(None)
        row = rows[(actions == arm if offered is None else (offered == arm).any(axis=1)).argmax()]
        more = f", or for {n_missing - 1:,} more" if n_missing > 1 else ""
        raise InputError(
            f"{_ITEMS_KEY}: its column {key!r} has no row for {ids[arm]!r}, which is in row {row} of the log{more}. "
            "Every item of the log needs one, though its cells may be blank."
        )
    in_log = np.array(file_rows, np.int64)
    others = np.setdiff1d(np.arange(len(labels)), in_log)
    return key, (*ids, *labels.iloc[others].tolist()), items.frame.take(np.concatenate([in_log, others]))


def _key_column(items: Sheet, action: str, ids: tuple[str, ...]) -> str:
    """Return the column of the file of items that holds their ids.

    It is the one named like the log's action column. Failing that, it is the one that matches most arms, among the
    text columns and those named like ids.
    """
    frame = items.frame
    arms = ArmNames(ids)
    if same_name := [name for name in frame.columns if fold(name) == fold(action)]:
        return str(same_name[0])
    matches = {
        str(name): sum(arms.find(label) is not None for label in items.labels(name).dropna().unique())
        for name in frame.columns
        if (KEY_NAME.search(name) or frame[name].dtype != np.float64) and not holds_lists(frame[name])
    }
    if not any(matches.values()):
        raise InputError(
            f"{_ITEMS_KEY}: no column names the log's arms, such as {ids[0]!r}. Call the column of ids {action!r}, as "
            f"in the log. It has {listing(frame.columns)}."
        )
    return max(matches, key=matches.__getitem__)


def _items_from_trace(
    options: pd.DataFrame, n_arms: int, actions: Ints, offered: Ints | None
) -> tuple[pd.DataFrame, list[str]]:
    """Recover each item's features from the rows of a trace that chose it. Returns a row for each item, and notes."""
    chosen, groups = np.unique(actions, return_inverse=True)
    if len(constant_within(options, groups)) < options.shape[1]:
        raise InputError(
            "This trace holds only the chosen option's features, and they change from round to round, so it does "
            "not show what else was on offer. Only a trace of a catalogue with fixed features is a log."
        )
    # If only the chosen items had features, a policy could tell which those were, and its estimate would be biased.
    if (
        offered is not None
        and np.isin(offered[offered != NO_ARM], chosen, invert=True).mean() > _NEGLIGIBLE_SHARE
    ):
        note = "The trace lacks the features of items that were never chosen, so all go by their ids. See --items."
        return pd.DataFrame(index=range(n_arms)), [note]
    frame = (
        options.iloc[first_rows(groups)]
        .set_axis(chosen)
        .rename(columns=lambda name: name.removeprefix(OPTION))
    )
    return frame.reindex(range(n_arms)).fillna(frame.mean(numeric_only=True)), []
