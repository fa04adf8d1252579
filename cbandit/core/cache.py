"""Caches the work that is done once for a run and then sent to every worker."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

_ROW_KEY_PREFIXES = ("sheet", "table", "log", "fitted columns")
"""A key that is a tuple and starts with one of these holds rows of data, which can be dropped and reread."""


def fingerprint(content: object) -> str:
    """Return a short hash of JSON-like content, which is the same in every process."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:16]


@dataclass
class Cache:
    """A run's store of the tables that were read, the twins that were fitted and the users' code that was loaded."""

    seed: int
    files: dict[str, bytes] = field(default_factory=dict)
    """Files to save under data/ in the run's folder, by relative path. They must hold no rows of the data."""
    sources: object = None
    """The files or frames that the cached rows came from."""
    _results: dict[str, Any] = field(default_factory=dict)
    _rows: dict[str, Any] = field(default_factory=dict)

    def once[Value](self, key: object, make: Callable[[], Value]) -> Value:
        """Call `make` the first time that this JSON-like key is used, and return that result every time."""
        name = fingerprint(key)
        store = self._rows if isinstance(key, tuple) and key[0] in _ROW_KEY_PREFIXES else self._results
        if name not in store:
            store[name] = make()
        return cast(Value, store[name])

    def forget_rows(self) -> None:
        """Drop the cached rows of data to free their memory, and keep everything else."""
        self.sources = None
        self._rows = {}

    def copy(self) -> Cache:
        """Return a cache that shares the results made so far, but none that are made later."""
        return replace(self, files=dict(self.files), _results=dict(self._results), _rows=dict(self._rows))
