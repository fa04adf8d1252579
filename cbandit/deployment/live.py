"""Defines `Deployment`, which serves a saved policy and logs each of its decisions."""

import gc
import logging
import math
import os
import time
import uuid
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn, Self

from cbandit.core.errors import InputError
from cbandit.deployment.database import open_database
from cbandit.deployment.errors import LogUnavailable
from cbandit.deployment.records import ItemTable, Row, item_rows, to_json
from cbandit.deployment.reloading import PolicyWatcher, Served
from cbandit.deployment.urls import is_url
from cbandit.deployment.writing import Receipt, Writer
from cbandit.serving.contexts import Context, as_context, available_in, read_reward
from cbandit.serving.policy import Decision, Policy

PAUSE_SECONDS = 5.0
"""How long `if_down="serve"` leaves the database alone after a failure, so that requests do not all wait for it."""
_TRIAL_REQUESTS = 5  # the number of recent requests that a new policy is tried on


class LoggedDecision(Decision):
    """A `Decision` of a deployment.

    Attributes:
        id: The text to give to `Deployment.reward`. It is None if the decision was served unlogged.
        version: The policy that made it, as the first 12 digits of its file's SHA-256.
    """

    id: str | None
    version: str

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, id={self.id!r}, version={self.version!r})"


class _Request(NamedTuple):
    """The arguments of a call to `Policy.choose`."""

    context: Context
    available: list[Any] | None
    items: list[Row] | None


