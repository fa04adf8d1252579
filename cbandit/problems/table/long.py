"""Loads a long table, which has a row for each option of each round, as a bandit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS, MAX_OFFERED, NO_ARM, Catalogue, Offers, Rounds, rounds_in_chunk
from cbandit.core.outline import ItemsOutline, Outline
from cbandit.core.streams import Streams
from cbandit.learn.blocks import with_blocks_as_predictions
from cbandit.problems.table.leaks import ERRORS_LEFT, FEWEST_ERRORS
from cbandit.problems.table.loading import MIN_ROWS, feature_columns, leak_caveats, require_scale
from cbandit.problems.table.order import Order
from cbandit.tables.columns import find_column, numbers
from cbandit.tables.encoding.column import Requests
from cbandit.tables.encoding.encoder import Encoder, refuse_idle_embedding
from cbandit.tables.encoding.raw import raw_rows_of
from cbandit.tables.options import (
    constant_within,
    first_rows,
    fixed_features,
    item_places,
    require_filled,
)
from cbandit.tables.reading.sheet import Sheet


class Roles(NamedTuple):
    """The names of the columns that are not features. Each field is called as its key is in a config."""

    round: str
    reward: str
    item: str | None = None
    expected: str | None = None


@dataclass(frozen=True)
class LongTable:
    """A long table's encoded rounds, in the order of their first rows. A round's options keep the file's order."""

    frame: pd.DataFrame  # the context's source columns, with a row for each round
    encoder: Encoder  # of the context
    option_encoder: Encoder
    contexts: Floats  # (rounds, d)
    catalogue: Catalogue
    starts: Ints  # (rounds + 1,): where each round's rows begin, in the arrays below
    item_indices: Ints  # (rows,): each option's index in the catalogue
    options: Floats | None  # (rows, m): each option's features, unless the catalogue has them
    rewards: Floats  # (rows,)
    expected: Floats | None  # (rows,)
    notes: tuple[str, ...]
    caveats: tuple[str, ...]
    item: str | None  # the column of ids

    @property
    def arms(self) -> tuple[str, ...]:
        return self.catalogue.ids

    @property
    def width(self) -> int:
        """The most options in a round."""
        return int(np.diff(self.starts).max())

    def outline(self, rounds: int) -> Outline:
        catalogue = self.catalogue
        items = None
        if catalogue.items:
            items = ItemsOutline(catalogue.ids, catalogue.feature_names, self.width, catalogue.anonymous)
        arms = items.tallied if items else catalogue.ids
        binary = bool(np.isin(self.rewards, (0, 1)).all())
        return Outline(rounds, arms, self.encoder.features, binary, self.notes, self.caveats, items)

    def chunks(self, order: Order, streams: Streams, raw: bool = False) -> Iterator[Rounds]:
        """Yield one replication's rounds in chunks. With `raw`, they also carry the values from before encoding."""
        size = rounds_in_chunk(self.width, self.catalogue.n_features)
        for rounds in order.chunks(len(self.contexts), size, streams):
            yield self.training_data(rounds, raw)

    def training_data(self, rounds: Ints, raw: bool = False) -> Rounds:
        """Return these rounds, each with every option's reward. Shorter rounds are padded with NO_ARM."""
        first, end = self.starts[rounds, None], self.starts[rounds + 1, None]
        rows = first + np.arange((end - first).max())
        filled = rows < end
        rows = np.minimum(rows, end - 1)
        offers = Offers(
            self.contexts[rounds],
            self.catalogue,
            np.where(filled, self.item_indices[rows], NO_ARM),
            raw_rows_of(self.encoder, self.frame.iloc[rounds]) if raw else None,
            None if self.options is None else self.options[rows],
        )
        return Rounds(offers, self.rewards[rows], None if self.expected is None else self.expected[rows])


