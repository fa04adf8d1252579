"""Records the paths of a run's data and code, and finds those files again after they or the run have moved."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from cbandit.core.errors import InputError
from cbandit.core.named_files import sha256
from cbandit.runs.records import Manifest


def recorded_name(run: Path, file: str) -> str:
    """Return the name under which a run records a file: its path relative to the run's folder.

    The path stays absolute if the two share no top-level folder, since they could not be moved together.
    """
    run = run.resolve()
    if run.parts[:2] != Path(file).parts[:2]:
        return file
    return Path(os.path.relpath(file, run)).as_posix()


def is_code(name: str) -> bool:
    return name.endswith(".py")


def _guess_paths(run: Path, file: Path) -> Iterator[Path]:
    """Yield each tail of the file's old path, under each folder above the run and under the current folder."""
    folders = dict.fromkeys([*run.resolve().parents, *run.absolute().parents, Path.cwd()])
    for start in range(1, len(file.parts)):
        yield from (folder.joinpath(*file.parts[start:]) for folder in folders)


def _find_file(run: Path, origin: Path, name: str, digest: str) -> Path:
    """Return the present path of a recorded file. `origin` is where the run's folder was when it was recorded."""
    moved_with_run = Path(os.path.normpath(run.resolve() / name))
    original = Path(os.path.normpath(origin / name))
    present = [path for path in dict.fromkeys([moved_with_run, original]) if path.exists()]
    if present and is_code(name):
        return present[0]  # code need not match its digest, since the user may have fixed it
    for path in chain(present, _guess_paths(run, original)):
        with suppress(InputError, OSError):
            if sha256(path) == digest:
                return path
    if is_code(name):
        return moved_with_run  # whatever needs the code will report that it is missing
    if present:
        sha256(present[0])  # raises if it cannot be read
        raise InputError(
            f"{present[0]} has changed since the run {run} read it. Restore it, or start a new run."
        )
    raise InputError(
        f"the run {run} read {moved_with_run}, which is no longer there. Put it back, or start a new run."
    )


def find_files(run: Path, manifest: Manifest) -> dict[str, str]:
    """Map each file name that the run recorded to its present path. Changed or missing data raises InputError."""
    origin = Path(manifest.folder or run.resolve())
    return {name: str(_find_file(run, origin, name, digest)) for name, digest in manifest.data_sha256.items()}
