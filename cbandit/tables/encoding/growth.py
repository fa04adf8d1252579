"""Grows an encoder by the levels and columns that later rows bring. Its existing features keep their meaning."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.features import Layout
from cbandit.core.wording import fold
from cbandit.tables.encoding.category import MAX_LEVELS, Category
from cbandit.tables.encoding.column import RARE
from cbandit.tables.encoding.encoder import AnyEncoding, Encoder
from cbandit.tables.encoding.factor import Factor
from cbandit.tables.encoding.identifiers import PERSONAL
from cbandit.tables.reading.numerals import spell

_MOST_CODES = 100_000


def new_levels(encoder: Encoder, rows: pd.DataFrame) -> dict[str, list[str]]:
    """Return, by column, the unseen levels that these rows hold often enough to learn from."""
    categories = [part for part in encoder.parts if isinstance(part, Category)]
    found = {part.column: _unseen_levels(part, rows[part.column]) for part in categories}
    return {column: levels for column, levels in found.items() if levels}


def _unseen_levels(part: Category, column: pd.Series) -> list[str]:
    """Return a column's commonest unseen levels, each in its commonest spelling, as far as there is room for them."""
    counts = column[part.unfamiliar(column)].astype(object).map(_spelt).value_counts()
    by_spelling: dict[str, str] = {}
    for level in counts.index[counts >= RARE]:
        if not PERSONAL.search(level):
            by_spelling.setdefault(fold(level), level)
    most_levels = _MOST_CODES if isinstance(part, Factor) else MAX_LEVELS
    return list(by_spelling.values())[: max(most_levels - len(part.levels), 0)]


def _spelt(value: object) -> str:
    return spell(value) if isinstance(value, float) else str(value).strip()


def grown(encoder: Encoder, levels: dict[str, list[str]], columns: Encoder) -> Encoder:
    """Return the encoder with more levels, and with the columns of another encoder after its own.

    Each added column gets a flag for missing values, since the earlier rows all lack it.
    """
    parts = [_with_levels(part, levels.get(part.column, [])) for part in encoder.parts]
    parts += [replace(part, flagged=True, notation=encoder.notation) for part in columns.parts]
    return replace(encoder, parts=tuple(parts))


def _with_levels(part: AnyEncoding, added: list[str]) -> AnyEncoding:
    if not (added and isinstance(part, Category)):
        return part
    levels = (*part.levels, *added)
    if isinstance(part, Factor):
        return replace(part, levels=levels, n_common=min(len(levels), MAX_LEVELS))
    return replace(part, levels=levels)


def places_among(old: Sequence[str], new: Sequence[str]) -> Ints:
    """Return the index of each old feature among the features of a grown encoder."""
    places = {(feature.column, feature): place for place, feature in enumerate(Layout.of(new).features)}
    return np.array([places[feature.column, feature] for feature in Layout.of(old).features], np.int64)


def blank_row(encoder: Encoder) -> Floats:
    """Return the features of a row in which every value is missing."""
    return encoder.encode_row(dict.fromkeys(encoder.columns))
