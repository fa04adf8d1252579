"""The items that a user gives a policy as a data frame."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.wording import fold, listing
from cbandit.serving.arms import Terms
from cbandit.serving.frames import as_frame
from cbandit.tables.arm_features import KEY_NAME
from cbandit.tables.encoding.items import ItemEncoding, check_ids

_FEW = 200


def item_frame(items: Any) -> pd.DataFrame:
    """An index that holds ids becomes a column."""
    frame = as_frame(items)
    if not len(frame):
        raise InputError("items: there are none. A decision needs at least one.")
    index = frame.index
    if index.nlevels == 1 and (index.name is not None or not pd.api.types.is_numeric_dtype(index)):
        name = index.name or "item"
        return frame if name in frame.columns else frame.reset_index(names=name)
    return frame


def key_column(columns: Sequence[Any], encoding: ItemEncoding) -> Any:
    """The column of ids: by its name in training, or else the only one that is named like ids."""
    found = [name for name in columns if fold(str(name)) == fold(encoding.key or "")]
    found = found or [
        name for name in columns if KEY_NAME.search(str(name)) and name not in encoding.encoder.columns
    ]
    if len(found) != 1:
        raise InputError(
            f"items: they need one column of ids, {encoding.key!r}. They have {listing(map(str, columns))}."
        )
    return found[0]


def _few_rows(items: Any) -> list[dict[Any, Any]]:
    """None of them, unless they are so few that each is sooner encoded alone than pandas takes to start."""
    if isinstance(items, pd.DataFrame) and len(items) <= _FEW:
        frame = item_frame(items)
        names = frame.columns.tolist()
        return [dict(zip(names, cells, strict=True)) for cells in frame.to_numpy(object).tolist()]
    return items if isinstance(items, list) and len(items) <= _FEW and {*map(type, items)} == {dict} else []


def _read_rows(encoding: ItemEncoding, rows: list[dict[Any, Any]]) -> tuple[list[Any], Floats | None]:
    ids, encoder = list[Any](range(len(rows))), encoding.encoder
    if encoding.key is not None:
        ids = [row[encoding.key] for row in rows]
        if len(set(ids)) < len(ids) or {*map(type, ids)} not in ({str}, {int}):
            raise LookupError("these ids need a closer look")
    return ids, np.array([encoder.encode_row(row) for row in rows]) if encoder.columns else None


def read_items(encoding: ItemEncoding, items: Any) -> tuple[list[Any], Floats | None]:
    """Their ids as given, or their positions where items have no ids, and their features."""
    with suppress(InputError, LookupError, TypeError):  # the frame's reading takes these, or names the fault
        if rows := _few_rows(items):
            return _read_rows(encoding, rows)
    frame = item_frame(items)
    ids = list(range(len(frame)))
    if encoding.key is not None:
        check_ids(column := frame[key_column(list(frame.columns), encoding)], "items")
        ids = column.tolist()
    try:
        return ids, encoding.encoder.encode(frame) if encoding.encoder.columns else None
    except InputError as error:
        raise InputError(f"items: {error}") from None


def listed_arms(terms: Terms, items: Any) -> Ints:
    """For a policy with fixed arms, items only say which of those are on offer."""
    frame = item_frame(items)
    for name, column in frame.items():
        if KEY_NAME.search(str(name)) and all(terms.finder.find(str(cell)) is not None for cell in column):
            return np.array(terms.offered(column.tolist()))
    raise InputError(
        "items: this policy has fixed arms, and was made without item features, so it cannot score others. Train "
        "it on a log with --items or on a long table, or start it with Policy(items=...)."
    )
