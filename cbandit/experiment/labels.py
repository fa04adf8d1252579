"""What tables call the values of a sweep or a grid. No label holds a full path."""

import json
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from cbandit.core.named_files import respelled
from cbandit.runs.records import Label, short_paths


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def labels(values: Sequence[Any]) -> list[Label]:
    """One for each value of a key. Environments that each have data of their own go by its name."""
    names = short_paths(text for text in _texts(list(values)) if PurePath(text).is_absolute())
    short = [respelled(value, names) for value in values]
    files = [value.get("data") if isinstance(value, dict) else None for value in short]
    if all(isinstance(file, str) for file in files) and len(set(files)) == len(files):
        short = files
    return [v if isinstance(v, Label) else json.dumps(v, ensure_ascii=False).replace('"', "") for v in short]
