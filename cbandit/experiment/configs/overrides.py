"""Changing a config by dotted keys, before it is validated."""

from collections.abc import Sequence
from typing import Any

from cbandit.agents.presets import PRESETS, preset
from cbandit.core.errors import InputError, suggest
from cbandit.core.yaml_text import parse_yaml
from cbandit.experiment.configs.config import given_policies, name_presets
from cbandit.experiment.configs.dotted import set_dotted


def parse_setting(setting: str) -> tuple[str, Any]:
    key, equals, value = setting.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {setting}: write it as dotted.key=VALUE.")
    return key.strip(), parse_yaml(value, f"--set {setting}")


def set_key(config: dict[str, Any], dotted: str, value: Any) -> None:
    """Set one key in place. A preset's key adds the preset, and in a suite `environment` means each one."""
    section, _, rest = dotted.partition(".")
    if section == "policies" and rest:
        policies = config["policies"] = given_policies(config)
        name = rest.partition(".")[0]
        if isinstance(policies, dict) and preset(name) and not any(_covers(key, rest) for key in policies):
            policies[name] = name
    if "environments" in config:
        suite = config["environments"] = name_presets(config["environments"])
        if section == "environment" and rest and isinstance(suite, dict):
            for label in suite:
                set_dotted(config, f"environments.{label}.{rest}", value)
            return
    set_dotted(config, dotted, value)


def _covers(outer: str, dotted: str) -> bool:
    return f"{dotted}.".startswith(f"{outer}.")


def override(config: dict[str, Any], dotted: str, value: Any) -> None:
    """Set a key for good: a sweep or a grid over it would otherwise undo the setting."""
    set_key(config, dotted, value)
    _drop_from_sweep(config, dotted)
    for name, policy in config["policies"].items() if isinstance(config.get("policies"), dict) else ():
        is_inside = dotted.startswith(f"policies.{name}.")
        if is_inside and isinstance(policy, dict) and isinstance(grid := policy.get("grid"), dict):
            policy["grid"] = {k: v for k, v in grid.items() if not _covers(dotted, f"policies.{name}.{k}")}


def _drop_from_sweep(config: dict[str, Any], dotted: str) -> None:
    if isinstance(sweep := config.get("sweep"), dict):
        config["sweep"] = {key: values for key, values in sweep.items() if not _covers(dotted, key)}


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
    if isinstance(plots := config.get("plots"), dict):
        _drop_from_plots(plots, given.keys() - set(names), set(names))


def _drop_from_plots(plots: dict[str, Any], gone: set[str], kept: set[str]) -> None:
    if isinstance(shown := plots.get("names"), dict):
        plots["names"] = {name: label for name, label in shown.items() if name not in gone}
    if isinstance(hidden := name_presets(plots.get("hide")), dict):
        plots["hide"] = [] if kept <= hidden.keys() else [name for name in hidden if name not in gone]
