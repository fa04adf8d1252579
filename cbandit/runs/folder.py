"""A run's folder on disk. Every file appears whole or not at all."""

import errno
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from cbandit.core.errors import InputError
from cbandit.runs.records import JobRecord, Manifest, PolicyRecord

MANIFEST, CONFIG = "manifest.json", "config.yaml"
_PARTIAL = ".partial"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as on some NFS and Lustre mounts
_TWIN_FILES = ("fidelity.json", "twin.json", "arrays.npz")


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip("._-")[:60] or "unnamed"


def file_name(text: str) -> str:
    """A user's name as part of a file's. Names that differ stay different, even where case is ignored."""
    slug = _slug(text)
    return slug if slug.lower() == text else f"{slug}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def write_file(path: Path, content: bytes | str) -> None:
    _write_together({path: content})


def _write_together(files: Mapping[Path, bytes | str]) -> None:
    """None is put in place until all are written, so a full disk cannot leave them at odds."""
    partials = {path: path.with_name(f".{path.name}.{os.getpid()}{_PARTIAL}") for path in files}
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            partials[path].write_bytes(content.encode() if isinstance(content, str) else content)
        for path, partial in partials.items():
            partial.replace(path)
    except BaseException as error:
        for partial in partials.values():
            with suppress(OSError):
                partial.unlink()
        if isinstance(error, OSError):
            error.filename = str(path)
        raise


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, parent: Path, name: str, started: datetime) -> "RunFolder":
        stem = f"{started:%Y-%m-%dT%H-%M-%S}_{_slug(name)}"
        try:
            parent.mkdir(parents=True, exist_ok=True)
            for attempt in count(1):
                with suppress(FileExistsError):
                    (path := parent / (stem if attempt == 1 else f"{stem}_{attempt}")).mkdir()
                    break
        except OSError as error:
            raise InputError(f"--out {parent}: a folder cannot be made there ({error.strerror}).") from error
        return cls(path)

    @contextmanager
    def locked(self, tell: Callable[[str], None]) -> Iterator[None]:
        """The system releases the lock however the process ends, so it is never stale."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path / ".lock", blocking=False, fallback_to_soft=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{self.path} is in use by another cbandit process.") from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            tell(f"This file system has no locks, so nothing keeps a second process out of {self.path}.")
        try:
            for leftover in self.path.rglob(f".*{_PARTIAL}") if lock.is_locked else ():
                leftover.unlink()
            yield
        finally:
            lock.release()

    def manifest(self) -> Manifest:
        try:
            content = json.loads((self.path / MANIFEST).read_bytes())
            if isinstance(content, dict) and isinstance(content.get("format"), int) and content["format"] > 1:
                raise InputError(f"{self.path} has format {content['format']}, and needs a newer cbandit.")
            return Manifest.model_validate(content)
        except OSError as error:
            raise InputError(f"{self.path} is not a run: it has no readable {MANIFEST}.") from error
        except (json.JSONDecodeError, UnicodeDecodeError, ValidationError) as error:
            raise InputError(f"{self.path} has a {MANIFEST} that is damaged, or not cbandit's.") from error

    def finished_manifest(self) -> Manifest:
        if (manifest := self.manifest()).status == "running":
            raise InputError(f"{self.path} is unfinished. {self.ways_on(manifest)}")
        return manifest

    def ways_on(self, manifest: Manifest) -> str:
        ways = f"Carry on with: cbandit resume {self.path}"
        if 0 < manifest.judged < manifest.replications:
            ways += f"\nOr go back with: cbandit resume {self.path} --replications {manifest.judged}"
        return ways

    def save_manifest(self, manifest: Manifest) -> None:
        write_file(self.path / MANIFEST, manifest.text())

    def save_plan(self, manifest: Manifest, config: str, data_files: Mapping[str, bytes]) -> None:
        """What is left of an earlier twin goes: it describes no result, and older runs saved its rows."""
        files = {self.path / "data" / name: content for name, content in data_files.items()}
        _write_together({**files, self.path / CONFIG: config, self.path / MANIFEST: manifest.text()})
        for twin in self.path.glob("data/twin-*"):
            for path in {twin / name for name in _TWIN_FILES} - files.keys():
                path.unlink(missing_ok=True)
            with suppress(OSError):
                twin.rmdir()

    def save_job(self, job: JobRecord) -> None:
        """Named by its content's keys, so a job never replaces another."""
        job.policies = dict(sorted(job.policies.items()))
        keys = hashlib.sha256("".join(job.policies).encode()).hexdigest()[:16]
        write_file(self.path / "jobs" / f"{job.replication:05d}-{keys}.json", job.to_bytes())

    def records(self) -> dict[tuple[str, int], PolicyRecord]:
        """By key and replication. A damaged job counts as missing, so that resuming computes it again."""
        found: dict[tuple[str, int], PolicyRecord] = {}
        for path in sorted((self.path / "jobs").glob("[!.]*.json")):
            with suppress(ValueError, OSError):
                job = JobRecord.from_bytes(path.read_bytes())
                found |= {(key, job.replication): record for key, record in job.policies.items()}
        return found

    def fidelities(self) -> dict[str, bytes]:
        """Each twin's fidelity.json, by its path under data/."""
        found = {}
        for path in sorted(self.path.glob("data/*/fidelity.json")):
            try:
                json.loads(content := path.read_bytes())["surface"]
            except (ValueError, LookupError, TypeError):
                raise InputError(
                    f"{path} is damaged. Write it again with: cbandit resume {self.path}"
                ) from None
            found[f"{path.parent.name}/{path.name}"] = content
        return found


@dataclass(frozen=True)
class Run:
    """A finished run's results. Policies that failed are left out of its cells."""

    folder: RunFolder
    manifest: Manifest
    records: dict[str, list[PolicyRecord]]  # by key, one for each replication

    @classmethod
    def read(cls, folder: RunFolder, manifest: Manifest) -> "Run":
        found, records, cells = folder.records(), {}, []
        for cell in manifest.cells:
            policies = {name: key for name, key in cell.policies.items() if key not in manifest.failures}
            cells += [cell.model_copy(update={"policies": policies})] if policies else []
            for key in policies.values():
                try:
                    records[key] = [found[key, number + 1] for number in range(manifest.replications)]
                except KeyError:
                    cure = f"Compute them again with: cbandit resume {folder.path}"
                    raise InputError(f"{folder.path} has jobs that are missing or damaged. {cure}") from None
        if not cells:
            raise InputError(f"{folder.path} has no results: every policy failed.")
        return cls(folder, manifest.model_copy(update={"cells": cells}), records)
