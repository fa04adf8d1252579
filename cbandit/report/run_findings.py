"""Builds the findings of any run: those of a log or of played rounds, plus the parts that all runs share."""

import json
import re
from dataclasses import replace
from functools import partial

import pandas as pd

from cbandit.core.wording import figure
from cbandit.report.findings import Findings, Picture, TextTable
from cbandit.runs.folder import Run
from cbandit.runs.records import Manifest

_FOLDER = re.compile(r"\((?:/|[A-Za-z]:\\)[^()]*[/\\](?=[^/\\]+, line \d+\))")
"""Matches "(/some/folder/" in a failure's "(/some/folder/file.py, line 3)", so that pages can leave the folder out."""


def run_findings(run: Run) -> Findings:
    """Return a run's findings, including its timings, failures and caveats, and any twin's fidelity."""
    if run.manifest.is_log:
        from cbandit.report.log_findings import log_findings

        findings = log_findings(run)
    else:
        from cbandit.report.regret_findings import regret_findings

        findings = regret_findings(run)
    timings = pd.DataFrame(
        {"policy": name, "replication": number, "seconds": seconds, **cell.values}
        for cell, name, key in run.manifest.results()
        for number, seconds in enumerate(run.seconds(key), 1)
    )
    seconds = timings.groupby("policy", sort=False)["seconds"].mean().map(figure).reset_index()
    failures = dict.fromkeys(run.manifest.failures.values())
    verdict = ("Among the policies that did not fail: " if failures else "") + findings.verdict
    return replace(
        findings,
        conclusion=replace(findings.conclusion, verdict="\n".join([verdict, *run.manifest.caveats])),
        notes=[*findings.notes, *(f"Left out: {_FOLDER.sub('(', failure)}" for failure in failures)],
        tables=[
            *findings.tables,
            TextTable("Time in the policy, for each replication", seconds, detail=True),
        ],
        frames=findings.frames | {"timings": timings},
        policies=_policy_lines(run.manifest) | findings.policies,
        pictures=findings.pictures + _fidelity_pictures(run),
    )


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
