"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cbandit.core.errors import InputError

PARTIAL = ".partial"


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """Where to write a file. It is put in place afterwards, or removed if anything fails."""
    partial = path.parent / f".{path.name}.{secrets.token_hex(4)}{PARTIAL}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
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
