"""Work that is done once for a run, and travels to every worker."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

_ROWS = ("sheet", "table", "log", "fitted columns")
"""A key that is a tuple and starts with one of these names rows, which can be read again."""


def fingerprint(content: object) -> str:
    """A short, stable name for JSON-like content."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:16]


@dataclass
class Cache:
    """Tables that were read, twins that were fitted, and users' code."""

    seed: int
    files: dict[str, bytes] = field(default_factory=dict)
    """Saved under data/ in the run's folder, by relative path. They must hold no rows of the data."""
    sources: object = None
    """Where the rows that it holds are from."""
    _made: dict[str, Any] = field(default_factory=dict)
    _rows: dict[str, Any] = field(default_factory=dict)

    def once[Made](self, key: object, make: Callable[[], Made]) -> Made:
        """What `make` returned the first time that this JSON-like key was used."""
        name = fingerprint(key)
        made = self._rows if isinstance(key, tuple) and key[0] in _ROWS else self._made
        if name not in made:
            made[name] = make()
        return cast(Made, made[name])

    def forget_rows(self) -> None:
        self.sources, self._rows = None, {}

    def copy(self) -> Cache:
        """It shares what has been made so far, and nothing that is made later."""
        return replace(self, files=dict(self.files), _made=dict(self._made), _rows=dict(self._rows))
