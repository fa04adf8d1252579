"""Reads and writes a run's folder. Writes are atomic: every file appears whole or not at all.

A *key* identifies the results of one policy in one environment. Results are saved in a file for each job, and a large
run later merges those files into one tally for each key.
"""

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

MANIFEST = "manifest.json"
CONFIG = "config.yaml"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
"""The errors of a file system that has no locks, such as some NFS and Lustre mounts."""
_TWIN_FILES = ("fidelity.json", "twin.json", "arrays.npz")
"""The files that any version of cbandit saves for a twin."""


def _slug(text: str) -> str:
    """Reduce text to at most 60 characters that are safe in a file name."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip("._-")[:60] or "unnamed"


def file_name(text: str) -> str:
    """Turn a name that the user chose into part of a file name.

    A name that is not already safe and in lower case gets a hash, so that different names stay different even on a
    file system that ignores case.
    """
    slug = _slug(text)
    return slug if slug.lower() == text else f"{slug}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run, which may be finished or not."""

    path: Path

    @classmethod
    def create(cls, parent: Path, name: str, started: datetime) -> RunFolder:
        """Make a new folder, named after the start time and the run. A number is added if that name is taken."""
        stem = f"{started:%Y-%m-%dT%H-%M-%S}_{_slug(name)}"
        try:
            parent.mkdir(parents=True, exist_ok=True)
            for attempt in count(1):
                with suppress(FileExistsError):
                    path = parent / (stem if attempt == 1 else f"{stem}_{attempt}")
                    path.mkdir()
                    break
        except OSError as error:
            raise InputError(f"--out {parent}: a folder cannot be made there ({error.strerror}).") from error
        return cls(path)

    @contextmanager
    def locked(self, tell: Callable[[str], None]) -> Iterator[None]:
        """Keep other processes out of the folder, and delete half-written files once the lock is held.

        The operating system releases the lock however the process ends, so it is never stale. On a file system
        without locks, `tell` is called with a warning and the work goes ahead.
        """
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
            if lock.is_locked:
                for leftover in self.path.rglob(f".*{PARTIAL}"):
                    leftover.unlink()
            yield
        finally:
            lock.release()

    def manifest(self) -> Manifest:
        """Read the manifest. Raises InputError if it is missing, damaged or in a newer format."""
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
        """Read the manifest, and refuse a run that is unfinished."""
        manifest = self.manifest()
        if manifest.status == "running":
            raise InputError(f"{self.path} is unfinished. {self.resume_advice(manifest)}")
        return manifest

    def resume_advice(self, manifest: Manifest) -> str:
        """Return advice on how to resume the run, or to take back the replications added since its last verdict."""
        advice = f"Carry on with: cbandit resume {self.path}"
        if 0 < manifest.judged_replications < manifest.replications:
            advice += (
                f"\nOr go back with: cbandit resume {self.path} --replications {manifest.judged_replications}"
            )
        return advice

    def save_manifest(self, manifest: Manifest) -> None:
        write_file(self.path / MANIFEST, manifest.text())

    def save_plan(self, manifest: Manifest, config: str, data_files: Mapping[str, bytes]) -> None:
        """Write the manifest, the config and the files under data/ together.

        Any other twin's files are deleted. They describe none of the results, and in older runs they hold rows of the
        user's data.
        """
        files = {self.path / "data" / name: content for name, content in data_files.items()}
        write_together({**files, self.path / CONFIG: config, self.path / MANIFEST: manifest.text()})
        for twin in self.path.glob("data/twin-*"):
            for path in {twin / name for name in _TWIN_FILES} - files.keys():
                path.unlink(missing_ok=True)
            with suppress(OSError):
                twin.rmdir()

    def save_job(self, job: JobRecord) -> None:
        """Save a job's results. The file name holds a hash of their keys, so one job never replaces another."""
        job.policies = dict(sorted(job.policies.items()))
        digest = hashlib.sha256("".join(job.policies).encode()).hexdigest()[:16]
        write_file(self.path / "jobs" / f"{job.replication:05d}-{digest}.json", job.to_bytes())

    def _jobs(self) -> Iterator[tuple[Path, JobRecord]]:
        """Yield the saved jobs in order of replication. A damaged one is skipped, so resuming computes it again."""
        paths = (self.path / "jobs").glob("[!.]*.json")
        for path in sorted(paths, key=lambda path: (len(path.name), path.name)):
            try:
                job = JobRecord.from_bytes(path.read_bytes())
            except ValueError, OSError:
                continue
            yield path, job

    def records(self) -> dict[tuple[str, int], PolicyRecord]:
        """Return the results that are still in job files, and not merged into a tally, by key and replication."""
        return {
            (key, job.replication): record for _, job in self._jobs() for key, record in job.policies.items()
        }

    @property
    def has_tallies(self) -> bool:
        return (self.path / "tallies").is_dir()

    def _tally_files(self, key: str) -> dict[int, Path]:
        """Return a key's tally files by the number of replications that each holds, the largest first."""
        paths = (self.path / "tallies" / file_name(key)).glob("*.json")
        return dict(sorted(((int(p.stem), p) for p in paths if p.stem.isdecimal()), reverse=True))

    def _saved_tally(self, key: str, max_replications: int) -> Tally:
        """Return a key's largest undamaged tally of at most `max_replications`, or else an empty tally."""
        for replications, path in self._tally_files(key).items():
            with suppress(ValueError, OSError):
                if replications <= max_replications:
                    return Tally.from_bytes(path.read_bytes())
        return Tally()

    def done(self, manifest: Manifest) -> set[tuple[str, int]]:
        """Return the (key, replication) pairs whose results are already saved, in a job or in a tally."""
        done = {(key, job.replication) for _, job in self._jobs() for key in job.policies}
        for key, wanted in manifest.counts().items():
            done |= {(key, n + 1) for n in range(len(self._saved_tally(key, wanted)))}
        return done

    def tallies(self, manifest: Manifest) -> dict[str, Tally]:
        """Return each key's saved tally with its later jobs added, up to the first missing replication.

        Only a run whose policies played rounds has tallies. A run on a log does not.
        """
        counts = manifest.counts()
        tallies = {key: self._saved_tally(key, wanted) for key, wanted in counts.items()}
        for _, job in self._jobs():
            for key in job.policies.keys() & tallies.keys():
                if job.replication == len(tallies[key]) + 1 <= counts[key]:
                    tallies[key].add(job, key)
        return tallies

    def merge_jobs_into_tallies(self, manifest: Manifest) -> None:
        """Merge the job files into tallies, and delete the files that this makes redundant.

        The tally at the last verdict is kept as well, because replications added since then can be taken back.
        """
        counts = manifest.counts()
        judged = manifest.counts(manifest.judged_replications)
        tallies: dict[str, Tally] = {}
        redundant = []
        for path, job in self._jobs():
            for key in job.policies.keys() & counts.keys():
                if key not in tallies:
                    tallies[key] = self._saved_tally(key, counts[key])
                if job.replication == len(tallies[key]) + 1 <= counts[key]:
                    tallies[key].add(job, key)
            # A job that also holds results from another version of the code is kept, in case that version returns.
            if all(job.replication <= len(tallies.get(key, ())) for key in job.policies):
                redundant.append(path)
        for key, tally in tallies.items():
            if tally:
                write_file(self.path / "tallies" / file_name(key) / f"{len(tally)}.json", tally.to_bytes())
            for replications, path in self._tally_files(key).items():
                if replications not in (len(tally), judged[key]):
                    redundant.append(path)
        for path in redundant:
            path.unlink()

    def fidelities(self) -> dict[str, bytes]:
        """Return the content of each twin's fidelity.json, by its path under data/. Refuse a damaged one."""
        contents = {}
        for path in sorted(self.path.glob("data/*/fidelity.json")):
            try:
                content = path.read_bytes()
                json.loads(content)["surface"]  # raises if the file is damaged
            except ValueError, LookupError, TypeError:
                raise InputError(
                    f"{path} is damaged. Write it again with: cbandit resume {self.path}"
                ) from None
            contents[f"{path.parent.name}/{path.name}"] = content
        return contents


