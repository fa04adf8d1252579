"""Applies `--set` and `--policy` to a config, before it is validated."""

from collections.abc import Sequence
from typing import Any

from cbandit.agents.presets import PRESETS, preset
from cbandit.core.errors import InputError, suggest
from cbandit.core.yaml_text import parse_yaml
from cbandit.experiment.configs.config import given_policies, names_as_mapping
from cbandit.experiment.configs.dotted import set_dotted
from cbandit.runs.tuning import PER_ENVIRONMENT


def parse_setting(setting: str) -> tuple[str, Any]:
    """Split `dotted.key=VALUE` into the key and the value, which is parsed as YAML."""
    key, equals, value = setting.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {setting}: write it as dotted.key=VALUE.")
    return key.strip(), parse_yaml(value, f"--set {setting}")


def set_key(config: dict[str, Any], dotted: str, value: Any) -> None:
    """Set one dotted key, in place.

    A key under `policies.NAME` adds the preset NAME if the config has no such policy. In a suite, a key under
    `environment` is set in every environment.
    """
    section, _, rest = dotted.partition(".")
    if section == "policies" and rest:
        policies = config["policies"] = given_policies(config)
        name = rest.partition(".")[0]
        if isinstance(policies, dict) and preset(name) and not any(_covers(key, rest) for key in policies):
            policies[name] = name
    if "environments" in config:
        suite = config["environments"] = names_as_mapping(config["environments"])
        if section == "environment" and rest and isinstance(suite, dict):
            for label in suite:
                set_dotted(config, f"environments.{label}.{rest}", value)
            return
    set_dotted(config, dotted, value)


def _covers(outer: str, dotted: str) -> bool:
    """Return whether the key `dotted` is `outer` itself or lies under it."""
    return f"{dotted}.".startswith(f"{outer}.")


def override(config: dict[str, Any], dotted: str, value: Any) -> None:
    """Set a dotted key, and remove it from the sweep and the grids, which would otherwise undo the setting."""
    set_key(config, dotted, value)
    _drop_from_sweep(config, dotted)
    if not isinstance(config.get("policies"), dict):
        return
    for name, policy in config["policies"].items():
        is_inside = dotted.startswith(f"policies.{name}.")
        grid = policy.get("grid") if isinstance(policy, dict) else None
        if is_inside and isinstance(grid, dict):
            policy["grid"] = {k: v for k, v in grid.items() if not _covers(dotted, f"policies.{name}.{k}")}


def _drop_from_sweep(config: dict[str, Any], dotted: str) -> None:
    if isinstance(sweep := config.get("sweep"), dict):
        config["sweep"] = {key: values for key, values in sweep.items() if not _covers(dotted, key)}


def select_policies(config: dict[str, Any], names: Sequence[str]) -> None:
    """Keep only the named policies, in place. A name that is a preset's, and not in the config, adds that preset."""
    given = given_policies(config)
    if not isinstance(given, dict):
        return  # validation says what is wrong
    known = names_as_mapping([*PRESETS, *filter(preset, names)]) | given
    for name in names:
        if name not in known:
            raise InputError(f"--policy {name}: there is no such policy or preset. {suggest(name, known)}")
    config["policies"] = {name: known[name] for name in names}
    for name in given.keys() - set(names):
        _drop_from_sweep(config, f"policies.{name}")
    if isinstance(plots := config.get("plots"), dict):
        _drop_from_plots(plots, given.keys() - set(names), set(names))


def _drop_from_plots(plots: dict[str, Any], dropped: set[str], kept: set[str]) -> None:
    """Remove dropped policies from the plot settings. If every kept policy would be hidden, hide none."""
    dropped = dropped | {name + PER_ENVIRONMENT for name in dropped}
    if isinstance(display_names := plots.get("names"), dict):
        plots["names"] = {name: label for name, label in display_names.items() if name not in dropped}
    if isinstance(hidden := names_as_mapping(plots.get("hide")), dict):
        plots["hide"] = [] if kept <= hidden.keys() else [name for name in hidden if name not in dropped]
