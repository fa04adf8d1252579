"""Reads a file that has a row of features for each arm, and matches its rows to the arms."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError
from cbandit.core.wording import fold, listing
from cbandit.tables.columns import refuse_stray_words
from cbandit.tables.reading.layout import UNNAMED
from cbandit.tables.reading.numerals import parse_either
from cbandit.tables.reading.sheet import Sheet, read_sheet

KEY_NAME = re.compile(r"(?i:^(arm|action|item|product|variant)$|(^|[\W_])(id|sku|name|code)$)|[a-z]I[dD]$")
"""Matches the name of a column that is likely to identify arms, such as `product`, `item_id` or `itemId`."""


class ArmFeatures(NamedTuple):
    """The arms' features, as read from a file."""

    features: Floats  # (K, m), in the order of the arms; text columns are one-hot
    by_position: bool  # no column names the arms, so the rows were matched to them in order


def read_arm_features(path: Path, arms: tuple[str, ...]) -> ArmFeatures:
    """Read the arms' features from a file.

    Rows are matched to arms by a column that names them, or else by position. Columns that name arms, and a saved
    index, are not features.
    """
    sheet = read_sheet(path)
    key_rows = _key_columns(sheet, arms)
    frame = sheet.frame.drop(
        columns=[name for name in sheet.frame.columns if name in key_rows or _is_saved_index(sheet, name)]
    )
    if key_rows:
        # Prefer a column called `arm`, and then the one that names the most arms exactly once.
        key = max(
            key_rows, key=lambda name: (fold(name) == "arm", sum(len(rows) == 1 for rows in key_rows[name]))
        )
        for arm, rows in zip(arms, key_rows[key], strict=True):
            if len(rows) != 1:
                raise InputError(f"{path}: the column {key!r} must name each arm once, and {arm!r} is not.")
        frame = frame.iloc[np.concatenate(key_rows[key])]
    if len(frame) != len(arms) or frame.empty:
        raise InputError(f"{path}: arm features need {len(arms)} rows, one for each arm, and some columns.")
    for name in frame.select_dtypes(exclude="number").columns:
        refuse_stray_words(frame[name])
    features = pd.get_dummies(frame).to_numpy(dtype=float)
    if not np.isfinite(features).all():
        raise InputError(f"{path}: an arm feature is missing or infinite.")
    return ArmFeatures(features, by_position=not key_rows)


def order_note(source: str, arms: tuple[str, ...]) -> str:
    """Return the note that tells the user that a file's rows were matched to the arms by position."""
    return f"The rows of {source} go to the arms by position, in this order: {listing(arms)}."


def _is_saved_index(sheet: Sheet, name: str) -> bool:
    """Return whether a column is unnamed and numeric, as the index that pandas saves with a frame is."""
    return bool(UNNAMED.fullmatch(name)) and sheet.frame[name].dtype == np.float64


def _key_columns(sheet: Sheet, arms: tuple[str, ...]) -> dict[str, list[list[int]]]:
    """Find the columns that name arms. Each is mapped to a list, for every arm, of the rows that name it."""
    keys = {}
    for name in sheet.frame.columns:
        labels = sheet.labels(name)
        has_key_name = bool(KEY_NAME.search(name))
        rows = _rows_of(arms, labels)
        if sheet.frame[name].dtype == np.float64 and not (has_key_name or UNNAMED.fullmatch(name)):
            continue  # a price of 1 does not name the arm 1
        if _is_saved_index(sheet, name):
            # A saved index only counts the rows, unless it holds the arms in another order.
            is_key = all(rows) and not np.array_equal(sheet.frame[name], np.arange(len(labels)))
        else:
            is_key = fold(name) == "arm" or (any(rows) and (has_key_name or labels.is_unique))
        if is_key:
            keys[name] = rows
    return keys


def _rows_of(arms: tuple[str, ...], labels: pd.Series[str]) -> list[list[int]]:
    """Return each arm's rows: those that spell its name exactly, or else in another case, or else as that number."""
    names = pd.Series(arms, dtype="str")
    by_text, by_folded_text, by_number = (
        labels.groupby(np.asarray(keys)).indices
        for keys in (labels, labels.map(fold, na_action="ignore"), parse_either(labels))
    )
    return [
        list(by_text.get(arm, by_folded_text.get(fold(arm), by_number.get(value, []))))
        for arm, value in zip(arms, parse_either(names), strict=True)
    ]
