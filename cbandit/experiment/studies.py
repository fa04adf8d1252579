"""The configs that `realdata` and `evaluate` stand for."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cbandit.config.bundled import bundled_config
from cbandit.config.loading import Draft
from cbandit.config.shelf import Shelf
from cbandit.config.table import BUNDLED_TARGETS, TableSpec
from cbandit.experiment.plan import Plan

ROUND_CAP = 5000
"""Keeps the default policies within a minute on two cores."""


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value not in (None, [])}


def file_draft(kind: str, data: str, keys: dict[str, Any]) -> Draft:
    """A table or a log, with the default policies from a cold start."""
    name = Path(data.removesuffix(".gz")).stem or kind
    return Draft({"name": name, "environment": {"kind": kind, "data": data} | _given(keys)}, source="")


def table_draft(data: str, keys: dict[str, Any]) -> Draft:
    if data not in BUNDLED_TARGETS:
        return file_draft("table", data, keys)
    study = Draft(Draft.read(bundled_config(data)).content, source=data)
    return study.changed({f"environment.{key}": value for key, value in _given(keys).items()})


def capped_plan(draft: Draft, tell: Callable[[str], None]) -> Plan:
    """The plan for a table, on no more than ROUND_CAP of its rows unless the rounds are given."""
    config = draft.validate()
    table, shelf = config.environment, Shelf(config.seed)
    if isinstance(table, TableSpec) and "T" not in draft.content["environment"]:
        rows = table.outline(shelf).rounds
        if rows > ROUND_CAP and "environment.T" not in config.sweep:
            which = "a fresh sample of" if table.shuffle else "the first"
            tell(
                f"To save time, each replication plays {which} {ROUND_CAP:,} of the {rows:,} rows. --rounds sets that."
            )
            draft = draft.changed({"environment.T": ROUND_CAP})
    return Plan(draft, shelf)
