"""Keeps decisions in PostgreSQL, which several machines can share."""

import math
import time
from typing import Any

import psycopg
from sqlalchemy import URL, Connection, Engine, Table, event, text
from sqlalchemy.dialects.postgresql import insert

from cbandit.deployment import schema
from cbandit.deployment.database import Database, autocommit_engine
from cbandit.deployment.forks import pause_for_forks

_CONNECTIONS = 5  # the most that one process opens
_LONGEST_WAIT = 30.0  # seconds for a connection where no timeout is set, and for inserts to finish
_SETUP_LOCK = int.from_bytes(b"cbandit")  # the key of an advisory lock
_WRITERS = text(
    "SELECT virtualtransaction FROM pg_locks WHERE mode = 'RowExclusiveLock' AND granted "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) "
    f"AND relation IN ('{schema.decisions.name}'::regclass, '{schema.rewards.name}'::regclass)"
)


class _ImpatientConnection(psycopg.Connection[Any]):
    """A connection that gives up on a server that has stopped answering, and so cannot time a statement out."""

    patience: float | None = None  # in seconds

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, self.patience if timeout is None else timeout)
        except psycopg.OperationalError:
            if self.pgconn.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                raise
            self.pgconn.finish()
            raise psycopg.OperationalError("the server does not answer") from None


class PostgreSQL(Database):
    """A PostgreSQL database."""

    def __init__(self, url: URL, timeout: float | None) -> None:
        super().__init__(url, timeout)
        pause_for_forks(self)

    def _make_engine(self, url: URL) -> Engine:
        wait = self._timeout or _LONGEST_WAIT
        engine = autocommit_engine(url.set(drivername="postgresql+psycopg"), _CONNECTIONS, wait)
        timeout = self._timeout

        @event.listens_for(engine, "do_connect")
        def connect(dialect: Any, record: Any, arguments: Any, options: dict[str, Any]) -> Any:
            defaults: dict[str, Any] = {
                "connect_timeout": math.ceil(wait),
                "application_name": "cbandit",
                "autocommit": True,
            }
            connection = _ImpatientConnection.connect(*arguments, **defaults | options)
            if timeout:
                # The server gives up first, so that a statement does not commit after its caller was told it failed.
                connection.patience = timeout + 0.5
                connection.execute(f"SET statement_timeout = {math.ceil(1000 * timeout)}".encode())
            return connection

        return engine

    def insert_new(self, table: Table) -> Any:
        return insert(table).on_conflict_do_nothing().inline().execution_options(preserve_rowcount=True)

    def _begin_setup(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN ISOLATION LEVEL READ COMMITTED")
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})")

    def wait_for_inserts(self, connection: Connection) -> None:
        """Wait for the transactions that are writing now, without holding up any.

        A row takes its number before it commits, so numbers appear out of order. But its transaction locks the table
        before it takes the number, so pg_locks shows every transaction that may still add a lower one.
        """
        deadline = time.monotonic() + _LONGEST_WAIT
        writers = set(connection.scalars(_WRITERS))
        while writers:
            if time.monotonic() > deadline:
                raise self.unavailable(
                    "a transaction that writes to its decisions or rewards has been left open"
                )
            time.sleep(0.01)
            writers &= set(connection.scalars(_WRITERS))

    def before_fork(self) -> None:
        """Do nothing. The parent keeps its connections."""

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._engine.dispose(close=False)