def load_long_table(
    sheet: Sheet,
    given: Roles,
    drop: Sequence[str] = (),
    features: Sequence[str] = (),
    text: Sequence[str] = (),
    embedding: str | None = None,
) -> LongTable:
    """Load a long table. Columns that are constant within every round are the context. The rest describe options."""
    roles = _find_roles(sheet.frame, given)
    sheet, dropped_notes = _complete_rounds(sheet, roles)
    round_of_row = sheet.labels(roles.round).factorize()[0]
    order = np.argsort(round_of_row, kind="stable")
    frame = sheet.frame.iloc[order]
    round_of_row = round_of_row[order]
    starts = np.append(first_rows(round_of_row), len(round_of_row))
    _check_sizes(starts, frame.index, roles.round)
    rewards = numbers(frame[roles.reward])
    expected = None if roles.expected is None else numbers(frame[roles.expected])
    for name, values in ((roles.reward, rewards), (roles.expected, expected)):
        if name is not None and values is not None:
            require_scale(values[:, None], frame.index, [name], gap=np.ptp(values))

    requests = Requests.of(frame, features, text, embedding)
    # A title may be both the item's id and its text.
    reserved = [
        name for name in roles if name is not None and not (name == roles.item and name in requests.text)
    ]
    source = frame[feature_columns(frame, reserved, drop, requests)]
    context_columns = list(constant_within(source, round_of_row))
    by_round = source[context_columns].iloc[starts[:-1]]
    by_option = source.drop(columns=context_columns)
    encoder = Encoder.fit(by_round, requests)
    option_encoder = Encoder.fit(by_option, requests).one_hot()
    refuse_idle_embedding(requests, encoder, option_encoder)
    options = option_encoder.encode(by_option)
    names = option_encoder.features
    if roles.item is None:
        if not names:
            raise InputError(
                f"No usable column differs between the rows of a {roles.round}, so nothing tells its options "
                f"apart. Name their ids with environment.item, or --item. {' '.join(option_encoder.notes)}".strip()
            )
        item_indices = np.arange(len(round_of_row)) - starts[round_of_row]
        catalogue = Catalogue.of_slots(int(item_indices.max()) + 1, names)
    else:
        item_indices, ids = item_places(sheet.labels(roles.item).iloc[order])
        # A few ids with no features are ordinary arms, of which each round offers some.
        are_items = bool(names) or len(ids) > MAX_ARMS
        catalogue = Catalogue(ids, fixed_features(options, item_indices) if names else None, names, are_items)

    kept = [*encoder.columns, *option_encoder.columns]
    notes = [*sheet.notes_on(kept), _size_note(starts, catalogue, roles), *dropped_notes]
    notes += [f"The context, which is the same within every round: {_listed(encoder)}.", *encoder.notes]
    notes += [f"The options' own columns: {_listed(option_encoder)}.", *option_encoder.notes]
    columns = with_blocks_as_predictions(
        by_option[list(option_encoder.columns)], option_encoder.layout, options, rewards, round_of_row
    )
    leaking = _leaking_columns(
        option_encoder.with_durations_as_numbers(columns), round_of_row, starts, rewards
    )
    return LongTable(
        by_round[list(encoder.columns)],
        encoder,
        option_encoder,
        encoder.encode(by_round),
        catalogue,
        starts,
        item_indices,
        options if names and catalogue.features is None else None,
        rewards,
        expected,
        tuple(notes),
        leak_caveats(leaking, "the best option"),
        roles.item,
    )


def _find_roles(frame: pd.DataFrame, given: Roles) -> Roles:
    """Match each role to a column of the table. Only `reward` and `expected` may share one."""
    role_of_column: dict[str, str] = {}
    found = {}
    for key, name in given._asdict().items():
        if name is not None:
            column = find_column(frame, name, f"environment.{key}")
            found[key] = column
            other = role_of_column.setdefault(column, key)
            if other != key and (other, key) != ("reward", "expected"):
                raise InputError(
                    f"environment.{key}: {column!r} is already the {other}. Name another column."
                )
    return Roles(**found)


