"""A file of new rows, read as the file that an encoder was fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cbandit.core.errors import InputError
from cbandit.core.wording import listing
from cbandit.tables.columns import find_column
from cbandit.tables.encoding.encoder import Category, Encoder, Notation, Number
from cbandit.tables.reading.formats import read_grid
from cbandit.tables.reading.grid import Grid, ReadOptions, as_floats, as_text, holds_numbers
from cbandit.tables.reading.notation import marked_cells, proven_decimal
from cbandit.tables.reading.numerals import parse, spell
from cbandit.tables.reading.sheet import Sheet

FEWEST_JUDGED = 20  # a shorter list may be unusual by chance
MOST_UNFAMILIAR = 0.9


@dataclass(frozen=True)
class NewRows:
    """Every row of the file, in its order."""

    written: pd.DataFrame  # the cells as the file has them
    values: pd.DataFrame  # the encoder's columns
    notes: tuple[str, ...]
    grid: Grid
    options: ReadOptions

    def outcomes(self, action: str, reward: str, propensity: str | None) -> pd.DataFrame:
        """The columns that a list has gained since it was sent out. Actions stay as they are written."""
        given = {"--action": action, "--reward": reward, "--propensity": propensity}
        found = {option: find_column(self.grid.cells, name, option) for option, name in given.items() if name}
        if len(set(found.values())) < len(found):
            raise InputError("--action, --reward and --propensity must name different columns.")
        options = replace(self.options, categories=(found["--action"],))
        return Sheet.interpret(replace(self.grid, cells=self.grid.cells[list(found.values())]), options).frame


def read_list(
    path: Path, encoder: Encoder, options: ReadOptions, allow_new: Sequence[str] = (), keep_rows: bool = True
) -> NewRows:
    """`options` say how this file was saved. `allow_new` names columns that may be wholly unfamiliar.

    Without `keep_rows` no row needs an answer, so blank ones and totals are passed over, as in any table.
    """
    grid = read_grid(path, options, keep_rows)
    names = encoder.find(tuple(grid.cells.columns))
    numeric = [name for name, part in zip(names, encoder.parts, strict=True) if isinstance(part, Number)]
    decimal = options.decimal or proven_decimal(grid, numeric) or encoder.notation.decimal
    missing = (*encoder.notation.missing, *options.missing)
    encoder = encoder.with_notation(Notation(decimal, missing))
    stored = encoder.with_notation(Notation(".", missing))

    columns: dict[str, object] = {}
    for name, part, typed_part in zip(names, encoder.parts, stored.parts, strict=True):
        cells = grid.cells[name]
        cells = (
            pd.Series(as_floats(cells), cells.index, name=name) if holds_numbers(cells) else as_text(cells)
        )
        if isinstance(part, Category):
            columns[part.column] = cells.astype("category").mask(part.blank(cells))
        elif name in grid.typed:
            columns[part.column] = typed_part.read_column(cells)
        else:
            if decimal is None:
                _refuse_doubtful_marks(cells, grid.separator)
            columns[part.column] = part.read_column(cells)
    values = pd.DataFrame(columns, grid.cells.index, copy=False)
    allowed = {find_column(values, name, "--allow-new") for name in allow_new}
    notes = [
        note for part in encoder.parts for note in _compare(part, values[part.column], part.column in allowed)
    ]
    return NewRows(grid.written, values, (*grid.notes, *notes), grid, replace(options, decimal=decimal))


def _refuse_doubtful_marks(cells: pd.Series, separator: str | None) -> None:
    """Where semicolons separate, even a point may mark thousands."""
    texts = marked_cells(cells)
    if separator != ";":
        texts = texts[texts.str.contains(",")]
    if len(texts) and len(doubtful := texts[np.abs(parse(texts, ".") - parse(texts, ",")) > 0]):
        raise InputError(
            f"Column {cells.name!r}, row {doubtful.index[0]}: {doubtful.iloc[0]!r} may have a decimal mark or a "
            "thousands mark. Set environment.read.decimal to '.' or ','."
        )


def _compare(part: Number | Category, column: pd.Series, allowed: bool) -> Iterator[str]:
    """Notes on what training never showed. A column of little else is refused: it is seldom the same measure."""
    rows, unfamiliar = len(column), part.unfamiliar(column)
    if count := int(unfamiliar.sum()):
        examples = listing(spell(value)[:40] for value in column[unfamiliar].unique()[:3].tolist())
        pooled = isinstance(part, Category) and part.pooled
        if isinstance(part, Number):
            what, known = "a far-out value", f"{part.low:.10g} to {part.high:.10g}"
        else:
            what, known = "a rare or unseen level" if pooled else "an unseen level", listing(part.levels, 3)
        note = f"Rows with {what} in {part.column}: {count:,} of {rows:,}, such as {examples}. Training had {known}."
        if rows >= FEWEST_JUDGED and count > MOST_UNFAMILIAR * rows and not (pooled or allowed):
            raise InputError(
                f"{note} Check the column's units or spelling, and the file's encoding "
                f"(environment.read.encoding). If the values are right, give --allow-new {part.column!r}."
            )
        yield note
    if not part.flagged and (count := int(part.blank(column).sum())):
        yield f"Rows with no value for {part.column}: {count:,} of {rows:,}. Training had none."
