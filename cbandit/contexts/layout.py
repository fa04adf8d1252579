"""Finding the table among a file's rows: its header, its body, and the titles and totals around it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path
from statistics import median_high

import pandas as pd
import pyarrow as pa

from cbandit.errors import InputError

Row = tuple[int, list[str]]
"""A row's number as an editor or a spreadsheet shows it, and its cells."""

UNNAMED = re.compile(r"Unnamed: \d+")
"""The name of a column that has none in the file, as pandas writes it."""

SAMPLE_ROWS = 60
BATCH = 2048  # rows held as Python strings at one time
TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt", re.IGNORECASE)


def tabulate(path: Path, rows: Iterable[Row], header: int | None) -> tuple[pd.DataFrame, list[str]]:
    """The table's cells by row number, and notes on the rows that were passed over or filled."""
    remaining = (row for row in rows if row[0] >= (header or 0) and "".join(row[1]).strip())
    head = list(islice(remaining, SAMPLE_ROWS))
    if not head:
        raise InputError(
            f"{path} is empty" + (f" from row {header} (environment.read.header)." if header else ".")
        )
    start = _find_header(path, head) if header is None else 0
    names = [""] * max(len(cells) for _, cells in head) if header == 0 else head[start][1]
    short: list[int] = []
    longest = max(len(names), median_high(len(cells) for _, cells in head))  # rows may all end in a separator
    body = _even_rows(path, chain(head[start + (header != 0) :], remaining), names, longest, short)
    cells = tidy(path, names, _gather(body, len(names)))
    footer = _footer(cells)
    notes = [f"Took row {head[start][0]} as the header."] if start else []
    if footer:
        notes.append(f"Passed over the totals or remarks from row {footer[0]} on.")
    if short := sorted(set(short) - set(footer)):
        notes.append(f"Rows that end early have missing values: {len(short):,}, from row {short[0]}.")
    return cells.drop(index=footer), notes


def tidy(path: Path, names: Sequence[str], cells: pd.DataFrame) -> pd.DataFrame:
    """Cells stripped, with NaN for blanks, under distinct names. Blank margins and repeated columns go."""
    if cells.empty:
        raise InputError(f"{path} has a header and no rows below it.")
    columns: dict[str, pd.Series[str]] = {}
    for position, (given, (_, column)) in enumerate(zip(names, cells.items(), strict=True)):
        name = " ".join(given.split())
        column = column.str.strip()
        column = column.mask(column == "")
        if name in columns and not columns[name].equals(column):
            raise InputError(f"{path} has two different columns named {name!r}. Rename one of them.")
        if name or column.notna().any():
            columns[name or f"Unnamed: {position}"] = column
    return pd.DataFrame(columns)


def _find_header(path: Path, head: list[Row]) -> int:
    """The first row that is about as full as the rest. Its first cell may be blank, above an index."""
    filled = [1 + sum(bool(cell.strip()) for cell in cells[1:]) for _, cells in head]
    usual = median_high([count for count in filled if count > 1] or [1])
    start = next(place for place, count in enumerate(filled) if count >= 0.75 * usual)
    number, names = head[start]
    values = [float(name.replace(",", ".")) for name in names if re.fullmatch(r"\s*-?\d+([.,]\d+)?\s*", name)]
    # Years, wavelengths and positions make good names, and they rise.
    if 2 * len(values) > len(names) and any(a >= b for a, b in pairwise(values)):
        raise InputError(
            f"{path}, row {number}: expected the columns' names, and found numbers. "
            "Set environment.read.header to the row of the names, or to 0 if there is none."
        )
    return start


def _even_rows(
    path: Path, rows: Iterable[Row], names: list[str], longest: int, short: list[int]
) -> Iterator[Row]:
    """Rows with a cell under every name. The numbers of those padded are added to `short`."""
    width = len(names)
    for number, cells in rows:
        if cells == names:  # files joined end to end repeat their header
            continue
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


def _footer(cells: pd.DataFrame) -> list[int]:
    """The last rows, where they are totals or lone remarks, headed by text that no other row has."""
    footer: list[int] = []
    for number, row in cells.iloc[:0:-1].head(SAMPLE_ROWS).iterrows():
        filled = row.dropna()
        text, column = filled.iloc[0], cells[filled.index[0]]
        remark = len(filled) == 1 < len(row) and column.name == cells.columns[0] and " " in text
        remark = remark and column.str.contains(" ").mean() < 0.5  # else it may be a name
        if not (remark or TOTAL.fullmatch(text)) or (column == text).sum() > 1:
            break
        footer.insert(0, int(str(number)))
    return footer
