"""The command `summarize`: writes the tables and the report of one finished run, or an overview of several."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from cbandit.core.errors import InputError
from cbandit.core.messages import describe
from cbandit.experiment.configs.dotted import set_dotted
from cbandit.report.findings import Findings
from cbandit.report.overview import OVERVIEW_FOLDER, Overview, find_runs
from cbandit.report.pages import publish, write_report, write_tables
from cbandit.report.run_summary import RunSummary
from cbandit.runs.appearance import PlotsSpec
from cbandit.runs.folder import MANIFEST, Run, RunFolder
from cbandit.runs.records import ENVIRONMENT
from cbandit.runs.tuning import PER_ENVIRONMENT


def summarize(
    paths: Sequence[Path],
    out: Path | None,
    tell: Callable[[str], None],
    settings: Mapping[str, Any] | None = None,
) -> tuple[Findings, Path]:
    """Summarise the finished runs at or under `paths`. Returns the findings and the folder they were written to.

    `settings` override how the plots look. Their keys are dotted, and start with `plots`.
    """
    settings = settings or {}
    for path in paths:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. Name a run's folder, or a folder that holds runs.")
    if len(paths) == 1 and (paths[0] / MANIFEST).exists():
        return _summarize_one(RunFolder(paths[0]), out, settings)
    digests = []
    passed_over = []
    for run in {found.resolve(): found for path in paths for found in find_runs(path)}.values():
        try:
            digests.append(RunSummary.read(run))
        except InputError as error:
            tell(f"Passed over: {error}")
            passed_over.append(f"Passed over: {str(error).replace(str(run), run.name)}")  # pages get shared
    if not digests:
        raise InputError(f"there is no finished run in {', '.join(map(str, paths))}.")
    if len(digests) == 1:
        return _summarize_one(RunFolder(digests[0].path), out, settings)
    if out is None:
        parent = paths[0] / ".." if (paths[0] / MANIFEST).exists() else paths[0]
        out = parent.resolve() / OVERVIEW_FOLDER
    overview = Overview(digests, passed_over)
    findings = overview.findings(out, _appearance(overview.appearance(), settings, *overview.known_names()))
    write_tables(out, findings)
    write_report(out, findings, overview.data_notes())
    return findings, out


def _appearance(
    saved: PlotsSpec,
    settings: Mapping[str, Any],
    policies: list[str],
    environments: list[str],
    second_entries: list[str],
) -> PlotsSpec:
    """Apply `--set` overrides to plot settings, and check that the names in them are found in the runs."""
    if not settings:
        return saved
    if not policies:
        raise InputError("--set: its keys are for curves of regret, which a log does not have.")
    content = {"plots": saved.plain()}
    for key, value in settings.items():
        if key.partition(".")[0] != "plots":
            raise InputError(f"--set {key}: a finished run takes only keys under `plots`.")
        set_dotted(content, key, value)
    try:
        appearance = PlotsSpec.model_validate(content["plots"])
        appearance.check(policies, environments, second_entries)
    except ValidationError as error:
        raise InputError(f"--set plots.{describe(error, content['plots'])}") from None
    except PydanticCustomError as error:
        raise InputError(f"--set {(error.context or {})['key']}: {error.message()}") from None
    return appearance


def _summarize_one(folder: RunFolder, out: Path | None, settings: Mapping[str, Any]) -> tuple[Findings, Path]:
    out = out or folder.path
    manifest = folder.finished_manifest()
    policies = [] if manifest.is_log else [name for cell in manifest.cells for name in cell.policies]
    environments = [manifest.name, *(str(cell.values.get(ENVIRONMENT, "")) for cell in manifest.cells)]
    second_entries = [name + PER_ENVIRONMENT for name in policies]
    manifest.plots = _appearance(manifest.plots, settings, policies, environments, second_entries)
    return publish(Run.read(folder, manifest), out), out
