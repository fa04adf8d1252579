"""The file of a saved policy: a zip of policy.json and the NumPy arrays that it names. Nothing is pickled."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cbandit.core.errors import InputError
from cbandit.core.files import whole_file
from cbandit.core.memory import usable_memory
from cbandit.core.state import Plain
from cbandit.version import __version__

FORMAT = 1
_HEADER, _ARRAY = "policy.json", "$array"
_LARGEST_HEADER = 1 << 28


def write_archive(path: Path, content: dict[str, Plain]) -> None:
    arrays: list[Any] = []

    def set_aside(array: Any) -> dict[str, str]:
        if not isinstance(array, np.ndarray):
            raise InputError(f"The policy cannot be saved: its settings hold a {type(array).__name__}.")
        arrays.append(array)
        return {_ARRAY: f"{len(arrays)}.npy"}

    header = json.dumps({"format": FORMAT, "cbandit": __version__} | content, default=set_aside)
    with (
        whole_file(path) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(_HEADER, header)
        for number, array in enumerate(arrays, 1):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(path: Path) -> dict[str, Plain]:
    with _opened(path) as archive, refusing_damage(path):
        size = sum(member.file_size for member in archive.infolist())
        if 2 * size > usable_memory() or archive.getinfo(_HEADER).file_size > _LARGEST_HEADER:
            raise InputError(f"{path} unpacks to {size / 1e9:,.1f} GB, which is too large to load here.")
        header = archive.read(_HEADER)
        if (version := json.loads(header)["format"]) > FORMAT:
            raise InputError(f"{path} has format {version}, and needs a newer cbandit.")
        unread = set(archive.namelist())

        def fetch(part: dict[str, Any]) -> Any:
            if part.keys() != {_ARRAY}:
                return part
            unread.remove(part[_ARRAY])  # once each, so that the sizes above bound the memory
            return np.lib.format.read_array(io.BytesIO(archive.read(part[_ARRAY])), allow_pickle=False)

        return dict(json.loads(header, object_hook=fetch))


def _opened(path: Path) -> zipfile.ZipFile:
    foreign = f"{path} is not a saved policy. `cbandit train` and `Policy.save` write those."
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if not start.startswith(b"PK") or _HEADER.encode() not in start:
        raise InputError(foreign)
    with refusing_damage(path):
        return zipfile.ZipFile(path)


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError),
        *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    ) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(
            f"{path} is damaged ({detail.rstrip('.')}). Restore it, or train it again."
        ) from error
