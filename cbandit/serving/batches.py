"""Reads a batch of rows for a policy, from a file or a data frame."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from cbandit.core.arrays import Ints
from cbandit.core.errors import InputError, note
from cbandit.core.messages import describe
from cbandit.core.wording import fold
from cbandit.serving.familiarity import check_batch
from cbandit.tables.columns import find_column
from cbandit.tables.encoding.column import Notation
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.reading.formats import read_grid
from cbandit.tables.reading.frames import as_pandas, materialized
from cbandit.tables.reading.grid import Grid, ReadOptions, as_floats, as_text, holds_numbers
from cbandit.tables.reading.notation import numbers_in, proven_decimal, refuse_doubtful_marks
from cbandit.tables.reading.settings import ReadSpec
from cbandit.tables.reading.sheet import Sheet, sheet_from_frame


@dataclass(frozen=True)
class Batch:
    """Rows whose features have been read and checked, so that encoding them cannot fail."""

    source: Any  # the file's path, or the caller's own table
    grid: Grid  # the cells of every column, features or not
    values: pd.DataFrame  # the columns that the encoder reads, under the names that they had in training
    options: ReadOptions  # how the file was saved
    given_options: ReadOptions  # the same, without what was worked out from this file

    def __len__(self) -> int:
        return len(self.values)

    @property
    def file(self) -> Path | None:
        return self.source if isinstance(self.source, Path) else None

    def named(self, name: str | None) -> str | None:
        """Return the batch's own spelling of a column's name, ignoring case, or None if it has no such column."""
        return next(
            (column for column in self.grid.cells.columns if name and fold(column) == fold(name)), None
        )

    def latest(self, name: str) -> str | None:
        """Return the name of the `action` or `propensity` column that `choose_many` added last, or None.

        Each call puts one more `new_` before a name that is taken, so the latest has the longest name.
        """
        matches = [column for column in self.grid.cells.columns if fold(column).replace("new_", "") == name]
        return max(matches, key=len, default=None)

    def column(self, name: str, setting: str) -> pd.Series:
        """Return a column's cells as they are. Errors cite `setting`, the argument that named the column."""
        column = self.grid.cells[find_column(self.grid.cells, str(name), setting)]
        if isinstance(column, pd.DataFrame):
            raise InputError(f"{setting}: there are two columns named {name!r}. Rename one of them.")
        return column

    def numbers(self, name: str, setting: str) -> pd.Series:
        """Return a column as numbers, if it holds them in any of the notations that a log may use."""
        column = self.column(name, setting)
        return self.interpreted(name, setting) if self.file else numbers_in(column)

    def interpreted(self, name: str, setting: str) -> pd.Series:
        """Return a column as training would have read it: as numbers, or as text with its spellings merged."""
        column = self.column(name, setting)
        if not self.file:
            table = column.reset_index(drop=True).to_frame()
            sheet = sheet_from_frame(table, replace(self.options, categories=()), keep_rows=True)
            return sheet.frame.iloc[:, 0].set_axis(column.index).rename(str(column.name))
        one_column = replace(self.grid, cells=column.to_frame())
        return Sheet.interpret(one_column, replace(self.options, categories=())).frame.iloc[:, 0]

    def for_encoder(self, encoder: Encoder) -> Batch:
        """Return the same rows as a grown encoder reads them. A column that they lack is blank."""
        return _read_values(self.source, self.grid, encoder, self.options, encoder.columns)

    def take(self, rows: Ints) -> Batch:
        """Return some of the rows, to be learned from."""
        return replace(
            self, grid=replace(self.grid, cells=self.grid.cells.iloc[rows]), values=self.values.iloc[rows]
        )


def read_options(settings: Mapping[str, Any] | None) -> ReadOptions:
    """Validate the keys of `environment.read`, and return the options for reading a file."""
    try:
        return ReadSpec.model_validate(settings or {}).build()
    except ValidationError as error:
        raise InputError(f"environment.read.{describe(error, dict(settings or {}))}") from None


def read_batch(
    rows: Any,
    encoder: Encoder,
    options: ReadOptions,
    allow_new: Collection[str] = (),
    keep_rows: bool = True,
    optional: Collection[str] = (),
) -> Batch:
    """Read a file or a table as the encoder's training data was read, and warn of unfamiliar columns.

    `options` say how a file was saved, and `allow_new` names columns that may be wholly unfamiliar. `keep_rows` keeps
    every row of a file, as is needed when each must get an action. Without it, blank rows and totals are skipped, as
    in any other table. The `optional` columns are blank if the rows lack them.
    """
    if isinstance(rows, Batch):
        return rows
    if isinstance(rows, str | os.PathLike):
        source = Path(rows)
        grid = read_grid(source, options, keep_rows)
        for assumption in grid.notes:
            note(assumption)
    else:
        source = materialized(rows)
        frame = as_pandas(source)
        grid = Grid(frame.set_axis(list(map(str, frame.columns)), axis=1), frame)
    batch = _read_values(source, grid, encoder, options, optional)
    allowed = set(map(fold, allow_new))
    for part in encoder.parts:
        check_batch(part, batch.values[part.column], fold(part.column) in allowed)
    return batch


def _read_values(
    source: Any, grid: Grid, encoder: Encoder, options: ReadOptions, optional: Collection[str]
) -> Batch:
    """Read the encoder's columns from a file's or a table's cells."""
    present = set(map(fold, grid.cells.columns))
    absent = [name for name in optional if fold(name) not in present]
    rest = replace(encoder, parts=tuple(part for part in encoder.parts if part.column not in absent))
    read = _read_file if isinstance(source, Path) else _read_table
    batch = read(source, grid, rest if absent else encoder, options)
    return replace(batch, values=batch.values.assign(**dict.fromkeys(absent, np.nan))) if absent else batch


def _read_table(table: Any, grid: Grid, encoder: Encoder, options: ReadOptions) -> Batch:
    cells = grid.cells
    if options.missing:
        encoder = encoder.with_notation(
            replace(encoder.notation, missing=encoder.notation.missing + options.missing)
        )
    values = {}
    for part, name in zip(encoder.parts, encoder.find(tuple(cells.columns)), strict=True):
        if isinstance(column := cells[name], pd.DataFrame):
            raise InputError(f"There are two columns named {name!r}. Rename one of them.")
        values[part.column] = part.tidied(column).array
    return Batch(table, grid, pd.DataFrame(values, cells.index, copy=False), options, options)


def _read_file(path: Path, grid: Grid, encoder: Encoder, options: ReadOptions) -> Batch:
    """Read a batch from a file.

    The decimal mark is the one that `options` set, or else the one that the file's numbers prove, or else the one
    from training.
    """
    columns = list(zip(encoder.parts, encoder.find(tuple(grid.cells.columns)), strict=True))
    numeric = [name for part, name in columns if part.reads_numbers]
    decimal = options.decimal or proven_decimal(grid, numeric) or encoder.notation.decimal
    missing = (*encoder.notation.missing, *options.missing)

    values = {}
    for part, name in columns:
        cells = grid.cells[name]
        cells = (
            pd.Series(as_floats(cells), cells.index, name=name) if holds_numbers(cells) else as_text(cells)
        )
        if part.reads_numbers and decimal is None and name not in grid.typed:
            refuse_doubtful_marks(cells, grid.separator)
        notation = Notation("." if name in grid.typed else decimal, missing)
        values[part.column] = replace(part, notation=notation).tidied(cells)
    return Batch(
        path,
        grid,
        pd.DataFrame(values, grid.cells.index, copy=False),
        replace(options, decimal=decimal),
        options,
    )
