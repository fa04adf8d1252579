"""Which column of a log does what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from cbandit.core.errors import InputError
from cbandit.logs.reading.confounders import Confounders
from cbandit.logs.reading.settings import ROLES, LogSettings
from cbandit.logs.reading.times import Times
from cbandit.tables.columns import find_column
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.outcomes import ITEM_CHECKSUM, SCORE

_MAY_BE_FEATURES = ("group", "time")


@dataclass(frozen=True)
class Roles:
    named: dict[str, str]  # the column for each setting that names one
    features: list[str]
    asked_for: set[str]  # the features that the user listed
    unused: list[str]  # dropped, or not among those listed

    @classmethod
    def assign(
        cls, frame: pd.DataFrame, settings: LogSettings, drop: Sequence[str], policies: Sequence[str]
    ) -> Self:
        """`policies` are the columns that hold candidates."""
        named: dict[str, str] = {}
        for role in ROLES:
            if isinstance(name := getattr(settings, role), str):
                column = find_column(frame, name, f"environment.{role}")
                _refuse_taken(column, named, role)
                named[role] = column
        for column in policies:
            _refuse_taken(column, {role: named[role] for role in ("action", "reward")}, "candidates")
        dropped = {find_column(frame, name, "environment.drop") for name in drop}
        asked_for = {find_column(frame, name, "environment.features") for name in settings.features}
        for column in sorted(asked_for):
            _refuse_taken(column, named | {"candidate": column if column in policies else ""}, "features")
        taken = {*named.values(), *policies}
        rest = [
            name
            for name in frame.columns
            if name not in taken and not name.startswith((SCORE, ITEM_CHECKSUM))
        ]
        wanted = (asked_for or set(rest)) - dropped
        kept = [name for name in frame.columns if name in wanted]
        return cls(named, kept, asked_for, [name for name in rest if name not in wanted])

    def segment(self, frame: pd.DataFrame, name: str) -> str:
        """The column that `by` names. It may be any that was known before the action."""
        column = find_column(frame, name, "environment.by")
        _refuse_taken(column, {role: self.named[role] for role in ("action", "reward")}, "by")
        return column


def _refuse_taken(column: str, named: dict[str, str], setting: str) -> None:
    for role, taken in named.items():
        if column == taken and not (role in _MAY_BE_FEATURES and setting in (*_MAY_BE_FEATURES, "features")):
            raise InputError(f"environment.{setting}: {column!r} is already the {role}. Name another column.")


def column_uses(
    columns: Sequence[str],
    roles: Roles,
    candidates: Mapping[str, str],
    encoder: Encoder,
    confounders: Confounders,
    group: str | None,
    times: Times | None,
) -> dict[str, str]:
    """`candidates` has the candidate's name for each column that holds one."""
    named = roles.named | ({"group": group} if group else {}) | ({"time": times.column} if times else {})
    facts = [
        *(
            (column, "the arms on offer" if role == "available" else f"the {role}")
            for role, column in named.items()
        ),
        *((column, f"the candidate {name}") for column, name in candidates.items()),
        *((part.column, f"a feature: {', '.join(part.steps)}") for part in encoder.parts),
        *((column, f"not a feature ({why})") for column, why in encoder.left_out.items()),
        *((column, "left out, as you asked") for column in roles.unused),
        *((column, "adjusted for in the estimates") for column in confounders.columns),
        *(
            (column, "not adjusted for, as it may be later than the action")
            for column in confounders.suspects
        ),
    ]
    uses: dict[str, list[str]] = {column: [] for column in columns}
    for column, fact in facts:
        uses[column].append(fact)
    return {column: "; ".join(own) or "left out" for column, own in uses.items()}
