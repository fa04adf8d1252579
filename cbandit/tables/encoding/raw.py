"""Builds rows in the data's own column names and units, for a user's class that asks for raw values.

Each row is a dict. A number is a float, a category is text as the training data spelt it, and a missing value is None.
Free text is a string, a date a datetime, a duration a timedelta, and a vector a list of floats.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats
from cbandit.tables.encoding.encoder import Encoder

if TYPE_CHECKING:
    import pandas as pd


def raw_rows(encoder: Encoder, rows: Iterable[Mapping[Any, object]]) -> NDArray[Any]:
    """Return an object array with a dict of raw values for each row. It has only the columns that the encoder uses."""

    def read(row: Mapping[Any, object]) -> dict[str, object]:
        names = encoder.find(tuple(row))
        return {
            part.column: part.raw_value(row[name]) for part, name in zip(encoder.parts, names, strict=True)
        }

    return np.array([read(row) for row in rows], dtype=object)


def raw_rows_of(encoder: Encoder, frame: pd.DataFrame) -> NDArray[Any]:
    """Apply `raw_rows` to the rows of a data frame."""
    return raw_rows(encoder, frame.to_dict("records") if len(frame.columns) else [{}] * len(frame))


def decoded_rows(encoder: Encoder, contexts: Floats) -> NDArray[Any]:
    """Recover raw rows from encoded contexts, for those that were simulated and so never had raw values.

    A rare level that was pooled comes back as `(other)`.
    """
    blocks = np.split(contexts, np.cumsum([len(part.features) for part in encoder.parts])[:-1], axis=1)
    columns = [part.decode(block) for part, block in zip(encoder.parts, blocks, strict=True)]
    return np.array(
        [dict(zip(encoder.columns, row, strict=True)) for row in zip(*columns, strict=True)], dtype=object
    )
