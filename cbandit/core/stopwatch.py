"""Measures the time that each policy takes, splitting shared work evenly among the policies that use it."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from threading import get_ident
from time import perf_counter

from numba.core.event import Listener, install_listener


class Stopwatch(Listener):  # type: ignore[misc]
    """Charges elapsed time to accounts.

    An account is either a payer, which is a policy's key, or a piece of work that payers share. Time goes to the
    innermost open account. Time spent compiling, or loading compiled code, goes to none.
    """

    def __init__(self) -> None:
        self._seconds: dict[Hashable, float] = defaultdict(float)
        self._payers: dict[Hashable, set[str]] = defaultdict(set)
        self._open: list[Hashable] = [None]  # a stack of accounts, in which None charges nobody
        self._since = perf_counter()
        self._thread = get_ident()

    def _switch(self, accounts: list[Hashable]) -> None:
        """Charge the time since the last switch, and make `accounts` the open ones."""
        if get_ident() == self._thread:  # numba also reports on a cluster worker's other threads
            now = perf_counter()
            self._seconds[self._open[-1]] += now - self._since
            self._open = accounts
            self._since = now

    def on_start(self, event: object) -> None:
        """Stop charging, because numba is taking its compiler lock."""
        self._switch([*self._open, None])

    def on_end(self, event: object) -> None:
        """Resume charging, because numba has released its compiler lock."""
        self._switch(self._open[:-1])

    @contextmanager
    def charging(self, account: Hashable) -> Iterator[None]:
        """Charge the time spent inside the `with` block to this account."""
        outer = self._open
        self._switch([*outer, account])
        try:
            with install_listener("numba:compiler_lock", self) if len(outer) == 1 else nullcontext():
                yield
        finally:
            self._switch(outer)

    def share(self, account: Hashable, payer: str) -> None:
        """Make `payer` one of those who split this account's time."""
        self._payers[account].add(payer)

    def seconds(self, payer: str) -> float:
        """Return a payer's own time, plus its part of each account that it shares."""
        shared = [account for account, payers in self._payers.items() if payer in payers]
        return self._seconds[payer] + sum(self._seconds[each] / len(self._payers[each]) for each in shared)
