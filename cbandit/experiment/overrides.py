"""Changing a config by dotted keys, before it is validated."""

from collections.abc import Sequence
from typing import Any

from cbandit.core.errors import InputError, suggest
from cbandit.core.settings import spell_out
from cbandit.core.yaml_text import parse_yaml, unshared
from cbandit.experiment.config import given_policies, name_presets
from cbandit.policies.presets import PRESETS, preset


def parse_setting(setting: str) -> tuple[str, Any]:
    key, equals, value = setting.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {setting}: write it as dotted.key=VALUE.")
    return key.strip(), parse_yaml(value, f"--set {setting}")


def set_key(config: dict[str, Any], dotted: str, value: Any) -> None:
    """Set one key in place. A bare word on the way becomes `{kind: word}`."""
    if dotted.startswith("policies."):
        config["policies"] = given_policies(config)
    parent: Any = config
    rest = dotted
    while True:
        step, rest = _next_step(parent, rest, whole=parent is config.get("sweep"), dotted=dotted)
        if not rest:
            parent[step] = unshared(value)
            return
        child = spell_out(parent[step] if isinstance(parent, list) else parent.get(step))
        if child is None and parent is config.get("policies") and preset(step):
            child = {"kind": step}
        parent[step] = child if isinstance(child, dict | list) else {}
        parent = parent[step]


def _next_step(parent: dict[str, Any] | list[Any], rest: str, whole: bool, dotted: str) -> tuple[Any, str]:
    step = rest if whole else rest.partition(".")[0]
    if isinstance(parent, list):
        if not step.isdigit() or int(step) >= len(parent):
            raise InputError(f"{dotted}: {step!r} is no position in a list of {len(parent)}, counted from 0.")
        return int(step), rest[len(step) + 1 :]
    # A policy's name may hold dots.
    step = max((key for key in parent if f"{rest}.".startswith(f"{key}.")), key=len, default=step)
    return step, rest[len(step) + 1 :]


def override(config: dict[str, Any], dotted: str, value: Any) -> None:
    """Set a key for good: a sweep over it would otherwise undo the setting."""
    set_key(config, dotted, value)
    _drop_from_sweep(config, dotted)


def _drop_from_sweep(config: dict[str, Any], dotted: str) -> None:
    if isinstance(sweep := config.get("sweep"), dict):
        config["sweep"] = {
            key: values for key, values in sweep.items() if not f"{key}.".startswith(f"{dotted}.")
        }


def select_policies(config: dict[str, Any], names: Sequence[str]) -> None:
    """Keep only these policies. A preset's name adds it."""
    given = given_policies(config)
    if not isinstance(given, dict):
        return  # validation says what is wrong
    known = name_presets([*PRESETS, *filter(preset, names)]) | given
    for name in names:
        if name not in known:
            raise InputError(f"--policy {name}: there is no such policy or preset. {suggest(name, known)}")
    config["policies"] = {name: known[name] for name in names}
    for name in given.keys() - set(names):
        _drop_from_sweep(config, f"policies.{name}")
