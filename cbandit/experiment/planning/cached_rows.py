"""Keeps the rows of only one environment in the cache, so that a run on many tables needs the memory of one."""

from pathlib import Path

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.named_files import digests, sha256
from cbandit.core.settings import Spec
from cbandit.problems.data import RowsSpec
from cbandit.problems.sources import Source


def sources_of(environment: Spec) -> tuple[Source, ...]:
    """Return every file and data frame that an environment reads rows from."""
    return tuple(
        source for part in environment.walk() if isinstance(part, RowsSpec) for source in part.sources
    )


def switch_rows(environment: Spec, cache: Cache) -> None:
    """Prepare the cache for this environment, by dropping the rows of any other.

    This environment's rows are read later, when they are asked for. Raises InputError if one of its files has changed
    since the run began.
    """
    sources = sources_of(environment)
    if not sources or sources == cache.sources:
        return
    cache.forget_rows()
    known = digests(environment, cache)
    for source in sources:
        if isinstance(source, Path) and str(source) in known and sha256(source) != known[str(source)]:
            raise InputError(f"{source} has changed since the run began. Restore it, or start a new run.")
    cache.sources = sources
