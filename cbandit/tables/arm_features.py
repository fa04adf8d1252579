"""A file with a row of features for each arm."""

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


class Items(NamedTuple):
    features: Floats  # (K, m), in the order of the arms; text columns are one-hot
    by_position: bool  # no column names the arms


def read_items(path: Path, arms: tuple[str, ...]) -> Items:
    sheet = read_sheet(path)
    places = _key_columns(sheet, arms)
    frame = sheet.frame.drop(
        columns=[name for name in sheet.frame.columns if name in places or _is_index(sheet, name)]
    )
    if places:
        key = max(
            places, key=lambda name: (fold(name) == "arm", sum(len(rows) == 1 for rows in places[name]))
        )
        for arm, rows in zip(arms, places[key], strict=True):
            if len(rows) != 1:
                raise InputError(f"{path}: the column {key!r} must name each arm once, and {arm!r} is not.")
        frame = frame.iloc[np.concatenate(places[key])]
    if len(frame) != len(arms) or frame.empty:
        raise InputError(f"{path}: arm features need {len(arms)} rows, one for each arm, and some columns.")
    for name in frame.select_dtypes(exclude="number").columns:
        refuse_stray_words(frame[name])
    features = pd.get_dummies(frame).to_numpy(dtype=float)
    if not np.isfinite(features).all():
        raise InputError(f"{path}: an arm feature is missing or infinite.")
    return Items(features, by_position=not places)


def order_note(source: str, arms: tuple[str, ...]) -> str:
    return f"The rows of {source} go to the arms by position, in this order: {listing(arms)}."


def _is_index(sheet: Sheet, name: str) -> bool:
    return bool(UNNAMED.fullmatch(name)) and sheet.frame[name].dtype == np.float64


def _key_columns(sheet: Sheet, arms: tuple[str, ...]) -> dict[str, list[list[int]]]:
    """The columns that name arms, and in each the rows of every arm."""
    keys = {}
    for name in sheet.frame.columns:
        labels, called_key = sheet.labels(name), bool(KEY_NAME.search(name))
        rows = _rows_of(arms, labels)
        if sheet.frame[name].dtype == np.float64 and not (called_key or UNNAMED.fullmatch(name)):
            continue  # a price of 1 does not name the arm 1
        if _is_index(sheet, name):
            # A saved index only counts the rows, unless it holds the arms in another order.
            is_key = all(rows) and not np.array_equal(sheet.frame[name], np.arange(len(labels)))
        else:
            is_key = fold(name) == "arm" or (any(rows) and (called_key or labels.is_unique))
        if is_key:
            keys[name] = rows
    return keys


def _rows_of(arms: tuple[str, ...], labels: pd.Series[str]) -> list[list[int]]:
    """For each arm, the rows that spell it exactly, or else in another case, or else as the same number."""
    names = pd.Series(arms, dtype="str")
    exact, folded, valued = (
        labels.groupby(np.asarray(keys)).indices
        for keys in (labels, labels.map(fold, na_action="ignore"), parse_either(labels))
    )
    return [
        list(exact.get(arm, folded.get(fold(arm), valued.get(value, []))))
        for arm, value in zip(arms, parse_either(names), strict=True)
    ]
