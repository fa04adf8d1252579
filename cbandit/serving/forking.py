"""Makes policies safe to use in a process that is forked while other threads are using them."""

import os
import threading
from collections.abc import Callable
from weakref import WeakSet

_locks: WeakSet[ForkSafeLock] = WeakSet()
_forking = threading.local()


class ForkSafeLock:
    """Holds a lock that a fork waits for, so the child gets it free and gets no half-made update."""

    def __init__(self, in_child: Callable[[], None] | None) -> None:
        """`in_child` is called in each child, after the fork."""
        self.lock = threading.RLock()  # re-entrant, since a user's class may fork while it is held
        self.in_child = in_child
        _locks.add(self)


def _before_fork() -> None:
    _forking.held = sorted(_locks, key=id)  # in one order, or two threads that fork could wait on each other
    for held in _forking.held:
        held.lock.acquire()


def _in_parent() -> None:
    while _forking.held:
        _forking.held.pop().lock.release()


def _in_child() -> None:
    for held in _forking.held:
        if held.in_child:
            held.in_child()
    _in_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
