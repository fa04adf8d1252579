"""Rows in the data's own names and units, for a user's class that asks for them.

A number is a float, a category is text as training spelt it, and a missing value is None.
"""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats
from cbandit.tables.encoding.column_encodings import BLANK, UNSEEN, Category, Number
from cbandit.tables.encoding.encoder import Encoder

if TYPE_CHECKING:
    import pandas as pd


def raw_rows(encoder: Encoder, rows: Iterable[Mapping[Any, object]]) -> NDArray[Any]:
    def read(row: Mapping[Any, object]) -> dict[str, object]:
        names = encoder.find(tuple(row))
        return {part.column: _read(part, row[name]) for part, name in zip(encoder.parts, names, strict=True)}

    return np.array([read(row) for row in rows], dtype=object)


def raw_rows_of(encoder: Encoder, frame: pd.DataFrame) -> NDArray[Any]:
    return raw_rows(encoder, frame.to_dict("records") if len(frame.columns) else [{}] * len(frame))


def decoded_rows(encoder: Encoder, contexts: Floats) -> NDArray[Any]:
    """For contexts that were drawn and never had raw values. A pooled level is `(other)`."""
    parts = np.split(contexts, np.cumsum([len(part.features) for part in encoder.parts])[:-1], axis=1)
    columns = [_decode(part, own) for part, own in zip(encoder.parts, parts, strict=True)]
    return np.array(
        [dict(zip(encoder.columns, row, strict=True)) for row in zip(*columns, strict=True)], dtype=object
    )


def _read(part: Number | Category, value: object) -> object:
    if isinstance(part, Number):
        return None if math.isnan(number := part.read(value)) else number
    place = part.read(value)
    return None if place == BLANK else str(value) if place == UNSEEN else part.levels[place]


def _decode(part: Number | Category, features: Floats) -> list[Any]:
    if isinstance(part, Category):
        levels = [*part.levels, *["(other)"] * part.pooled, *[None] * part.flagged]
        return [levels[place] for place in features.argmax(axis=1)]
    values = np.full(len(features), part.mean)
    if part.sd:  # rounded, so that an age of 34 is not just over 34
        values = np.round(part.mean + part.sd * features[:, 0], 9 - math.floor(math.log10(part.sd)))
    missing = features[:, int(part.sd > 0)] > 0.5 if part.flagged else np.zeros(len(values), bool)
    return [None if gone else value for value, gone in zip(values.tolist(), missing, strict=True)]
