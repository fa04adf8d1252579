"""How a run names its files, and finds them again after it or they have moved."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from cbandit.core.errors import InputError
from cbandit.core.named_files import sha256
from cbandit.runs.records import Manifest


def name_from(run: Path, file: str) -> str:
    """Relative to the run's folder, unless the two share no folder that could be moved."""
    run = run.resolve()
    if run.parts[:2] != Path(file).parts[:2]:
        return file
    return Path(os.path.relpath(file, run)).as_posix()


def is_code(name: str) -> bool:
    return name.endswith(".py")


def _guesses(run: Path, file: Path) -> Iterator[Path]:
    """The end of the old path, under a folder that holds the run or under the current one."""
    folders = dict.fromkeys([*run.resolve().parents, *run.absolute().parents, Path.cwd()])
    for start in range(1, len(file.parts)):
        yield from (folder.joinpath(*file.parts[start:]) for folder in folders)


def _find(run: Path, origin: Path, name: str, digest: str) -> Path:
    moved, stayed = (Path(os.path.normpath(folder / name)) for folder in (run.resolve(), origin))
    present = [path for path in dict.fromkeys([moved, stayed]) if path.exists()]
    if present and is_code(name):
        return present[0]  # it may have been mended
    for path in chain(present, _guesses(run, stayed)):
        with suppress(InputError, OSError):
            if sha256(path) == digest:
                return path
    if is_code(name):
        return moved  # whatever still needs it says that it is missing
    if present:
        sha256(present[0])  # raises if it cannot be read
        raise InputError(
            f"{present[0]} has changed since the run {run} read it. Restore it, or start a new run."
        )
    raise InputError(
        f"the run {run} read {moved}, which is no longer there. Put it back, or start a new run."
    )


def find_files(run: Path, manifest: Manifest) -> dict[str, str]:
    """Where each file that the run names is now. Data must be as it was."""
    origin = Path(manifest.folder or run.resolve())
    return {name: str(_find(run, origin, name, digest)) for name, digest in manifest.data_sha256.items()}
