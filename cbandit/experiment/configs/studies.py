"""The configs that the commands `realdata` and `evaluate` stand for."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

from cbandit.experiment.configs.bundled import bundled_config
from cbandit.experiment.configs.drafts import Draft
from cbandit.problems.data import BUNDLED_TARGETS


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in keys.items()
        if value is not None and not (isinstance(value, list) and not value)
    }


def file_draft(kind: str, data: object, keys: dict[str, Any]) -> Draft:
    """A table or a log, with the default policies from a cold start. `data` is as in a config."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    file = str(first) if isinstance(first, str | PathLike) else ""
    name = Path(re.sub(r"(?i)\.(gz|bz2|xz|zst|zip)$", "", file)).stem or kind
    return Draft({"name": name, "environment": {"kind": kind, "data": data} | _given(keys)}, source="")


def table_draft(data: str, keys: dict[str, Any]) -> Draft:
    if data not in BUNDLED_TARGETS:
        return file_draft("table", data, keys)
    study = Draft(Draft.read(bundled_config(data)).content, source=data)
    return study.changed({f"environment.{key}": value for key, value in _given(keys).items()})
