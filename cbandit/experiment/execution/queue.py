"""The queue of a run's unfinished jobs, which the main process and its workers share."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace

from cbandit.experiment.execution.jobs import Job, Outcome
from cbandit.runs.tuning import reported_key


class JobQueue:
    """A thread-safe queue of jobs. A policy that has failed is left out of the later jobs.

    `save` is called with each job's outcome. `advance` is called once for each job that is finished or skipped.
    """

    def __init__(
        self, jobs: Iterable[Job], save: Callable[[Outcome], None], advance: Callable[[], None]
    ) -> None:
        self._waiting = deque(jobs)
        self._save = save
        self._advance = advance
        self._changed = threading.Condition()
        self._n_running = 0
        self._closed = False
        self.failures: dict[str, str] = {}  # the first error message of each entry that failed, by key

    def __len__(self) -> int:
        return len(self._waiting)

    def take(self, wait_for_running: bool = False) -> Job | None:
        """Return the next job, or None if there is none.

        With `wait_for_running`, None is returned only once the running jobs have finished, since one may be put back.
        """
        with self._changed:
            while not self._closed and (self._waiting or (wait_for_running and self._n_running)):
                if not self._waiting:
                    self._changed.wait(1)
                    continue
                job = self._waiting.popleft()
                entries = tuple(
                    entry for entry in job.entries if reported_key(entry.key) not in self.failures
                )
                if entries:
                    self._n_running += 1
                    return replace(job, entries=entries)
                self._advance()
        return None

    def finish(self, outcome: Outcome) -> None:
        """Save the outcome of a job that was taken, and note its failures."""
        with self._changed:
            if not self._closed:
                self._save(outcome)
                self.failures = {
                    reported_key(key): why for key, why in outcome.failures.items()
                } | self.failures
                self._n_running -= 1
                self._advance()
                self._changed.notify_all()

    def put_back(self, jobs: list[Job]) -> None:
        """Return unfinished jobs to the front of the queue, in their order."""
        with self._changed:
            self._waiting.extendleft(reversed(jobs))
            self._n_running -= len(jobs)
            self._changed.notify_all()

    def close(self) -> None:
        """Stop handing out jobs and saving outcomes."""
        with self._changed:
            self._closed = True

    def feed(self, submit: Callable[[Job], Future[Outcome]], slots: Callable[[], int]) -> None:
        """Submit jobs to an executor until none is left, with at most `slots()` of them unfinished at a time.

        On any error, the unfinished jobs are put back.
        """
        running: list[Job] = []
        futures: dict[Future[Outcome], Job] = {}
        try:
            while True:
                while len(running) < slots() and (job := self.take()):
                    running.append(job)
                    futures[submit(job)] = job
                if not running:
                    return
                done = wait(futures, timeout=1, return_when=FIRST_COMPLETED).done
                # Successes come first, so that they are saved before a failed future raises.
                for future in sorted(done, key=lambda future: future.cancelled() or bool(future.exception())):
                    self.finish(future.result())
                    running.remove(futures.pop(future))
        finally:
            self.put_back(running)
