"""Reads a database's URL, and names the database without its password."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from cbandit.core.errors import InputError

# Every log is asked whether it is a URL, so SQLAlchemy is imported only once one is.
if TYPE_CHECKING:
    from sqlalchemy import URL

# A `Path` reduces :// to :/, and libpq also takes "host=... password=...". Neither may pass for a file's name.
_URL = re.compile(r"\s*(\w[\w+]+://|(sqlite|postgres\w*)(\+\w+)?:|(.*\s)?password\s*=)", re.IGNORECASE)
_SECRET_OPTION = re.compile(r"password|secret|scram_", re.IGNORECASE)
_FORMS = "Write sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE."


def is_url(log: object) -> bool:
    """Return whether a log is given as a URL, and not as a file or a table."""
    return isinstance(log, str | os.PathLike) and _URL.match(str(log)) is not None


def read_url(log: object) -> URL:
    """Parse a URL or a SQLite file's path. An error never quotes it, since it may hold a password.

    A URL may name any driver, so that an application's own can be reused. A file's path is made absolute.
    """
    from sqlalchemy import URL, make_url
    from sqlalchemy.exc import ArgumentError

    if not isinstance(log, str | os.PathLike):
        raise InputError(f"The database should be a URL or a path, and not a {type(log).__name__}. {_FORMS}")
    text = str(log).strip()
    try:
        url = make_url(text) if is_url(text) else URL.create("sqlite", database=text)
    except ArgumentError, ValueError:
        url = None
    if (
        url is None
    ):  # outside the handler, so that the error does not carry the parser's, which quotes the text
        raise InputError(f"The database's URL cannot be read. {_FORMS}")

    backend = url.get_backend_name().lower()
    if backend == "sqlite":
        if url.database in (None, "", ":memory:") or url.host or url.username or url.query:
            raise InputError(
                "A SQLite URL names a file and no more: sqlite:///FILE, or sqlite:////FULL/PATH."
            )
        return URL.create("sqlite", database=str(Path(str(url.database)).expanduser().absolute()))
    if backend not in ("postgresql", "postgres"):
        raise InputError(f"Decisions are kept in SQLite or PostgreSQL, and not in {backend}. {_FORMS}")
    # With a stray @, part of the password is taken for the host, which errors then name.
    if text.count("@") > 1 or re.search(r"\?\w+=.*@", text):
        raise InputError("The database's URL has an @ in a name or a password. Write that one as %40.")
    return url.set(drivername="postgresql")


def without_secrets(url: URL) -> str:
    """Return the URL as text that is safe to show and to save."""
    from sqlalchemy import URL

    if url.drivername == "sqlite":
        return "sqlite:///" + str(url.database).replace("%", "%25").replace("?", "%3F")
    options = {name: value for name, value in url.query.items() if not _SECRET_OPTION.search(name)}
    safe = URL.create(url.drivername, url.username, None, url.host, url.port, url.database, options)
    return safe.render_as_string()


def short_name(url: URL) -> str:
    """Return the name of the SQLite file without its folder, or of the PostgreSQL database without its server."""
    return Path(url.database or "decisions").name
