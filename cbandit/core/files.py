"""Writes files atomically, so that each appears whole or not at all, and locks them between processes."""

import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cbandit.core.errors import InputError

PARTIAL = ".partial"  # the suffix of a file that is still being written


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """Yield a temporary path whose file then replaces `path`, or is removed if anything fails.

    If `path` exists it keeps its permissions, and if it is a symbolic link its target is replaced.
    """
    path = path.resolve() if path.is_symlink() else path
    partial = path.parent / f".{path.name}.{secrets.token_hex(4)}{PARTIAL}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        existing = path.stat() if path.is_file() else None
        if existing:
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
    """Yield a stream whose content replaces the file only once it is complete and synced to disk."""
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
    """Write a file atomically, without waiting for the disk. Use it for content that can be computed again."""
    write_together({path: content})


def write_together(files: Mapping[Path, bytes | str]) -> None:
    """Write several files, and move them into place in order only once all are written.

    A full disk therefore cannot leave some of them new and others old.
    """
    with ExitStack() as stack:
        for path, content in reversed(list(files.items())):
            stack.enter_context(_staged(path)).write_bytes(
                content.encode() if isinstance(content, str) else content
            )


def refuse_existing(path: Path) -> None:
    """Raise InputError if the file named by --output exists."""
    if os.path.lexists(path):
        raise InputError(f"--output {path}: it exists already. Remove it, or name another file.")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a file's lock, first waiting for any other process to release it.

    The lock is a hidden file beside `path`. Calls can be nested.
    """
    from filelock import FileLock

    path = path.resolve()
    lock = FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True, fallback_to_soft=False)
    with ExitStack() as stack:
        with suppress(OSError):  # the folder is read-only, or its file system has no locks
            stack.enter_context(lock)
        yield
