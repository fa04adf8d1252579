"""A log's arms: which there are, which each row offered, and their features."""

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
from cbandit.tables.encoding.items import ItemEncoding, check_ids
from cbandit.tables.offered import offered_places, read_offered, refuse_unoffered
from cbandit.tables.options import constant_within, first_rows, item_places
from cbandit.tables.outcomes import OPTION
from cbandit.tables.reading.notation import notation_of
from cbandit.tables.reading.numerals import spell
from cbandit.tables.reading.sheet import Sheet
from cbandit.tables.reading.stored import as_text_or_lists, holds_lists

_FEW_UNKNOWN = 0.01
_SOURCE = "environment.items"


@dataclass(frozen=True)
class Arms:
    actions: Ints  # (n,): places in the catalogue
    catalogue: Catalogue  # the arms that the log offered
    offered: Ints | None = None  # (n, width). None if every row offered all
    column: str | None = None  # that listed them
    encoding: ItemEncoding | None = None
    listed: Catalogue | None = None  # the log's items, and then the others of their file
    notes: tuple[str, ...] = ()

    @property
    def by_slot(self) -> bool:
        """Whether they are too many for each to have a column in every row."""
        return len(self.catalogue) > MAX_ARMS

    @property
    def width(self) -> int:
        return len(self.catalogue) if self.offered is None else int(self.offered.shape[1])

    @cached_property
    def layout(self) -> Ints:
        """(n, columns): the arm in each column of the tables that estimates work on, or NO_ARM if not on offer."""
        n, n_arms = len(self.actions), len(self.catalogue)
        if self.offered is None:
            return np.broadcast_to(np.arange(n_arms), (n, n_arms))
        if self.by_slot:
            return self.offered
        layout = np.full((n, n_arms + 1), NO_ARM)
        layout[np.arange(n)[:, None], self.offered] = self.offered
        return layout[:, :-1]

    @property
    def available(self) -> Bools | None:
        """(n, columns)."""
        return None if self.offered is None else np.asarray(self.layout != NO_ARM)

    @cached_property
    def taken(self) -> Ints:
        """(n,): the logged action's column."""
        if self.by_slot and self.offered is not None:
            return np.asarray((self.offered == self.actions[:, None]).argmax(axis=1))
        return self.actions

    def total(self, weights: Floats) -> Floats:
        """(K,): for each arm, the sum of these (n,) weights over the rows that offered it."""
        if self.offered is None:
            return np.full(len(self.catalogue), weights.sum())
        cells = np.repeat(weights, self.width)
        return np.bincount(self.offered.ravel() + 1, cells, len(self.catalogue) + 1)[1:].astype(np.float64)

    @cached_property
    def n_offered(self) -> Ints:
        """(n,)."""
        if self.offered is None:
            return np.full(len(self.actions), len(self.catalogue))
        return np.asarray((self.offered != NO_ARM).sum(axis=1))

    def sizes(self, counts: Floats | Ints) -> Floats:
        return np.bincount(self.actions, counts, len(self.catalogue)).astype(np.float64)

    def tried(self, counts: Ints) -> Bools:
        if self.catalogue.items:
            return tried_items(self.sizes(counts), self.total(counts / self.n_offered))
        return tried_arms(self.sizes(counts))


