"""A policy's decisions and outcomes as the columns of a data frame."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.wording import fold
from cbandit.serving.arms import Terms
from cbandit.serving.deciding import Decisions
from cbandit.serving.definition import Blueprint
from cbandit.serving.lists import with_columns
from cbandit.tables.columns import find_column, numbers
from cbandit.tables.offered import read_offered, unasked_available
from cbandit.tables.outcomes import read_distinct, read_rewards, refuse_rows
from cbandit.tables.reading.sheet import sheet_from_frame


def as_frame(rows: Any) -> pd.DataFrame:
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
        return pd.DataFrame(rows)
    raise InputError(
        f"Give the rows as a pandas data frame or a list of dicts, and not a {type(rows).__name__}."
    )


def available_column(frame: pd.DataFrame, blueprint: Blueprint, terms: Terms) -> str | None:
    """The one that the policy's log had. Or else one named `available`, if it lists arms and is no feature."""
    columns = {fold(str(name)): name for name in frame.columns}
    if blueprint.available and fold(blueprint.available) in columns:
        return str(columns[fold(blueprint.available)])
    is_feature = "available" in map(fold, blueprint.encoder.columns)
    return None if is_feature else unasked_available(frame, terms.finder)


def availability(terms: Terms, frame: pd.DataFrame, available: Iterable[Any] | None) -> Ints | None:
    """(n, width), from the arms for every row, or the name of a column."""
    if available is None:
        return None
    if not isinstance(available, str):
        places = terms.offered(available)
        return np.broadcast_to(places, (len(frame), len(places)))
    cells = _column(frame, available, "available")
    if cells.dtype == object:
        cells = cells.map(lambda cell: tuple(cell) if np.ndim(cell) else cell)
    return read_offered(cells, terms.offered)


def read_actions(frame: pd.DataFrame, action: str) -> pd.Series:
    actions = _column(frame, action, "action")
    refuse_rows(actions, actions.isna().to_numpy(), "the action is missing", "Fill it in, or remove the row.")
    return actions


def with_decisions(rows: pd.DataFrame, terms: Terms, made: Decisions) -> pd.DataFrame:
    """Scores replace those of an earlier list."""
    actions = pd.Series(terms.actions).array.take(made.arms)
    scores = {f"score:{name}": column for name, column in zip(terms.names, made.scores.T, strict=False)}
    return with_columns(rows, {"action": actions, "propensity": made.propensities}).assign(**scores)


def latest_column(frame: pd.DataFrame, name: str) -> str | None:
    """The `action` or `propensity` that `with_decisions` added last, if there is one."""
    found = [str(own) for own in frame.columns if fold(str(own)).replace("new_", "") == name]
    return max(found, key=len, default=None)


def read_outcomes(
    terms: Terms, frame: pd.DataFrame, actions: pd.Series, reward: str, propensity: str | None
) -> tuple[Ints, Floats, Floats | None]:
    """Each row's arm, its reward as the policy learns it, and its propensity."""
    places, distinct = read_distinct(actions, terms.place)
    arms = np.array(distinct, np.int64)[places]
    rewards = _interpreted(_column(frame, reward, "reward"))
    net = terms.sign * read_rewards(rewards) - np.array(terms.costs)[arms]
    if terms.binary:
        refuse_rows(
            rewards, ~np.isin(net, (0, 1)), "the reward is not 0 or 1", f"That does not suit {terms.binary}."
        )
    if propensity is None:
        return arms, net, None
    stated = _interpreted(_column(frame, propensity, "propensity"))
    chances = numbers(stated)
    refuse_rows(stated, (chances <= 0) | (chances > 1), "the propensity is outside (0, 1]", "Correct it.")
    return arms, net, chances


def task_rows(frame: pd.DataFrame, task: str) -> list[Ints]:
    """The places of each task's rows. Tasks are in the order of their first rows."""
    labels = _column(frame, task, "task")
    refuse_rows(labels, labels.isna().to_numpy(), "the task is blank", "Fill it in, or remove the row.")
    codes = labels.factorize()[0]
    return np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum())[:-1]


def _column(frame: pd.DataFrame, name: str, setting: str) -> pd.Series:
    named = frame.rename(columns=str)
    column = named[find_column(named, str(name), setting)]
    if isinstance(column, pd.DataFrame):
        raise InputError(f"{setting}: there are two columns named {name!r}. Rename one of them.")
    return column


def _interpreted(column: pd.Series) -> pd.Series:
    """As numbers, if it holds them in any of the ways that a file might."""
    if pd.api.types.is_numeric_dtype(column):
        return pd.Series(column.to_numpy(np.float64, na_value=np.nan), column.index, name=column.name)
    sheet = sheet_from_frame(column.reset_index(drop=True).to_frame(), keep_rows=True)
    return sheet.frame.iloc[:, 0].set_axis(column.index)
