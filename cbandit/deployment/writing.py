"""Adds decisions and rewards to the database, and keeps requests from piling up while it is down."""

import json
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, exc, exists, select

from cbandit.core.errors import InputError
from cbandit.deployment.database import Database
from cbandit.deployment.errors import LogUnavailable
from cbandit.deployment.forks import pause_for_forks
from cbandit.deployment.records import ItemTable, Version, to_json
from cbandit.deployment.reloading import Served
from cbandit.deployment.schema import decisions, item_tables, rewards, updates, versions

Receipt = Literal["recorded", "duplicate", "late"]
_QUICK_FAILURE = (
    0.5  # seconds. A connection that fails sooner had gone stale, as when the server was restarted
)

_IS_TAKEN = select(
    exists().where(updates.c.until >= decisions.c.time, updates.c.last_decision >= decisions.c.number)
).where(decisions.c.id == bindparam("id"))


class Writer:
    """Writes to a database. A row is committed when its method returns, and adding it twice is harmless."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._is_set_up = False
        self._failure: str | None = None  # the last call's error, if it failed
        self._probing = threading.Lock()
        self._insert_decision = database.row_adder(decisions)
        self._insert_items = database.insert_new(item_tables)
        reward = select(
            decisions.c.id,
            bindparam("now", type_=rewards.c.time.type),
            bindparam("value", type_=rewards.c.reward.type),
        ).where(decisions.c.id == bindparam("id"))
        self._insert_reward = database.insert_new(rewards).from_select(["decision", "time", "reward"], reward)
        pause_for_forks(self)

    def add_version(self, served: Served) -> None:
        """Describe a policy in the database, unless that has been done. Refuses one that has no place there."""
        self._run(lambda connection: self._add_version(connection, served))

    def add_decision(self, served: Served, row: dict[str, Any], items: ItemTable | None) -> None:
        """Add a row to the decisions, after its policy's description and any items that its call brought."""

        def add(connection: Connection) -> None:
            self._add_version(connection, served)
            self._add_items(connection, items)
            self._insert_decision(connection, row)

        self._run(add)

    def _add_version(self, connection: Connection, served: Served) -> None:
        # Each new connection looks again, since the database may have come back from a backup.
        if connection.info.get("version") == served.version:
            return
        if connection.scalar(select(versions.c.version).where(versions.c.version == served.version)) is None:
            latest = select(versions.c.description).order_by(versions.c.time.desc()).limit(1)
            others = [Version(**json.loads(text)) for text in connection.scalars(latest)]
            served.description.refuse_unrelated(others, self.database.url)
            self._add_items(connection, served.own_items)
            description = to_json(served.description._asdict())
            row = {"version": served.version, "time": datetime.now(UTC), "description": description}
            connection.execute(self.database.insert_new(versions), row)
        connection.info["version"] = served.version

    def _add_items(self, connection: Connection, items: ItemTable | None) -> None:
        if items is not None:
            connection.execute(self._insert_items, {"checksum": items.checksum, "content": items.content})

    def add_reward(self, decision: str, reward: float) -> Receipt:
        """Add a decision's reward, unless it has one. Raises InputError if there is no such decision."""

        def add(connection: Connection) -> Receipt:
            values = {"id": decision, "now": datetime.now(UTC), "value": reward}
            is_first = connection.execute(self._insert_reward, values).rowcount > 0
            # An update announces itself before it reads any reward. So if none has by now, the next will see this one.
            is_taken = connection.scalar(_IS_TAKEN, {"id": decision})
            if is_taken is None:
                raise InputError(f"{self.database.url} has no decision with the id {decision!r}.")
            if not is_first:
                return "duplicate"
            return "late" if is_taken else "recorded"

        return self._run(add)

    def _run[Result](self, work: Callable[[Connection], Result]) -> Result:
        """Do some work on the database. While that is down, one call at a time tries it, and the rest fail at once."""
        failure = self._failure
        if failure and not self._probing.acquire(blocking=False):
            raise LogUnavailable(failure)
        try:
            result = self._run_reconnecting(work)
            self._failure = None
            return result
        except LogUnavailable as error:
            self._failure = str(error)
            raise
        finally:
            if failure:
                self._probing.release()

    def _run_reconnecting[Result](self, work: Callable[[Connection], Result]) -> Result:
        """Do the work, and again on a new connection if the first turns out to have been closed."""
        if not self._is_set_up:
            self.database.set_up()
            self._is_set_up = True
        with self.database.connect() as connection:
            started = time.monotonic()
            try:
                return work(connection)
            except exc.DBAPIError as error:
                if not error.connection_invalidated or time.monotonic() - started > _QUICK_FAILURE:
                    raise
        with self.database.connect() as connection:
            return work(connection)

    def before_fork(self) -> None:
        """Do nothing. The database looks after its connections."""

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._probing = threading.Lock()  # the thread that may have held it is gone
