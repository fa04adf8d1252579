"""Loads a labelled table as a bandit: each row is a round, and each class or reward column is an arm."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from cbandit.core.arrays import LARGEST, Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS, Catalogue, Offers, Rounds
from cbandit.core.streams import Streams
from cbandit.core.wording import listing
from cbandit.problems.base import CHUNK
from cbandit.problems.table.leaks import find_leaking_columns
from cbandit.problems.table.order import Order
from cbandit.problems.table.payoffs import Payoffs
from cbandit.tables.columns import find_column, numbers, refuse_stray_words
from cbandit.tables.encoding.column import Requests
from cbandit.tables.encoding.encoder import Encoder, refuse_idle_embedding
from cbandit.tables.encoding.raw import raw_rows_of
from cbandit.tables.outcomes import labels_as_arms, limit_arms
from cbandit.tables.reading.sheet import Sheet

MIN_ROWS = 10
# A numeric target is binned if it has more distinct values than these, for whole and for fractional numbers.
MAX_NUMBERED_CLASSES = 30
MAX_FRACTIONAL_CLASSES = 10
DEFAULT_BINS = 3
# Whole numbers in a column with such a name are classes, up to MAX_ARMS of them.
CLASS_NAME = re.compile(r"(^|[\W_])(class|label|category|id)$", re.IGNORECASE)

Bins = int | Sequence[float]  # a number of quantile bins, or the edges between bins


@dataclass(frozen=True)
class Table:
    """A table's encoded contexts and every arm's reward, for the rows that have them, in the file's order."""

    frame: pd.DataFrame  # the source columns that the encoder kept
    encoder: Encoder
    contexts: Floats  # (n, d)
    rewards: Floats  # (n, K)
    arms: tuple[str, ...]
    notes: tuple[str, ...]
    labelled: bool  # in each row exactly one arm pays 1, and the others 0
    caveats: tuple[str, ...] = ()
    expected: Floats | None = None  # (n, K): the expected rewards, where they are known
    payoffs: Payoffs | None = None  # set if rewards are drawn in each round. `rewards` then holds their means

    @property
    def binary(self) -> bool:
        """Whether every reward is 0 or 1."""
        return bool(np.isin(self.payoffs.values if self.payoffs else self.rewards, (0, 1)).all())

    def with_payoffs(self, given: Mapping[str, Mapping[str, Sequence[float]]]) -> Table:
        """Return this table of classes with the arms of the config's `payoffs`, in place of one arm for each class."""
        payoffs = Payoffs.of(given, self.arms, self.rewards.argmax(axis=1))
        note = f"`payoffs` puts {len(payoffs.arms)} other arms in place of those classes: {listing(payoffs.arms)}."
        table = replace(
            self, rewards=payoffs.expected, arms=payoffs.arms, notes=(*self.notes, note), labelled=False
        )
        return replace(table, expected=table.rewards, payoffs=payoffs) if payoffs.random else table

    def chunks(self, order: Order, streams: Streams, raw: bool = False) -> Iterator[Rounds]:
        """Yield one replication's rounds in chunks. With `raw`, they also carry the values from before encoding."""
        rng = streams("noise")
        for rows in order.chunks(len(self.contexts), CHUNK, streams):
            rounds = self.training_data(rows, raw)
            yield replace(rounds, rewards=self.payoffs.draw(rows, rng)) if self.payoffs else rounds

    def training_data(self, rows: Ints, raw: bool = False) -> Rounds:
        """Return these rows as rounds, each with every arm's reward."""
        values = raw_rows_of(self.encoder, self.frame.iloc[rows]) if raw else None
        offers = Offers(self.contexts[rows], Catalogue(self.arms), raw=values)
        return Rounds(offers, self.rewards[rows], None if self.expected is None else self.expected[rows])


@dataclass(frozen=True)
class _Outcomes:
    """The arms and rewards of a table, for the `rows` that have them, with a note on how they were made."""

    rows: pd.Index
    rewards: Floats
    arms: tuple[str, ...]
    note: str


