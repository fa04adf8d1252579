"""Reads the items that a call to a policy brings: their ids and their features."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.wording import fold, listing
from cbandit.serving.arms import Arms
from cbandit.serving.batches import read_batch
from cbandit.tables.arm_features import KEY_NAME
from cbandit.tables.encoding.items import ItemEncoding, check_ids
from cbandit.tables.reading.formats import read_grid
from cbandit.tables.reading.frames import as_pandas
from cbandit.tables.reading.grid import ReadOptions, as_text

_FEW = 200
"""Up to this many items are quicker to encode one by one than with pandas."""


def item_frame(items: Any) -> pd.DataFrame:
    """A table of items as a pandas frame, in which an index that holds ids has become a column."""
    frame = as_pandas(items)
    if not len(frame):
        raise InputError("items: there are none. A decision needs at least one.")
    index = frame.index
    if index.nlevels == 1 and (index.name is not None or not pd.api.types.is_numeric_dtype(index)):
        name = index.name or "item"
        return frame if name in frame.columns else frame.reset_index(names=name)
    return frame


def read_items(
    encoding: ItemEncoding, items: Any, options: ReadOptions | None, allow_new: Collection[str]
) -> tuple[list[Any], Floats | None]:
    """The items' ids, or their positions if they have none, and their (K, m) features if they have any.

    `options` say how a file was saved. They are None in a single call, whose few items are not checked for
    unfamiliar values.
    """
    if options is None:
        with suppress(InputError, LookupError, TypeError):  # the general path reads these, or names the fault
            if rows := _few_rows(items):
                return _read_rows(encoding, rows)
        options, allow_new = ReadOptions(), encoding.encoder.columns
    is_file = isinstance(items, str | os.PathLike)
    source = f"--items {items}" if is_file else "items"
    table = items if is_file else item_frame(items)
    try:
        batch = read_batch(table, encoding.encoder, options.for_another_file(), allow_new, keep_rows=False)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    ids = list[Any](range(len(batch)))
    if encoding.key is not None:
        column = batch.column(_key_column(list(batch.grid.cells.columns), encoding), source)
        check_ids(column, source)
        ids = (as_text(column) if is_file else column).tolist()
    return ids, encoding.encoder.encode(batch.values) if encoding.encoder.columns else None


def listed_arms(arms: Arms, items: Any, options: ReadOptions | None) -> Ints:
    """The places of the arms that a table lists. For a policy with fixed arms, items say only what is on offer."""
    if isinstance(items, str | os.PathLike):
        items = read_grid(Path(items), (options or ReadOptions()).for_another_file()).cells
    for name, column in item_frame(items).items():
        if KEY_NAME.search(str(name)) and all(arms.finder.find(str(cell)) is not None for cell in column):
            return np.array(arms.offered(column.tolist()))
    raise InputError(
        "items: this policy has fixed arms, and was made without item features, so it cannot score others. Train "
        "it on a log with --items or on a long table, or start it with Policy(items=...)."
    )


def _key_column(columns: Sequence[str], encoding: ItemEncoding) -> str:
    """The column of ids: that with its name in training, or else the only one that is named like ids."""
    found = [name for name in columns if fold(name) == fold(encoding.key or "")]
    found = found or [
        name for name in columns if KEY_NAME.search(name) and name not in encoding.encoder.columns
    ]
    if len(found) != 1:
        raise InputError(
            f"items: they need one column of ids, {encoding.key!r}. They have {listing(columns)}."
        )
    return found[0]


def _few_rows(items: Any) -> list[dict[Any, Any]]:
    """The items as dicts if there are few, and otherwise an empty list."""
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
            raise LookupError("these ids need the general path's checks")
    return ids, np.array([encoder.encode_row(row) for row in rows]) if encoder.columns else None
