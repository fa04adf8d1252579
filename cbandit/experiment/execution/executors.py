"""Where jobs run: on this machine's cores, or on a Dask cluster."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError, RunError
from cbandit.core.settings import preload
from cbandit.experiment.execution import worker
from cbandit.experiment.execution.jobs import Job
from cbandit.experiment.execution.queue import Agenda
from cbandit.experiment.planning.holding import turn_to

Executor = Callable[[Agenda, Cache], None]
Tell = Callable[[str], None]

_WORKER_START_SECONDS = 0.5  # a run that is over by then starts none
_POOL_STARTS = 3
_CONNECT_SECONDS = 4
_CLUSTER_SLOTS = 1000
_SLOTS_FOR_A_THREAD = 4


class _Workers:
    """Worker processes, fed by a thread while the main thread works through jobs itself.

    So no core waits for a start-up, and whatever the workers cannot do falls to the main thread, which meets
    and reports any error that is not theirs alone.
    """

    def __init__(self, count: int, agenda: Agenda, cache: Cache, tell: Tell) -> None:
        self._count, self._agenda, self._cache, self._tell = count, agenda, cache, tell
        self._stopped, self._starting = threading.Event(), threading.Lock()
        self._pool: Any = None
        threading.Thread(target=self._assist, daemon=True).start()

    def _assist(self) -> None:
        for attempt in range(_POOL_STARTS):
            if self._stopped.wait(0 if attempt else _WORKER_START_SECONDS) or not len(self._agenda):
                return
            try:
                self._feed_new_pool()
                return
            except Exception as error:
                if self._stopped.is_set():
                    return
                if not isinstance(error, BrokenExecutor):
                    self._tell(f"The workers stopped, and this process carries on alone: {error}")
                    return
                self._tell("A worker died. Its job will be run again.")

    def _feed_new_pool(self) -> None:
        count = min(self._count, len(self._agenda))
        with self._starting:
            if self._stopped.is_set() or not count:
                return
            self._pool = worker.local_pool(count, worker.pack(self._cache))
            warming = [self._pool.submit(worker.warm_local) for _ in range(count)]
        warming[0].result()
        # A queued job saves a worker from waiting on this thread, but near the end it could idle the others.
        self._agenda.feed(
            lambda job: self._pool.submit(worker.run_locally, job),
            lambda: count * max(1, min(len(self._agenda) // (4 * count + 4), 8)),
        )

    def stop(self) -> None:
        with self._starting:
            self._stopped.set()
            if self._pool:
                self._pool.shutdown(kill_workers=True)


def on_this_machine(processes: int, tell: Tell) -> Executor:
    def execute(agenda: Agenda, cache: Cache) -> None:
        spare = processes - 1 if len(agenda) == 1 else 0
        workers = _Workers(processes - 1, agenda, cache.copy(), tell) if processes > 1 else None
        try:
            while job := agenda.take(patient=True):
                agenda.finish(worker.run_job(replace(job, spare_cores=spare), cache))
        finally:
            agenda.close()
            if workers:
                workers.stop()

    return execute


@contextmanager
def on_cluster(address: str, tell: Tell) -> Iterator[Executor]:
    """Dask itself runs a lost worker's jobs again."""
    try:
        import distributed
    except ImportError as error:
        raise InputError("--scheduler needs Dask: install cbandit with its `cluster` extra.") from error
    dask: Any = distributed
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"--scheduler {address}: no Dask scheduler answers there ({error}).") from error

    def feed(agenda: Agenda, cache: Cache) -> None:
        if not client.nthreads():
            tell(f"The scheduler at {address} has no workers yet. Waiting for one.")
        pool, packed, most = client.get_executor(pure=False), None, _CLUSTER_SLOTS

        def submit(job: Job) -> Any:
            """Workers may not have the files, so each table is sent once, ahead of its jobs."""
            nonlocal packed, most
            held = cache.sources
            turn_to(job.environment, cache)
            if cache.sources != held:
                preload(job.environment, cache)
                # A long queue would keep every table on the cluster at once.
                packed, most = None, _SLOTS_FOR_A_THREAD * max(sum(client.nthreads().values()), 1)
            if packed is None:
                with warnings.catch_warnings(action="ignore", category=UserWarning):  # that a table is large
                    packed = client.submit(
                        bytes, worker.pack(cache)
                    )  # a task can be sent again if it is lost
            return pool.submit(worker.run_remotely, job, packed, worker.versions_for(job))

        def slots() -> int:
            if client.status != "running":  # Dask may leave the jobs that it lost pending for ever
                raise CancelledError
            return most

        agenda.feed(submit, slots)

    def execute(agenda: Agenda, cache: Cache) -> None:
        try:
            feed(agenda, cache)
        except (dask.KilledWorker, ImportError) as error:
            raise RunError(f"the cluster at {address} could not run a job: {error}") from error
        except Exception as error:
            if client.status == "running" and not isinstance(
                error, dask.comm.CommClosedError | CancelledError
            ):
                raise
            raise RunError(f"the cluster at {address} has closed, or cannot be reached.") from error

    with _without_tracebacks_of_closing(), client:
        yield execute


@contextmanager
def _without_tracebacks_of_closing() -> Iterator[None]:
    """When a cluster goes, Dask logs a traceback for each job and message that was on its way."""
    import asyncio

    def is_news(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return not isinstance(error, OSError | CancelledError | asyncio.CancelledError)

    names = ("distributed.client", "distributed.batched", "tornado.application")
    loggers = [logging.getLogger(name) for name in names]
    for logger in loggers:
        logger.addFilter(is_news)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_news)
