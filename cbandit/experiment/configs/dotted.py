"""Setting one key of a config's content, by its dotted path."""

from typing import Any

from cbandit.core.errors import InputError
from cbandit.core.settings import spell_out
from cbandit.core.yaml_text import unshared

_HOLD_DOTTED_KEYS = ("sweep", "grid")


def set_dotted(content: dict[str, Any], dotted: str, value: Any) -> None:
    """In place. A bare word on the way becomes `{kind: word}`."""
    parent: Any = content
    step, rest = None, dotted
    while True:
        is_name = parent is content.get("policies") or parent is content.get("environments")
        step, rest = _next_step(parent, rest, step in _HOLD_DOTTED_KEYS, dotted)
        if not rest:
            parent[step] = unshared(value)
            return
        child = spell_out(parent[step] if isinstance(parent, list) else parent.get(step))
        parent[step] = child if isinstance(child, dict | list) else {}
        parent, step = parent[step], None if is_name else step


def _next_step(parent: dict[str, Any] | list[Any], rest: str, whole: bool, dotted: str) -> tuple[Any, str]:
    step = rest if whole else rest.partition(".")[0]
    if isinstance(parent, list):
        if not step.isdigit() or int(step) >= len(parent):
            raise InputError(f"{dotted}: {step!r} is no position in a list of {len(parent)}, counted from 0.")
        return int(step), rest[len(step) + 1 :]
    if not whole:  # a policy's name may hold dots
        step = max((key for key in parent if f"{rest}.".startswith(f"{key}.")), key=len, default=step)
    return step, rest[len(step) + 1 :]
