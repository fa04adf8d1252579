"""Starts and resumes runs: saves the plan, executes the missing jobs, and writes the results."""

import hashlib
import json
import platform
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from cbandit.core.named_files import with_file_names
from cbandit.core.own_code import describe_error
from cbandit.core.yaml_text import dump_yaml
from cbandit.experiment import file_paths
from cbandit.experiment.configs.resolving import RawConfig
from cbandit.experiment.execution import executors, worker
from cbandit.experiment.execution.interrupts import careful_interrupts
from cbandit.experiment.execution.jobs import Outcome
from cbandit.experiment.execution.queue import JobQueue
from cbandit.experiment.planning.plan import Plan
from cbandit.problems.sources import preload_frame
from cbandit.report.findings import Findings
from cbandit.report.pages import publish
from cbandit.runs.folder import CONFIG, Run, RunFolder, file_name
from cbandit.runs.records import ENVIRONMENT, MOST_CURVES, Manifest
from cbandit.version import __version__

if TYPE_CHECKING:
    from cbandit.tables.reading.grid import Grid

_LONGEST_NOTE = 600  # characters on the screen; the report has a longer note in full


def _ignore(*arguments: object) -> None:
    """Do nothing. This is the default for the callbacks of `Options`."""


@dataclass(frozen=True)
class Options:
    """How to execute a run. None of these options changes a result."""

    jobs: int | None = None  # the number of processes: by default, the usable cores
    scheduler: str | None = None  # the address of a Dask scheduler
    report: bool = True
    tell: Callable[[str], None] = _ignore  # called with each note for the user
    progress: Callable[[int, int], None] = _ignore  # called with the jobs done and the jobs in all


@dataclass(frozen=True)
class Finished:
    """A run that has ended: its folder, its findings, and a message for each policy that failed."""

    folder: Path
    findings: Findings
    failures: list[str]

    def raise_failures(self) -> None:
        if self.failures:
            advice = f"The other policies' results are kept. Once it is mended: cbandit resume {self.folder}"
            raise RunError(" ".join([*self.failures, advice]))


def _config_digest(content: dict[str, Any]) -> str:
    """Return the SHA-256 of a config's content, ignoring `replications`, which a resumed run may change."""
    return hashlib.sha256(json.dumps(content | {"replications": 1}, default=str).encode()).hexdigest()


def _save_plan(folder: RunFolder, plan: Plan, started: str, looks: list[int]) -> Manifest:
    """Write the manifest, the resolved config and the cache's files to the run's folder. Returns the manifest.

    `looks` has the number of replications at each earlier verdict.
    """
    names = {file: file_paths.recorded_name(folder.path, file) for file in plan.digests}
    config = with_file_names(plan.config.plain(), names)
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
        code_sha256=plan.code_digests,
        suite=plan.config.is_suite,
        tuning=plan.tuning if plan.tuned else None,
        tuned=plan.tuned,
        measures=plan.measures,
        plots=plan.config.plots,
        caveats=plan.caveats,
        cells=plan.cells,
    )
    if manifest.tuned or manifest.cells[0].kind == "logged":
        manifest.format = 3
    elif manifest.suite or manifest.is_tallied or folder.has_tallies:
        manifest.format = 2
    folder.save_plan(manifest, dump_yaml(config), plan.cache.files)
    return manifest


