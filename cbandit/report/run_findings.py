"""The findings of any run: those of its kind, and what all runs have."""

import json
from dataclasses import replace
from functools import partial

import pandas as pd

from cbandit.core.wording import figure
from cbandit.report.findings import Findings, Picture, TextTable
from cbandit.runs.folder import Run


def run_findings(run: Run) -> Findings:
    if run.manifest.is_log:
        from cbandit.report.log_findings import log_findings

        findings = log_findings(run)
        findings = replace(findings, winner=findings.best)
    else:
        from cbandit.report.regret_findings import regret_findings

        findings = regret_findings(run)
    timings = pd.DataFrame(
        {"policy": name, "replication": number, "seconds": record.seconds, **cell.values}
        for cell in run.manifest.cells
        for name, key in cell.policies.items()
        for number, record in enumerate(run.records[key], 1)
    )
    seconds = timings.groupby("policy", sort=False)["seconds"].mean().map(figure).reset_index()
    failures = dict.fromkeys(run.manifest.failures.values())
    verdict = ("Among the policies that did not fail: " if failures else "") + findings.verdict
    return replace(
        findings,
        verdict="\n".join([verdict, *run.manifest.caveats]),
        notes=[*findings.notes, *(f"Left out: {failure}" for failure in failures)],
        tables=[
            *findings.tables,
            TextTable("Time in the policy, for each replication", seconds, detail=True),
        ],
        frames=findings.frames | {"timings": timings},
        pictures=findings.pictures + _fidelity_pictures(run),
    )


def _fidelity_pictures(run: Run) -> list[Picture]:
    pictures = []
    for index, content in enumerate(run.folder.fidelities().values()):
        from cbandit.report.fidelity import fidelity_figure

        draw = partial(fidelity_figure, json.loads(content))
        name = f"fidelity-{index + 1}" if index else "fidelity"
        pictures.append(Picture(name, "The twin beside real rows that it was not fitted to.", draw))
    return pictures
