"""Finds how much memory this process may use: the machine's, or less under a container, a batch system or ulimit."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from cbandit.core.errors import InputError

_USABLE_SHARE = 0.8  # of the tightest limit on memory


@cache
def cgroup_limits(root: Path = Path("/")) -> list[int]:
    """Return the memory limits in bytes of this process's control group and those above it (cgroup v1 or v2)."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    limits = []
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group_path = Path(group.lstrip("/"))
        # In a container only the top of the path may be mounted, as the container's own group.
        for level in (group_path, *group_path.parents):
            with suppress(OSError, ValueError):  # absent, or the word `max`
                limits.append(int((root / "sys/fs/cgroup" / controllers / level / name).read_text()))
    return limits


def _address_space_left() -> Iterator[int]:
    """Yield the bytes that remain under `ulimit -v`, or nothing if there is no such limit."""
    if sys.platform == "linux":  # elsewhere the limit is absent, or not enforced
        import resource

        import psutil

        limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if limit != resource.RLIM_INFINITY:
            yield max(limit - psutil.Process().memory_info().vms, 0)


def usable_memory() -> float:
    """Return the number of bytes that a run may plan to use."""
    import psutil

    return _USABLE_SHARE * min([psutil.virtual_memory().total, *cgroup_limits(), *_address_space_left()])


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def refuse_beyond_memory(size: float, what: str, way_out: str) -> None:
    """Raise InputError if `size` bytes do not fit. Its message names `what`, and gives `way_out` as advice."""
    usable = usable_memory()
    if size > usable:
        raise InputError(
            f"{what} would need about {_gigabytes(size)} of memory, and {_gigabytes(usable)} can be used. {way_out}"
        )
