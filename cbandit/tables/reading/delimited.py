"""Text with a row on each line, and a separator between its cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from cbandit.core.errors import InputError
from cbandit.tables.reading.grid import Grid, ReadOptions
from cbandit.tables.reading.layout import SAMPLE_ROWS, Row, tabulate

SEPARATORS = (",", ";", "\t", "|")
SAMPLE_CHARACTERS = 50_000


def read_delimited(path: Path, text: str, options: ReadOptions, keep_rows: bool) -> Grid:
    separator = options.separator or _find_separator(path, text, options.header)
    if separator == " ":
        rows: Iterable[Row] = _split_at_spaces(path, text, options.header)
    else:  # spaces are part of a cell, unless they pad quoted ones
        rows = _split(path, text, separator, padded=bool(re.search(f'{re.escape(separator)} +"(?!")', text)))
    return replace(tabulate(path, rows, options.header, keep_rows), separator=separator)


def _find_separator(path: Path, text: str, header: int | None) -> str:
    import clevercsv

    lines = list(islice(io.StringIO(text[:SAMPLE_CHARACTERS], newline=None), SAMPLE_ROWS))
    if _is_spaced("".join(lines[max((header or 0) - 1, 0) :]), named_csv=".csv" in path.name.lower()):
        return " "
    dialect = clevercsv.Detector().detect("".join(lines), delimiters=list(SEPARATORS))
    return str(dialect.delimiter) if dialect and dialect.delimiter else ","


def _is_spaced(sample: str, named_csv: bool) -> bool:
    """Whether spaces alone divide the lines. A column of names such as New York has none in its header."""
    lines = [line for line in re.sub(r'"[^"]*"', "x", sample).splitlines() if line.strip()]
    spaced = sum(" " in line.strip() and not any(mark in line for mark in SEPARATORS) for line in lines)
    if named_csv:  # more likely one column, such as "Full name", unless there are three and no row differs
        widths = {len(line.split()) for line in lines[:-1]}  # the last line may be cut short
        if len(widths) != 1 or widths.pop() < 3:
            return False
    return spaced > 0.9 * len(lines) and " " in lines[0].strip()


def _split_at_spaces(path: Path, text: str, header: int | None) -> list[Row]:
    """A run of spaces either aligns the columns or holds empty cells: whichever makes the rows even."""
    for aligned in (True, False):
        trimmed = re.sub(r"(?<! ) +(?=[\r\n]|\Z)", "", text) if aligned else text
        rows = [row for row in _split(path, trimmed, " ", aligned) if row[1] and row[0] >= (header or 0)]
        widths = {len(cells) for _, cells in rows[1:]}
        if not widths or (len(widths) == 1 and widths.pop() - len(rows[0][1]) in (0, 1)):  # 1: row names
            return rows
        if aligned:
            number, cells = next(row for row in rows if len(row[1]) != len(rows[0][1]))
            problem = f"{path}, row {number}: spaces divide it into {len(cells)} cells, not {len(rows[0][1])}"
    raise InputError(
        f"{problem}. Put quotes around a cell that holds a space, write NA in an empty one, "
        "or set environment.read.separator or .header."
    )


def _split(path: Path, text: str, separator: str, padded: bool) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    reading = partial(csv.reader, delimiter=separator, skipinitialspace=padded)
    taken: list[str] = []  # the lines of the current row

    def lines() -> Iterator[str]:
        """StringIO would copy the text at four bytes a character. With two more, an open last quote spans lines."""
        for line in chain(
            (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)), "\n\n"
        ):
            taken.append(line)
            yield line

    reader = reading(lines())
    last = 0
    for cells in reader:
        first, last = last + 1, reader.line_num
        # A stray quote swallows the rows below it, so a row of several lines must be valid CSV.
        if last > first:
            try:
                next(reading(taken, strict=True))
            except csv.Error:
                raise InputError(
                    f"{path}, row {first}: a quote opens a cell and is not closed. Close it or remove it."
                ) from None
        taken.clear()
        yield first, cells
