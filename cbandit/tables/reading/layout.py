"""Finding the table among a file's rows: its header, its body, and the titles and totals around it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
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

SAMPLE_ROWS = 60
BATCH = 2048  # rows held as Python strings at one time
NUMBER = re.compile(r"\s*-?\d+([.,]\d+)?\s*")
TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt", re.IGNORECASE)


def tabulate(path: Path, rows: Iterable[Row], header: int | None, keep_rows: bool) -> Grid:
    """The table's cells by row number, with notes on the rows that were passed over or filled."""
    remaining = (row for row in rows if row[0] >= (header or 0))
    top = list(islice(dropwhile(_is_blank, remaining), SAMPLE_ROWS))
    if not (head := list(filterfalse(_is_blank, top))):
        raise InputError(
            f"{path} is empty" + (f" from row {header} (environment.read.header)." if header else ".")
        )
    row_names = header != 0 and _has_row_names([cells for _, cells in head])
    start = _find_header(path, head) if header is None and not row_names else 0
    names = [""] * max(len(cells) for _, cells in head) if header == 0 else head[start][1]
    body: Iterable[Row] = chain(top[top.index(head[start]) + (header != 0) :], remaining)
    body = _records(body, len(names)) if keep_rows else _observations(body, names)
    if row_names:
        names = ["", *names]
    short: list[int] = []
    longest = max(len(names), median_high(len(cells) for _, cells in head))  # rows may all end in a separator
    written = _gather(_even_rows(path, body, len(names), longest, short), len(names)).set_axis(names, axis=1)
    footer = [] if keep_rows else _footer(written)
    notes = [f"Took row {head[start][0]} as the header."] if start else []
    if row_names:
        notes.append("The header is one cell short, so the first column was taken for row names, as in R.")
    if footer:
        notes.append(f"Passed over the totals or remarks from row {footer[0]} on.")
    if short := sorted(set(short) - set(footer)):
        notes.append(f"Rows that end early have missing values: {len(short):,}, from row {short[0]}.")
    if footer:  # dropping copies every cell
        written = written.drop(index=footer)
    return replace(Grid.of(path, written, keep_rows), notes=tuple(notes))


def _is_blank(row: Row) -> bool:
    return not "".join(row[1]).strip()


def _observations(rows: Iterable[Row], names: list[str]) -> Iterator[Row]:
    """All but blank rows and repeats of the header, which files joined end to end have."""
    return (row for row in rows if not _is_blank(row) and row[1] != names)


def _records(rows: Iterable[Row], width: int) -> Iterator[Row]:
    """All but empty lines. Among the rows of a lone column, an empty line is an empty cell."""
    empty_lines: list[Row] = []
    for row in rows:
        if len(row[1]) > 1 or not _is_blank(row) or (width == 1 and row[1]):
            yield from empty_lines
            empty_lines.clear()
            yield row
        elif width == 1:
            empty_lines.append((row[0], [""]))


def _has_row_names(rows: list[list[str]]) -> bool:
    """Whether each row starts with a name of its own, for which the header has no cell."""
    names, *body = rows
    if len(names) < 2 or len(body) < 2 or any(len(cells) != len(names) + 1 for cells in body):
        return False
    columns = list(zip(*body, strict=True))
    if not all(names) or len(set(columns[0])) < len(body) or not any(columns[-1]):
        return False
    # Two other layouts have this shape: a title above the true header, and "Lee, Ann" without quotes.
    titled = any(
        first not in ("", *MISSING) and not re.search(r"\d$", first) and all(map(NUMBER.fullmatch, rest))
        for first, *rest in columns
    )
    split = any(all(cell.startswith(" ") for cell in column) for column in columns)
    return not titled and not split


def _find_header(path: Path, head: list[Row]) -> int:
    """The first row that is about as full as the rest. Its first cell may be blank, above an index."""
    filled = [1 + sum(bool(cell.strip()) for cell in cells[1:]) for _, cells in head]
    usual = median_high([count for count in filled if count > 1] or [1])
    start = next(place for place, count in enumerate(filled) if count >= 0.75 * usual)
    number, names = head[start]
    values = [float(name.replace(",", ".")) for name in names if NUMBER.fullmatch(name)]
    # Years, wavelengths and positions make good names, and they rise.
    if 2 * len(values) > len(names) and any(a >= b for a, b in pairwise(values)):
        raise InputError(
            f"{path}, row {number}: expected the columns' names, and found numbers. "
            "Set environment.read.header to the row of the names, or to 0 if there is none."
        )
    return start


def _even_rows(path: Path, rows: Iterable[Row], width: int, longest: int, short: list[int]) -> Iterator[Row]:
    """Rows with a cell under every name. The numbers of those padded are added to `short`."""
    for number, cells in rows:
        if len(cells) < width:
            short.append(number)
            cells = cells + [""] * (width - len(cells))
        elif len(cells) > width and (len(cells) > longest or "".join(cells[width:]).strip()):
            raise InputError(
                f"{path}, row {number}: {len(cells)} cells under a header of {width}. Put quotes around "
                "a cell that holds the separator, or set environment.read.separator or .header."
            )
        yield number, cells


def _gather(rows: Iterator[Row], width: int) -> pd.DataFrame:
    numbers: list[int] = []
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    while batch := list(islice(rows, BATCH)):
        numbers.extend(number for number, _ in batch)
        for column, cells in zip(chunks, zip(*(cells for _, cells in batch), strict=False), strict=False):
            column.append(pa.array(cells, pa.large_string()))
    columns = (pd.array(pa.chunked_array(column, pa.large_string()), dtype="str") for column in chunks)
    return pd.DataFrame(dict(enumerate(columns)), index=numbers)


def _footer(written: pd.DataFrame) -> list[int]:
    """The last rows, where they are totals or lone remarks, headed by text that no other row has."""
    footer: list[int] = []
    last = written.iloc[:0:-1].head(SAMPLE_ROWS)
    for number, row in zip(last.index, last.to_numpy().tolist(), strict=True):
        filled = [place for place, cell in enumerate(row) if cell.strip()]
        if not filled:
            break
        text, column = row[filled[0]].strip(), written.iloc[:, filled[0]].str.strip()
        remark = len(filled) == 1 < len(row) and " " in text and _is_first(written, filled[0])
        remark = remark and column[column != ""].str.contains(" ").mean() < 0.5  # else it may be a name
        if not (remark or TOTAL.fullmatch(text)) or (column == text).sum() > 1:
            break
        footer.insert(0, number)
    return footer


def _is_first(written: pd.DataFrame, place: int) -> bool:
    """Whether only a blank margin lies to the left of this column."""
    return bool((written.iloc[:, :place] == "").all(axis=None))
