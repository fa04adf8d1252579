"""Ctrl-C that is safe around compiled code."""

import _thread
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_FRAGILE = ("numba", "llvmlite", "ctypes")
_RETRY_SECONDS = 0.005


def _interrupt(number: int, frame: FrameType | None) -> None:
    modules = (caller.f_globals.get("__name__") or "" for caller, _ in traceback.walk_stack(frame))
    if not any(module.partition(".")[0] in _FRAGILE for module in modules):
        raise KeyboardInterrupt
    threading.Timer(_RETRY_SECONDS, _thread.interrupt_main).start()


@contextmanager
def careful_interrupts() -> Iterator[None]:
    """numba calls Python to convert a kernel's arguments, and crashes if that raises. So Ctrl-C waits for it."""
    ours = threading.current_thread() is threading.main_thread()
    ours &= signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if ours:
        signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
