"""Shares the tasks of one job between this process and spare cores."""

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
_adopted: dict[Hashable, Callable[[], Any]] = {}


class SharedTasks(ExitStack):
    """A task's result must not depend on where it runs. Whatever a worker cannot do falls to this process."""

    def __init__(self, tasks: Tasks, spare_cores: int) -> None:
        super().__init__()
        self._tasks, self._waiting, self._lock = tasks, deque(tasks), threading.Lock()
        self._spare_cores = min(spare_cores, len(tasks))
        self._done: dict[Hashable, Any] = {}
        self._lent: dict[Hashable, Future[Any]] = {}

    def __enter__(self) -> Self:
        if self._spare_cores:
            packed = cloudpickle.dumps(self._tasks)
            for _ in range(self._spare_cores):
                with suppress(OSError):  # no more processes are allowed
                    pool = process_pool(1)
                    self.callback(pool.shutdown, kill_workers=True)
                    ready = pool.submit(_adopt, packed)
                    threading.Thread(target=self._feed, args=(pool, ready), daemon=True).start()
        return self

    def _feed(self, pool: Any, latest: Future[Any]) -> None:
        with suppress(BaseException):  # no task is left, or one has failed
            while True:
                latest.result()
                with self._lock:
                    key = self._waiting.popleft()
                    self._lent[key] = latest = pool.submit(_carry_out, key)

    def result(self, key: Hashable) -> Any:
        """Once for each key. While a worker has that task, this process gets on with later ones."""
        while key not in self._done:
            with self._lock:
                if (lent := self._lent.get(key)) is None or lent.done() or not self._waiting:
                    if key in self._waiting:
                        self._waiting.remove(key)
                    break
                other = self._waiting.popleft()
            with suppress(
                Exception, SystemExit
            ):  # it is tried again, and its error raised, when it is asked for
                self._done[other] = self._tasks[other]()
        else:
            return self._done.pop(key)
        if lent is not None and lent.exception() is None:
            return self._lent.pop(key).result()
        return self._tasks[key]()


def _adopt(packed: bytes) -> None:
    _adopted.update(cloudpickle.loads(packed))


def _carry_out(key: Hashable) -> Any:
    with threadpool_limits(1):
        return _adopted[key]()
