"""Defines what cbandit needs of a database of decisions, whichever kind it is."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, exc, inspect, select

from cbandit.core.errors import InputError
from cbandit.deployment import schema
from cbandit.deployment.errors import LogUnavailable
from cbandit.deployment.urls import read_url, short_name, without_secrets


class Database(ABC):
    """A database of decisions. Each statement commits by itself, so a client that stalls holds no lock."""

    def __init__(self, url: URL, timeout: float | None) -> None:
        """`timeout` is the most seconds that a statement may take. With None, a long query is left to finish."""
        self.url = without_secrets(url)
        self.name = short_name(url)
        self._timeout = timeout
        self._engine = self._make_engine(url)

    @abstractmethod
    def _make_engine(self, url: URL) -> Engine:
        """Return an engine, made by `autocommit_engine`, without connecting yet."""

    @abstractmethod
    def insert_new(self, table: Table) -> Any:
        """Return an INSERT that skips a row whose key is there already, and that counts the rows which it adds."""

    def row_adder(self, table: Table) -> Callable[[Connection, dict[str, Any]], object]:
        """Return a function that runs `insert_new`, given a value for every column but the row's number."""
        statement = self.insert_new(table)
        return lambda connection, row: connection.execute(statement, row)

    @abstractmethod
    def _begin_setup(self, connection: Connection) -> None:
        """Begin a transaction, once any other process that is making the tables has finished."""

    @abstractmethod
    def wait_for_inserts(self, connection: Connection) -> None:
        """Wait until no row can still appear with a lower number than a row that is visible now."""

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Yield a connection. Any failure of the database is raised as `LogUnavailable`."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except (exc.TimeoutError, exc.DBAPIError) as error:
            raise self._translated(
                error
            ) from None  # the driver's traceback has the password in its variables

    def _translated(self, error: Exception) -> LogUnavailable:
        if isinstance(error, exc.TimeoutError):
            return self.unavailable("all its connections are busy")
        cause = str(getattr(error, "orig", error)).strip()
        return self.unavailable(cause.partition("\n")[0])  # later lines can quote a row

    def unavailable(self, cause: str) -> LogUnavailable:
        return LogUnavailable(f"The database {self.url} cannot be used: {cause.rstrip('.')}.")

    def set_up(self) -> None:
        """Make the tables unless they are there, and check their format. Many processes may do this at once."""
        with self.connect() as connection:
            if not inspect(connection).has_table(schema.about.name):
                self._begin_setup(connection)
                try:
                    schema.tables.create_all(connection)
                    if connection.scalar(select(schema.about.c.id)) is None:
                        connection.execute(
                            schema.about.insert().values(id=str(uuid.uuid4()), format=schema.FORMAT)
                        )
                    connection.exec_driver_sql("COMMIT")
                except BaseException:
                    connection.invalidate()  # closing it rolls the transaction back
                    raise
        self.identity()

    def identity(self) -> str:
        """Return the database's id. Raises InputError if it has no decisions in a format that can be read."""
        with self.connect() as connection:
            has_tables = inspect(connection).has_table(schema.about.name)
            about = connection.execute(select(schema.about)).first() if has_tables else None
        if about is None:
            raise InputError(f"{self.url} holds no decisions. `cbandit.Deployment` logs those.")
        if about.format > schema.FORMAT:
            raise InputError(f"{self.url} has format {about.format}, and needs a newer cbandit.")
        return str(about.id)

    def close(self) -> None:
        """Close the connections. Later use opens new ones."""
        self._engine.dispose()


def autocommit_engine(url: URL | str, n_connections: int, timeout: float, **options: Any) -> Engine:
    """Return an engine with at most this many connections. A thread waits up to `timeout` seconds for one."""
    return create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
        hide_parameters=True,  # they are people's contexts
        pool_size=n_connections,
        max_overflow=0,
        pool_timeout=timeout,
        **options,
    )


def open_database(log: object, timeout: float | None = None) -> Database:
    """Return the database at a URL, or in a SQLite file. It connects when it is first used."""
    url = read_url(log)
    if url.drivername == "sqlite":
        from cbandit.deployment.sqlite import SQLite

        return SQLite(url, timeout)
    try:
        from cbandit.deployment.postgres import PostgreSQL
    except ImportError:
        raise InputError(
            "PostgreSQL needs a driver. Install it with: pip install 'cbandit[postgres]'"
        ) from None
    return PostgreSQL(url, timeout)
