"""Lets a log's rows come from a deployment's database. A run keeps where they were, and neither them nor a password."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.settings import Spec
from cbandit.deployment.errors import LogUnavailable
from cbandit.deployment.urls import is_url
from cbandit.serving.cursor import Cursor

if TYPE_CHECKING:
    from cbandit.tables.reading.grid import Grid


class DecisionsSpec(Spec):
    """The decisions that `evaluate` read from a database. cbandit writes these keys, to read the same ones again."""

    database: str
    """Its URL, without the password."""
    id: str
    """The id that it holds."""
    cursor: tuple[int, int, int]
    """The time of the last decision in microseconds, and the numbers of the last decision and reward to arrive."""
    missing_reward: float
    """What a decision with no reward counts as."""
    table: Literal["data", "items"]
    """Whether these are the decisions, or their items."""
    frame: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    """The SHA-256 of the table's content."""

    @property
    def name(self) -> str:
        return self.database.partition("?")[0].rpartition("/")[2] or "the database"

    def grid(self, cache: Cache) -> Grid:
        """Return the table's cells. A run that is opened again reads them from the database."""
        return cache.once(("frame", self.frame), self._read_again)

    def _read_again(self) -> Grid:
        from cbandit.deployment.evaluating import extract_again
        from cbandit.tables.reading.frames import sha256

        try:
            found = extract_again(self.database, self.id, Cursor(*self.cursor), self.missing_reward)
        except LogUnavailable as error:
            raise LogUnavailable(
                f"{error} A run keeps no password, so give any that is needed in PGPASSWORD or ~/.pgpass."
            ) from None
        grid = found.tables.get(self.table) if found else None
        if grid is None or sha256(grid) != self.frame:
            raise InputError(
                f"{self.database} no longer holds the decisions that this run read. Restore it, or start a new run."
            )
        return grid


def detach_decisions(content: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Grid]]:
    """Read the database that a config's log names, if it names one.

    Returns the config with a `DecisionsSpec` in place of the URL and the wait, and with the keys that the database
    settles, such as `action`. Also returns the tables' cells by hash.
    """
    environment = content.get("environment")
    if not isinstance(environment, dict) or environment.get("kind") != "log":
        return content, {}
    given = dict(environment)
    wait = given.pop("wait", None)
    missing_reward = given.pop("missing_reward", None)
    if wait is None and not is_url(given.get("data")):
        if missing_reward is not None:
            raise InputError("--missing-reward is for a database of decisions, and goes with --wait.")
        return content, {}
    from cbandit.deployment.evaluating import extract
    from cbandit.tables.reading.frames import sha256

    found = extract(given.pop("data", None), wait, missing_reward, given)
    place = {
        "database": found.url,
        "id": found.identity,
        "cursor": list(found.cursor),
        "missing_reward": found.missing_reward,
    }
    digests = {table: sha256(grid) for table, grid in found.tables.items()}
    sources = {table: place | {"table": table, "frame": digest} for table, digest in digests.items()}
    grids = {digests[table]: grid for table, grid in found.tables.items()}
    return content | {"environment": found.keys | sources | given}, grids
