"""Files that appear whole or not at all."""

import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cbandit.core.errors import InputError

PARTIAL = ".partial"


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """Yield a temporary path whose file then replaces `path`, or is removed if anything fails.

    If `path` exists it keeps its permissions, and if it is a symbolic link its target is replaced.
    """
    path = path.resolve() if path.is_symlink() else path
    partial = path.parent / f".{path.name}.{secrets.token_hex(4)}{PARTIAL}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if existing := path.stat() if path.is_file() else None:
            partial.touch(0o600)  # private from the start, in case the old file is
        yield partial
        if existing:
            with suppress(OSError, AttributeError):  # only a group's members may do this, and only on Unix
                os.chown(partial, existing.st_uid if os.geteuid() == 0 else -1, existing.st_gid)
            partial.chmod(stat.S_IMODE(existing.st_mode))
        partial.replace(path)
    except BaseException as error:
        with suppress(OSError):
            partial.unlink()
        if isinstance(error, OSError) and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """What is written replaces the file only once it is complete, and on disk."""
    with _staged(path) as partial, partial.open("wb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())  # some file systems report a full disk only now
    with suppress(OSError):  # a rename lasts only once its folder is synced, which not every system can do
        folder = os.open(path.resolve().parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_file(path: Path, content: bytes | str) -> None:
    """For what can be computed again, and so need not wait for the disk."""
    write_together({path: content})


def write_together(files: Mapping[Path, bytes | str]) -> None:
    """They are put in place in order, once all are written, so a full disk cannot leave them at odds."""
    with ExitStack() as stack:
        for path, content in reversed(list(files.items())):
            stack.enter_context(_staged(path)).write_bytes(
                content.encode() if isinstance(content, str) else content
            )


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"--output {path}: it exists already. Remove it, or name another file.")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process holds this file's lock, which is a hidden file beside it. It can be nested."""
    from filelock import FileLock

    path = path.resolve()
    lock = FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True, fallback_to_soft=False)
    with ExitStack() as held:
        with suppress(OSError):  # the folder is read-only, or its file system has no locks
            held.enter_context(lock)
        yield
