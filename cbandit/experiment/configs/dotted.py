"""Sets one value in an unvalidated config by a dotted key, such as `environment.reward.noise`."""

from typing import Any

from cbandit.core.errors import InputError
from cbandit.core.settings import spell_out
from cbandit.core.yaml_text import unshared

_HOLD_DOTTED_KEYS = ("sweep", "grid")  # the keys inside these are dotted themselves, and must not be split


def set_dotted(content: dict[str, Any], dotted: str, value: Any) -> None:
    """Set the value at a dotted key, in place.

    A missing mapping on the path is created, and a bare word on the path becomes `{kind: word}`.
    """
    parent: Any = content
    step = None
    rest = dotted
    while True:
        # A policy or an environment may be named "sweep" or "grid", and that name has no special meaning.
        is_name = parent is content.get("policies") or parent is content.get("environments")
        step, rest = _next_step(parent, rest, step in _HOLD_DOTTED_KEYS, dotted)
        if not rest:
            parent[step] = unshared(value)
            return
        child = spell_out(parent[step] if isinstance(parent, list) else parent.get(step))
        parent[step] = child if isinstance(child, dict | list) else {}
        parent = parent[step]
        if is_name:
            step = None


def _next_step(parent: dict[str, Any] | list[Any], rest: str, whole: bool, dotted: str) -> tuple[Any, str]:
    """Split `rest` into the next key or list index, and the remainder. With `whole`, all of `rest` is the key."""
    step = rest if whole else rest.partition(".")[0]
    if isinstance(parent, list):
        if not step.isdigit() or int(step) >= len(parent):
            raise InputError(f"{dotted}: {step!r} is no position in a list of {len(parent)}, counted from 0.")
        return int(step), rest[len(step) + 1 :]
    if not whole:  # a policy's name may hold dots, so take the longest key that matches
        step = max((key for key in parent if f"{rest}.".startswith(f"{key}.")), key=len, default=step)
    return step, rest[len(step) + 1 :]
