"""Holds the policy that is being served, and replaces it in the background when its file changes."""

import logging
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cbandit.core.errors import InputError
from cbandit.deployment.forks import pause_for_forks
from cbandit.deployment.records import ItemTable, Version
from cbandit.serving.definition import Definition
from cbandit.serving.file import read_policy
from cbandit.serving.policy import Policy, policy_from

POLL_SECONDS = 0.25
RETRY_SECONDS = 30.0
"""How long a file that was refused is left before it is tried again, if it does not change."""
_VERSION_DIGITS = 12
_SWITCH_SECONDS = 0.0005


class Served(NamedTuple):
    """One version of the policy, and what the database is to keep of it."""

    version: str  # the start of its file's SHA-256
    policy: Policy
    definition: Definition
    description: Version
    own_items: ItemTable | None


class PolicyWatcher:
    """Watches a policy's file. `served` is always a whole policy that has passed its checks."""

    def __init__(self, path: Path, allow_code: bool, prepare: Callable[[Served], None]) -> None:
        """Load the policy. `prepare` is called before each later version is served, and raises to refuse it."""
        self._path = path
        self._allow_code = allow_code
        self._prepare = prepare
        self._loading = threading.RLock()
        self._stopped = threading.Event()
        self._watching_process: int | None = None
        self._seen = self._signature()
        self._retry_at: float | None = None  # set while the file that was last seen stands refused
        self.served = self._load()
        pause_for_forks(self)

    def _signature(self) -> tuple[int, ...] | None:
        """Return numbers that change whenever the file is written or replaced, or None if it is missing."""
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _load(self) -> Served:
        parts = read_policy(self._path, self._allow_code)
        definition = parts.definition
        if definition.budget and definition.budget.binds:
            limit, remedy = definition.budget.limit_and_remedy
            raise InputError(
                f"{self._path} has {limit}, and a deployment decides one row at a time. First {remedy}, and save it."
            )
        assert parts.origin is not None
        own_items = ItemTable.of_policy(definition)
        return Served(
            version=parts.origin.sha256[:_VERSION_DIGITS],
            policy=policy_from(parts, None),
            definition=definition,
            description=Version.of(definition, own_items),
            own_items=own_items,
        )

    def reload(self) -> None:
        """Load the file now. If that raises, the present policy stays."""
        with self._loading, _yielding_often():
            self._seen = self._signature()  # first, so that a change during the load is noticed afterwards
            self._retry_at = time.monotonic() + RETRY_SECONDS
            served = self._load()
            self._prepare(served)
            self.served = served
            self._retry_at = None

    def reload_if_changed(self) -> None:
        """Load the file if it is new, and log the outcome. A file that is refused is reported once."""
        with self._loading:
            has_changed = self._signature() != self._seen
            if not has_changed and (self._retry_at is None or time.monotonic() < self._retry_at):
                return
            logger = logging.getLogger("cbandit")
            try:
                self.reload()
            except Exception as error:  # a user's class may raise anything, and no error may end the watch
                if has_changed:
                    logger.error("Version %s stays in service. %s", self.served.version, error)
            else:
                logger.info("Version %s of %s is now in service.", self.served.version, self._path)

    def watch(self) -> None:
        """Start watching in this process, unless that has been done. A fork leaves no thread behind it."""
        if self._watching_process != os.getpid():
            self._watching_process = os.getpid()
            arguments = (weakref.ref(self), self._stopped)
            threading.Thread(target=_watch, args=arguments, name="cbandit-reload", daemon=True).start()

    def stop(self) -> None:
        """Stop watching, and wait for any load that is under way."""
        with self._loading:
            self._stopped.set()

    def before_fork(self) -> None:
        """Wait for any load, which may hold the compiler's lock or the importer's."""
        self._loading.acquire()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._loading = threading.RLock()
            self._stopped = threading.Event()
        else:
            self._loading.release()


@contextmanager
def _yielding_often() -> Iterator[None]:
    """Shorten the time for which a thread may keep the GIL while another wants it.

    A request gives the GIL up about ten times, and by default would wait 5 ms for a load to give it back each time.
    """
    usual = sys.getswitchinterval()
    if usual < 2 * _SWITCH_SECONDS:  # as it is during another deployment's load, which will restore it
        yield
        return
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def _watch(reference: weakref.ref[PolicyWatcher], stopped: threading.Event) -> None:
    """Poll until the watcher is stopped, or is no longer in use."""
    while not stopped.is_set() and (watcher := reference()):
        watcher.reload_if_changed()
        del watcher
        stopped.wait(POLL_SECONDS)
