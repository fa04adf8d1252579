"""Finds the table among a file's rows: its header and its body, without the titles and totals around them."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, filterfalse, islice, pairwise
from pathlib import Path
from statistics import median_high

import pandas as pd
import pyarrow as pa

from cbandit.core.errors import InputError
from cbandit.tables.reading.grid import Grid
from cbandit.tables.reading.numerals import MISSING

Row = tuple[int, list[str]]
"""A row's number as an editor or a spreadsheet shows it, and its cells."""

UNNAMED = re.compile(r"Unnamed: \d+")
"""The name of a column that has none in the file, as pandas writes it."""

SAMPLE_ROWS = 60  # searched for a header at the top, and for a footer at the bottom
BATCH_ROWS = 2048  # held as Python strings at one time
NUMBER = re.compile(r"\s*-?\d+([.,]\d+)?\s*")
TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt", re.IGNORECASE)


def tabulate(path: Path, rows: Iterable[Row], header: int | None, keep_rows: bool) -> Grid:
    """Build a grid from a file's rows, with notes on those that were skipped or padded.

    `header` is the row of the names, 0 if there is none, or None to search for it. With `keep_rows`, blank rows,
    repeated headers and totals below the header stay.
    """
    remaining = (row for row in rows if row[0] >= (header or 0))
    top = list(islice(dropwhile(_is_blank, remaining), SAMPLE_ROWS))
    head = list(filterfalse(_is_blank, top))
    if not head:
        raise InputError(
            f"{path} is empty" + (f" from row {header} (environment.read.header)." if header else ".")
        )
    has_row_names = header != 0 and _has_row_names([cells for _, cells in head])
    start = _find_header(path, head) if header is None and not has_row_names else 0
    names = [""] * max(len(cells) for _, cells in head) if header == 0 else head[start][1]
    body_start = top.index(head[start])
    if header != 0:
        body_start += 1
    body: Iterable[Row] = chain(top[body_start:], remaining)
    body = _skip_empty_lines(body, len(names)) if keep_rows else _skip_blanks_and_headers(body, names)
    if has_row_names:
        names = ["", *names]
    short_rows: list[int] = []
    longest = max(len(names), median_high(len(cells) for _, cells in head))  # rows may all end in a separator
    padded = _pad_rows(path, body, len(names), longest, short_rows)
    written = _to_frame(padded, len(names)).set_axis(names, axis=1)
    footer = [] if keep_rows else _find_footer(written)
    notes = [f"Took row {head[start][0]} as the header."] if start else []
    if has_row_names:
        notes.append("The header is one cell short, so the first column was taken for row names, as in R.")
    if footer:
        notes.append(f"Passed over the totals or remarks from row {footer[0]} on.")
    short_rows = sorted(set(short_rows) - set(footer))
    if short_rows:
        notes.append(
            f"Rows that end early have missing values: {len(short_rows):,}, from row {short_rows[0]}."
        )
    if footer:  # dropping copies every cell
        written = written.drop(index=footer)
    return Grid.from_table(path, written, keep_rows).with_notes(*notes)


def _is_blank(row: Row) -> bool:
    return not "".join(row[1]).strip()


def _skip_blanks_and_headers(rows: Iterable[Row], names: list[str]) -> Iterator[Row]:
    """Skip blank rows, and the repeats of the header that concatenated files have."""
    return (row for row in rows if not _is_blank(row) and row[1] != names)


def _skip_empty_lines(rows: Iterable[Row], width: int) -> Iterator[Row]:
    """Skip empty lines, and keep rows of empty cells. Within a table of one column, an empty line is such a row."""
    empty_lines: list[Row] = []
    for row in rows:
        if len(row[1]) > 1 or not _is_blank(row) or (width == 1 and row[1]):
            yield from empty_lines
            empty_lines.clear()
            yield row
        elif width == 1:
            empty_lines.append((row[0], [""]))


