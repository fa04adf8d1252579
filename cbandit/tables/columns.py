"""Finds a table's columns by name, reads them as numbers, and explains why one cannot be read so."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError, suggest
from cbandit.core.folders import pad_numbers
from cbandit.core.wording import fold
from cbandit.tables.reading.layout import NUMBER, UNNAMED
from cbandit.tables.reading.numerals import WHOLE, absent, are_codes, parse, parse_either

TRUTH = dict.fromkeys(("true", "t", "yes", "y"), 1.0) | dict.fromkeys(("false", "f", "no", "n"), 0.0)
"""The words for yes and no, in lower case, with the numbers that they stand for."""


def find_column(frame: pd.DataFrame, name: str, setting: str) -> str:
    """Return the column that the user means by `name`, ignoring case and spacing if there is no exact match.

    `setting` says where the user gave the name, and starts the message if no single column matches.
    """
    if name in frame.columns:
        return name
    matches = [column for column in frame.columns if fold(column) == fold(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(
            f"{setting}: {name!r} could be {' or '.join(map(repr, matches))}. Give its exact name."
        )
    hint = ""
    if len(frame.columns) == 1:
        hint = " The file was read as one column: set environment.read.separator."
    elif _seems_headless(frame):
        hint = " The first row looks like data. If the file has no header, set environment.read.header to 0."
    elif any(UNNAMED.fullmatch(column) for column in frame.columns[1:]):
        hint = " If these are not the columns' names, set environment.read.header to their row."
    raise InputError(f"{setting}: there is no column {name!r}. {suggest(name, frame.columns)}{hint}")


def _seems_headless(frame: pd.DataFrame) -> bool:
    """Return whether the header looks like data: a third of the names are numbers, or recur in their own column."""
    n_like_data = sum(
        bool(NUMBER.fullmatch(name) or frame[name].isin([name]).any()) for name in frame.columns
    )
    return 3 * n_like_data >= len(frame.columns)


def holds_codes(column: pd.Series) -> bool:
    """Return whether a column of text holds only whole numbers that were kept as names, such as postcodes."""
    return column.dtype == "str" and bool(_present_words(column.drop_duplicates()).str.fullmatch(WHOLE).all())


def numbers(column: pd.Series) -> Floats:
    """Read a column as finite numbers, with NaN where it is missing, or refuse it.

    A column of words for yes and no, such as true, Y or f, is read as 1 and 0.
    """
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(np.float64)
    elif _present_words(column).str.lower().isin(TRUTH).all():
        values = column.astype("str").str.lower().map(TRUTH).to_numpy(np.float64)
    elif holds_codes(column):
        values = parse(column, ".")
    else:
        raise _not_numbers_error(column)
    if (infinite := np.isinf(values)).any():
        raise InputError(
            f"Column {column.name!r}, row {column.index[infinite][0]}: the value is infinite. "
            "Correct it, list it under environment.read.missing, or drop the column."
        )
    return values


def refuse_stray_words(column: pd.Series) -> None:
    """Refuse a column of numbers with a few words among them, which would otherwise be taken for categories.

    A column that was declared categorical, or that holds codes such as postcodes, is accepted.
    """
    if isinstance(column.dtype, pd.CategoricalDtype) or holds_codes(column):
        return
    counts = _present_words(column).value_counts()
    if are_codes(counts.index.to_series()):
        return
    is_number = ~np.isnan(parse_either(counts.index.to_series()))
    word_rows = counts[~is_number].sum()
    number_rows = counts[is_number].sum()
    # A common word among a few distinct numbers is not stray. It is a level of a scale, as in 1, 2, 3+.
    words_are_rare = word_rows <= max(1, 0.05 * counts.sum())
    numbers_are_varied = is_number.sum() >= max(10, 4 * (~is_number).sum())
    if (words_are_rare or numbers_are_varied) and number_rows > min(word_rows, 10):
        raise _not_numbers_error(column, may_hold_names=True)


def _present_words(column: pd.Series) -> pd.Series[str]:
    """Return the cells as text, without those that are blank or stand for a missing number."""
    words = column.astype("str")
    return words[~absent(words)]


def _not_numbers_error(column: pd.Series, may_hold_names: bool = False) -> InputError:
    """Build the error that says why a column was not read as numbers, naming the first cell at fault."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return InputError(
            f"Column {column.name!r} must hold numbers. Take it out of environment.read.categories."
        )
    words = _present_words(column)
    culprits = words[np.isnan(parse_either(words))]
    problem = "is not a number. Correct it, list it under environment.read.missing, or "
    if may_hold_names:
        problem += "list the column under environment.read.categories if it holds names."
    else:
        problem += "put numbers in place of the column's words, such as 1 for a success and 0 for the rest."
    if culprits.empty:
        culprits = words[parse(words, ".") != parse(words, ",")]
        problem = "may have a decimal mark or a thousands mark. Set environment.read.decimal to '.' or ','."
    if culprits.empty:
        culprits = words
        problem = "is among words in other rows. Correct those, or list them under environment.read.missing."
    return InputError(f"Column {column.name!r}, row {culprits.index[0]}: {culprits.iloc[0]!r} {problem}")


def natural_order(labels: Iterable[str]) -> tuple[str, ...]:
    """Sort the distinct labels: numbers first, by value, and then text, with arm2 before arm10."""
    distinct = pd.Series(list(set(labels)), dtype="str")
    values = dict(zip(distinct, np.nan_to_num(parse_either(distinct), nan=np.inf), strict=True))
    return tuple(sorted(values, key=lambda label: (values[label], pad_numbers(label.casefold()), label)))
