"""The jobs still to do, shared by whatever runs them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace

from cbandit.experiment.execution.jobs import Job, Outcome


class Agenda:
    """Safe to use from two threads. A policy that has failed is left out of the later jobs."""

    def __init__(
        self, jobs: Iterable[Job], keep: Callable[[Outcome], None], advance: Callable[[], None]
    ) -> None:
        self._waiting, self._keep, self._advance = deque(jobs), keep, advance
        self._changed, self._out, self._closed = threading.Condition(), 0, False
        self.failures: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def take(self, patient: bool = False) -> Job | None:
        """The next job. A patient caller waits for those that are out, in case one comes back undone."""
        with self._changed:
            while not self._closed and (self._waiting or (patient and self._out)):
                if not self._waiting:
                    self._changed.wait(1)
                    continue
                job = self._waiting.popleft()
                if entries := tuple(entry for entry in job.entries if entry.key not in self.failures):
                    self._out += 1
                    return replace(job, entries=entries)
                self._advance()
        return None

    def finish(self, outcome: Outcome) -> None:
        with self._changed:
            if not self._closed:
                self._keep(outcome)
                self.failures = outcome.failures | self.failures
                self._out -= 1
                self._advance()
                self._changed.notify_all()

    def give_back(self, jobs: list[Job]) -> None:
        with self._changed:
            self._waiting.extendleft(reversed(jobs))
            self._out -= len(jobs)
            self._changed.notify_all()

    def close(self) -> None:
        """Nothing is handed out or written after this."""
        with self._changed:
            self._closed = True

    def feed(self, submit: Callable[[Job], Future[Outcome]], slots: Callable[[], int]) -> None:
        """Keep an executor busy until no job is left. On any error, its unfinished jobs are given back."""
        out: list[Job] = []
        futures: dict[Future[Outcome], Job] = {}
        try:
            while True:
                while len(out) < slots() and (job := self.take()):
                    out.append(job)
                    futures[submit(job)] = job
                if not out:
                    return
                done = wait(futures, timeout=1, return_when=FIRST_COMPLETED).done
                for future in sorted(done, key=lambda future: future.cancelled() or bool(future.exception())):
                    self.finish(future.result())
                    out.remove(futures.pop(future))
        finally:
            self.give_back(out)