def load_table(
    sheet: Sheet,
    target: str | None = None,
    rewards: Sequence[str] = (),
    bins: Bins | None = None,
    drop: Sequence[str] = (),
    features: Sequence[str] = (),
    expected: Sequence[str] = (),
    text: Sequence[str] = (),
    embedding: str | None = None,
) -> Table:
    """Load a table whose arms are the classes or bins of `target`, or else the columns named in `rewards`."""
    frame = sheet.frame
    if target is None:
        outcome_columns = [find_column(frame, name, "environment.rewards") for name in rewards]
        outcomes = _outcomes_from_rewards(frame, outcome_columns)
    else:
        outcome_columns = [find_column(frame, target, "environment.target")]
        outcomes = _outcomes_from_target(sheet, outcome_columns[0], bins)
    sheet = sheet.only(outcomes.rows)
    mean_columns = [find_column(frame, name, "environment.expected") for name in expected]
    requests = Requests.of(frame, features, text, embedding)
    source = sheet.frame[feature_columns(frame, [*outcome_columns, *mean_columns], drop, requests)]
    encoder = Encoder.fit(source, requests)
    refuse_idle_embedding(requests, encoder)
    notes = [*sheet.notes_on([*outcome_columns, *encoder.columns]), outcomes.note]
    if n_dropped := len(frame) - len(source):
        notes.append(f"Rows dropped for lack of {listing(outcome_columns)}: {n_dropped:,} of {len(frame):,}.")
    notes += encoder.notes
    if not encoder.columns:
        notes.append("No column is left to serve as the context, so no policy can personalise.")
    labelled = bool(np.isin(outcomes.rewards, (0, 1)).all() and (outcomes.rewards.sum(axis=1) == 1).all())
    kept = source[list(encoder.columns)]
    contexts = encoder.encode(kept)
    leaking = find_leaking_columns(
        encoder.with_durations_as_numbers(kept), outcomes.rewards, encoder.layout, contexts
    )
    caveats = leak_caveats(leaking, "the best arm" if target is None else outcome_columns[0])
    means = _expected_rewards(sheet.frame, mean_columns, outcomes.arms) if mean_columns else None
    return Table(
        kept, encoder, contexts, outcomes.rewards, outcomes.arms, tuple(notes), labelled, caveats, means
    )


def _expected_rewards(frame: pd.DataFrame, names: list[str], arms: tuple[str, ...]) -> Floats:
    """Read the (n, K) expected rewards from one column for each arm. None may be blank."""
    if len(names) != len(arms):
        raise InputError(
            f"environment.expected: list a column for each of the {len(arms)} arms, in this order: {listing(arms)}."
        )
    means = np.column_stack([numbers(frame[name]) for name in names])
    blanks = np.argwhere(np.isnan(means))
    if len(blanks):
        row, arm = blanks[0]
        raise InputError(f"Column {names[arm]!r}, row {frame.index[row]}: the expected reward is blank.")
    require_scale(means, frame.index, names, np.ptp(means, axis=1).max())
    return means


def feature_columns(
    frame: pd.DataFrame, reserved: list[str], drop: Sequence[str], requests: Requests
) -> list[str]:
    """Return the columns to encode, in the file's order: those requested, or else all, without `drop` and `reserved`.

    The `reserved` columns have another role, such as the target. Requesting one raises InputError.
    """
    dropped = {find_column(frame, name, "environment.drop") for name in drop}
    for key, named in (("features", requests.named), ("text", requests.text)):
        if clashes := [name for name in reserved if name in named]:
            raise InputError(
                f"environment.{key}: {clashes[0]!r} tells what the arms pay, so no policy may see it. Take it out."
            )
    wanted = requests.wanted(frame.columns) - dropped - set(reserved)
    return [name for name in frame.columns if name in wanted]


def leak_caveats(columns: list[str], answer: str) -> tuple[str, ...]:
    """Return a caveat that these columns reveal the `answer`, or no caveat if there are none."""
    if not columns:
        return ()
    subject = "The column {} alone" if len(columns) == 1 else "Each of the columns {}"
    return (
        f"{subject.format(listing(map(repr, columns)))} all but gives {answer} away. If it is not known when "
        "the choice is made, these results are too good: leave it out with --drop.",
    )


def _outcomes_from_rewards(frame: pd.DataFrame, names: list[str]) -> _Outcomes:
    """Make an arm of each reward column, and keep the rows that have every reward."""
    if len(set(names)) < len(names):
        raise InputError(f"environment.rewards names a column twice: {listing(names)}.")
    rewards = np.column_stack([numbers(frame[name]) for name in names])
    complete = np.flatnonzero(~np.isnan(rewards).any(axis=1))
    _require_rows(len(complete), "a reward for every arm")
    require_scale(rewards[complete], frame.index[complete], names, np.ptp(rewards[complete], axis=1).max())
    note = f"{len(names)} arms, one for each reward column: {', '.join(names)}."
    return _Outcomes(frame.index[complete], rewards[complete], tuple(names), note)


