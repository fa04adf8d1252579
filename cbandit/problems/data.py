"""What tables, twins and logs share: the data, and how to read it."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import (
    Field,
    NonNegativeInt,
    ValidationInfo,
    field_validator,
)

from cbandit.core.cache import Cache
from cbandit.core.settings import OneOrMore, Spec
from cbandit.problems.base import ProblemSpec
from cbandit.problems.sources import Source, read_sources, source_names, validate_sources

if TYPE_CHECKING:
    from cbandit.tables.reading import ReadOptions, Sheet

BUNDLED_TARGETS = {"wine": "quality", "boston": "medv"}


class ReadSpec(Spec):
    """Settings for a file that can be read in more than one way."""

    separator: str | None = None
    """The one character between cells, or the word tab."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for numbers that could be read both ways."""
    encoding: str | None = None
    """Any text encoding that Python knows, such as cp1252."""
    header: NonNegativeInt | None = None
    """The row of the columns' names, or 0 if there is none."""
    sheet: str | None = None
    """A workbook's sheet. By default, the largest visible one."""
    missing: OneOrMore[str] = ()
    """More words or codes for a missing value."""
    categories: OneOrMore[str] = ()
    """Columns whose cells are levels exactly as written."""

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        separator = "\t" if given in ("tab", r"\t") else given
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError("give one character, such as ';', or the word tab")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode("utf-8" if encoding is None else encoding)
        except LookupError:
            raise ValueError("unknown encoding. Common ones are utf-8, utf-16 and cp1252") from None
        return encoding

    def build(self) -> ReadOptions:
        from cbandit.tables.reading import ReadOptions

        return ReadOptions(**dict(self))


class RowsSpec(Spec):
    data: Source | Literal["wine", "boston"] | tuple[Source, ...]
    """A file, a folder of Parquet files, a data frame, a list of those, or a bundled table's name."""
    drop: OneOrMore[str] = ()
    """Columns to leave out."""
    read: ReadSpec = Field(default_factory=ReadSpec)
    """Settings for a file that can be read in more than one way."""

    @field_validator("data", mode="wrap")
    @classmethod
    def _bundled_or_sources(cls, given: object, _: object, info: ValidationInfo) -> object:
        # Left to the union, a missing file would be reported once for each of its members.
        if isinstance(given, str) and given in BUNDLED_TARGETS:
            return given
        return validate_sources(given, info)

    @property
    def sources(self) -> tuple[Source, ...]:
        if isinstance(self.data, str):
            return (Path(__file__).parents[1] / "datasets" / f"{self.data}.csv",)
        return self.data if isinstance(self.data, tuple) else (self.data,)

    @property
    def data_name(self) -> str:
        """What a message calls the data."""
        return " + ".join(source_names(self.sources))

    @property
    def path(self) -> Path:
        """The first file, or a stand-in with a data frame's name."""
        return self.sources[0] if isinstance(self.sources[0], Path) else Path(self.data_name)

    def sheet(self, cache: Cache) -> Sheet:
        """All the data, with the columns of `drop` still in it."""
        optional = self.drop if len(self.sources) > 1 else ()
        key = ("sheet", self.model_dump(include={"data", "read"}), optional)
        return cache.once(key, lambda: read_sources(self.sources, self.read.build(), optional, cache))


class DataSpec(RowsSpec, ProblemSpec):
    """A problem that is made from rows."""
