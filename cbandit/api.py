"""The Python API: run a config, and get data frames."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from cbandit.experiment import runner
from cbandit.experiment.configs.drafts import Draft
from cbandit.experiment.configs.studies import file_draft
from cbandit.experiment.planning.defaults import sized_plan
from cbandit.experiment.planning.plan import Plan
from cbandit.experiment.trained import RunPolicy
from cbandit.problems.sources import FrameSpec, detach_frames
from cbandit.report.findings import Findings
from cbandit.report.pages import notebook_html
from cbandit.report.run_findings import run_findings
from cbandit.runs.folder import Run, RunFolder
from cbandit.serving.policy import Policy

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
    scores: pd.DataFrame
    wins: pd.DataFrame
    picks: pd.DataFrame
    winner: str | None  # the policy that the verdict names as best
    advice: str  # for a log, what to do
    notes: list[str]  # what was done to the data, and what limits the verdict
    _findings: Findings
    _plan: Plan | None  # kept where the data is a frame, of which the folder has no rows

    def policy(self, name: str | None = None, *, explore: float = 0.0, seed: int | None = None) -> Policy:
        """The run's best policy, or the one named, trained on all its rows.

        `explore` is the share of its decisions that get an arm at random. Its draws are fresh unless seeded.
        """
        policy = RunPolicy(RunFolder(self.folder), name, self._plan).train(seed)
        policy.explore = explore
        return policy

    def _repr_html_(self) -> str:
        return notebook_html(self._findings, self.folder, self.notes)

    def __repr__(self) -> str:
        return f"Result(folder={str(self.folder)!r}, verdict={self.verdict!r})"


def _result(folder: Path, findings: Findings, plan: Plan | None = None) -> Result:
    names = (
        "summary",
        "replications",
        "metrics",
        "comparisons",
        "timings",
        "estimates",
        "scores",
        "wins",
        "picks",
    )
    frames = {name: findings.frames.get(name, pd.DataFrame()) for name in names}
    manifest = RunFolder(folder).manifest()
    notes = list(dict.fromkeys([*manifest.notes, *manifest.caveats, *findings.notes]))
    return Result(
        folder,
        findings.verdict,
        winner=findings.conclusion.winner,
        advice=" ".join(findings.conclusion.advice),
        notes=notes,
        _findings=findings,
        _plan=plan,
        **frames,
    )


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
    return _run(draft.changed(settings or {}, policies), Path(out), runner.Options(jobs, scheduler, report))


def evaluate(
    data: Any,
    *,
    action: str,
    reward: str,
    seed: int | None = None,
    replications: int | None = None,
    out: StrPath = "results",
    settings: Mapping[str, Any] | None = None,
    policies: Sequence[str] | Mapping[str, Any] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
    report: bool = True,
    **keys: Any,
) -> Result:
    """Estimate what other policies would have earned on a log: a data frame, a file, or a list of those.

    `keys` are a log's other keys, such as `propensity` and `drop`. `policies` lists presets, or is a config's
    mapping. The rest are as for `run`.
    """
    named = {"seed": seed, "replications": replications}
    changes: dict[str, Any] = {key: value for key, value in named.items() if value is not None}
    if isinstance(policies, Mapping):
        changes, policies = {**changes, "policies": dict(policies)}, ()
    draft = file_draft("log", data, {"action": action, "reward": reward} | keys)
    options = runner.Options(jobs, scheduler, report)
    return _run(draft.changed(changes | dict(settings or {}), policies), Path(out), options)


def _run(draft: Draft, out: Path, options: runner.Options) -> Result:
    plan = sized_plan(draft, warnings.warn)
    finished = runner.start(plan, out, options)
    finished.raise_failures()
    on_frame = any(isinstance(part, FrameSpec) for part in plan.config.environment.walk())
    return _result(finished.folder, finished.findings, plan if on_frame else None)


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