class Deployment:
    """Serves a saved policy, and logs each decision and its reward in a database that many processes share.

    It never learns: `cbandit update` does that, from the database. When the policy's file is replaced, the new one is
    loaded in the background, and a bad one leaves the old one serving. Threads may share a deployment, and it may be
    made before a fork.

    Args:
        policy: The path of a saved policy, which may be frozen.
        log: The database: `sqlite:///FILE`, `postgresql://USER:PASSWORD@HOST/DATABASE`, or a SQLite file's path.
            Its tables are made if they are missing. By default `NAME.decisions.db`, beside `NAME.cbandit`.
        if_down: What `choose` does when it cannot log. "raise" raises `LogUnavailable`, so no decision is ever
            made unlogged. "serve" returns the decision with the id None, and it is never learned.
        timeout: The most seconds to wait for the database to connect or to answer.
        allow_code: Whether to run Python code that the policy names. Give it only for files that you trust.

    Example:
        >>> Policy("lints", arms=["mail", "call"], example=[{"age": 20}, {"age": 70}]).save("shop.cbandit")
        >>> live = cbandit.Deployment("shop.cbandit", log="sqlite:///decisions.db")
        >>> decision = live.choose({"age": 31})
        >>> live.reward(decision.id, 1.0)
        'recorded'
    """

    def __init__(
        self,
        policy: str | os.PathLike[str],
        log: str | os.PathLike[str] | None = None,
        *,
        if_down: Literal["raise", "serve"] = "raise",
        timeout: float = 5.0,
        allow_code: bool = False,
    ) -> None:
        if not isinstance(policy, str | os.PathLike) or is_url(policy):
            raise InputError(
                "A deployment's first argument is the path of a saved policy, which `Policy.save` writes."
            )
        if if_down not in ("raise", "serve"):
            raise InputError(f"if_down = {if_down!r}: it should be 'raise' or 'serve'.")
        if not (isinstance(timeout, int | float) and 0 < timeout <= 3600):
            raise InputError(
                f"timeout = {timeout!r}: it should be a number of seconds, above 0 and up to 3,600."
            )
        path = Path(policy).absolute()  # a symbolic link is kept, since it may be pointed at a new file
        database = open_database(path.parent / f"{path.stem}.decisions.db" if log is None else log, timeout)
        self._serves_unlogged = if_down == "serve"
        self._paused_until = 0.0
        self._writer = Writer(database)
        self._recent = deque[_Request](maxlen=_TRIAL_REQUESTS)
        try:
            self._watcher = PolicyWatcher(path, allow_code, partial(_prepare, self._recent, self._writer))
            _warm_up(self._watcher.served.policy)
            self._writer.add_version(self._watcher.served)
        except LogUnavailable:
            if not self._serves_unlogged:
                raise
        finally:
            database.close()  # some servers fork from C, where no hook could close it
        _collect_garbage_once()
        self._watcher.watch()

    @property
    def version(self) -> str:
        """The policy in service, as the first 12 digits of its file's SHA-256."""
        return self._watcher.served.version

    @property
    def log(self) -> str:
        """The database's URL, without its password."""
        return self._writer.database.url

    def __repr__(self) -> str:
        return f"Deployment(version={self.version!r}, log={self.log!r})"

    def choose(
        self, context: Context | None = None, available: Iterable[Any] | None = None, items: Any = None
    ) -> LoggedDecision:
        """Make one decision as `Policy.choose` does, and return it once the database has committed it.

        Args:
            context: A dict from columns to values, or one row of a data frame. All of it is logged, so leave out
                what should not be kept.
            available: The arms to choose among. By default those that the context lists, or else all.
            items: A data frame or a list of dicts with a row for each item on offer, in place of the policy's own.

        Raises:
            LogUnavailable: The decision could not be logged, and `if_down` is "raise".

        Example:
            >>> Policy("always:mail", arms=["mail", "call"]).save("shop.cbandit")
            >>> live = cbandit.Deployment("shop.cbandit")
            >>> decision = live.choose()
            >>> decision.action, decision.version == live.version
            ('mail', True)
        """
        self._watcher.watch()
        served = self._watcher.served
        request = _read_request(served, context, available, items)
        decision = LoggedDecision(*served.policy.choose(*request))
        self._recent.append(request)
        decision.version = served.version
        decision.id = None
        if time.monotonic() >= self._paused_until:
            try:
                decision.id = self._log(served, request, decision)
            except LogUnavailable as error:
                if not self._serves_unlogged:
                    raise
                self._paused_until = time.monotonic() + PAUSE_SECONDS
                logging.getLogger("cbandit").error("Decisions are being served unlogged. %s", error)
        return decision

    def _log(self, served: Served, request: _Request, decision: Decision) -> str:
        """Commit a decision, and return its new id."""
        encoding = served.definition.items
        items = ItemTable.of_call(request.items, encoding) if request.items and encoding else None
        row = {
            "id": str(uuid.uuid7()),  # ordered by time, so that the index of ids grows at one end
            "time": datetime.now(UTC),
            "version": served.version,
            "context": to_json(request.context),
            "available": None if request.available is None else to_json(request.available),
            "item_table": items.checksum if items else None,
            "action": to_json(decision.action),
            "propensity": None if math.isnan(decision.propensity) else decision.propensity,
            "page": None,
            "position": None,
        }
        self._writer.add_decision(served, row, items)
        return str(row["id"])

    def reward(self, id: str | None, reward: Any) -> Receipt | Literal["unlogged"]:
        """Log what a decision earned. Any process may do so, at any time.

        Args:
            id: The decision's id.
            reward: A number in the reward's own units and sign, or yes or no.

        Returns:
            "recorded" if the next update will learn it. "duplicate" if the decision has a reward already, which
            stands. "late" if an update has already taken the decision: the reward is kept for `evaluate`, and the
            decision is not learned again. "unlogged" if the id is None and `if_down` is "serve".

        Raises:
            InputError: No decision has this id, or the reward is not one that the policy could learn.
            LogUnavailable: The database is down, whatever `if_down` says. Send the reward again later.

        Example:
            >>> Policy("ucb1", arms=["mail", "call"]).save("shop.cbandit")
            >>> live = cbandit.Deployment("shop.cbandit")
            >>> decision = live.choose()
            >>> live.reward(decision.id, 1), live.reward(decision.id, 0)
            ('recorded', 'duplicate')
        """
        value = read_reward(reward)
        # One reward that the policy refuses would block every later update.
        if (model := self._watcher.served.definition.arms.needs_binary) and value not in (0, 1):
            raise InputError(f"The reward is {value:g}, and {model} needs 0 or 1.")
        if id is None and self._serves_unlogged:
            return "unlogged"
        try:
            decision = str(uuid.UUID(str(id)))
        except ValueError:
            raise InputError(
                f"{id!r:.80} is not a decision's id. Give the `id` of what `choose` returned."
            ) from None
        return self._writer.add_reward(decision, value)

    def reload(self) -> str:
        """Load the policy's file now, without waiting for a change to be noticed. Returns the version in service.

        Raises:
            InputError: The file cannot be served. The old policy stays in service.

        Example:
            >>> Policy("always:mail", arms=["mail", "call"]).save("shop.cbandit")
            >>> live = cbandit.Deployment("shop.cbandit")
            >>> Policy("always:call", arms=["mail", "call"]).save("shop.cbandit")
            >>> version = live.reload()
            >>> live.choose().action
            'call'
        """
        self._watcher.reload()
        return self.version

    def close(self) -> None:
        """Stop watching the policy's file, and close the connections. No decision depends on this being called.

        Example:
            >>> Policy("always:mail", arms=["mail", "call"]).save("shop.cbandit")
            >>> with cbandit.Deployment("shop.cbandit") as live:  # which closes it
            ...     live.choose().action
            'mail'
        """
        self._watcher.stop()
        self._writer.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Deployment is not pickled or copied. Make one in each process.")