def _has_row_names(rows: list[list[str]]) -> bool:
    """Return whether each row starts with a unique name for which the header has no cell, as R writes tables."""
    names, *body = rows
    if len(names) < 2 or len(body) < 2 or any(len(cells) != len(names) + 1 for cells in body):
        return False
    columns = list(zip(*body, strict=True))
    if not all(names) or len(set(columns[0])) < len(body) or not any(columns[-1]):
        return False
    # Two other layouts have this shape: a title above the true header, and "Lee, Ann" without quotes.
    has_title = any(
        first not in ("", *MISSING) and not re.search(r"\d$", first) and all(map(NUMBER.fullmatch, rest))
        for first, *rest in columns
    )
    has_split_names = any(all(cell.startswith(" ") for cell in column) for column in columns)
    return not has_title and not has_split_names


def _find_header(path: Path, head: list[Row]) -> int:
    """Return the header's index in `head`: the first row with at least 3/4 of the usual number of filled cells."""
    # The first cell always counts, since it is blank above an index.
    filled = [1 + sum(bool(cell.strip()) for cell in cells[1:]) for _, cells in head]
    usual = median_high([count for count in filled if count > 1] or [1])
    start = next(place for place, count in enumerate(filled) if count >= 0.75 * usual)
    number, names = head[start]
    values = [float(name.replace(",", ".")) for name in names if NUMBER.fullmatch(name)]
    is_mostly_numbers = 2 * len(values) > len(names)
    is_increasing = all(a < b for a, b in pairwise(values))  # years or wavelengths may be real names
    if is_mostly_numbers and not is_increasing:
        raise InputError(
            f"{path}, row {number}: expected the columns' names, and found numbers. "
            "Set environment.read.header to the row of the names, or to 0 if there is none."
        )
    return start


def _pad_rows(
    path: Path, rows: Iterable[Row], width: int, longest: int, short_rows: list[int]
) -> Iterator[Row]:
    """Pad short rows to `width` cells, and append their numbers to `short_rows`.

    A longer row is refused, unless its extra cells are blank and it has at most `longest` cells.
    """
    for number, cells in rows:
        if len(cells) < width:
            short_rows.append(number)
            cells = cells + [""] * (width - len(cells))
        elif len(cells) > width and (len(cells) > longest or "".join(cells[width:]).strip()):
            raise InputError(
                f"{path}, row {number}: {len(cells)} cells under a header of {width}. Put quotes around "
                "a cell that holds the separator, or set environment.read.separator or .header."
            )
        yield number, cells


def _to_frame(rows: Iterator[Row], width: int) -> pd.DataFrame:
    """Collect the rows into columns of text, indexed by row number."""
    numbers: list[int] = []
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    while batch := list(islice(rows, BATCH_ROWS)):
        numbers.extend(number for number, _ in batch)
        for column, cells in zip(chunks, zip(*(cells for _, cells in batch), strict=False), strict=False):
            column.append(pa.array(cells, pa.large_string()))
    columns = (pd.array(pa.chunked_array(column, pa.large_string()), dtype="str") for column in chunks)
    return pd.DataFrame(dict(enumerate(columns)), index=numbers)


def _find_footer(written: pd.DataFrame) -> list[int]:
    """Return the numbers of the last rows, if they are totals or remarks whose first text no other row has."""
    footer: list[int] = []
    last = written.iloc[:0:-1].head(SAMPLE_ROWS)
    for number, row in zip(last.index, last.to_numpy().tolist(), strict=True):
        filled = [place for place, cell in enumerate(row) if cell.strip()]
        if not filled:
            break
        text = row[filled[0]].strip()
        column = written.iloc[:, filled[0]].str.strip()
        is_lone_phrase = len(filled) == 1 < len(row) and " " in text and _is_leftmost(written, filled[0])
        # In a column of phrases, such as full names, it is more likely a row with its other cells missing.
        is_remark = is_lone_phrase and column[column != ""].str.contains(" ").mean() < 0.5
        if not (is_remark or TOTAL.fullmatch(text)) or (column == text).sum() > 1:
            break
        footer.insert(0, number)
    return footer


def _is_leftmost(written: pd.DataFrame, place: int) -> bool:
    """Return whether only a blank margin lies to the left of this column."""
    return bool((written.iloc[:, :place] == "").all(axis=None))
