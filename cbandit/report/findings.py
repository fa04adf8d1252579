"""Defines `Findings`: what a run found, in the one form from which the terminal's output and every page are made."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from cbandit.core.conclusion import Conclusion
from cbandit.runs.appearance import PlotsSpec

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Position = tuple[int, int]
"""The (row, column) of a cell in a table."""


class Cell(NamedTuple):
    """One cell of a table, with how to show it."""

    text: str
    is_number: bool
    is_bold: bool
    link: str | None


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are already formatted as text."""

    title: str
    frame: pd.DataFrame  # the cells' text
    labels: int = 1  # how many columns, from the left, are names and not numbers
    detail: bool = False  # not shown in the terminal or a notebook
    bold: frozenset[Position] = frozenset()
    links: Mapping[Position, str] = field(default_factory=dict)  # paths of files, relative to the page
    footer: int = 0  # how many rows at the foot are about the columns as a whole
    latex_name: str = ""  # if set, it is in summary.md and summary.tex, and in a LaTeX file of its own

    def transposed(self, corner: str) -> TextTable:
        """Swap the rows and columns of a table that has one column of names. `corner` heads the new one."""
        header, *rows = zip(self.frame.columns, *self.frame.itertuples(index=False, name=None), strict=True)
        frame = pd.DataFrame(rows, columns=[corner, *header[1:]])
        bold = frozenset((column - 1, row + 1) for row, column in self.bold)
        return replace(self, frame=frame, bold=bold, footer=0)

    def cells(self, columns: Iterable[int] | None = None) -> list[list[Cell]]:
        """Return the cells of these columns, or of all, row by row."""
        chosen = list(range(self.frame.shape[1]) if columns is None else columns)
        return [
            [
                Cell(str(texts[n]), n >= self.labels, (row, n) in self.bold, self.links.get((row, n)))
                for n in chosen
            ]
            for row, texts in enumerate(self.frame.itertuples(index=False, name=None))
        ]

    def parts(self, characters: int) -> list[list[int]]:
        """Split the columns into tables that are each at most about this wide. Each repeats the columns of names."""
        widths = [
            3 + max(map(len, [*str(name).split(), *map(str, column)]), default=0)
            for name, column in self.frame.items()
        ]
        name_columns = list(range(self.labels))
        width_for_numbers = characters - min(sum(widths[: self.labels]), characters // 3)
        parts: list[list[int]] = [[]]
        for column in range(self.labels, len(widths)):
            if parts[-1] and sum(widths[n] for n in parts[-1]) + widths[column] > width_for_numbers:
                parts.append([])
            parts[-1].append(column)
        return [name_columns + part for part in parts]


@dataclass(frozen=True)
class Picture:
    """A plot that is not drawn until `source` is called."""

    name: str  # the name of its files, without a suffix
    caption: str
    source: Callable[[], Figure]


@dataclass(frozen=True)
class Findings:
    """A run's conclusion, with the tables, CSV files and plots that support it."""

    title: str
    conclusion: Conclusion
    notes: list[str] = field(default_factory=list)  # the limits of the verdict
    tables: list[TextTable] = field(
        default_factory=list
    )  # summary.tex has those named for it, or else the first
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)  # CSV files, by name without the suffix
    pictures: list[Picture] = field(default_factory=list)
    page: str = "report.html"  # the template of its HTML page
    definitions: list[str] = field(default_factory=list)  # a sentence on each measure
    policies: dict[str, str] = field(default_factory=dict)  # a line on each policy, by name
    lead: TextTable | None = None  # the one table for the terminal, if that is not the first
    appearance: PlotsSpec = field(default_factory=PlotsSpec)

    @property
    def verdict(self) -> str:
        return self.conclusion.verdict
