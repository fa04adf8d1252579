"""Gives each column of a log its role: the action, the reward, a feature and so on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from cbandit.core.errors import InputError
from cbandit.logs.reading.confounders import Confounders
from cbandit.logs.reading.rankings import ranking_columns
from cbandit.logs.reading.settings import ROLES, LogSettings
from cbandit.logs.reading.times import Times
from cbandit.tables.columns import find_column
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.outcomes import ITEM_CHECKSUM, SCORE

_MAY_BE_FEATURES = ("group", "time")
"""The roles whose column may also be a feature, or have the other of these roles."""


@dataclass(frozen=True)
class Roles:
    """The columns of a log, sorted by what they are used for."""

    named: dict[str, str]  # the column of each role in ROLES that the user named
    features: list[str]
    asked_for: set[str]  # the features that the user listed
    unused: list[str]  # the columns that were dropped, or are not among the listed features
    others: dict[str, str]  # what each column that another setting names is used for

    @classmethod
    def assign(
        cls, frame: pd.DataFrame, settings: LogSettings, drop: Sequence[str], candidate_columns: Sequence[str]
    ) -> Self:
        """Find the columns that the settings name, and refuse conflicting roles. The other columns are the features."""
        named: dict[str, str] = {}
        for role in ROLES:
            if isinstance(name := getattr(settings, role), str):
                column = find_column(frame, name, f"environment.{role}")
                _refuse_taken(column, named, role)
                named[role] = column
        for column in candidate_columns:
            _refuse_taken(column, {role: named[role] for role in ("action", "reward")}, "candidates")
        dropped = {find_column(frame, name, "environment.drop") for name in drop}
        asked_for = {find_column(frame, name, "environment.features") for name in settings.features}
        for column in sorted(asked_for):
            _refuse_taken(
                column, named | {"candidate": column if column in candidate_columns else ""}, "features"
            )
        others = {}
        for name, ranking in settings.rankings.items():
            for column in ranking_columns(frame, name, ranking):
                _refuse_taken(column, {role: named[role] for role in ("action", "reward")}, "rankings")
                others[column] = f"the ranking {name}"
        costs = {}
        for arm, cost in settings.costs.items():
            if isinstance(cost, str):
                column = find_column(frame, cost, "environment.costs")
                _refuse_taken(column, named, "costs")
                costs[column] = f"the cost of {arm!r}"
        outcomes: list[str] = []
        for name in settings.outcomes:
            column = find_column(frame, name, "environment.outcomes")
            _refuse_taken(column, named | {"outcome": column if column in outcomes else ""}, "outcomes")
            if column in (*asked_for, *candidate_columns, *others, *costs):
                raise InputError(
                    f"{column!r} is already the outcome, so no policy may know it when it chooses."
                )
            outcomes.append(column)
        others |= dict.fromkeys(outcomes, "another outcome")
        taken = {*named.values(), *candidate_columns, *others}
        rest = [
            name
            for name in frame.columns
            if name not in taken and not name.startswith((SCORE, ITEM_CHECKSUM))
        ]
        wanted = (asked_for or set(rest)) - dropped
        kept = [name for name in frame.columns if name in wanted]
        return cls(named, kept, asked_for, [name for name in rest if name not in wanted], others | costs)

    def segment(self, frame: pd.DataFrame, name: str) -> str:
        """Return the column that the setting `by` names. It may be any but the action or the reward."""
        column = find_column(frame, name, "environment.by")
        _refuse_taken(column, {role: self.named[role] for role in ("action", "reward")}, "by")
        return column


def _refuse_taken(column: str, named: dict[str, str], setting: str) -> None:
    """Refuse to use a column for `setting` if it already has one of the `named` roles."""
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
    post_action: Sequence[str],
) -> dict[str, str]:
    """Describe what was done with each column. `candidates` maps a column to the candidate that it holds."""
    named = dict(roles.named)
    if group:
        named["group"] = group
    if times:
        named["time"] = times.column
    facts = [
        *(
            (column, "the arms on offer" if role == "available" else f"the {role}")
            for role, column in named.items()
        ),
        *((column, f"the candidate {name}") for column, name in candidates.items()),
        *roles.others.items(),
        *((part.column, f"a feature: {', '.join(part.steps)}") for part in encoder.parts),
        *((column, f"not a feature ({why})") for column, why in encoder.left_out.items()),
        *((column, "left out, as it was recorded after the action") for column in post_action),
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
    return {column: "; ".join(column_facts) or "left out" for column, column_facts in uses.items()}
