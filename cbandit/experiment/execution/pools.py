"""Starts pools of worker processes that compute on one thread and do not outlive their parent."""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

from cbandit.experiment.execution.threads import ONE_THREAD

# loky would take a worker that has read a table for one with a memory leak, and restart it.
_NO_RECYCLING = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}


def process_pool(count: int, prepare: Callable[[], None] | None = None) -> Any:
    """Return an executor with `count` processes. Each calls `prepare` when it starts."""
    from loky import ProcessPoolExecutor

    return ProcessPoolExecutor(
        count, initializer=_start_worker, initargs=(prepare, os.getpid()), env=ONE_THREAD | _NO_RECYCLING
    )


def _start_worker(prepare: Callable[[], None] | None, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process alone answers Ctrl-C

    def exit_with_parent() -> None:
        # On Windows getppid() stays the same after the parent has died, so the second test is needed too.
        while os.getppid() == parent and psutil.pid_exists(parent):
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    if prepare:
        prepare()
