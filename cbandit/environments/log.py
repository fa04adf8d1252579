"""A log of past decisions: in each row a context, the one action taken, and its reward."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbandit.arrays import Bools, Floats, Ints
from cbandit.contexts.columns import find_column, fold, listing, numbers
from cbandit.contexts.encoding import Encoder
from cbandit.contexts.reading import Sheet
from cbandit.environments.table import labels_as_arms
from cbandit.errors import InputError, suggest

MIN_UNITS = 10
"""The fewest rows, or groups, that a log may have."""
_TRACE_COLUMNS = {"round", "action", "reward", "propensity"}
_PROPENSITY_NAME = re.compile(r"propensity|pscore|^prob(ability)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Log:
    """Every row of the file, in its order."""

    frame: pd.DataFrame  # the source columns that the encoder kept
    encoder: Encoder
    contexts: Floats  # (n, d); d is 0 if no column is left
    actions: Ints  # (n,): places in `arms`
    rewards: Floats  # (n,): sign * the outcome - the arm's cost, so that higher is better
    propensities: Floats | None  # (n,): the probability with which the row's action was taken
    groups: Ints | None  # (n,), numbered from 0
    arms: tuple[str, ...]
    notes: tuple[str, ...]
    sign: int  # -1 if lower is better. Times a reward, it gives the user's own units
    outcomes: Floats  # (n,): the rewards as written

    @property
    def binary(self) -> bool:
        return bool(np.isin(self.rewards, (0, 1)).all())


def load_log(
    sheet: Sheet,
    action: str,
    reward: str,
    *,
    propensity: str | float | None = None,
    group: str | None = None,
    drop: Sequence[str] = (),
    features: Sequence[str] = (),
    minimize: bool = False,
    costs: Mapping[str, float] | None = None,
) -> Log:
    """No row is ever skipped: rows that lack a reward are seldom a fair sample of the rest."""
    frame = sheet.frame
    if len(frame) < MIN_UNITS:
        raise InputError(f"The log has {len(frame)} rows. It needs at least {MIN_UNITS}.")
    if set(frame.columns) >= _TRACE_COLUMNS and (fold(action), fold(reward)) == ("action", "reward"):
        propensity, drop = "propensity" if propensity is None else propensity, (*drop, "round")
    roles = _roles(frame, action=action, reward=reward, propensity=propensity, group=group)
    actions, arms = _actions(sheet.labels(roles["action"]))
    outcomes = _outcomes(frame[roles["reward"]])
    groups = _groups(sheet.cells[roles["group"]]) if "group" in roles else None
    sign, charges = -1 if minimize else 1, _costs(costs or {}, arms)
    source = frame[_feature_columns(frame, roles, drop, features)]
    encoder = Encoder.fit(source)
    kept = source[list(encoder.columns)]

    sizes = listing(f"{arm} ({size:,})" for arm, size in zip(arms, np.bincount(actions), strict=True))
    notes = [*sheet.notes, f"{len(frame):,} rows and {len(arms)} arms, with their rows: {sizes}."]
    if groups is not None:
        notes.append(f"{groups.max() + 1:,} groups by {roles['group']}, kept whole in folds and intervals.")
    propensities = None
    if isinstance(propensity, str):
        propensities = _propensities(frame[roles["propensity"]])
    elif propensity is not None:
        propensities = np.full(len(frame), float(propensity))
    else:
        notes += [
            f"{name!r} is used as a feature. If it is the probability of the action taken, give it as "
            "--propensity (environment.propensity)."
            for name in kept.columns
            if _PROPENSITY_NAME.search(name)
        ]
    notes += encoder.notes
    if not encoder.columns:
        notes.append("No column is left to serve as the context, so no policy can personalise.")
    return Log(
        frame=kept,
        encoder=encoder,
        contexts=encoder.encode(kept),
        actions=actions,
        rewards=sign * outcomes - charges[actions],
        propensities=propensities,
        groups=groups,
        arms=arms,
        notes=tuple(notes),
        sign=sign,
        outcomes=outcomes,
    )


def _roles(frame: pd.DataFrame, **given: object) -> dict[str, str]:
    """The column for each setting that names one."""
    roles: dict[str, str] = {}
    for role, name in given.items():
        if isinstance(name, str):
            column = find_column(frame, name, f"environment.{role}")
            _refuse_taken(column, roles, role)
            roles[role] = column
    return roles


def _refuse_taken(column: str, roles: dict[str, str], setting: str) -> None:
    for role, taken in roles.items():
        if column == taken:
            raise InputError(f"environment.{setting}: {column!r} is already the {role}. Name another column.")


def _feature_columns(
    frame: pd.DataFrame, roles: dict[str, str], drop: Sequence[str], features: Sequence[str]
) -> list[str]:
    dropped = {find_column(frame, name, "environment.drop") for name in drop}
    named = {find_column(frame, name, "environment.features") for name in features}
    for column in sorted(named):
        _refuse_taken(column, {role: roles[role] for role in roles if role != "group"}, "features")
    wanted = named or set(frame.columns) - set(roles.values())
    return [column for column in frame.columns if column in wanted - dropped]


def _refuse_rows(column: pd.Series, bad: Bools, fault: str, remedy: str) -> None:
    if bad.any():
        others = f" ({bad.sum():,} rows are like it)" if bad.sum() > 1 else ""
        raise InputError(f"Column {column.name!r}, row {column.index[bad][0]}: {fault}{others}. {remedy}")


def _actions(labels: "pd.Series[str]") -> tuple[Ints, tuple[str, ...]]:
    remedy = "Give every row its action, with a name such as 'none' for doing nothing, or remove the row."
    _refuse_rows(labels, labels.isna().to_numpy(), "the action is missing", remedy)
    if labels.nunique() == 1:
        raise InputError(
            f"environment.action: {labels.name!r} is {labels.iloc[0]!r} in every row. The log must show at "
            "least two arms."
        )
    return labels_as_arms(labels, "environment.action")


def _outcomes(column: pd.Series) -> Floats:
    values = numbers(column)
    remedy = "Fill it in, with 0 if a blank means that nothing happened, or remove the row."
    _refuse_rows(column, np.isnan(values), "the reward is missing", remedy)
    _refuse_rows(column, np.abs(values) > 1e100, "the reward is beyond ±1e100", "Rescale the column.")
    if np.ptp(values) == 0:
        raise InputError(
            f"environment.reward: {column.name!r} is {values[0]:g} in every row, so the log cannot tell one "
            "policy from another. Choose another column, or a longer log."
        )
    return values


def _propensities(column: pd.Series) -> Floats:
    values = numbers(column)
    remedy = "Give the probability with which the row's own action was taken, or leave out the propensity."
    _refuse_rows(column, np.isnan(values), "the propensity is missing", remedy)
    outside = (values <= 0) | (values > 1)
    _refuse_rows(column, outside, f"the propensity {values[outside.argmax()]:g} is outside (0, 1]", remedy)
    _refuse_rows(column, values < 1e-30, "the propensity is under 1e-30, too small to have happened", remedy)
    return values


def _groups(cells: "pd.Series[str]") -> Ints:
    _refuse_rows(cells, cells.isna().to_numpy(), "the group is missing", "Fill it in, or remove the row.")
    groups, names = cells.factorize()
    if len(names) < MIN_UNITS:
        raise InputError(
            f"environment.group: {cells.name!r} has {len(names)} groups, and intervals need at least "
            f"{MIN_UNITS}. Name a finer unit, such as the customer."
        )
    if (sizes := np.bincount(groups)).max() > len(groups) / 3:
        raise InputError(
            f"environment.group: {cells.name!r} is {names[int(sizes.argmax())]!r} in {sizes.max():,} rows. No "
            "group may hold over a third of the log. If that value stands for unknown, give each row its own."
        )
    return groups.astype(np.int64)


def _costs(costs: Mapping[str, float], arms: tuple[str, ...]) -> Floats:
    places = {fold(arm): place for place, arm in enumerate(arms)} | {
        arm: place for place, arm in enumerate(arms)
    }
    charges = np.zeros(len(arms))
    for arm, cost in costs.items():
        if (place := places.get(arm, places.get(fold(arm)))) is None:
            raise InputError(
                f"environment.costs: the log never shows the arm {arm!r}, so it cannot tell what that arm "
                f"earns. {suggest(arm, arms)}"
            )
        charges[place] = cost
    return charges