@dataclass(frozen=True)
class Run:
    """A finished run's results."""

    folder: RunFolder
    manifest: Manifest  # without the policies that failed
    planned: Manifest  # with them
    records: dict[str, list[PolicyRecord]]  # for a run on logs: each key's record in each replication
    tallies: dict[str, Tally]  # for any other run: each key's tally

    @classmethod
    def read(cls, folder: RunFolder, planned: Manifest) -> Run:
        """Read a run's results. Raises InputError if every policy failed, or if a job is missing or damaged."""
        manifest = planned.without_failures()
        if not manifest.cells:
            raise InputError(f"{folder.path} has no results: every policy failed.")
        records, tallies = {}, {}
        if not manifest.has_regret:
            saved = folder.records()
            numbers = range(1, manifest.replications + 1)
            records = {key: [saved[key, n] for n in numbers if (key, n) in saved] for key in manifest.keys}
            for record in saved.values() if manifest.is_log else ():
                upgrade_log_results(record.results, manifest.cells[0].rounds)
        else:
            tallies = folder.tallies(manifest)
        if any(len((records or tallies)[key]) < wanted for key, wanted in manifest.counts().items()):
            remedy = f"Compute them again with: cbandit resume {folder.path}"
            raise InputError(f"{folder.path} has jobs that are missing or damaged. {remedy}")
        return cls(folder, manifest, planned, records, tallies)

    def seconds(self, key: str) -> dict[str, list[float]]:
        """Return the time that a key's policy took in each replication: `seconds`, and any parts of it by name."""
        if not self.tallies:
            return {"seconds": [record.seconds for record in self.records[key]]}
        tally = self.tallies[key]
        return {"seconds": tally.seconds} | {
            f"{phase}_seconds": times for phase, times in tally.phases.items()
        }
