"""Keeps decisions in a SQLite file, which the processes of one machine share through its write-ahead log."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, QueuePool, Table, exc
from sqlalchemy.dialects.sqlite import dialect, insert

from cbandit.core.errors import InputError
from cbandit.deployment.database import Database, autocommit_engine
from cbandit.deployment.forks import pause_for_forks

_LONGEST_WAIT = 60.0  # seconds for a lock, where no timeout is set


class SQLite(Database):
    """A SQLite file. Threads take turns with one connection, since SQLite itself only sleeps and tries again."""

    def __init__(self, url: URL, timeout: float | None) -> None:
        self._path = Path(str(url.database))
        self._wait = timeout or _LONGEST_WAIT
        self._turn = threading.RLock()
        self._connection: Connection | None = None
        self._may_create = False
        self._inode: int | None = None  # of the file that the connection has open
        super().__init__(url, timeout)
        pause_for_forks(self)

    def _make_engine(self, url: URL) -> Engine:
        return autocommit_engine("sqlite://", 1, self._wait, creator=self._open, poolclass=QueuePool)

    def _open(self) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode={'rwc' if self._may_create else 'rw'}"
        connection = sqlite3.connect(uri, timeout=self._wait, check_same_thread=False, uri=True)
        try:
            if self._may_create:
                self._use_write_ahead_log(connection)
            # A commit then reaches the operating system, and so outlives the process, without waiting for the disk.
            connection.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error as error:
            connection.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                raise InputError(f"{self._path} is not a SQLite database of decisions.") from None
            raise
        self._inode = self._present_inode()
        return connection

    def _use_write_ahead_log(self, connection: sqlite3.Connection) -> None:
        """Switch the file to WAL mode. SQLite does not wait for this lock, so workers that start together retry."""
        deadline = time.monotonic() + self._wait
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _present_inode(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except OSError:
            return None

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        if not self._turn.acquire(timeout=self._wait):
            raise self.unavailable("database is locked")
        try:
            # SQLite would go on writing to a file that has been deleted or replaced, and those rows would be lost.
            if self._present_inode() != self._inode or (self._connection and self._connection.invalidated):
                self.close()
            if self._connection is None:
                self._connection = self._engine.connect()
            yield self._connection
        except (exc.DBAPIError, sqlite3.Error) as error:
            self.close()
            raise self._translated(error) from None
        finally:
            self._turn.release()

    def set_up(self) -> None:
        with self._turn:
            self.close()
            self._may_create = True
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                super().set_up()
            except OSError as error:
                raise self.unavailable(str(error.strerror)) from None
            finally:
                self._may_create = False

    def identity(self) -> str:
        if not self._path.is_file():
            raise InputError(f"{self._path} cannot be read: there is no such file.")
        return super().identity()

    def insert_new(self, table: Table) -> Any:
        return insert(table).on_conflict_do_nothing().inline()

    def row_adder(self, table: Table) -> Callable[[Connection, dict[str, Any]], object]:
        """Give the driver the compiled statement. SQLAlchemy takes longer to run one than SQLite does."""
        named = dialect(paramstyle="named")
        names = [column.name for column in table.columns if not column.primary_key]
        statement = str(self.insert_new(table).compile(dialect=named, column_keys=names))
        as_text: Any = table.c.time.type.dialect_impl(named).bind_processor(named)

        def add(connection: Connection, row: dict[str, Any]) -> None:
            connection.connection.cursor().execute(statement, row | {"time": as_text(row["time"])})

        return add

    def _begin_setup(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def wait_for_inserts(self, connection: Connection) -> None:
        """Do nothing. SQLite has one writer at a time, so rows appear in the order of their numbers."""

    def close(self) -> None:
        with self._turn:
            if self._connection is not None:
                self._connection.close()
                self._connection = None
            super().close()

    def before_fork(self) -> None:
        """Close the connection. One that crosses a fork can corrupt the file, even if the child only closes it."""
        self._turn.acquire()
        self.close()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._turn = threading.RLock()
        else:
            self._turn.release()
