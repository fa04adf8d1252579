"""Defines the settings under `environment.read`, apart from the readers so that validating them is quick."""

from typing import TYPE_CHECKING, Literal

from pydantic import NonNegativeInt, field_validator

from cbandit.core.settings import OneOrMore, Spec

if TYPE_CHECKING:
    from cbandit.tables.reading.grid import ReadOptions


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
    """The name of the sheet to read from a workbook. By default, the largest visible one."""
    missing: OneOrMore[str] = ()
    """More words or codes for a missing value."""
    categories: OneOrMore[str] = ()
    """Columns to read as categories exactly as written, even if they look like numbers, ids or missing values."""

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
        """Return the settings in the form that the readers take."""
        from cbandit.tables.reading.grid import ReadOptions

        return ReadOptions(**dict(self))
