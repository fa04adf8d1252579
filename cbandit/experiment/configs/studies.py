"""Builds the configs that the commands `realdata` and `evaluate` run."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

from cbandit.deployment.urls import is_url
from cbandit.experiment.configs.bundled import bundled_config
from cbandit.experiment.configs.resolving import RawConfig
from cbandit.problems.data import BUNDLED_TARGETS


def _without_unset(keys: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that the user did not give, which are None or an empty list."""
    return {
        key: value
        for key, value in keys.items()
        if value is not None and not (isinstance(value, list) and not value)
    }


def config_for_file(kind: str, data: object, keys: dict[str, Any]) -> RawConfig:
    """Return a config that runs the default policies, with no training rounds, on a table or a log.

    `data` is as in a config, and `keys` are the environment's other settings. The run is named after the first file.
    """
    first = data[0] if isinstance(data, list | tuple) and data else data
    file = str(first) if isinstance(first, str | PathLike) else ""
    file = "decisions" if is_url(file) else file  # a URL may hold a password
    name = Path(re.sub(r"(?i)\.(gz|bz2|xz|zst|zip)$", "", file)).stem or kind
    environment = {"kind": kind, "data": data} | _without_unset(keys)
    return RawConfig({"name": name, "environment": environment}, source="")


def config_for_table(data: str, keys: dict[str, Any]) -> RawConfig:
    """Return the config of `realdata`: the paper's study for a bundled table, and the defaults for a file."""
    if data not in BUNDLED_TARGETS:
        return config_for_file("table", data, keys)
    study = RawConfig(RawConfig.read(bundled_config(data)).content, source=data)
    return study.changed({f"environment.{key}": value for key, value in _without_unset(keys).items()})
