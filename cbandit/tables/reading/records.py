"""Reads JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from cbandit.core.errors import InputError
from cbandit.tables.reading.frames import frame_grid
from cbandit.tables.reading.grid import Grid

_NOT_SPACE = re.compile(r"\S")


def read_json(path: Path, text: str, keep_rows: bool) -> Grid:
    """Read records, in a list or one after another, or a mapping of columns. Nested keys are joined by points."""
    try:
        documents = list(_documents(text))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}.") from None
    return frame_grid(_as_frame(path, documents[0] if len(documents) == 1 else documents), path, keep_rows)


def _as_frame(path: Path, content: Any) -> pd.DataFrame:
    """Find the table in parsed JSON. Its columns hold objects, so that long ids beside nulls do not become floats."""
    try:
        match content:
            case {"columns": list(names), "data": list(rows)}:  # pandas' orient="split"
                return pd.DataFrame(rows, columns=names, dtype=object)
            case dict() if len(record_lists := list(filter(_are_records, content.values()))) == 1:
                content = record_lists[0]
            case dict() if all(isinstance(column, list | dict) for column in content.values()):
                return pd.DataFrame(content, dtype=object).reset_index(drop=True)
            case dict():
                content = [content]
    except ValueError as error:
        raise InputError(f"{path} is not a table: {error}.") from None
    if not _are_records(content):
        raise InputError(f'{path} holds no records. Give one for each row, as in {{"age": 31, "plan": "a"}}.')
    return pd.DataFrame([dict(_flatten(record)) for record in content], dtype=object)


def _documents(text: str) -> Iterator[Any]:
    """Parse each of the JSON values that follow one another in the text."""
    decoder = json.JSONDecoder()
    end = 0
    while start := _NOT_SPACE.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


def _are_records(content: object) -> bool:
    return isinstance(content, list) and bool(content) and all(isinstance(each, dict) for each in content)


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a record's keys and values, with {"user": {"age": 31}} as ("user.age", 31)."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
