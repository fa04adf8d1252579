"""What a run found, in a form that the terminal, summary.md and report.html are all made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class TextTable:
    title: str
    frame: pd.DataFrame  # of text
    labels: int = 1  # how many columns, from the left, are names and not numbers
    detail: bool = False  # for the report alone


@dataclass(frozen=True)
class Picture:
    name: str  # of its files, without a suffix
    caption: str
    source: "Callable[[], Figure] | bytes"  # draws it, or is a PNG that is saved elsewhere


@dataclass(frozen=True)
class Findings:
    title: str
    verdict: str  # paragraphs, one a line
    notes: list[str] = field(default_factory=list)  # what limits the verdict
    tables: list[TextTable] = field(default_factory=list)  # the first is also written as LaTeX
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)  # CSV files, by name without the suffix
    pictures: list[Picture] = field(default_factory=list)
    best: str | None = None  # the policy to take away, even if its lead is not certain
    winner: str | None = None  # the policy that the verdict names as best
