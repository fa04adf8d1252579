"""Reads and writes a policy's file: a zip of policy.json and the NumPy arrays that it names. Nothing is pickled."""

import hashlib
import io
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.agents.kinds import PolicyBase
from cbandit.agents.transforms import Transform, restore_code
from cbandit.core.errors import InputError, note
from cbandit.core.files import locked, whole_file
from cbandit.core.memory import usable_memory
from cbandit.core.named_files import sha256
from cbandit.core.state import Plain, plain, rebuilt, require
from cbandit.serving.definition import Definition, saved_settings
from cbandit.serving.history import History
from cbandit.serving.texts import EmbeddingPlace, with_embedding_loaded
from cbandit.version import __version__

FORMAT = 2  # the version of the file's layout
_HEADER = "policy.json"
_ARRAY = "$array"  # in the header, {"$array": "3.npy"} stands for the array in that member of the zip
_LARGEST_HEADER = 1 << 28  # in bytes, unpacked

PathOrBuffer = str | os.PathLike[str] | BinaryIO


class Origin(NamedTuple):
    """The file that a policy was loaded from, and its checksum when the policy last read or wrote it."""

    path: Path
    sha256: str


class PolicyParts(NamedTuple):
    """The parts that make up a served policy. All but `origin` are written to its file, or rebuilt from it."""

    definition: Definition
    spec: PolicyBase
    agent: Agent
    history: History
    origin: Origin | None = None


def write_policy(
    file: PathOrBuffer, policy: PolicyParts, overwrite: bool, keep_previous: bool = False
) -> Origin | None:
    """Save a policy. Returns its origin, with a new checksum if the file that it came from was replaced.

    Unless `overwrite` is set, that file is not replaced if another process has saved there since. With
    `keep_previous`, a file that is replaced is first copied to `previous_version` of its path.
    """
    content = {
        "definition": plain(policy.definition),
        "history": plain(policy.history),
        "agent": policy.agent.saved(),
    }
    if not isinstance(file, str | os.PathLike):
        write_archive(_require_binary(file, "write"), content)
        return policy.origin
    path = Path(file)
    origin = policy.origin
    is_own_file = origin is not None and path.resolve() == origin.path
    with locked(path) if is_own_file else nullcontext():
        if origin and is_own_file and not overwrite and path.exists() and sha256(path) != origin.sha256:
            raise InputError(
                f"{path} has changed since this policy was loaded from it, and saving would lose what it has learned "
                "since. Load it and update it again, or save with overwrite=True."
            )
        with whole_file(path) as stream:
            write_archive(stream, content)
            if keep_previous:
                keep_previous_version(path, stream)
        return Origin(path.resolve(), sha256(path)) if is_own_file else origin


def previous_version(path: Path) -> Path:
    """Return where the version before this one is kept: shop.previous.cbandit for shop.cbandit."""
    return path.with_name(f"{path.stem}.previous{path.suffix}")


def keep_previous_version(path: Path, replacement: BinaryIO) -> None:
    """Copy a file that is about to be replaced, if there is one, to `previous_version`, with its permissions.

    `replacement` is the open file that holds the new content. If that is the same, the older version stays.
    """
    replacement.flush()
    if path.is_file() and sha256(path) != sha256(Path(replacement.name)):
        previous = previous_version(path)
        with path.open("rb") as source, whole_file(previous) as stream:
            shutil.copymode(path, stream.name)
            shutil.copyfileobj(source, stream)
        note(f"The version before is kept in {previous}")


def read_policy(file: PathOrBuffer, allow_code: bool, embedding: EmbeddingPlace = None) -> PolicyParts:
    """Load a policy, migrating an older format. Raises InputError if the file is damaged or is not a policy."""
    path = Path(file) if isinstance(file, str | os.PathLike) else None
    name = str(path or "The buffer")
    with _opened(file) as stream:
        content = read_archive(stream, name)
        stream.seek(0)
        origin = Origin(path.resolve(), hashlib.sha256(stream.read()).hexdigest()) if path else None
    with _refusing_damage(name):
        if content["format"] == 1:
            from cbandit.serving.format_1 import migrate

            content = migrate(content)
        definition: Definition = rebuilt(Definition, content["definition"])
        history = rebuilt(History, content["history"])
        spec = saved_settings(definition, name, path and path.parent, allow_code)
        transform = rebuilt(Transform, content["agent"]["state"]["transform"])
        definition = with_embedding_loaded(definition, embedding, path and path.parent)
    agent = definition.blank_agent(spec, transform)
    with _refusing_damage(name):
        agent.restore(content["agent"])
        restore_code(agent.transform, spec.transform)
        # The transform's saved arrays are not checked against the number of features, so try it on a row.
        probe = np.zeros((1, len(definition.encoder.features)))
        features = spec.features_seen(definition.encoder.features, definition.items is not None)
        require(spec.transform.kind == "python" or agent.transform(probe).shape == (1, len(features)))
    return PolicyParts(definition, spec, agent, history, origin)


