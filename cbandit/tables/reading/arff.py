"""Reads Weka's ARFF files, dense or sparse. SciPy's reader takes neither sparse rows nor text attributes."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from cbandit.core.errors import InputError
from cbandit.tables.reading.frames import frame_grid
from cbandit.tables.reading.grid import Grid

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
# A sparse row puts the attribute's index before the value, which may be quoted.
_CELL = re.compile(rf"\s*((?:\d+\s+)?(?:{_QUOTED})|[^,]*?)\s*,")
_COMMENT = re.compile(rf"({_QUOTED})|(?<!\S)%.*")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

Value = str | float | None


@dataclass(frozen=True)
class _Attribute:
    """A column's declaration. Strings and dates are neither numeric nor nominal, and are read as text."""

    name: str
    is_numeric: bool = False
    levels: dict[str, None] | None = None  # of a nominal attribute, in order

    @classmethod
    def declared_by(cls, line: str) -> Self:
        """Parse an @attribute line."""
        if not (match := _ATTRIBUTE.fullmatch(line)):
            raise ValueError("expected @attribute NAME TYPE, or @data")
        name = _unquote(match[1])
        kind = match[2]
        if kind.startswith("{") and kind.endswith("}"):
            return cls(name, levels=dict.fromkeys(map(_unquote, _split(kind[1:-1]))))
        word = kind.split()[0].lower()
        if word not in ("numeric", "real", "integer", "string", "date"):
            raise ValueError(f"{name!r} has the type {word!r}, which cbandit does not read")
        return cls(name, is_numeric=word not in ("string", "date"))

    @property
    def omitted_value(self) -> Value:
        """The value in a sparse row that leaves the attribute out: 0, or the first level."""
        return 0.0 if self.is_numeric else next(iter(self.levels or ()), None)

    def read(self, cell: str) -> Value:
        """Parse one cell. Returns None if it is missing, and raises ValueError if the declaration does not allow it."""
        if cell in ("?", ""):
            return None
        text = _unquote(cell)
        if self.levels is not None and text not in self.levels:
            raise ValueError(f"{text!r} is not among the declared values of {self.name!r}")
        try:
            return float(text) if self.is_numeric else text
        except ValueError:
            raise ValueError(f"{self.name!r} is numeric, and holds {text!r}") from None

    @property
    def dtype(self) -> str:
        if self.is_numeric:
            return "double[pyarrow]"  # which spells an arm as 1, where NumPy's floats give 1.0
        return "str" if self.levels is None else "category"


def read_arff(path: Path, text: str, keep_rows: bool) -> Grid:
    """Read an ARFF file. As in Weka, an `integer` attribute is any number, and is not rounded."""
    attributes: list[_Attribute] = []
    rows = []
    in_data = False
    for number, raw_line in enumerate(io.StringIO(text, newline=None), start=1):
        line = (_COMMENT.sub(r"\1", raw_line) if "%" in raw_line else raw_line).strip()
        if not line:
            continue
        try:
            if in_data:
                rows.append(_read_row(line, attributes))
            elif line.lower().startswith("@data"):
                in_data = True
            elif not line.lower().startswith("@relation"):
                attributes.append(_Attribute.declared_by(line))
        except ValueError as error:
            raise InputError(f"{path} cannot be read as ARFF, at line {number}: {error}.") from None
    frame = pd.DataFrame(rows, columns=range(len(attributes)), dtype=object)
    frame = frame.astype({place: attribute.dtype for place, attribute in enumerate(attributes)})
    return frame_grid(frame.set_axis([attribute.name for attribute in attributes], axis=1), path, keep_rows)


def _read_row(line: str, attributes: list[_Attribute]) -> list[Value]:
    if line.startswith("{") and line.endswith("}"):
        return _read_sparse_row(line[1:-1], attributes)
    cells = _split(line)
    if len(cells) != len(attributes):
        raise ValueError(f"{len(cells)} values for {len(attributes)} attributes")
    return [attribute.read(cell) for attribute, cell in zip(attributes, cells, strict=True)]


def _read_sparse_row(pairs: str, attributes: list[_Attribute]) -> list[Value]:
    """Read the inside of a row such as {0 1.5, 3 red}."""
    row = [attribute.omitted_value for attribute in attributes]
    for pair in filter(None, _split(pairs)):
        index, *cell = pair.split(maxsplit=1)
        if not (cell and index.isdecimal() and int(index) < len(row)):
            raise ValueError(f"expected an index below {len(row)} and a value, and found {pair!r}")
        row[int(index)] = attributes[int(index)].read(cell[0])
    return row


def _split(line: str) -> list[str]:
    """Split at the commas outside quotes. Cells keep their quotes, as '?' is a value and ? is missing."""
    if "'" in line or '"' in line:
        return _CELL.findall(line + ",")
    return [cell.strip() for cell in line.split(",")]


def _unquote(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return cell
    if not re.fullmatch(_QUOTED, cell):
        raise ValueError("a quote is not closed")
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])
