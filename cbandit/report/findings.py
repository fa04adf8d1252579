"""What a run found, in a form that the terminal, summary.md and report.html are all made from."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from cbandit.core.conclusion import Conclusion

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Spot = tuple[int, int]
"""A row and a column."""


class Cell(NamedTuple):
    text: str
    is_number: bool
    is_bold: bool
    link: str | None


@dataclass(frozen=True)
class TextTable:
    title: str
    frame: pd.DataFrame  # of text
    labels: int = 1  # how many columns, from the left, are names and not numbers
    detail: bool = False  # for the report alone
    bold: frozenset[Spot] = frozenset()
    links: Mapping[Spot, str] = field(default_factory=dict)  # to files, by their paths from the page
    has_footer: bool = False  # its last row sums up the others

    def cells(self, columns: Iterable[int] | None = None) -> list[list[Cell]]:
        chosen = list(range(self.frame.shape[1]) if columns is None else columns)
        return [
            [
                Cell(str(texts[n]), n >= self.labels, (row, n) in self.bold, self.links.get((row, n)))
                for n in chosen
            ]
            for row, texts in enumerate(self.frame.itertuples(index=False, name=None))
        ]

    def parts(self, characters: int) -> list[list[int]]:
        """The columns of tables that are each about this wide at most. Every one repeats the names."""
        widths = [
            3 + max(map(len, [*str(name).split(), *map(str, column)]), default=0)
            for name, column in self.frame.items()
        ]
        names = list(range(self.labels))
        room = characters - min(sum(widths[: self.labels]), characters // 3)
        parts: list[list[int]] = [[]]
        for column in range(self.labels, len(widths)):
            if parts[-1] and sum(widths[n] for n in parts[-1]) + widths[column] > room:
                parts.append([])
            parts[-1].append(column)
        return [names + part for part in parts]


@dataclass(frozen=True)
class Picture:
    name: str  # of its files, without a suffix
    caption: str
    source: Callable[[], Figure]


@dataclass(frozen=True)
class Findings:
    title: str
    conclusion: Conclusion
    notes: list[str] = field(default_factory=list)  # what limits the verdict
    tables: list[TextTable] = field(default_factory=list)  # the first is also written as LaTeX
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)  # CSV files, by name without the suffix
    pictures: list[Picture] = field(default_factory=list)
    page: str = "report.html"  # its template
    definitions: list[str] = field(default_factory=list)  # a sentence on each measure
    policies: dict[str, str] = field(default_factory=dict)  # a line on each, by name

    @property
    def verdict(self) -> str:
        return self.conclusion.verdict
