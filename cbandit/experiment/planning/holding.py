"""A process holds the rows of one environment at a time, so many tables need the memory of one."""

from pathlib import Path

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.named_files import digests, sha256
from cbandit.core.settings import Spec
from cbandit.problems.data import RowsSpec
from cbandit.problems.sources import Source


def sources_of(environment: Spec) -> tuple[Source, ...]:
    return tuple(
        source for part in environment.walk() if isinstance(part, RowsSpec) for source in part.sources
    )


def turn_to(environment: Spec, cache: Cache) -> None:
    """Let go of any other environment's rows. This one's are read when asked for, and must be unchanged."""
    sources = sources_of(environment)
    if not sources or sources == cache.sources:
        return
    cache.forget_rows()
    known = digests(environment, cache)
    for source in sources:
        if isinstance(source, Path) and str(source) in known and sha256(source) != known[str(source)]:
            raise InputError(f"{source} has changed since the run began. Restore it, or start a new run.")
    cache.sources = sources
