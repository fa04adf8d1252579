"""Each policy's time, with shared work split evenly."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from threading import get_ident
from time import perf_counter

from numba.core.event import Listener, install_listener


class Stopwatch(Listener):  # type: ignore[misc]
    """Time goes to the innermost open account. Compiling, or loading compiled code, goes to none."""

    def __init__(self) -> None:
        self._seconds: dict[Hashable, float] = defaultdict(float)
        self._payers: dict[Hashable, set[str]] = defaultdict(set)
        self._open: list[Hashable] = [None]
        self._since, self._thread = perf_counter(), get_ident()

    def _switch(self, accounts: list[Hashable]) -> None:
        if get_ident() == self._thread:  # numba also reports on a cluster worker's other threads
            now = perf_counter()
            self._seconds[self._open[-1]] += now - self._since
            self._open, self._since = accounts, now

    def on_start(self, event: object) -> None:
        self._switch([*self._open, None])

    def on_end(self, event: object) -> None:
        self._switch(self._open[:-1])

    @contextmanager
    def charging(self, account: Hashable) -> Iterator[None]:
        outer = self._open
        self._switch([*outer, account])
        try:
            with install_listener("numba:compiler_lock", self) if len(outer) == 1 else nullcontext():
                yield
        finally:
            self._switch(outer)

    def share(self, account: Hashable, payer: str) -> None:
        self._payers[account].add(payer)

    def seconds(self, payer: str) -> float:
        shared = [account for account, payers in self._payers.items() if payer in payers]
        return self._seconds[payer] + sum(self._seconds[each] / len(self._payers[each]) for each in shared)
