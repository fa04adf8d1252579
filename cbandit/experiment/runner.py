"""Starts, resumes and finishes runs."""

import hashlib
import json
import platform
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cbandit.core.cache import Cache
from cbandit.core.errors import InputError, RunError
from cbandit.core.files import write_file
from cbandit.core.libraries import describe_changes, installed_versions
from cbandit.core.memory import usable_memory
from cbandit.core.named_files import respelled
from cbandit.core.own_code import describe_error
from cbandit.core.yaml_text import dump_yaml
from cbandit.experiment import moving
from cbandit.experiment.configs.drafts import Draft
from cbandit.experiment.execution import executors, worker
from cbandit.experiment.execution.interrupts import careful_interrupts
from cbandit.experiment.execution.jobs import Outcome
from cbandit.experiment.execution.queue import Agenda
from cbandit.experiment.planning.plan import Plan
from cbandit.problems.sources import preload_frame
from cbandit.report.findings import Findings
from cbandit.report.pages import publish
from cbandit.runs.folder import CONFIG, Run, RunFolder, file_name
from cbandit.runs.records import ENVIRONMENT, MOST_CURVES, Manifest
from cbandit.version import __version__

if TYPE_CHECKING:
    from cbandit.tables.reading.grid import Grid

_LONGEST_NOTE = 600


def _ignore(*arguments: object) -> None:
    """Nobody is watching."""


@dataclass(frozen=True)
class Options:
    """How to carry out a run. None of it changes a number."""

    jobs: int | None = None  # the usable cores
    scheduler: str | None = None
    report: bool = True
    tell: Callable[[str], None] = _ignore
    progress: Callable[[int, int], None] = _ignore  # jobs done, and jobs in all


@dataclass(frozen=True)
class Finished:
    folder: Path
    findings: Findings
    failures: list[str]

    def raise_failures(self) -> None:
        if self.failures:
            way_on = f"The other policies' results are kept. Once it is mended: cbandit resume {self.folder}"
            raise RunError(" ".join([*self.failures, way_on]))


def _config_digest(content: dict[str, Any]) -> str:
    """Of config.yaml's keys and values. Replications can be added, so their number is no part of it."""
    return hashlib.sha256(json.dumps(content | {"replications": 1}, default=str).encode()).hexdigest()


def _save_plan(folder: RunFolder, plan: Plan, started: str, looks: list[int]) -> Manifest:
    names = {file: moving.name_from(folder.path, file) for file in plan.digests}
    config = respelled(plan.config.plain(), names)
    versions = {"cbandit": __version__, "python": platform.python_version()}
    manifest = Manifest(
        name=plan.config.name,
        started=started,
        versions=versions | installed_versions(),
        seed=plan.config.seed,
        replications=plan.config.replications,
        looks=looks,
        config_sha256=_config_digest(config),
        data_sha256={names[file]: digest for file, digest in plan.digests.items()},
        folder=str(folder.path.resolve()),
        notes=[*plan.adjustments, *plan.notes],
        adjustments=plan.adjustments,
        rows_used=plan.rows_used,
        descriptions=plan.descriptions,
        suite=plan.config.is_suite,
        plots=plan.config.plots,
        caveats=plan.caveats,
        cells=plan.cells,
    )
    manifest.format = 2 if manifest.suite or manifest.is_tallied or folder.has_tallies else 1
    folder.save_plan(manifest, dump_yaml(config), plan.cache.files)
    return manifest