def _complete_rounds(sheet: Sheet, roles: Roles) -> tuple[Sheet, list[str]]:
    """Drop the rounds in which an option lacks its reward, since their best option is unknown.

    Returns the remaining rows, and a list with a note if any round was dropped.
    """
    rounds = sheet.labels(roles.round)
    require_filled(rounds, "the round is blank. Fill it in on every row of a round.")
    reward_columns = [name for name in dict.fromkeys((roles.reward, roles.expected)) if name is not None]
    is_blank = np.isnan(sum(numbers(sheet.frame[name]) for name in reward_columns))
    if roles.item is not None:
        _check_items(rounds, sheet.labels(roles.item))
    if not is_blank.any():
        return sheet, []
    dropped = rounds[is_blank].unique()
    note = (
        f"Rounds dropped because an option lacks {' or '.join(reward_columns)}, or because they are empty: "
        f"{len(dropped):,} of {rounds.nunique():,}. The first is at row {rounds.index[is_blank][0]}."
    )
    if rounds.nunique() - len(dropped) < MIN_ROWS:
        raise InputError(
            f"{note} That leaves too few. A long table needs every option's reward. If only the chosen "
            "option's is known, this is a log: see `cbandit evaluate`."
        )
    return sheet.only(rounds.index[~rounds.isin(dropped)]), [note]


def _check_items(rounds: pd.Series[str], items: pd.Series[str]) -> None:
    """Refuse a blank item, and an item that is twice in one round."""
    if items.isna().any():
        label = rounds[items.isna()].iloc[0]
        if items[rounds == label].isna().all():
            require_filled(items, f"the round {label!r} offers no item. Take the round out, or fill it in.")
        require_filled(items, "the item is blank. Fill it in, or take the row out.")
    is_repeat = pd.DataFrame({"round": rounds, "item": items}).duplicated()
    if is_repeat.any():
        row = is_repeat.index[is_repeat][0]
        first = ((rounds == rounds[row]) & (items == items[row])).idxmax()
        raise InputError(
            f"Column {items.name!r}, row {row}: the round {rounds[row]!r} already offers {items[row]!r}, "
            f"in row {first}. An item may be in a round only once."
        )


def _check_sizes(starts: Ints, rows: pd.Index, column: str) -> None:
    """Refuse a round with too many options, a table with no choice in any round, and too few rounds."""
    sizes = np.diff(starts)
    if sizes.max() > MAX_OFFERED:
        raise InputError(
            f"Column {column!r}, row {rows[starts[sizes.argmax()]]}: this round has {sizes.max():,} options, "
            f"and the limit is {MAX_OFFERED:,}."
        )
    if sizes.max() == 1:
        raise InputError(
            f"environment.round: no two rows share a value of {column!r}, so there is nothing to choose. "
            "Name the column that groups the options of one decision."
        )
    if len(sizes) < MIN_ROWS:
        raise InputError(
            f"environment.round: {column!r} makes {len(sizes)} rounds. A table needs {MIN_ROWS}."
        )


def _size_note(starts: Ints, catalogue: Catalogue, roles: Roles) -> str:
    sizes = np.diff(starts)
    offered = f"{sizes.min():,} to {sizes.max():,}" if np.ptp(sizes) else f"{sizes[0]:,}"
    among = "with no ids" if catalogue.anonymous else f"among the {len(catalogue):,} items of {roles.item}"
    return f"{len(sizes):,} rounds from {roles.round}, each of {offered} options, {among}."


def _listed(encoder: Encoder) -> str:
    return ", ".join(encoder.columns) or "none"


def _leaking_columns(frame: pd.DataFrame, round_of_row: Ints, starts: Ints, rewards: Floats) -> list[str]:
    """Return the numeric columns that reveal the best option.

    A column does so if always choosing its highest value, or its lowest, leaves at most ERRORS_LEFT of the regret of
    random play.
    """
    regret = np.maximum.reduceat(rewards, starts[:-1])[round_of_row] - rewards

    def regret_among(picked: Floats) -> float:
        """Return the total regret of choosing at random among each round's options that `picked` marks with 1."""
        return float(np.sum(np.bincount(round_of_row, picked * regret) / np.bincount(round_of_row, picked)))

    def regret_of_highest(values: Floats) -> float:
        values = np.nan_to_num(values, nan=-np.inf)
        return regret_among((values == np.maximum.reduceat(values, starts[:-1])[round_of_row]).astype(float))

    if np.count_nonzero(np.bincount(round_of_row, regret)) < 2 * FEWEST_ERRORS:
        return []
    bound = ERRORS_LEFT * regret_among(np.ones(len(round_of_row)))
    return [
        name
        for name in frame.select_dtypes("number").columns
        if min(regret_of_highest(sign * frame[name].to_numpy()) for sign in (1, -1)) <= bound
    ]
