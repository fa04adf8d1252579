"""The two executors, which run a queue of jobs on this machine's cores or on a Dask cluster."""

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
from cbandit.experiment.execution.queue import JobQueue
from cbandit.experiment.planning.cached_rows import switch_rows

Executor = Callable[[JobQueue, Cache], None]
Tell = Callable[[str], None]

_WORKER_START_SECONDS = 0.5  # a run that is over sooner starts no workers
_POOL_STARTS = 3  # the most times to start a pool, if its workers keep dying
_CONNECT_SECONDS = 4
_CLUSTER_SLOTS = 1000  # the most unfinished jobs on a cluster
_SLOTS_FOR_A_THREAD = 4  # the same limit for each of the cluster's threads, in a run on several tables


class _Workers:
    """Worker processes that a background thread feeds with jobs, while the main thread runs jobs too.

    So the main thread does not wait for the workers to start. Any job that they cannot finish falls back to the main
    thread, which then meets and reports the error, unless it occurs only in workers.
    """

    def __init__(self, count: int, queue: JobQueue, cache: Cache, tell: Tell) -> None:
        self._count = count
        self._queue = queue
        self._cache = cache
        self._tell = tell
        self._stopped = threading.Event()
        self._starting = threading.Lock()  # so that `stop` cannot miss a pool that is being started
        self._pool: Any = None
        threading.Thread(target=self._supervise, daemon=True).start()

    def _supervise(self) -> None:
        """Feed a pool until the queue is empty, and start a new pool if a worker dies."""
        for attempt in range(_POOL_STARTS):
            if self._stopped.wait(0 if attempt else _WORKER_START_SECONDS) or not len(self._queue):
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
        count = min(self._count, len(self._queue))
        with self._starting:
            if self._stopped.is_set() or not count:
                return
            self._pool = worker.local_pool(count, worker.pack(self._cache))
            warming = [self._pool.submit(worker.warm_local) for _ in range(count)]
        warming[0].result()
        # Each worker gets up to 8 jobs at a time, so that it need not wait for this thread. Near the end it gets
        # one, since jobs that wait behind a busy worker could leave other cores idle.
        self._queue.feed(
            lambda job: self._pool.submit(worker.run_locally, job),
            lambda: count * max(1, min(len(self._queue) // (4 * count + 4), 8)),
        )

    def stop(self) -> None:
        with self._starting:
            self._stopped.set()
            if self._pool:
                self._pool.shutdown(kill_workers=True)


def on_this_machine(processes: int, tell: Tell) -> Executor:
    """Return an executor that uses this process and `processes` - 1 workers. A lone job may use all the cores."""

    def execute(queue: JobQueue, cache: Cache) -> None:
        spare_cores = processes - 1 if len(queue) == 1 else 0
        workers = _Workers(processes - 1, queue, cache.copy(), tell) if processes > 1 else None
        try:
            while job := queue.take(wait_for_running=True):
                queue.finish(worker.run_job(replace(job, spare_cores=spare_cores), cache))
        finally:
            queue.close()
            if workers:
                workers.stop()

    return execute


@contextmanager
def on_cluster(address: str, tell: Tell) -> Iterator[Executor]:
    """Connect to a Dask scheduler, and yield an executor for it. Dask itself reruns the jobs of a lost worker."""
    try:
        import distributed
    except ImportError as error:
        raise InputError("--scheduler needs Dask: install cbandit with its `cluster` extra.") from error
    dask: Any = distributed
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"--scheduler {address}: no Dask scheduler answers there ({error}).") from error

    def feed(queue: JobQueue, cache: Cache) -> None:
        if not client.nthreads():
            tell(f"The scheduler at {address} has no workers yet. Waiting for one.")
        pool = client.get_executor(pure=False)
        remote_cache = None
        most_jobs = _CLUSTER_SLOTS

        def submit(job: Job) -> Any:
            """Submit a job. Workers may not have the files, so each table is sent once, ahead of its jobs."""
            nonlocal remote_cache, most_jobs
            previous_sources = cache.sources
            switch_rows(job.environment, cache)
            if cache.sources != previous_sources:
                preload(job.environment, cache)
                remote_cache = None
                # A long queue would keep every table on the cluster at once.
                most_jobs = _SLOTS_FOR_A_THREAD * max(sum(client.nthreads().values()), 1)
            if remote_cache is None:
                # The cache goes as a task, which Dask can send again if it is lost. Dask warns that it is large.
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    remote_cache = client.submit(bytes, worker.pack(cache))
            return pool.submit(worker.run_remotely, job, remote_cache, worker.versions_for(job))

        def slots() -> int:
            if client.status != "running":  # Dask may leave the jobs that it lost pending for ever
                raise CancelledError
            return most_jobs

        queue.feed(submit, slots)

    def execute(queue: JobQueue, cache: Cache) -> None:
        try:
            feed(queue, cache)
        except (dask.KilledWorker, ImportError) as error:
            raise RunError(f"the cluster at {address} could not run a job: {error}") from error
        except Exception as error:
            is_connection_error = isinstance(error, dask.comm.CommClosedError | CancelledError)
            if client.status == "running" and not is_connection_error:
                raise
            raise RunError(f"the cluster at {address} has closed, or cannot be reached.") from error

    with _without_tracebacks_of_closing(), client:
        yield execute


@contextmanager
def _without_tracebacks_of_closing() -> Iterator[None]:
    """Silence the tracebacks that Dask logs, when a cluster closes, for each job and message still in flight."""
    import asyncio

    def should_log(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return not isinstance(error, OSError | CancelledError | asyncio.CancelledError)

    names = ("distributed.client", "distributed.batched", "tornado.application")
    loggers = [logging.getLogger(name) for name in names]
    for logger in loggers:
        logger.addFilter(should_log)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(should_log)
