"""Reads delimited text such as CSV: a row on each line, with a separator between its cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from cbandit.core.errors import InputError
from cbandit.tables.reading.grid import Grid, ReadOptions
from cbandit.tables.reading.layout import SAMPLE_ROWS, Row, tabulate

SEPARATORS = ("\t", ";", ",", "|")  # the first wins a tie: commas and bars are more often part of a cell
SAMPLE_CHARACTERS = 50_000  # at the start of the file, from which the separator is detected
# A quote within a cell, as in 12" pizza, opens nothing.
_QUOTED_CELL = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*+"')
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def read_delimited(path: Path, text: str, options: ReadOptions, keep_rows: bool) -> Grid:
    """Split the text into cells and find the table among them. The separator is detected unless it is given."""
    csv.field_size_limit(2**31 - 1)
    separator = options.separator or _detect_separator(path, text, options.header)
    if separator == " ":
        rows: Iterable[Row] = _split_at_spaces(path, text, options.header)
    else:
        # Spaces after a separator are part of the cell, unless the file puts them before quotes.
        pads_quotes = bool(re.search(f'{re.escape(separator)} +"(?!")', text))
        rows = _split(path, text, separator, skip_spaces=pads_quotes)
    return replace(tabulate(path, rows, options.header, keep_rows), separator=separator)


def _detect_separator(path: Path, text: str, header: int | None) -> str:
    """Return the separator that best divides the first lines, or a comma if none divides them."""
    first = max((header or 0) - 1, 0)
    sample = "".join(islice(io.StringIO(text[:SAMPLE_CHARACTERS], newline=None), first, first + SAMPLE_ROWS))
    lines = [line for line in _QUOTED_CELL.sub("x", sample).split("\n") if line.strip()]
    if _is_space_separated(lines, named_csv=".csv" in path.name.lower()):
        return " "
    scores = {separator: _separator_score(lines, separator) for separator in SEPARATORS}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def _separator_score(lines: list[str], separator: str) -> float:
    """Score how much the lines look like a table under this separator. Returns 0 if they do not.

    The score is the share of lines with the usual number of cells, plus up to a half each for more columns, for a
    header of words, and for no separator above that header. The last two tell a separator from a decimal
    comma or the bar in a list, which may be in every row of data but is seldom in the header.
    """
    rows = [line.split(separator) for line in lines]
    divided = [place for place, cells in enumerate(rows) if len(cells) > 1]
    if not divided or len(divided) < min(2, len(rows)):
        return 0.0
    # Titles and remarks lie above and below a table. Gaps all through it mean that this is text in one column.
    if 2 * len(divided) <= divided[-1] - divided[0] + 1:
        return 0.0
    width, n_even_rows = Counter(len(rows[place]) for place in reversed(divided)).most_common(1)[0]
    header = next((place for place in divided if len(rows[place]) >= width and place + 1 in divided), 0)
    names_are_words = not any(re.match(r"\s*-?\d", name) for name in rows[header])
    starts_the_table = not any(mark in line for line in lines[:header] for mark in SEPARATORS)
    return n_even_rows / len(rows) + (1 - 1 / width + names_are_words + starts_the_table) / 2


def _is_space_separated(lines: list[str], named_csv: bool) -> bool:
    """Return whether spaces alone divide the lines.

    They must divide the header too, which rules out a single column of names such as New York.
    """
    spaced = sum(" " in line.strip() and not any(mark in line for mark in SEPARATORS) for line in lines)
    if named_csv:  # more likely one column, such as "Full name", unless every row has the same three or more
        widths = {len(line.split()) for line in lines[:-1]}  # the sample may end within the last line
        if len(widths) != 1 or widths.pop() < 3:
            return False
    return spaced > 0.9 * len(lines) and " " in lines[0].strip()


def _split_at_spaces(path: Path, text: str, header: int | None) -> list[Row]:
    """Split the lines at spaces.

    A run of spaces is one separator, as in aligned columns. If the rows then differ in length, each space is one.
    """

    def split(source: str, skip_spaces: bool) -> list[Row]:
        rows = _split(path, source, " ", skip_spaces)
        return [(number, cells) for number, cells in rows if cells and number >= (header or 0)]

    aligned = split(re.sub(r"(?<! ) +(?=[\r\n]|\Z)", "", text), skip_spaces=True)
    if _are_even(aligned):
        return aligned
    if _are_even(with_empty_cells := split(text, skip_spaces=False)):
        return with_empty_cells
    expected = len(aligned[0][1])
    number, cells = next(row for row in aligned if len(row[1]) != expected)
    raise InputError(
        f"{path}, row {number}: spaces divide it into {len(cells)} cells, not {expected}. Put quotes around a "
        "cell that holds a space, write NA in an empty one, or set environment.read.separator or .header."
    )


def _are_even(rows: list[Row]) -> bool:
    """Return whether the rows all have the header's width, or all have one cell more, for R's row names."""
    widths = {len(cells) for _, cells in rows[1:]}
    return not widths or (len(widths) == 1 and widths.pop() - len(rows[0][1]) in (0, 1))


def _split(path: Path, text: str, separator: str, skip_spaces: bool) -> Iterator[Row]:
    """Parse the text as CSV. Each row is numbered by its first line, and a quote that is not closed is refused."""
    parse = partial(csv.reader, delimiter=separator, skipinitialspace=skip_spaces)
    row_lines: list[str] = []

    def lines() -> Iterator[str]:
        # StringIO would copy the text at four bytes a character. The two extra lines make an open quote in
        # the last row span several lines, so that it is checked too.
        for line in chain((match[0] for match in _LINE.finditer(text)), "\n\n"):
            row_lines.append(line)
            yield line

    reader = parse(lines())
    first_line = 1
    for cells in reader:
        # A stray quote swallows the rows below it, so a row of several lines must be strictly valid.
        if len(row_lines) > 1:
            try:
                next(parse(row_lines, strict=True))
            except csv.Error:
                raise InputError(
                    f"{path}, row {first_line}: a quote opens a cell and is not closed. Close it or remove it."
                ) from None
        row_lines.clear()
        yield first_line, cells
        first_line = reader.line_num + 1
