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

_FEW_ITEMS = 200
"""Up to this many items are quicker to encode one by one than with pandas."""


def item_frame(items: Any) -> pd.DataFrame:
    """Return a table of items as a pandas frame. An index that holds ids becomes a column."""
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
    """Read a call's items. Returns their ids and their (K, m) encoded features, or None if they have no features.

    Items that have no ids are known by their positions. `options` say how a file was saved. They are None in a call
    to `choose` or `update`, whose few items are not checked for unfamiliar values.
    """
    if options is None:
        # If the quick path fails, the general one below either reads the items or says what is wrong.
        with suppress(InputError, LookupError, TypeError):
            if rows := _few_rows(items):
                return _read_rows(encoding, rows)
        options = ReadOptions()
        allow_new = encoding.encoder.columns
    is_file = isinstance(items, str | os.PathLike)
    source = f"--items {items}" if is_file else "items"
    table = items if is_file else item_frame(items)
    try:
        batch = read_batch(table, encoding.encoder, options.for_another_file(), allow_new, keep_rows=False)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    ids = list[Any](range(len(batch)))
    if encoding.key is not None:
        column = batch.column(key_column(list(batch.grid.cells.columns), encoding), source)
        check_ids(column, source)
        ids = (as_text(column) if is_file else column).tolist()
    return ids, encoding.encoder.encode(batch.values) if encoding.encoder.columns else None


def listed_arms(arms: Arms, items: Any, options: ReadOptions | None) -> Ints:
    """Return the indices of the arms that a table of items lists.

    This is for a policy with fixed arms, where items can say only which arms are on offer.
    """
    if isinstance(items, str | os.PathLike):
        items = read_grid(Path(items), (options or ReadOptions()).for_another_file()).cells
    for name, column in item_frame(items).items():
        if KEY_NAME.search(str(name)) and all(arms.finder.find(str(cell)) is not None for cell in column):
            return np.array(arms.offered(column.tolist()))
    raise InputError(
        "items: this policy has fixed arms, and was made without item features, so it cannot score others. Train "
        "it on a log with --items or on a long table, or start it with Policy(items=...)."
    )


def key_column(columns: Sequence[str], encoding: ItemEncoding) -> str:
    """Find the column of ids: the one with the name that it had in training, or else the only one named like ids."""
    matches = [name for name in columns if fold(name) == fold(encoding.key or "")]
    matches = matches or [
        name for name in columns if KEY_NAME.search(name) and name not in encoding.encoder.columns
    ]
    if len(matches) != 1:
        raise InputError(
            f"items: they need one column of ids, {encoding.key!r}. They have {listing(columns)}."
        )
    return matches[0]


def _few_rows(items: Any) -> list[dict[Any, Any]]:
    """Return the items as dicts if there are few, and otherwise an empty list."""
    if isinstance(items, pd.DataFrame) and len(items) <= _FEW_ITEMS:
        frame = item_frame(items)
        names = frame.columns.tolist()
        return [dict(zip(names, cells, strict=True)) for cells in frame.to_numpy(object).tolist()]
    if isinstance(items, list) and len(items) <= _FEW_ITEMS and {*map(type, items)} == {dict}:
        return items
    return []


def _read_rows(encoding: ItemEncoding, rows: list[dict[Any, Any]]) -> tuple[list[Any], Floats | None]:
    """Read a few items without pandas. Raises LookupError unless their ids are distinct, and all str or all int."""
    ids = list[Any](range(len(rows)))
    encoder = encoding.encoder
    if encoding.key is not None:
        ids = [row[encoding.key] for row in rows]
        if len(set(ids)) < len(ids) or {*map(type, ids)} not in ({str}, {int}):
            raise LookupError("these ids need the general path's checks")
    return ids, np.array([encoder.encode_row(row) for row in rows]) if encoder.columns else None