def is_policy_file(path: Path) -> bool:
    """Return whether there is a file at this path that starts as a saved policy does."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as stream:
                return _starts_as_policy(stream)
    return False


def _starts_as_policy(stream: BinaryIO) -> bool:
    start = stream.read(64)
    return start.startswith(b"PK") and _HEADER.encode() in start


def is_frozen_file(path: Path) -> bool:
    """Return whether the file holds a frozen policy. One that cannot be read does not."""
    with suppress(InputError, LookupError, TypeError), _opened(path) as stream:
        return bool(read_archive(stream, str(path))["definition"]["frozen"])
    return False


def write_archive(stream: BinaryIO, content: dict[str, Plain]) -> None:
    """Write plain data as a zip: each array as a .npy member, and all the rest as JSON in the header."""
    arrays: list[Any] = []

    def array_reference(array: Any) -> dict[str, str]:
        if not isinstance(array, np.ndarray):
            raise InputError(f"The policy cannot be saved: its settings hold a {type(array).__name__}.")
        arrays.append(array)
        return {_ARRAY: f"{len(arrays)}.npy"}

    header = json.dumps({"format": FORMAT, "cbandit": __version__} | content, default=array_reference)
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(
            _HEADER, "w"
        ) as member:  # with no date, so that the same policy gives the same bytes
            member.write(header.encode())
        for number, array in enumerate(arrays, 1):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(stream: BinaryIO, name: str) -> dict[str, Plain]:
    """Read the content that `write_archive` wrote. `name` is what errors call the stream."""
    stream.seek(0)
    if not _starts_as_policy(stream):
        raise InputError(f"{name} is not a saved policy. `cbandit train` and `Policy.save` write those.")
    with _refusing_damage(name), zipfile.ZipFile(stream) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if 2 * size > usable_memory() or archive.getinfo(_HEADER).file_size > _LARGEST_HEADER:
            raise InputError(f"{name} unpacks to {size / 1e9:,.1f} GB, which is too large to load here.")
        header = archive.read(_HEADER)
        if (version := json.loads(header)["format"]) > FORMAT:
            raise InputError(f"{name} has format {version}, and needs a newer cbandit.")
        unread = set(archive.namelist())

        def resolve_array(part: dict[str, Any]) -> Any:
            if part.keys() != {_ARRAY}:
                return part
            # A member may be named only once, or the check of sizes above would not bound the memory.
            unread.remove(part[_ARRAY])
            # As a stream, since copying a large array whole would hold the GIL, and with it a server's requests.
            with archive.open(part[_ARRAY]) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                require(not member.read(1))  # the checksum is verified at the end
            return array

        return dict(json.loads(header, object_hook=resolve_array))


def _opened(file: PathOrBuffer) -> AbstractContextManager[BinaryIO]:
    """Open a path or a buffer as a binary stream that can seek. A caller's buffer is left open afterwards."""
    if not isinstance(file, str | os.PathLike):
        stream = _require_binary(file, "read")
        return nullcontext(stream if stream.seekable() else io.BytesIO(stream.read()))
    try:
        return Path(file).open("rb")
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None


def _require_binary(stream: BinaryIO, method: str) -> BinaryIO:
    if isinstance(stream, io.TextIOBase) or not hasattr(stream, method):
        raise InputError(
            f"Give a path or a binary buffer, such as io.BytesIO, and not a {type(stream).__name__}."
        )
    return stream


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    """Turn any error that malformed content can cause into an InputError that says the file is damaged."""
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
            f"{name} is damaged ({detail.rstrip('.')}). Restore it, or train it again."
        ) from error
