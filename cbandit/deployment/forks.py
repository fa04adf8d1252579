"""Lets a deployment's connections and threads prepare for a fork, as when a web server starts its workers."""

import os
import threading
from typing import Protocol
from weakref import WeakKeyDictionary

# Hooks run in the reverse of the order in which they were registered. Policies must be locked last, since a reload
# that the hook here waits for uses them.
import cbandit.serving.forking  # noqa: F401


class Pausable(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self, in_child: bool) -> None: ...


_registered: WeakKeyDictionary[Pausable, None] = WeakKeyDictionary()  # in the order of registration
_forking = threading.local()


def pause_for_forks(part: Pausable) -> None:
    """Call its methods around each fork. The latest to register is paused first, so it may use the earlier ones."""
    _registered[part] = None


def _pause() -> None:
    _forking.parts = list(_registered)
    for part in reversed(_forking.parts):
        part.before_fork()


def _resume(in_child: bool) -> None:
    parts, _forking.parts = _forking.parts, []
    for part in parts:
        part.after_fork(in_child)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pause, after_in_parent=lambda: _resume(False), after_in_child=lambda: _resume(True)
    )
