"""Work that is done once for a run, and travels to every worker."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

Made = TypeVar("Made")


def fingerprint(content: object) -> str:
    """A short, stable name for JSON-like content."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:16]


@dataclass
class Cache:
    """Tables that were read, twins that were fitted, and users' code."""

    seed: int
    files: dict[str, bytes] = field(default_factory=dict)
    """Saved under data/ in the run's folder, by relative path. They must hold no rows of the data."""
    _made: dict[str, Any] = field(default_factory=dict)

    def once(self, key: object, make: Callable[[], Made]) -> Made:
        """What `make` returned the first time that this JSON-like key was used."""
        name = fingerprint(key)
        if name not in self._made:
            self._made[name] = make()
        return cast(Made, self._made[name])
