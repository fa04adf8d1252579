"""Reports the progress of slow preparation, such as encoding many texts."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

PROGRESS = logging.getLogger("cbandit.progress")
"""The commands print what this logs. From Python, it is shown like any other note, at INFO."""
_SECONDS = 10.0  # the longest silence
_STEP = 20_000  # the most units between two reports


class _Teller(logging.Handler):
    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__()
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        self._tell(record.getMessage())


@contextmanager
def progress_notes(tell: Callable[[str], None]) -> Iterator[None]:
    """Pass each report of progress to `tell`, for a command that shows no other notes at that point."""
    handler = _Teller(tell)
    previous_level = PROGRESS.level
    PROGRESS.addHandler(handler)
    PROGRESS.setLevel(logging.INFO)
    try:
        yield
    finally:
        PROGRESS.removeHandler(handler)
        PROGRESS.setLevel(previous_level)


def with_progress[Item](items: Sequence[Item], task: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items, and log lines such as "Encoding note: 20,000 of 100,000". Short work logs nothing.

    If the items are equal chunks of something, `total` is the number of its units.
    """
    total = len(items) if total is None else total
    last_time = time.monotonic()
    last_done = 0
    for count, item in enumerate(items, 1):
        yield item
        done = total * count // len(items)
        is_last_of_several = done == total and last_done
        if done - last_done >= _STEP or time.monotonic() - last_time > _SECONDS or is_last_of_several:
            PROGRESS.info("%s: %s of %s", task, f"{done:,}", f"{total:,}")
            last_time = time.monotonic()
            last_done = done
