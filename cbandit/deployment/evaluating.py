"""Presents a database's decisions as a log, for `evaluate` and for the user's own analysis."""

import json
import os
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.errors import InputError
from cbandit.core.wording import listing
from cbandit.deployment.database import Database, open_database
from cbandit.deployment.offers import LoggedOffers
from cbandit.deployment.reading import START, Decisions, advance, read_between
from cbandit.deployment.waiting import Wait, read_missing_reward, read_wait
from cbandit.serving.cursor import Cursor
from cbandit.tables.reading.frames import frame_grid
from cbandit.tables.reading.grid import Grid

_ROLES = (
    "action",
    "reward",
    "propensity",
    "time",
    "available",
    "weight",
)  # the database settles each of these


@dataclass(frozen=True)
class Extract:
    """The decisions that a cursor covers, as the tables and the keys of a log."""

    url: str  # without its password
    identity: str
    cursor: Cursor
    missing_reward: float
    tables: dict[str, Grid]  # under the keys `data` and, if the arms have features, `items`
    keys: dict[str, Any]


def extract(log: object, wait: object, missing_reward: Any, given: dict[str, Any]) -> Extract:
    """Read the decisions that are at least `wait` old. `given` holds the log's keys that the user has set."""
    age = read_wait(wait)
    with closing(open_database(log)) as database:
        identity = database.identity()
        cursor = advance(database, START, age)
        logged = read_between(database, START, cursor)
    if logged is None:
        raise InputError(f"{database.url} has no decision that is {wait} old.")
    minimize = given.get("minimize", [*logged.versions.values()][-1].minimize)
    found = _as_log(database, identity, cursor, logged, read_missing_reward(missing_reward, minimize))
    for role in _ROLES:
        if given.get(role) not in (None, found.keys.get(role)):
            raise InputError(f"environment.{role}: a database of decisions needs none. Leave it out.")
    return found


def extract_again(url: str, identity: str, cursor: Cursor, missing_reward: float) -> Extract | None:
    """Read what an earlier extract held. Returns None if the database is another, or no longer has any of it."""
    with closing(open_database(url)) as database:
        logged = read_between(database, START, cursor) if database.identity() == identity else None
    return None if logged is None else _as_log(database, identity, cursor, logged, missing_reward)


def _as_log(database: Database, identity: str, cursor: Cursor, logged: Decisions, missing: float) -> Extract:
    offers = LoggedOffers.of(logged)
    if offers.is_anonymous:
        raise InputError(
            f"The decisions in {database.url} were made among options with no ids, and a log's arms need them."
        )
    facts = logged.facts
    actions, available = offers.columns(offers.ids, facts.index)
    columns = {"action": actions, "reward": logged.rewards(missing, database.url), "time": facts["time"]}
    if facts["propensity"].notna().all():
        columns["propensity"] = facts["propensity"]
    logged = logged.without_listings()
    if not offers.is_always(offers.ids, actions.unique().tolist()):
        columns["available"] = available
    keys: dict[str, Any] = {role: logged.unused_name(role) for role in columns}
    frame = logged.contexts.assign(**{keys[role]: column for role, column in columns.items()})

    latest = [*logged.versions.values()][-1]
    arms = set(map(str, offers.ids))
    keys["minimize"] = latest.minimize
    keys["costs"] = {arm: cost for arm, cost in latest.costs.items() if arm in arms}
    if latest.cost_weight != 1:
        keys["cost_weight"] = latest.cost_weight
    notes = [logged.describe(missing, database.name)]
    tables = {}
    if any(offers.rows):
        items, changed = _first_features(offers, latest.item or keys["action"])
        tables["items"] = frame_grid(items, database.name)
        if changed:
            notes.append(
                f"Each item is evaluated as it was first offered, though these changed: {listing(changed)}."
            )
    tables["data"] = frame_grid(frame.reset_index(drop=True), database.name).with_notes(*notes)
    return Extract(database.url, identity, cursor, missing, tables, keys)


def _first_features(offers: LoggedOffers, key: str) -> tuple[pd.DataFrame, list[str]]:
    """Return a row for each item, and the names of the features that changed afterwards.

    A log has one row of features for each item. A later one could reveal the rewards, as a count of sales does.
    """
    table = pd.DataFrame(offers.rows)
    first = offers.first_entries()
    original = table.take(first).set_axis(table.index)
    is_same = (table == original) | (table.isna() & original.isna())
    items = table.assign(**{key: offers.ids}).take(np.unique(first)).reset_index(drop=True)
    return items, [str(name) for name in table.columns[~is_same.all()]]


def read_decisions(log: str | os.PathLike[str], wait: Wait = "0s") -> pd.DataFrame:
    """Return a deployment's decisions as a data frame, oldest first.

    It has the contexts' keys, and then `id`, `time`, `version`, `available`, `action`, `propensity` and `reward`. A
    name that a context has taken starts with `logged_`. `available` is None where every arm was, and `reward` is NaN
    where none has come.

    Args:
        log: The deployment's database: its URL, or a SQLite file's path.
        wait: Leave out the decisions that are younger than this, such as "3d".

    Example:
        >>> Policy("always:mail", arms=["mail", "call"]).save("shop.cbandit")
        >>> live = cbandit.Deployment("shop.cbandit")
        >>> receipt = live.reward(live.choose({"page": "home"}).id, 1.0)
        >>> cbandit.read_decisions(live.log)[["page", "action", "propensity", "reward"]]
           page action  propensity  reward
        0  home   mail         1.0     1.0
    """
    names = ["id", "time", "version", "available", "action", "propensity", "reward"]
    age = read_wait(wait)
    with closing(open_database(log)) as database:
        database.identity()
        logged = read_between(database, START, advance(database, START, age))
    if logged is None:
        return pd.DataFrame(columns=names)
    facts = logged.facts.reset_index()[names].infer_objects()
    offers = [json.loads(text) if isinstance(text, str) else None for text in facts["available"]]
    facts["available"] = pd.Series(offers, dtype=object)
    return pd.concat(
        [logged.contexts.reset_index(drop=True), facts.rename(columns=logged.unused_name)], axis=1
    )