def require_scale(rewards: Floats, rows: pd.Index, names: list[str], gap: float) -> None:
    """Refuse rewards so large, or so close together, that their squares would overflow or underflow in a variance.

    `rewards` has a column for each of `names`, and `gap` is the largest difference between arms.
    """
    row, arm = divmod(int(np.abs(rewards).argmax()), len(names))
    if abs(rewards[row, arm]) > LARGEST:
        raise InputError(
            f"Column {names[arm]!r}, row {rows[row]}: the reward is beyond ±1e100. Rescale the reward columns."
        )
    if 0 < gap < 1 / LARGEST:
        raise InputError(
            f"environment.rewards: the arms differ by at most {gap:g}, and must by 1e-100 in some row. "
            "Rescale the reward columns."
        )


def _outcomes_from_target(sheet: Sheet, name: str, bins: Bins | None) -> _Outcomes:
    """Make an arm of each class or bin of the target. It pays 1 in the rows of its class, and 0 in the others."""
    column = sheet.frame[name]
    advice = ""
    if bins is None and column.dtype != np.float64:
        refuse_stray_words(column)
    elif bins is None and _is_measurement(name, numbers(column.dropna())):
        bins = DEFAULT_BINS
        advice = " It has many values, so it was cut at its tertiles. Set environment.bins for other cuts."
    column = (sheet.labels(name) if bins is None else column).dropna()
    _require_rows(len(column), f"a value for {name!r}")
    if column.nunique() == 1:
        only = sheet.text(name)[column.index[0]]
        raise InputError(
            f"environment.target: {name!r} is {only!r} in every row. A bandit needs two classes."
        )
    if bins is None:
        codes, arms = labels_as_arms(column, "environment.target")
    else:
        codes, arms = _cut_into_bins(name, numbers(column), bins)
    if isinstance(bins, int) and len(arms) < bins:
        advice += f" Tied values leave no room for {bins} bins."
    if "NA" in arms:
        advice += " If NA means that the class is unknown, list it under environment.read.missing."
    sizes = ", ".join(f"{arm} ({size:,})" for arm, size in zip(arms, np.bincount(codes), strict=True))
    note = f"{len(arms)} arms from {name}, with their rows: {sizes}.{advice}"
    return _Outcomes(column.index, np.eye(len(arms))[codes], arms, note)


def _require_rows(rows: int, what: str) -> None:
    if rows < MIN_ROWS:
        raise InputError(f"Too few rows have {what}: {rows}. A table needs at least {MIN_ROWS}.")


def _is_measurement(name: str, values: Floats) -> bool:
    """Return whether a numeric target has too many distinct values for each to be a class."""
    distinct = np.unique(values)
    if (distinct != np.round(distinct)).any():
        most = MAX_FRACTIONAL_CLASSES
    else:
        most = MAX_ARMS if CLASS_NAME.search(name) else MAX_NUMBERED_CLASSES
    return len(distinct) > min(most, len(values) / 2)


def _cut_into_bins(name: str, values: Floats, bins: Bins) -> tuple[Ints, tuple[str, ...]]:
    """Return each value's bin, and the bins' names. A value that equals an edge goes to the upper bin."""
    count = bins if isinstance(bins, int) else len(bins) + 1
    limit_arms(count, len(values), "environment.bins", "Ask for fewer.")
    edges = _quantile_edges(values, bins) if isinstance(bins, int) else np.array(bins, dtype=np.float64)
    codes = np.searchsorted(edges, values, side="right")
    arms = _bin_names(edges)
    sizes = np.bincount(codes, minlength=len(arms))
    if not sizes.all():
        raise InputError(
            f"environment.bins: no row has {name!r} in the bin '{arms[sizes.argmin()]}'. "
            f"Its values run from {values.min():g} to {values.max():g}: move or remove an edge."
        )
    return codes, arms


def _quantile_edges(values: Floats, bins: int) -> Floats:
    """Return the edges of quantile bins, without those that tied values would leave with an empty bin."""
    distinct = np.unique(values)
    edges = np.quantile(values, np.arange(1, bins) / bins)
    # An edge at the lowest value moves up to the next value, so that a mass of zeros is a bin of its own.
    edges[edges == distinct[0]] = distinct[1]
    edges.sort()
    kept: Floats = edges[np.unique(np.searchsorted(distinct, edges), return_index=True)[1]]
    return kept


def _bin_names(edges: Floats) -> tuple[str, ...]:
    """Name the bins by their edges, with 6 significant digits or as many more as tell the edges apart."""
    digits = next(
        count for count in range(6, 18) if len({f"{edge:.{count}g}" for edge in edges}) == len(edges)
    )
    texts = [np.format_float_positional(edge, digits, fractional=False, trim="-") for edge in edges]
    return (
        f"under {texts[0]}",
        *(f"{low} to under {high}" for low, high in pairwise(texts)),
        f"{texts[-1]} or more",
    )
