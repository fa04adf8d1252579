"""Summaries of runs that have finished."""

from collections.abc import Callable, Sequence
from pathlib import Path

from cbandit.core.errors import InputError
from cbandit.report.findings import Findings
from cbandit.report.overview import OVERVIEW_FOLDER, Digest, find_runs, overview_findings
from cbandit.report.pages import publish, write_report, write_tables
from cbandit.runs.folder import MANIFEST, Run, RunFolder


def summarize(paths: Sequence[Path], out: Path | None, tell: Callable[[str], None]) -> tuple[Findings, Path]:
    """The findings of one run or of several, and the folder that they were written to."""
    for path in paths:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. Name a run's folder, or a folder that holds runs.")
    if len(paths) == 1 and (paths[0] / MANIFEST).exists():
        return _summarize_one(RunFolder(paths[0]), out)
    digests = []
    for run in {found.resolve(): found for path in paths for found in find_runs(path)}.values():
        try:
            digests.append(Digest.read(run))
        except InputError as error:
            tell(f"Passed over: {error}")
    if not digests:
        raise InputError(f"there is no finished run in {', '.join(map(str, paths))}.")
    if len(digests) == 1:
        return _summarize_one(RunFolder(digests[0].path), out)
    findings = overview_findings(digests)
    out = out or (paths[0] / ".." if (paths[0] / MANIFEST).exists() else paths[0]).resolve() / OVERVIEW_FOLDER
    write_tables(out, findings)
    write_report(out, findings)
    return findings, out


def _summarize_one(folder: RunFolder, out: Path | None) -> tuple[Findings, Path]:
    out = out or folder.path
    return publish(Run.read(folder, folder.finished_manifest()), out), out
