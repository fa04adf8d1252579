"""Each policy's time, with shared work split evenly."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from numba.core.event import Listener, install_listener


class Stopwatch(Listener):  # type: ignore[misc]
    """Time goes to the innermost open account. Compiling, or loading compiled code, goes to none."""

    def __init__(self) -> None:
        self._seconds: dict[Hashable, float] = defaultdict(float)
        self._payers: dict[Hashable, set[str]] = defaultdict(set)
        self._open: list[Hashable] = [None]
        self._since = perf_counter()

    def _settle(self) -> None:
        now = perf_counter()
        self._seconds[self._open[-1]] += now - self._since
        self._since = now

    def on_start(self, event: Any, account: Hashable = None) -> None:
        self._settle()
        self._open.append(account)

    def on_end(self, event: Any) -> None:
        self._settle()
        self._open.pop()

    @contextmanager
    def charging(self, account: Hashable) -> Iterator[None]:
        self.on_start(None, account)
        try:
            if len(self._open) == 2:
                with install_listener("numba:compiler_lock", self):
                    yield
            else:
                yield
        finally:
            self.on_end(None)

    def share(self, account: Hashable, payer: str) -> None:
        self._payers[account].add(payer)

    def seconds(self, payer: str) -> float:
        shared = (
            self._seconds[account] / len(all_) for account, all_ in self._payers.items() if payer in all_
        )
        return self._seconds[payer] + sum(shared)
