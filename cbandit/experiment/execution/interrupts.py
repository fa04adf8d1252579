"""Ctrl-C that is safe around compiled code and imports."""

import _thread
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_COMPILING = {"numba", "llvmlite", "ctypes"}
_IMPORTING = {"importlib", "_frozen_importlib"}
_IMPORT_SECONDS = 3  # a user's module may never finish loading
_RETRY_SECONDS = 0.005


@contextmanager
def careful_interrupts() -> Iterator[None]:
    """Ctrl-C waits for numba, which crashes if Python raises while it converts a kernel's arguments.

    It also waits for an import, as libraries that are loading swallow it or turn it into other errors.
    """
    pressed: float | None = None
    retry: threading.Timer | None = None

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal pressed, retry
        pressed = pressed or time.monotonic()
        callers = (caller.f_globals.get("__name__") or "" for caller, _ in traceback.walk_stack(frame))
        packages = {module.partition(".")[0] for module in callers}
        if packages & _COMPILING or (packages & _IMPORTING and time.monotonic() < pressed + _IMPORT_SECONDS):
            retry = threading.Timer(_RETRY_SECONDS, _thread.interrupt_main)
            retry.start()
        else:
            retry = None
            raise KeyboardInterrupt

    ours = threading.current_thread() is threading.main_thread()
    ours &= signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if ours:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if retry:
            retry.join()  # so that a Ctrl-C that is still waiting lands here, and not in the caller
