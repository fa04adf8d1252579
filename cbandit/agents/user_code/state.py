"""Saves and restores the attributes of a user's object as plain data, without pickling.

Each value that is not a plain scalar becomes a dict with one key, a tag that names its type.
"""

from collections import Counter, deque
from typing import Any

import numpy as np

from cbandit.core.errors import InputError
from cbandit.core.state import Plain

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, Counter)}


def saved_attributes(user: object, rng: np.random.Generator) -> Plain:
    """Return an object's attributes as plain data, or raise InputError if one has a type that cannot be saved.

    `rng` is the generator that the object was given. The agent saves its state, so here it is only marked.
    """

    def tagged(value: Any, path: str) -> Plain:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if value is rng:
            return {"rng": None}
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return {"array" if isinstance(value, np.ndarray) else "scalar": np.asarray(value)}
        if kind is bytes:
            return {"bytes": value.hex()}
        if kind is deque:
            return {"deque": [tagged(list(value), path), value.maxlen]}
        if kind in _COLLECTIONS.values():
            return {kind.__name__: [tagged(item, path) for item in value]}
        if kind in _MAPPINGS.values():
            return {kind.__name__: [[tagged(k, path), tagged(v, path or str(k))] for k, v in value.items()]}
        raise InputError(
            f"{type(user).__name__} cannot be saved: its attribute {path!r} holds a {kind.__name__}. Keep to numbers, "
            "text, NumPy arrays, and lists, tuples, sets and dicts of them, or give the class `__getstate__` and "
            "`__setstate__` methods that do."
        )

    return tagged(user.__getstate__(), "")


def restore_attributes(user: Any, saved: Plain, rng: np.random.Generator) -> None:
    """Set an object's attributes from what `saved_attributes` returned."""

    def untagged(saved: Plain) -> Any:
        if not isinstance(saved, dict):
            return saved
        ((tag, content),) = saved.items()
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(untagged, content))
        if tag in _MAPPINGS:
            return _MAPPINGS[tag]({untagged(key): untagged(item) for key, item in content})
        if tag == "deque":
            return deque(untagged(content[0]), content[1])
        if tag == "bytes":
            return bytes.fromhex(content)
        if tag == "rng":
            return rng
        return content[()] if tag == "scalar" else content

    state = untagged(saved)
    if hasattr(user, "__setstate__"):
        user.__setstate__(state)
        return
    for part in state if isinstance(state, tuple) else [state]:  # a class with slots gives a pair
        for name, value in (part or {}).items():
            setattr(user, name, value)
