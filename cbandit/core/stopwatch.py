"""Measures the CPU time that each policy takes, by phase, splitting shared work evenly among those that use it."""

import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import ContextDecorator, contextmanager, nullcontext
from contextvars import ContextVar
from time import perf_counter, process_time, thread_time
from typing import Literal, get_args

from numba.core.event import Listener, install_listener

Phase = Literal["transform", "fit", "choose", "fused"]
"""A part of a policy's work. "fused" is a compiled loop that chooses and learns in one pass."""

_LONGEST_UNCHECKED = 2e-4  # seconds
_running: ContextVar[Stopwatch | None] = ContextVar("running", default=None)


class _CpuClock:
    """Reads CPU time cheaply enough to time each call of a user's class.

    The CPU clock takes a system call, so the wall clock stands in for it over very short spans. On the main thread it
    covers the whole process, and so the threads that a library starts. Elsewhere other threads may be running other
    jobs, so it covers this thread alone.
    """

    def __init__(self) -> None:
        self._read = process_time if threading.current_thread() is threading.main_thread() else thread_time
        self._cpu = self._latest = self._read()
        self._wall = perf_counter()

    def __call__(self) -> float:
        elapsed = perf_counter() - self._wall
        if elapsed > _LONGEST_UNCHECKED:
            self._cpu = self._read()
            self._wall = perf_counter()
            elapsed = 0.0
        self._latest = max(self._latest, self._cpu + elapsed)
        return self._latest


class Stopwatch(Listener):  # type: ignore[misc]
    """Charges CPU time to accounts.

    An account is either a payer, which is a policy's key, or a piece of work that payers share. Time goes to the
    innermost open account, under the innermost `timed` phase. Time spent compiling, or loading compiled code, goes to
    none.
    """

    def __init__(self) -> None:
        self._seconds: dict[tuple[Hashable, Phase], float] = defaultdict(float)
        self._payers: dict[Hashable, set[str]] = defaultdict(set)
        self._open: list[Hashable] = [None]  # a stack of accounts, in which None charges nobody
        self._phases: list[Phase] = ["fit"]  # a stack too
        self._clock = _CpuClock()
        self._since = self._clock()
        self._thread = threading.get_ident()

    def _charge(self) -> None:
        """Charge the time since the last charge."""
        now = self._clock()
        self._seconds[self._open[-1], self._phases[-1]] += now - self._since
        self._since = now

    def _switch(self, accounts: list[Hashable]) -> None:
        """Make `accounts` the open ones."""
        if threading.get_ident() == self._thread:  # numba also reports on a cluster worker's other threads
            self._charge()
            self._open = accounts

    def begin(self, phase: Phase) -> None:
        self._charge()
        self._phases.append(phase)

    def end(self) -> None:
        """Return to the phase before the last `begin`."""
        self._charge()
        self._phases.pop()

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
        token = _running.set(self)
        try:
            with install_listener("numba:compiler_lock", self) if len(outer) == 1 else nullcontext():
                yield
        finally:
            _running.reset(token)
            self._switch(outer)

    def share(self, account: Hashable, payer: str) -> None:
        """Make `payer` one of those who split this account's time."""
        self._payers[account].add(payer)

    def phases(self, payer: str) -> dict[str, float]:
        """Return a payer's own time in each phase, plus its part of each account that it shares."""
        shares = {account: 1 / len(payers) for account, payers in self._payers.items() if payer in payers}
        shares[payer] = 1.0
        return {
            phase: sum(share * self._seconds[account, phase] for account, share in shares.items())
            for phase in get_args(Phase)
        }

    def seconds(self, payer: str) -> float:
        """Return a payer's time in all phases."""
        return sum(self.phases(payer).values())


class timed(ContextDecorator):
    """Counts the time in a `with` block or a function under a phase, if a stopwatch is charging."""

    def __init__(self, phase: Phase) -> None:
        self._phase = phase

    def __enter__(self) -> None:
        if stopwatch := _running.get():
            stopwatch.begin(self._phase)

    def __exit__(self, *error: object) -> None:
        if stopwatch := _running.get():
            stopwatch.end()
