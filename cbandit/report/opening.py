"""Gives a run on a table the opening that a log's has: what to do, the gain in natural units, and the doubts."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from cbandit.core.amounts import Units
from cbandit.core.conclusion import Gain
from cbandit.regret.paired import mean_interval
from cbandit.report.findings import Findings, TextTable
from cbandit.runs.records import Manifest


def columns_tables(columns: Mapping[str, str]) -> list[TextTable]:
    """Return the table that says what was done with each column of the data, or none if that was not recorded."""
    frame = pd.DataFrame(columns.items(), columns=["column", ""])
    return [TextTable("What was done with each column", frame, labels=2, detail=True)] if columns else []


def with_opening(findings: Findings, manifest: Manifest, failures: list[str]) -> Findings:
    """Add the failures to a log's doubts, and write the opening of a single run on a table. Other runs have none."""
    conclusion = findings.conclusion
    cell = manifest.cells[0]
    if manifest.is_log:
        return replace(findings, conclusion=replace(conclusion, doubts=(*conclusion.doubts, *failures)))
    if cell.kind != "table" or cell.values or conclusion.best is None:
        return findings
    shown = manifest.plots.shown(conclusion.best)
    headline = f"Use the policy {shown}."
    if conclusion.winner is None:
        headline = f"The best guess is to use the policy {shown}. It is not proven to be the best."
    judgement, *warnings = conclusion.verdict.splitlines()
    conclusion = replace(
        conclusion,
        advice=(headline, f"{judgement} To get its choice for each new row, use cbandit recommend."),
        gains=tuple(_gains(findings.frames, manifest, conclusion.best)),
        doubts=(*warnings, *manifest.caveats, *failures),
    )
    tables = [*findings.tables, *columns_tables(cell.columns)]
    return replace(findings, conclusion=conclusion, tables=tables, page="table.html")


def _gains(frames: Mapping[str, pd.DataFrame], manifest: Manifest, best: str) -> list[Gain]:
    """Return the best policy's gains for each row: over the runner-up, and over choosing at random."""
    cell = manifest.cells[0]
    if manifest.replications < 2:
        return []
    pairs = frames["comparisons"]
    prefix = "pseudo_regret_" if "pseudo_regret_difference" in pairs else ""
    columns = ["policy", "other", *(prefix + name for name in ("difference", "low", "high"))]
    leads = [
        ((gap, low, high), policy) if other == best else ((-gap, -high, -low), other)
        for policy, other, gap, low, high in pairs[columns].itertuples(index=False)
        if best in (policy, other)
    ]
    over = {
        f"Against {manifest.plots.shown(rival)}, the runner-up": lead for lead, rival in sorted(leads)[:1]
    }
    if "uniform" in frames and not any(rival in cell.uniform for _, rival in sorted(leads)[:1]):
        totals = frames["replications"]
        regrets = totals.loc[totals["policy"] == best, "pseudo_regret" if prefix else "regret"].to_numpy()
        mean, low, high = map(float, mean_interval(frames["uniform"]["regret"].to_numpy() - regrets))
        over["Against choosing at random"] = mean, low, high
    units = Units("right choices", True, is_rate=True) if cell.labelled else Units("reward", False)
    gains = []
    for caption, (gain, low, high) in over.items():
        if gain or low < high:
            figure, interval = units.amount(gain / cell.rounds, low / cell.rounds, high / cell.rounds)
            standing = (
                "That is proven"
                if low > 0
                else "It is proven to be worse"
                if high < 0
                else "That is not proven"
            )
            gains.append(Gain(caption, figure, f"{standing} (95% interval: {interval})."))
    return gains
