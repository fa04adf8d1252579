"""Builds the findings of any run: those of a log or of played rounds, plus the parts that all runs share."""

import json
import re
from dataclasses import replace
from functools import partial

import pandas as pd

from cbandit.core.wording import figure
from cbandit.report.findings import Findings, Picture, TextTable
from cbandit.report.opening import with_opening
from cbandit.runs.folder import Run
from cbandit.runs.records import Manifest

_FOLDER = re.compile(r"\((?:/|[A-Za-z]:\\)[^()]*[/\\](?=[^/\\]+, line \d+\))")
"""Matches "(/some/folder/" in a failure's "(/some/folder/file.py, line 3)", so that pages can leave the folder out."""
_PHASE_TITLES = {
    "transform_seconds": "transform",
    "fit_seconds": "fitting",
    "choose_seconds": "choosing",
    "fused_seconds": "fitting and choosing in one loop",
}


def run_findings(run: Run) -> Findings:
    """Return a run's findings, including its timings, failures and caveats, and any twin's fidelity."""
    if run.manifest.is_log:
        from cbandit.report.log_findings import log_findings

        findings = log_findings(run)
    elif not run.manifest.has_regret:
        from cbandit.report.estimator_findings import estimator_findings

        findings = estimator_findings(run)
    else:
        from cbandit.report.regret_findings import regret_findings

        findings = regret_findings(run)
    timings = pd.concat(
        [
            pd.DataFrame(
                {"policy": name, "replication": range(1, run.manifest.replications + 1)}
                | run.seconds(key)
                | cell.values
            )
            for cell, name, key in run.manifest.results()
        ],
        ignore_index=True,
    )
    failures = failure_notes(run.manifest)
    verdict = ("Among the policies that did not fail: " if failures else "") + findings.verdict
    findings = with_opening(findings, run.manifest, failures)
    return replace(
        findings,
        conclusion=replace(findings.conclusion, verdict="\n".join([verdict, *run.manifest.caveats])),
        notes=[*findings.notes, *failures],
        tables=[*findings.tables, _timings_table(timings, run.manifest)],
        frames=findings.frames | {"timings": timings},
        policies=_policy_lines(run.manifest) | findings.policies,
        pictures=findings.pictures + _fidelity_pictures(run),
        appearance=run.manifest.plots,
    )


def failure_notes(manifest: Manifest) -> list[str]:
    """Return a sentence on each failure, without the folders on the user's machine."""
    return [f"Left out: {_FOLDER.sub('(', failure)}" for failure in dict.fromkeys(manifest.failures.values())]


def _timings_table(timings: pd.DataFrame, manifest: Manifest) -> TextTable:
    """Tabulate each policy's mean time, in all and in each phase that the run recorded."""
    phases = [column for column in _PHASE_TITLES if column in timings]
    means = timings.groupby("policy", sort=False)[["seconds", *phases]].mean()
    frame = means.map(figure).rename(index=manifest.plots.shown, columns=_PHASE_TITLES).reset_index()
    return TextTable("CPU time in the policy, for each replication", frame, detail=True)


def _policy_lines(manifest: Manifest) -> dict[str, str]:
    shown = manifest.plots.names
    return {f"{shown[k]} ({k})" if k in shown else k: line for k, line in manifest.descriptions.items()}


def _fidelity_pictures(run: Run) -> list[Picture]:
    pictures = []
    for index, content in enumerate(run.folder.fidelities().values()):
        from cbandit.report.fidelity import fidelity_figure

        draw = partial(fidelity_figure, json.loads(content))
        name = f"fidelity-{index + 1}" if index else "fidelity"
        pictures.append(Picture(name, "The twin beside real rows that it was not fitted to.", draw))
    return pictures
