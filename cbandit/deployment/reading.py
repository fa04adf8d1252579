"""Reads decisions and their rewards from the database, up to a cursor, while servers go on adding to it."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import batched
from typing import Any

import pandas as pd
from sqlalchemy import ColumnElement, Connection, and_, func, select

from cbandit.core.errors import InputError
from cbandit.core.wording import counted, fold
from cbandit.deployment.database import Database
from cbandit.deployment.records import ItemTable, Version
from cbandit.deployment.schema import decisions, item_tables, rewards, versions
from cbandit.serving.cursor import Cursor
from cbandit.serving.stacking import contexts_as_frame

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_ROWS_AT_ONCE = 20_000
_KEYS_AT_ONCE = 1000
_FACTS = ("number", "id", "time", "version", "available", "item_table", "action", "propensity")

START = Cursor(0, 0, 0)
"""The cursor that covers no decision."""


@dataclass(frozen=True)
class Decisions:
    """Some logged decisions, oldest first. Both frames are indexed by the decisions' ids."""

    contexts: pd.DataFrame
    facts: (
        pd.DataFrame
    )  # the other columns of their table, `available` still as JSON, and `reward`, which may be NaN
    versions: dict[str, Version]  # those that made these decisions, in the order of their last ones
    item_tables: dict[str, ItemTable]  # by checksum

    def __len__(self) -> int:
        return len(self.facts)

    def unused_name(self, name: str, reserved: Iterable[str] = ()) -> str:
        """Return a name for a column that is to stand beside the contexts, which may have keys of any name."""
        taken = set(map(fold, [*self.contexts.columns, *reserved]))
        while name in taken:
            name = f"logged_{name}"
        return name

    def without_listings(self) -> Decisions:
        """Return the decisions without the keys of a context that may list its arms. `facts` has each offer."""
        keys = {fold(key) for version in self.versions.values() for key in version.listing_keys}
        listings = [name for name in self.contexts.columns if fold(name) in keys]
        return replace(self, contexts=self.contexts.drop(columns=listings))

    def rewards(self, missing_reward: float, database: str) -> pd.Series[float]:
        """Return every decision's reward. Refuses them if none has one, as when rewards are not being sent."""
        if self.facts["reward"].isna().all():
            raise InputError(
                f"None of the {counted(len(self), 'decision')} to be read from {database} has a reward. Check that "
                "`Deployment.reward` is being called on this database. They are kept until one has."
            )
        return self.facts["reward"].fillna(missing_reward)

    def describe(self, missing_reward: float, database: str) -> str:
        first, last = (f"{time:%Y-%m-%d %H:%M}" for time in self.facts["time"].iloc[[0, -1]])
        n_missing = int(self.facts["reward"].isna().sum())
        missing = f" Those with no reward count as {missing_reward:g}: {n_missing:,}." if n_missing else ""
        return f"Read {counted(len(self), 'decision')} from {database}, made from {first} to {last} UTC.{missing}"


def moment(cursor: Cursor) -> datetime:
    return _EPOCH + cursor.until * _MICROSECOND


def covered_by(cursor: Cursor) -> ColumnElement[bool]:
    return and_(decisions.c.time <= moment(cursor), decisions.c.number <= cursor.last_decision)


def advance(database: Database, cursor: Cursor, wait: timedelta) -> Cursor:
    """Return a cursor that covers all that this one does, and every decision that is at least `wait` old."""
    due = decisions.c.time <= datetime.now(UTC) - wait
    with database.connect() as connection:
        # The bound is a decision's own time, so a wrong clock here cannot put the cursor in the future for good.
        latest = connection.scalar(select(func.max(decisions.c.time)).where(due))
        last_decision = connection.scalar(select(func.max(decisions.c.number))) or 0
    until = 0 if latest is None else (latest.replace(tzinfo=latest.tzinfo or UTC) - _EPOCH) // _MICROSECOND
    return with_latest_rewards(database, Cursor(max(until, cursor.until), last_decision, 0))


def with_latest_rewards(database: Database, cursor: Cursor) -> Cursor:
    """Return the cursor with every reward that has arrived, once the rows that it covers can no longer change."""
    with database.connect() as connection:
        last_reward = connection.scalar(select(func.max(rewards.c.number))) or 0
        database.wait_for_inserts(connection)
    return cursor._replace(last_reward=last_reward)


