"""How much memory this process may use: the machine's, or less under a container, a batch system or ulimit."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from cbandit.core.errors import InputError

_USABLE = 0.8


@cache
def cgroup_limits(root: Path = Path("/")) -> list[int]:
    """Those of this process's control group and of every group above it, in cgroup v2 and v1."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    limits = []
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        # In a container only the top of the path may be mounted, as the container's own group.
        for level in (own := Path(group.lstrip("/")), *own.parents):
            with suppress(OSError, ValueError):  # absent, or the word `max`
                limits.append(int((root / "sys/fs/cgroup" / controllers / level / name).read_text()))
    return limits


def _address_space_left() -> Iterator[int]:
    if sys.platform == "linux":  # elsewhere the limit is absent, or not enforced
        import resource

        import psutil

        limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if limit != resource.RLIM_INFINITY:
            yield max(limit - psutil.Process().memory_info().vms, 0)


def usable_memory() -> float:
    import psutil

    return _USABLE * min([psutil.virtual_memory().total, *cgroup_limits(), *_address_space_left()])


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def refuse_beyond_memory(size: float, what: str, way_out: str) -> None:
    if size > (usable := usable_memory()):
        raise InputError(
            f"{what} would need about {_gigabytes(size)} of memory, and {_gigabytes(usable)} can be used. {way_out}"
        )
