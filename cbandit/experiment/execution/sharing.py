"""Shares the tasks of one job between this process and worker processes on spare cores."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any, Self

import cloudpickle
from threadpoolctl import threadpool_limits

from cbandit.experiment.execution.pools import process_pool

Tasks = Mapping[Hashable, Callable[[], Any]]
_worker_tasks: dict[Hashable, Callable[[], Any]] = {}  # filled only in a worker process


class SharedTasks(ExitStack):
    """A context manager whose workers run tasks in order, ahead of the calls to `result`.

    A task's result must not depend on where it runs. A task that fails in a worker is run again in this process.
    """

    def __init__(self, tasks: Tasks, spare_cores: int) -> None:
        super().__init__()
        self._tasks = tasks
        self._waiting = deque(tasks)
        self._lock = threading.Lock()
        self._spare_cores = min(spare_cores, len(tasks))
        self._done: dict[Hashable, Any] = {}  # results that this process computed before they were asked for
        self._submitted: dict[Hashable, Future[Any]] = {}  # tasks that were given to workers

    def __enter__(self) -> Self:
        if self._spare_cores:
            packed = cloudpickle.dumps(self._tasks)
            for _ in range(self._spare_cores):
                with suppress(OSError):  # the system may allow no more processes
                    pool = process_pool(1)
                    self.callback(pool.shutdown, kill_workers=True)
                    ready = pool.submit(_load_tasks, packed)
                    threading.Thread(target=self._feed, args=(pool, ready), daemon=True).start()
        return self

    def _feed(self, pool: Any, latest: Future[Any]) -> None:
        """Give one worker the next waiting task, each time that its `latest` one is done."""
        with suppress(BaseException):  # no task is left, or one has failed
            while True:
                latest.result()
                with self._lock:
                    key = self._waiting.popleft()
                    self._submitted[key] = latest = pool.submit(_run_task, key)

    def result(self, key: Hashable) -> Any:
        """Return a task's result. Call this once for each key.

        While a worker is busy with that task, this process runs later ones.
        """
        while key not in self._done:
            with self._lock:
                future = self._submitted.get(key)
                if future is None or future.done() or not self._waiting:
                    if key in self._waiting:
                        self._waiting.remove(key)
                    break
                other = self._waiting.popleft()
            # If it fails, it is run again when its result is asked for, and the error is raised then.
            with suppress(Exception, SystemExit):
                self._done[other] = self._tasks[other]()
        else:
            return self._done.pop(key)
        if future is not None and future.exception() is None:
            return self._submitted.pop(key).result()
        return self._tasks[key]()


def _load_tasks(packed: bytes) -> None:
    _worker_tasks.update(cloudpickle.loads(packed))


def _run_task(key: Hashable) -> Any:
    with threadpool_limits(1):
        return _worker_tasks[key]()
