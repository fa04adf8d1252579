"""A run's folder on disk. Every file appears whole or not at all."""

import errno
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from cbandit.core.errors import InputError
from cbandit.core.files import PARTIAL, write_file, write_together
from cbandit.runs.records import FORMAT, JobRecord, Manifest, PolicyRecord
from cbandit.runs.tally import Tally
from cbandit.runs.upgrades import upgrade_log_results

MANIFEST, CONFIG = "manifest.json", "config.yaml"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as on some NFS and Lustre mounts
_TWIN_FILES = ("fidelity.json", "twin.json", "arrays.npz")


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip("._-")[:60] or "unnamed"


def file_name(text: str) -> str:
    """A user's name as part of a file's. Names that differ stay different, even where case is ignored."""
    slug = _slug(text)
    return slug if slug.lower() == text else f"{slug}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, parent: Path, name: str, started: datetime) -> RunFolder:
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
            for leftover in self.path.rglob(f".*{PARTIAL}") if lock.is_locked else ():
                leftover.unlink()
            yield
        finally:
            lock.release()

    def manifest(self) -> Manifest:
        try:
            content = json.loads((self.path / MANIFEST).read_bytes())
            if (
                isinstance(content, dict)
                and isinstance(content.get("format"), int)
                and content["format"] > FORMAT
            ):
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
        write_together({**files, self.path / CONFIG: config, self.path / MANIFEST: manifest.text()})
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

    def _jobs(self) -> Iterator[tuple[Path, JobRecord]]:
        """In the order of their replications. A damaged job counts as missing, so resuming computes it again."""
        paths = (self.path / "jobs").glob("[!.]*.json")
        for path in sorted(paths, key=lambda path: (len(path.name), path.name)):
            try:
                job = JobRecord.from_bytes(path.read_bytes())
            except ValueError, OSError:
                continue
            yield path, job

    def records(self) -> dict[tuple[str, int], PolicyRecord]:
        """Those of the jobs that are not in a tally, by key and replication."""
        return {(key, job.replication): r for _, job in self._jobs() for key, r in job.policies.items()}

    @property
    def has_tallies(self) -> bool:
        return (self.path / "tallies").is_dir()

    def _tally_files(self, key: str) -> dict[int, Path]:
        """By their number of replications, the most first."""
        paths = (self.path / "tallies" / file_name(key)).glob("*.json")
        return dict(sorted(((int(p.stem), p) for p in paths if p.stem.isdecimal()), reverse=True))

    def _saved_tally(self, key: str, most: int) -> Tally:
        for replications, path in self._tally_files(key).items():
            with suppress(ValueError, OSError):
                if replications <= most:
                    return Tally.from_bytes(path.read_bytes())
        return Tally()

    def done(self, manifest: Manifest) -> set[tuple[str, int]]:
        """The keys and replications that need not be computed."""
        done = {(key, job.replication) for _, job in self._jobs() for key in job.policies}
        for key in manifest.keys:
            done |= {(key, n + 1) for n in range(len(self._saved_tally(key, manifest.replications)))}
        return done

    def tallies(self, manifest: Manifest) -> dict[str, Tally]:
        """By key, of a run whose policies played. Each stops before its first missing replication."""
        tallies = {key: self._saved_tally(key, manifest.replications) for key in manifest.keys}
        for _, job in self._jobs():
            for key in job.policies.keys() & tallies.keys():
                if job.replication == len(tallies[key]) + 1 <= manifest.replications:
                    tallies[key].add(job, key)
        return tallies

    def fold_jobs(self, manifest: Manifest) -> None:
        """Replace jobs by tallies. That of the last verdict stays too, as added replications can be taken back."""
        keys, tallies, paths = set(manifest.keys), dict[str, Tally](), []
        for path, job in self._jobs():
            for key in job.policies.keys() & keys:
                if key not in tallies:
                    tallies[key] = self._saved_tally(key, manifest.replications)
                if job.replication == len(tallies[key]) + 1 <= manifest.replications:
                    tallies[key].add(job, key)
            # A job that also holds results of other code stays, in case that code is restored.
            if all(job.replication <= len(tallies.get(key, ())) for key in job.policies):
                paths.append(path)
        for key, tally in tallies.items():
            if tally:
                write_file(self.path / "tallies" / file_name(key) / f"{len(tally)}.json", tally.to_bytes())
            for replications, path in self._tally_files(key).items():
                if replications not in (len(tally), manifest.judged):
                    paths.append(path)
        for path in paths:
            path.unlink()

    def fidelities(self) -> dict[str, bytes]:
        """Each twin's fidelity.json, by its path under data/."""
        found = {}
        for path in sorted(self.path.glob("data/*/fidelity.json")):
            try:
                json.loads(content := path.read_bytes())["surface"]
            except ValueError, LookupError, TypeError:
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
    records: dict[str, list[PolicyRecord]]  # a log's, by key: one for each replication
    tallies: dict[str, Tally]  # any other run's, by key

    @classmethod
    def read(cls, folder: RunFolder, manifest: Manifest) -> Run:
        cells = []
        for cell in manifest.cells:
            policies = {name: key for name, key in cell.policies.items() if key not in manifest.failures}
            cells += [cell.model_copy(update={"policies": policies})] if policies else []
        if not cells:
            raise InputError(f"{folder.path} has no results: every policy failed.")
        manifest, records, tallies = manifest.model_copy(update={"cells": cells}), {}, {}
        if manifest.is_log:
            found, numbers = folder.records(), range(1, manifest.replications + 1)
            records = {key: [found[key, n] for n in numbers if (key, n) in found] for key in manifest.keys}
            for record in found.values():
                upgrade_log_results(record.results, manifest.cells[0].rounds)
        else:
            tallies = folder.tallies(manifest)
        if min([*map(len, records.values()), *map(len, tallies.values())]) < manifest.replications:
            cure = f"Compute them again with: cbandit resume {folder.path}"
            raise InputError(f"{folder.path} has jobs that are missing or damaged. {cure}")
        return cls(folder, manifest, records, tallies)

    def seconds(self, key: str) -> list[float]:
        return self.tallies[key].seconds if self.tallies else [r.seconds for r in self.records[key]]