def _read_request(served: Served, context: Any, available: Any, items: Any) -> _Request:
    """Read a call's arguments once, so that the policy and the log see the same, even of a generator or a query."""
    definition = served.definition
    context = dict(as_context(context, definition))
    rows = None if items is None else item_rows(items)
    if available is None and rows is None:
        available = available_in(context, definition)
    elif available is None and rows is not None:
        available = _available_among(rows, context, served)
    return _Request(context, None if available is None else definition.arms.listed(available), rows)


def _available_among(rows: list[Row], context: Context, served: Served) -> Any:
    """Return the arms on offer in a call that brought items and no `available`, or None if all those items are."""
    from cbandit.serving.arms import Arms
    from cbandit.serving.items import listed_arms

    definition = served.definition
    if definition.items is None:  # to a policy with fixed arms, items only say which of them are on offer
        in_context = available_in(context, definition)
        actions = definition.arms.actions
        return (
            [actions[arm] for arm in listed_arms(definition.arms, rows, None)]
            if in_context is None
            else in_context
        )
    ids = ItemTable.of_call(rows, definition.items).ids or range(len(rows))
    return available_in(context, definition, Arms(tuple(ids), (0.0,) * len(rows)))


@cache
def _collect_garbage_once() -> None:
    """Run the full collection that the imports have made due, which would otherwise stop some request for 0.1 s."""
    gc.collect()


def _warm_up(policy: Policy) -> None:
    """Make a choice for a blank context, so that no request waits for the policy's compiled code to load."""
    with suppress(InputError):
        policy.choose(dict.fromkeys(policy.columns))


def _prepare(recent: deque[_Request], writer: Writer, served: Served) -> None:
    """Try a new version on the recent requests before it is served, which also warms it up.

    It is refused if it can answer none of them, as when it needs a column that they lack.
    """
    errors = []
    requests = list(recent)
    for request in requests:
        try:
            served.policy.choose(*request)
        except InputError as error:
            errors.append(error)
    if requests and len(errors) == len(requests):
        raise InputError(f"The new policy cannot answer the latest requests. {errors[-1]}")
    if not requests:
        _warm_up(served.policy)
    with suppress(LogUnavailable):  # it is described with its first decision instead
        writer.add_version(served)
