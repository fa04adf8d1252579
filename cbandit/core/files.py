"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cbandit.core.errors import InputError

PARTIAL = ".partial"


def partial_path(path: Path) -> Path:
    """Where a file is written before it is put in place."""
    return path.parent / f".{path.name}.{secrets.token_hex(4)}{PARTIAL}"


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """What is written replaces the file only once it is complete, and on disk."""
    partial = partial_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())  # some file systems report a full disk only now
        partial.replace(path)
    except BaseException as error:
        with suppress(OSError):
            partial.unlink()
        if isinstance(error, OSError):
            error.filename = str(path)
        raise


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"--output {path}: it exists already. Remove it, or name another file.")
