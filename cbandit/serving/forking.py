"""Makes policies safe to use in a process that is forked while other threads are using them."""

import os
import threading
from collections.abc import Callable
from weakref import WeakSet

_locks: WeakSet[ForkSafeLock] = WeakSet()
_forking = threading.local()


class ForkSafeLock:
    """Holds a lock that every fork waits for, so that the child starts with it free and with no update half made."""

    def __init__(self, in_child: Callable[[], None] | None) -> None:
        """`in_child` is called in each child, after the fork."""
        self.lock = threading.RLock()  # re-entrant, since a user's class may fork while it is held
        self.in_child = in_child
        _locks.add(self)


def _before_fork() -> None:
    # Always in the same order, or two threads that fork at once could deadlock.
    _forking.guards = sorted(_locks, key=id)
    for guard in _forking.guards:
        guard.lock.acquire()


def _release_all() -> None:
    while _forking.guards:
        _forking.guards.pop().lock.release()


def _after_fork_in_child() -> None:
    for guard in _forking.guards:
        if guard.in_child:
            guard.in_child()
    _release_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_release_all, after_in_child=_after_fork_in_child
    )