def count_late_rewards(database: Database, start: Cursor, stop: Cursor) -> int:
    """Count the rewards that arrived between two cursors for decisions that the first already covered."""
    late = (
        select(func.count())
        .join_from(rewards, decisions, rewards.c.decision == decisions.c.id)
        .where(rewards.c.number > start.last_reward, rewards.c.number <= stop.last_reward, covered_by(start))
    )
    with database.connect() as connection:
        return int(connection.scalar(late) or 0)


def read_between(database: Database, start: Cursor, stop: Cursor) -> Decisions | None:
    """Read the decisions that `stop` covers and `start` does not. Returns None if there are none."""
    spellings: dict[str, str] = {}
    fact_chunks = []
    context_chunks = []
    with database.connect() as connection:
        for rows in _chunks(connection, start, stop):
            chunk = pd.DataFrame(rows, columns=[*_FACTS, "reward", "context"])
            context_chunks.append(contexts_as_frame(_parse_all(chunk.pop("context")), spellings))
            fact_chunks.append(chunk.astype({"propensity": float, "reward": float}))
        if not fact_chunks:
            return None
        facts = pd.concat(fact_chunks, ignore_index=True)
        facts["time"] = pd.to_datetime(facts["time"], utc=True)
        facts["action"] = pd.Series(_parse_all(facts["action"]), dtype=object)
        facts = facts.sort_values(["time", "number"])
        contexts = pd.concat(context_chunks, ignore_index=True).infer_objects().loc[facts.index]
        facts = facts.set_index("id")

        names = facts["version"].drop_duplicates(keep="last").tolist()
        described = {
            name: Version(**fields) for name, fields in _look_up(connection, versions.c.description, names)
        }
        checksums = {*facts["item_table"].dropna(), *(each.item_table for each in described.values())} - {
            None
        }
        tables = {
            checksum: ItemTable(**fields)
            for checksum, fields in _look_up(connection, item_tables.c.content, list(checksums))
        }
    return Decisions(contexts.set_axis(facts.index), facts, described, tables)


def _chunks(connection: Connection, start: Cursor, stop: Cursor) -> Iterator[list[tuple[Any, ...]]]:
    """Yield the rows in order of arrival. Each query is short, since SQLite cannot empty its log during one."""
    number = decisions.c.number
    # Adding 0 makes the planner use the index of times, and not walk the whole table in the order of its numbers.
    first_younger = connection.scalar(select(func.min(number + 0)).where(decisions.c.time > moment(start)))
    after = start.last_decision if first_younger is None else min(start.last_decision, first_younger - 1)
    has_reward = and_(rewards.c.decision == decisions.c.id, rewards.c.number <= stop.last_reward)
    query = (
        select(*decisions.c[_FACTS], rewards.c.reward, decisions.c.context)
        .outerjoin(rewards, has_reward)
        .where(covered_by(stop), ~covered_by(start))
        .order_by(number)
        .limit(_ROWS_AT_ONCE)
    )
    while rows := connection.execute(query.where(number > after)).all():
        yield list(map(tuple, rows))
        after = rows[-1].number


def _parse_all(texts: pd.Series[str]) -> list[Any]:
    try:
        return list(json.loads(f"[{','.join(texts.tolist())}]"))
    except json.JSONDecodeError as error:
        raise InputError(
            f"A decision's {texts.name} is not JSON: {error.msg}. Correct it, or delete the row."
        ) from None


def _look_up(connection: Connection, column: Any, keys: list[Any]) -> Iterator[tuple[str, Any]]:
    """Yield each key of a table, in order, with the JSON in this column."""
    (key_column,) = column.table.primary_key
    for some_keys in batched(keys, _KEYS_AT_ONCE, strict=False):
        found: dict[str, str] = dict(
            connection.execute(select(key_column, column).where(key_column.in_(some_keys))).all()
        )
        for key in some_keys:
            if key not in found:
                raise InputError(
                    f"The table {column.table.name} lacks {key}, which a decision needs. Restore it."
                )
            yield key, json.loads(found[key])
