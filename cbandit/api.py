"""The Python API: run a config, and get data frames."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from cbandit.config.loading import Draft
from cbandit.config.sources import detach_frames
from cbandit.experiment import runner
from cbandit.experiment.defaults import sized_plan
from cbandit.results.findings import Findings
from cbandit.results.folder import Run, RunFolder
from cbandit.results.run_findings import run_findings

StrPath = str | PathLike[str]


@dataclass(frozen=True, repr=False)
class Result:
    """A finished run. Each frame is the CSV file of its name, and is empty where the run has no such file."""

    folder: Path
    verdict: str
    summary: pd.DataFrame
    replications: pd.DataFrame
    metrics: pd.DataFrame
    comparisons: pd.DataFrame
    timings: pd.DataFrame
    estimates: pd.DataFrame
    winner: str | None  # the policy that the verdict names as best
    notes: list[str]  # what was done to the data, and what limits the verdict

    def __repr__(self) -> str:
        return f"Result(folder={str(self.folder)!r}, verdict={self.verdict!r})"


def _result(folder: Path, findings: Findings) -> Result:
    names = ("summary", "replications", "metrics", "comparisons", "timings", "estimates")
    frames = {name: findings.frames.get(name, pd.DataFrame()) for name in names}
    manifest = RunFolder(folder).manifest()
    notes = list(dict.fromkeys([*manifest.notes, *manifest.caveats, *findings.notes]))
    return Result(folder, findings.verdict, winner=findings.winner, notes=notes, **frames)


def run(
    config: StrPath | Mapping[str, Any],
    *,
    out: StrPath = "results",
    settings: Mapping[str, Any] | None = None,
    policies: Sequence[str] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
    report: bool = True,
) -> Result:
    """Run a YAML file, or a mapping of the same keys, as `cbandit simulate` does.

    `settings` maps dotted keys to values, as --set does, and `policies` is --policy. Without `report`, the
    folder gets no plots and no page. Bad input raises InputError, and a policy that fails raises RunError.
    """
    draft = Draft(dict(config)) if isinstance(config, Mapping) else Draft.read(Path(config))
    plan = sized_plan(draft.changed(settings or {}, policies), warnings.warn)
    finished = runner.start(plan, Path(out), runner.Options(jobs, scheduler, report))
    finished.raise_failures()
    return _result(finished.folder, finished.findings)


def resume(
    folder: StrPath,
    *,
    replications: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    data: object = None,
) -> Result:
    """Finish a run, or add replications to it. A run on data frames needs them again, as `data`."""
    _, frames = detach_frames({"data": data})
    finished = runner.resume(Path(folder), replications, runner.Options(jobs, scheduler), frames)
    finished.raise_failures()
    return _result(finished.folder, finished.findings)


def load(folder: StrPath) -> Result:
    """Read a finished run."""
    opened = RunFolder(Path(folder))
    return _result(opened.path, run_findings(Run.read(opened, opened.finished_manifest())))
