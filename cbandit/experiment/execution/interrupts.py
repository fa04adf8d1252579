"""Delays Ctrl-C until it is safe to raise, outside compiled code and imports."""

import _thread
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Ctrl-C is delayed while a module of one of these packages is on the stack.
_COMPILING = {"numba", "llvmlite", "ctypes"}
_IMPORTING = {"importlib", "_frozen_importlib"}
_IMPORT_SECONDS = 3  # the longest wait for an import, since a user's module may never finish loading
_RETRY_SECONDS = 0.005


@contextmanager
def careful_interrupts() -> Iterator[None]:
    """Within this block, delay Ctrl-C while numba or an import is running.

    numba crashes if Python raises while it converts a compiled function's arguments. Libraries that are loading swallow
    a KeyboardInterrupt, or turn it into another error.
    """
    pressed_at: float | None = None
    retry: threading.Timer | None = None

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal pressed_at, retry
        pressed_at = pressed_at or time.monotonic()
        callers = (caller.f_globals.get("__name__") or "" for caller, _ in traceback.walk_stack(frame))
        packages = {module.partition(".")[0] for module in callers}
        wait_for_import = packages & _IMPORTING and time.monotonic() < pressed_at + _IMPORT_SECONDS
        if packages & _COMPILING or wait_for_import:
            retry = threading.Timer(_RETRY_SECONDS, _thread.interrupt_main)
            retry.start()
        else:
            retry = None
            raise KeyboardInterrupt

    # Only the main thread may set a handler, and a handler that the caller has set is left alone.
    is_main_thread = threading.current_thread() is threading.main_thread()
    sets_handler = is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if sets_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if sets_handler:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if retry:
            retry.join()  # so that a delayed Ctrl-C is raised here, and not later in the caller
