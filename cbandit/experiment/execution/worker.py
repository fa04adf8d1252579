"""The entry points that run a job: in the main process, in a local worker, or on a cluster's worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, cast

import cloudpickle
from threadpoolctl import threadpool_limits

from cbandit.core.cache import Cache
from cbandit.core.errors import RunError
from cbandit.core.libraries import describe_changes, versions_used_by
from cbandit.experiment.execution.jobs import Job, Outcome
from cbandit.experiment.execution.pools import process_pool
from cbandit.experiment.planning.cached_rows import switch_rows
from cbandit.problems.log import LogSpec
from cbandit.problems.logged import LoggedSpec
from cbandit.version import __version__

_local_cache = b""  # in a local worker, the run's pickled cache


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit numerical libraries to one thread.

    On more threads BLAS sums in a different order, and the same config must always give the same bytes.
    """
    import scipy.linalg  # noqa: F401  # the limit reaches only libraries that are loaded

    with threadpool_limits(1):
        yield


def run_job(job: Job, cache: Cache) -> Outcome:
    """Run a job in this process: evaluate a log, or play any other environment."""
    switch_rows(job.environment, cache)
    if isinstance(job.environment, LogSpec):
        from cbandit.experiment.execution.evaluation import evaluate_job

        return evaluate_job(job, cache)
    from cbandit.experiment.execution.simulation import simulate_job

    try:
        if isinstance(job.environment, LoggedSpec):
            from cbandit.experiment.execution.known_truth import study_job

            return study_job(job, cache)
        return simulate_job(job, cache)
    except RunError as error:  # from the environment's own code, since a policy's failure is only recorded
        if label := job.entries[0].environment:
            raise RunError(f"in {label}: {error}") from error
        raise


def pack(cache: Cache) -> bytes:
    """Pickle the run's cache, with any user code in it, to send to workers."""
    return cast(bytes, cloudpickle.dumps(cache))


@lru_cache(maxsize=1)
def _unpack(packed: bytes) -> Cache:
    """Unpickle a cache, load the numerical libraries and limit them to one thread. Later jobs reuse the result."""
    import scipy.linalg  # noqa: F401

    import cbandit.experiment.execution.simulation  # noqa: F401

    cache = cast(Cache, cloudpickle.loads(packed))
    threadpool_limits(1)
    return cache


def versions_for(job: Job) -> dict[str, str]:
    """Return this process's versions of cbandit and of the libraries that a job's results depend on."""
    versions = {"cbandit": __version__} | versions_used_by(job.environment)
    for entry in job.entries:
        versions |= versions_used_by(entry.policy)
    return versions


def run_remotely(job: Job, packed_cache: bytes, versions: dict[str, str]) -> Outcome:
    """Run a job on a cluster's worker, unless its versions differ from `versions`, the main process's."""
    if changes := describe_changes(versions, versions_for(job)):
        raise RunError(
            f"a worker has {', '.join(changes)}, and may give other numbers. Install the same versions on every "
            "machine."
        )
    return run_job(job, _unpack(packed_cache))


def local_pool(count: int, packed_cache: bytes) -> Any:
    """Return a pool of worker processes on this machine, each of which is sent the run's cache once."""
    return process_pool(count, partial(_keep_cache, packed_cache))


def _keep_cache(packed_cache: bytes) -> None:
    global _local_cache
    _local_cache = packed_cache


def warm_local() -> None:
    """Do a local worker's imports and unpickling ahead of its first job."""
    _unpack(_local_cache)


def run_locally(job: Job) -> Outcome:
    """Run a job in a local worker.

    The policies go in reverse order, so that on a first run the worker and the main process compile different ones.
    """
    return run_job(replace(job, entries=job.entries[::-1]), _unpack(_local_cache))