@contextmanager
def _executor(plan: Plan, options: Options) -> Iterator[executors.Executor]:
    if options.scheduler:
        with executors.on_cluster(options.scheduler, options.tell) as execute:
            yield execute
    else:
        from loky import cpu_count

        fitting = max(int(usable_memory() // max(plan.job_memory, 1)), 1)
        yield executors.on_this_machine(min(options.jobs or cpu_count(), fitting), options.tell)


def _abridged(note: str) -> str:
    """A note can list thousands of columns."""
    if len(note) <= _LONGEST_NOTE:
        return note
    return f"{note[: _LONGEST_NOTE // 2].rpartition(', ')[0] or note[: _LONGEST_NOTE // 2]}, … The report has the rest."


def start(plan: Plan, out: Path, options: Options) -> Finished:
    with _executor(plan, options) as execute:
        started = datetime.now().astimezone()
        folder = RunFolder.create(out, plan.config.name, started)
        with folder.locked(options.tell):
            try:
                manifest = _save_plan(folder, plan, started.isoformat(timespec="seconds"), [])
            except BaseException:
                shutil.rmtree(folder.path)  # it holds no result, and could not be resumed
                raise
            for note in plan.notes:
                options.tell(_abridged(note))
            return _carry_out(folder, manifest, plan, execute, options)


def _saved_draft(folder: RunFolder, manifest: Manifest) -> Draft:
    """The run's config, with its files where they are now. It and its data must be as they were."""
    draft = Draft.read(folder.path / CONFIG)
    if _config_digest(draft.content) != manifest.config_sha256:
        raise InputError(
            f"{draft.source} has changed since the run started. Restore it, or start a new run with: "
            f"cbandit simulate {draft.source}"
        )
    return replace(draft, content=respelled(draft.content, moving.find_files(folder.path, manifest)))


def reopen(folder: RunFolder, manifest: Manifest) -> Plan:
    """The plan that gave a run's results. Its config, data and code must be as they were."""
    plan = Plan(_saved_draft(folder, manifest), Cache(manifest.seed, folder.fidelities()))
    for name, digest in manifest.data_sha256.items():
        if moving.is_code(name) and digest not in plan.digests.values():
            raise InputError(
                f"{Path(name).name} has changed since the run {folder.path} used it, so the results are those "
                f"of other code. Restore it, or compute them again with: cbandit resume {folder.path}"
            )
    return plan


def resume(
    path: Path, replications: int | None, options: Options, frames: Mapping[str, Grid] | None = None
) -> Finished:
    """Finish a run, or add replications. Results of other code or other libraries are computed again."""
    folder = RunFolder(path)
    folder.manifest()  # so that no lock is left in a folder that is not a run
    with folder.locked(options.tell):
        before = folder.manifest()
        draft = _saved_draft(folder, before)
        wanted = draft.validate().replications if replications is None else replications
        if wanted < before.judged:
            raise InputError(
                f"replications = {wanted}: the run has a verdict on {before.judged}, and can only gain more."
            )
        cache = Cache(before.seed)
        for digest, grid in (frames or {}).items():
            if digest not in json.dumps(draft.content, default=str):
                raise InputError(f"data: this is not the data frame that the run {path} was made from.")
            preload_frame(cache, digest, grid)
        plan = Plan(draft.changed({"replications": wanted}), cache, before.adjustments)
        with _executor(plan, options) as execute:
            manifest = _save_plan(folder, plan, before.started, before.looks)
            if news := _what_is_outdated(before, manifest):
                options.tell(news)
            return _carry_out(folder, manifest, plan, execute, options)


def _what_is_outdated(before: Manifest, now: Manifest) -> str | None:
    """A sentence on the results that cannot be kept, and why. None if all can."""
    if (old := before.versions.get("cbandit")) != __version__:
        return f"cbandit {old} made this run, and this is {__version__}, so every job is computed again."
    kept = {key for cell in before.cells for key in cell.policies.values()}
    names = {name: None for cell in now.cells for name, key in cell.policies.items() if key not in kept}
    if not names:
        return None
    cause = "the code, the libraries or the twin behind the results has changed"
    if changes := describe_changes(before.versions, installed_versions()):
        cause = f"other versions of the libraries may give other numbers ({', '.join(changes)})"
    return f"Computed again, as {cause}: {', '.join(names)}."


def _trace_names(plan: Plan) -> dict[str, str]:
    """In a sweep or a suite, by the first cell that has each key."""
    names: dict[str, str] = {}
    for number, cell in enumerate(plan.cells, 1):
        folders = [file_name(str(cell.values[ENVIRONMENT]))] if plan.config.is_suite else []
        if len(cell.values) > len(folders):
            folders.append(f"setting-{number}")
        for name, key in cell.policies.items():
            names.setdefault(key, "/".join([*folders, file_name(name)]))
    return names


def _carry_out(
    folder: RunFolder, manifest: Manifest, plan: Plan, execute: executors.Executor, options: Options
) -> Finished:
    trace_names, jobs = _trace_names(plan), list(plan.jobs(folder.done(manifest)))
    counter, is_tallied, unfolded = iter(range(1, len(jobs) + 1)), manifest.is_tallied, 0

    def keep(outcome: Outcome) -> None:
        nonlocal unfolded
        for key, trace in outcome.traces.items():  # first, so that a job on disk always has its traces
            write_file(folder.path / "trace" / f"{trace_names[key]}_{outcome.record.replication}.csv", trace)
        if outcome.record.policies:
            folder.save_job(outcome.record)
        unfolded += len(outcome.record.policies)
        if is_tallied and unfolded >= max(MOST_CURVES, manifest.replications // 20):
            folder.fold_jobs(manifest)
            unfolded = 0

    agenda = Agenda(jobs, keep, lambda: options.progress(next(counter), len(jobs)))
    way_on = f"Finished jobs are kept. {folder.ways_on(manifest)}"
    try:
        options.progress(0, len(jobs))
        with worker.one_thread(), careful_interrupts():
            execute(agenda, plan.cache)
        if is_tallied:
            folder.fold_jobs(manifest)
        manifest.failures, failures = agenda.failures, list(dict.fromkeys(agenda.failures.values()))
        manifest.status = "failed" if failures else "complete"
        if agenda.failures.keys() >= plan.entries.keys():
            folder.save_manifest(manifest)
            raise RunError(" ".join(failures))
        findings = publish(Run.read(folder, manifest), folder.path, options.report)
        manifest.looks, manifest.verdict = sorted({*manifest.looks, manifest.replications}), findings.verdict
        folder.save_manifest(manifest)
    except OSError as error:
        raise RunError(f"{error.filename or folder.path}: {error.strerror or error}. {way_on}") from error
    except SystemExit as error:
        raise RunError(f"the environment's code failed: {describe_error(error)}. {way_on}") from error
    except BaseException as error:
        error.add_note(way_on)
        raise
    return Finished(folder.path, findings, failures)