@contextmanager
def _executor(plan: Plan, options: Options) -> Iterator[executors.Executor]:
    """Open an executor on the cluster, or else on this machine with no more processes than fit in memory."""
    if options.scheduler:
        with executors.on_cluster(options.scheduler, options.tell) as execute:
            yield execute
    else:
        from loky import cpu_count

        fit_in_memory = max(int(usable_memory() // max(plan.job_memory, 1)), 1)
        yield executors.on_this_machine(min(options.jobs or cpu_count(), fit_in_memory), options.tell)


def _abridged(note: str) -> str:
    """Shorten a long note for the screen, at a comma if possible. A note can list thousands of columns."""
    if len(note) <= _LONGEST_NOTE:
        return note
    opening = note[: _LONGEST_NOTE // 2]
    return f"{opening.rpartition(', ')[0] or opening}, … The report has the rest."


def start(plan: Plan, out: Path, options: Options) -> Finished:
    """Execute a plan as a new run, in a new folder under `out`."""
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
            return _complete_run(folder, manifest, plan, execute, options)


def _saved_config(folder: RunFolder, manifest: Manifest) -> RawConfig:
    """Read a run's config, with the present paths of its files. A changed config or data file is refused."""
    raw_config = RawConfig.read(folder.path / CONFIG)
    if _config_digest(raw_config.content) != manifest.config_sha256:
        raise InputError(
            f"{raw_config.source} has changed since the run started. Restore it, or start a new run with: "
            f"cbandit simulate {raw_config.source}"
        )
    return replace(
        raw_config, content=with_file_names(raw_config.content, file_paths.find_files(folder.path, manifest))
    )


def reopen(folder: RunFolder, manifest: Manifest) -> Plan:
    """Rebuild the plan that gave a run's results. Raises InputError if its config, data or code has changed."""
    plan = Plan(_saved_config(folder, manifest), Cache(manifest.seed, folder.fidelities()))
    for name, digest in manifest.data_sha256.items():
        if file_paths.is_code(name) and digest not in plan.digests.values():
            raise InputError(
                f"{Path(name).name} has changed since the run {folder.path} used it, so the results are those "
                f"of other code. Restore it, or compute them again with: cbandit resume {folder.path}"
            )
    return plan


def resume(
    path: Path,
    replications: int | None,
    options: Options,
    frames: Mapping[str, Grid] | None = None,
    policies: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
) -> Finished:
    """Finish a run, or add replications or policies. Results from other code or library versions are computed again.

    `frames` holds the data frames that the run was made from, by their SHA-256, since its folder has no rows.
    `policies` names those to add. Each is a preset, or is defined by the dotted keys of `settings`.
    """
    folder = RunFolder(path)
    folder.manifest()  # refuses a folder that is not a run, before a lock file is left in it
    with folder.locked(options.tell):
        before = folder.manifest()
        raw_config = _with_policies(_saved_config(folder, before), before, policies, settings or {})
        wanted = raw_config.validate().replications if replications is None else replications
        if wanted < before.judged_replications:
            raise InputError(
                f"replications = {wanted}: the run has a verdict on {before.judged_replications}, "
                "and can only gain more."
            )
        cache = Cache(before.seed)
        for digest, grid in (frames or {}).items():
            if digest not in json.dumps(raw_config.content, default=str):
                raise InputError(f"data: this is not the data frame that the run {path} was made from.")
            preload_frame(cache, digest, grid)
        plan = Plan(raw_config.changed({"replications": wanted}), cache, before.adjustments)
        with _executor(plan, options) as execute:
            manifest = _save_plan(folder, plan, before.started, before.looks)
            if message := _describe_outdated(before, manifest):
                options.tell(message)
            return _complete_run(folder, manifest, plan, execute, options)


def _with_policies(
    raw_config: RawConfig, manifest: Manifest, names: Sequence[str], settings: Mapping[str, Any]
) -> RawConfig:
    """Return a run's config with the policies `names` added, after `settings` have defined or changed them.

    A setting may not touch a policy that has results, unless that policy also failed somewhere.
    """
    if not (names or settings):
        return raw_config
    present = list(raw_config.content["policies"])
    failed = {n for cell in manifest.cells for n, key in cell.policies.items() if key in manifest.failures}
    changeable = [name for name in names if name not in present or name in failed]
    for key in settings:
        if not any(f"{key}.".startswith(f"policies.{name}.") for name in changeable):
            raise InputError(
                f"--set {key}: a run keeps its settings, except those of a policy that --policy adds or that failed."
            )
    # The run's own paths are already full, so only those of the settings depend on the folder.
    changed = replace(raw_config, folder=Path()).changed(settings)
    return changed.changed({}, list(dict.fromkeys([*present, *names])))


def _describe_outdated(before: Manifest, now: Manifest) -> str | None:
    """Return a sentence on which saved results must be computed again and why, or None if all can be kept."""
    if (old := before.versions.get("cbandit")) != __version__:
        return f"cbandit {old} made this run, and this is {__version__}, so every job is computed again."
    old_keys = {key for cell in before.cells for key in cell.policies.values()}
    had_results = {name for cell in before.without_failures().cells for name in cell.policies}
    names = {
        name: None
        for cell in now.cells
        for name, key in cell.policies.items()
        if key not in old_keys and name in had_results
    }
    if not names:
        return None
    cause = "the code, the libraries or the twin behind the results has changed"
    if changes := describe_changes(before.versions, installed_versions()):
        cause = f"other versions of the libraries may give other numbers ({', '.join(changes)})"
    return f"Computed again, as {cause}: {', '.join(names)}."


def _trace_names(plan: Plan) -> dict[str, str]:
    """Map each entry's key to the stem of its trace files, relative to the run's trace folder.

    In a sweep or a suite, cells can share an entry. It is then named after the first of them.
    """
    names: dict[str, str] = {}
    for number, cell in enumerate(plan.cells, 1):
        folders = [file_name(str(cell.values[ENVIRONMENT]))] if plan.config.is_suite else []
        if len(cell.values) > len(folders):
            folders.append(f"setting-{number}")
        for name, key in cell.policies.items():
            names.setdefault(key, "/".join([*folders, file_name(name)]))
    return names


def _complete_run(
    folder: RunFolder, manifest: Manifest, plan: Plan, execute: executors.Executor, options: Options
) -> Finished:
    """Execute the jobs that the folder lacks, saving each as it ends. Then write the results and the verdict."""
    trace_names = _trace_names(plan)
    jobs = list(plan.jobs(folder.done(manifest)))
    counter = iter(range(1, len(jobs) + 1))
    # A run with too many curves to keep each one folds its job files into running totals, called tallies.
    is_tallied = manifest.is_tallied
    untallied_curves = 0

    def save(outcome: Outcome) -> None:
        nonlocal untallied_curves
        for key, trace in outcome.traces.items():  # first, so that a job on disk always has its traces
            write_file(folder.path / "trace" / f"{trace_names[key]}_{outcome.record.replication}.csv", trace)
        if outcome.record.policies:
            folder.save_job(outcome.record)
        untallied_curves += len(outcome.record.policies)
        if is_tallied and untallied_curves >= max(MOST_CURVES, manifest.replications // 20):
            folder.merge_jobs_into_tallies(manifest)
            untallied_curves = 0

    queue = JobQueue(jobs, save, lambda: options.progress(next(counter), len(jobs)))
    advice = f"Finished jobs are kept. {folder.resume_advice(manifest)}"
    try:
        options.progress(0, len(jobs))
        with worker.one_thread(), careful_interrupts():
            execute(queue, plan.cache)
        if is_tallied:
            folder.merge_jobs_into_tallies(manifest)
        manifest.failures = queue.failures
        failures = list(dict.fromkeys(queue.failures.values()))
        manifest.status = "failed" if failures else "complete"
        if queue.failures.keys() >= plan.entries.keys():  # every policy failed, so there is nothing to report
            folder.save_manifest(manifest)
            raise RunError(" ".join(failures))
        findings = publish(Run.read(folder, manifest), folder.path, options.report)
        manifest.looks = sorted({*manifest.looks, manifest.replications})
        manifest.verdict = findings.verdict
        folder.save_manifest(manifest)
    except OSError as error:
        raise RunError(f"{error.filename or folder.path}: {error.strerror or error}. {advice}") from error
    except SystemExit as error:
        raise RunError(f"the environment's code failed: {describe_error(error)}. {advice}") from error
    except BaseException as error:
        error.add_note(advice)
        raise
    return Finished(folder.path, findings, failures)
