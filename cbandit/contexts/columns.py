"""Finding a column by name, and telling what it holds."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from cbandit.arrays import Floats
from cbandit.contexts.numerals import NO_NUMBER, parse, parse_either
from cbandit.errors import InputError, suggest

TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def fold(name: str) -> str:
    """A name without its case, its padding or the way its accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_column(frame: pd.DataFrame, name: str, setting: str) -> str:
    """The column that the user means by `name`, which they gave under `setting`."""
    if name in frame.columns:
        return name
    matches = [column for column in frame.columns if fold(column) == fold(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"{setting}: {name!r} could be {' or '.join(map(repr, matches))}. Give its exact name."
        )
    hint = " The file was read as one column: set environment.read.separator." if frame.shape[1] == 1 else ""
    raise InputError(f"{setting}: there is no column {name!r}. {suggest(name, frame.columns)}{hint}")


def numbers(column: pd.Series) -> Floats:
    """A column that must hold finite numbers, with NaN where missing. Yes and true are 1; no and false, 0."""
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(np.float64)
    else:
        words = column.astype("str").str.lower()
        if not words.dropna().isin(TRUTH).all():
            raise _not_numbers(column)
        values = words.map(TRUTH).to_numpy(np.float64)
    if (infinite := np.isinf(values)).any():
        raise InputError(
            f"Column {column.name!r}, row {column.index[infinite.argmax()]}: the value is infinite. "
            "Correct it, list it under environment.read.missing, or drop the column."
        )
    return values


def refuse_stray_words(column: pd.Series) -> None:
    """Stop a text column of numbers and a few words from passing for categories, unless it was declared so."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return
    counts = _words(column).value_counts()
    numeric = ~np.isnan(parse_either(counts.index.to_series()))
    strays = counts[~numeric].sum()
    # A common word among a few numbers is a level of a scale, as in 1, 2, 3+.
    few = strays <= max(1, 0.05 * counts.sum()) or numeric.sum() >= max(10, 4 * (~numeric).sum())
    if few and counts[numeric].sum() > min(strays, 10):
        raise _not_numbers(column)


def _words(column: pd.Series) -> "pd.Series[str]":
    words = column.dropna().astype("str")
    return words[~words.str.lower().isin(NO_NUMBER)]


def _not_numbers(column: pd.Series) -> InputError:
    words = _words(column)
    if (stray := np.isnan(parse_either(words))).any():
        row, word = words.index[stray.argmax()], words.iloc[stray.argmax()]
        return InputError(
            f"Column {column.name!r}, row {row}: {word!r} is not a number. Correct it, list it under "
            "environment.read.missing, or list the column under environment.read.categories if it holds names."
        )
    if (doubtful := parse(words, ".") != parse(words, ",")).any():
        row, word = words.index[doubtful.argmax()], words.iloc[doubtful.argmax()]
        return InputError(
            f"Column {column.name!r}, row {row}: {word!r} may have a decimal mark or a thousands mark. "
            "Set environment.read.decimal to '.' or ','."
        )
    return InputError(
        f"Column {column.name!r} must hold numbers. Take it out of environment.read.categories."
    )


def natural_order(labels: Iterable[str]) -> tuple[str, ...]:
    """Distinct labels with numbers first, by value, and then text, with arm2 before arm10."""
    distinct = pd.Series(list(set(labels)), dtype="str")
    values = dict(zip(distinct, np.nan_to_num(parse_either(distinct), nan=np.inf), strict=True))

    def padded(label: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), label.casefold())

    return tuple(sorted(values, key=lambda label: (values[label], padded(label), label)))


def listing(names: Iterable[str], shown: int = 6) -> str:
    """A few of the names, for a note."""
    every = list(names)
    more = f" and {len(every) - shown:,} more" if len(every) > shown else ""
    return ", ".join(every[:shown]) + more