def read_arms(
    sheet: Sheet, action: str, available: str | None, items: Sheet | None, options: list[str], counts: Ints
) -> Arms:
    """`options` are the columns in which a trace holds the chosen option's features."""
    labels = sheet.labels(action)
    if available is None and items is None and not options:
        actions, ids = read_actions(labels, counts)
        return Arms(actions, Catalogue(ids))
    require_actions(labels)
    actions, ids = item_places(labels)
    offered = None
    notes: list[str] = []
    if available is not None:
        actions, ids, offered = _offers(labels, as_text_or_lists(sheet.grid.cells[available]), ArmNames(ids))
    elif len(ids) > MAX_OFFERED:
        raise InputError(
            f"environment.action: {action!r} names {len(ids):,} items, and a row may offer {MAX_OFFERED:,}. Name "
            "the column of each row's options with --available."
        )

    frame, key, listed = pd.DataFrame(index=range(len(ids))), action, ids
    if items is not None:
        key, listed, frame = _from_file(items, action, ids, actions, offered, labels.index)
        # Where many items were taken only once, many more were on offer and never taken (Good 1953).
        rare = np.mean(np.bincount(actions, counts)[actions] == 1) > _FEW_UNKNOWN
        if offered is None and rare and len(ids) < len(listed) <= MAX_OFFERED:
            ids = listed
            notes.append(
                f"Many items were seldom chosen, so all {len(ids):,} are taken to have been on offer."
            )
    elif options:
        frame, notes = _from_trace(sheet.frame[options], len(ids), actions, offered)
    width = len(ids) if offered is None else offered.shape[1]
    what = f"environment: a log of {len(labels):,} rows that offer up to {width:,} arms"
    refuse_beyond_memory(64.0 * len(labels) * width, what, "Evaluate a sample of the rows.")
    encoding = ItemEncoding.fit(frame, key)
    encoder = encoding.encoder.with_notation(notation_of(items or sheet))
    if items is not None and not encoder.columns:
        raise InputError(" ".join([f"{_SOURCE}: no column can serve as a feature.", *encoder.notes]))
    if offered is not None and offered.shape[1] == len(ids) and (offered != NO_ARM).all():
        offered = None
    if not encoder.columns and len(ids) <= MAX_ARMS:
        return Arms(actions, Catalogue(ids), offered, available, notes=tuple(notes))

    features = encoding.encoder.encode(frame) if encoder.columns else None
    if encoder.columns:
        notes += [f"The items' features: {listing(encoder.columns, 30)}.", *encoder.notes]
    if new := listed[len(ids) :]:
        notes.append(
            f"Items that the log never offered, which a trained policy scores from their features: {listing(new)}."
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


def _offers(labels: pd.Series[str], cells: pd.Series, names: ArmNames) -> tuple[Ints, tuple[str, ...], Ints]:
    """The actions, the arms and the offers. An arm that was offered and never taken is an arm too."""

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
    # In their natural order, which says nothing of which were taken.
    places, ids = item_places(pd.Series(list(names.places), name=cells.name, dtype="str"))
    offered = np.sort(np.append(places, len(ids))[offered], axis=1)
    offered[offered == len(ids)] = NO_ARM
    actions = pd.Index(ids).get_indexer(pd.Index(labels)).astype(np.int64)
    remedy = "List every arm that could be chosen, the chosen one too, joined by |."
    refuse_unoffered(cells, labels, actions, offered, remedy)
    if offered.shape[1] == 1:
        raise InputError(f"environment.available: no row of {cells.name!r} lists two arms. Join them with |.")
    return actions, ids, offered


def _from_file(
    items: Sheet, action: str, ids: tuple[str, ...], actions: Ints, offered: Ints | None, rows: pd.Index
) -> tuple[str, tuple[str, ...], pd.DataFrame]:
    """The column of ids, and the file's ids and rows, with the log's arms first."""
    key = _key_column(items, action, ids)
    labels = items.labels(key)
    check_ids(labels, _SOURCE)
    names = ArmNames(labels.tolist())
    found = [names.find(name) for name in ids]
    if None in found:
        arm, lacking = found.index(None), found.count(None)
        row = rows[(actions == arm if offered is None else (offered == arm).any(axis=1)).argmax()]
        more = f", or for {lacking - 1:,} more" if lacking > 1 else ""
        raise InputError(
            f"{_SOURCE}: its column {key!r} has no row for {ids[arm]!r}, which is in row {row} of the log{more}. "
            "Every item of the log needs one, though its cells may be blank."
        )
    own = np.array(found, np.int64)
    others = np.setdiff1d(np.arange(len(labels)), own)
    return key, (*ids, *labels.iloc[others].tolist()), items.frame.take(np.concatenate([own, others]))


def _key_column(items: Sheet, action: str, ids: tuple[str, ...]) -> str:
    """That with the action's name. Or else, of the text and the columns named like ids, the best match."""
    frame, arms = items.frame, ArmNames(ids)
    if same := [name for name in frame.columns if fold(name) == fold(action)]:
        return str(same[0])
    matches = {
        str(name): sum(arms.find(label) is not None for label in items.labels(name).dropna().unique())
        for name in frame.columns
        if (KEY_NAME.search(name) or frame[name].dtype != np.float64) and not holds_lists(frame[name])
    }
    if not any(matches.values()):
        raise InputError(
            f"{_SOURCE}: no column names the log's arms, such as {ids[0]!r}. Call the column of ids {action!r}, as "
            f"in the log. It has {listing(frame.columns)}."
        )
    return max(matches, key=matches.__getitem__)


def _from_trace(
    options: pd.DataFrame, n_arms: int, actions: Ints, offered: Ints | None
) -> tuple[pd.DataFrame, list[str]]:
    chosen, groups = np.unique(actions, return_inverse=True)
    if len(constant_within(options, groups)) < options.shape[1]:
        raise InputError(
            "This trace holds only the chosen option's features, and they change from round to round, so it does "
            "not show what else was on offer. Only a trace of a catalogue with fixed features is a log."
        )
    # Having features would tell a policy that the logger chose the item, and that would bias its estimate.
    if offered is not None and np.isin(offered[offered != NO_ARM], chosen, invert=True).mean() > _FEW_UNKNOWN:
        note = "The trace lacks the features of items that were never chosen, so all go by their ids. See --items."
        return pd.DataFrame(index=range(n_arms)), [note]
    frame = (
        options.iloc[first_rows(groups)]
        .set_axis(chosen)
        .rename(columns=lambda name: name.removeprefix(OPTION))
    )
    return frame.reindex(range(n_arms)).fillna(frame.mean(numeric_only=True)), []
