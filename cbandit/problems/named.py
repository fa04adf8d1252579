"""Standard problems by name."""

from typing import Any

from cbandit.core.settings import spell_out

NAMED: dict[str, dict[str, Any]] = {}


def expand(given: Any) -> Any:
    """The environment that a name, or `{kind: NAME, key: change}`, stands for. Any other is left as it is."""
    keys = spell_out(given)
    name = keys.get("kind") if isinstance(keys, dict) else None
    if not isinstance(name, str) or name not in NAMED:
        return given
    return NAMED[name] | {key: value for key, value in keys.items() if key != "kind"}
