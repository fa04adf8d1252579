"""The findings of a run whose policies played rounds, and so have regret."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cbandit.core.wording import counted, figure, with_span
from cbandit.regret.curves import Curves
from cbandit.regret.paired import alpha_at_look, compare, count_pairs, mean_interval
from cbandit.regret.verdict import judge
from cbandit.report import plots
from cbandit.report.findings import Findings, Picture, TextTable
from cbandit.report.sweep_findings import describe, sweep_picture, sweep_verdict
from cbandit.runs.folder import Run
from cbandit.runs.records import CellRecord, PolicyRecord


@dataclass(frozen=True)
class _Cell:
    record: CellRecord
    curves: dict[str, Curves]

    @property
    def measure(self) -> str:
        return next(iter(self.curves.values())).measure

    def finals(self, measure: str | None = None) -> pd.DataFrame:
        """Replications by policies."""
        return pd.DataFrame(
            {name: c.values[measure or self.measure][:, -1] for name, c in self.curves.items()}
        )


def _curves(records: list[PolicyRecord]) -> Curves:
    first = records[0].results
    values = {
        name: np.array([record.results["curves"][name] for record in records])
        for name in first["curves"]
        if name != "optimal_actions"
    }
    return Curves(np.array(first["rounds"]), values)


def regret_findings(run: Run) -> Findings:
    manifest = run.manifest
    by_key = {key: _curves(records) for key, records in run.records.items()}
    cells = [
        _Cell(cell, {name: by_key[key] for name, key in cell.policies.items()}) for cell in manifest.cells
    ]
    measure = min(cell.measure for cell in cells).replace("_", "-")
    family = sum(count_pairs(len(cell.curves)) for cell in cells)
    comparisons = [_comparisons(cell, alpha_at_look(manifest.look), family) for cell in cells]
    finals = [cell.finals() for cell in cells]

    pictures = [
        Picture(
            name,
            f"Cumulative {label}, with 95% intervals.{_panels_note(cells)}",
            partial(_draw, cells, name, label),
        )
        for name, label in (("regret", measure), ("reward", "reward"))
    ]
    if manifest.cells[0].values:
        verdict = sweep_verdict(manifest, finals, measure)
        pictures.insert(0, sweep_picture(manifest, finals, measure))
        title = f"{manifest.name}: {counted(len(cells), 'setting')}"
    else:
        verdict = judge(finals[0], measure, manifest.look)
        caption = f"Final {measure} in each replication. The bar is the mean."
        pictures.append(Picture("spread", caption, partial(plots.spread, finals[0], f"final {measure}")))
        pictures.append(
            Picture("pulls", "Each arm's share of a policy's pulls.", partial(plots.shares, _pulls(run)))
        )
        title = f"{manifest.name}: {counted(manifest.cells[0].rounds, 'scored round')}"

    return Findings(
        f"{title}, {counted(manifest.replications, 'replication')}",
        verdict.sentence,
        _notes(run) if manifest.replications > 1 else [],
        [_summary_table(cells, measure), *_comparison_table(cells, comparisons, measure)],
        _frames(cells, comparisons),
        pictures,
        best=str(finals[0].mean().idxmin()),
        winner=verdict.winner,
    )


def _notes(run: Run) -> list[str]:
    notes = list(dict.fromkeys(cell.scope for cell in run.manifest.cells if cell.scope))
    if (look := run.manifest.look) > 1:
        notes.append(
            f"Replications were added, so this is look {look} at the results. The verdict allows for that."
        )
    return notes


def _comparisons(cell: _Cell, alpha: float, family: int) -> pd.DataFrame:
    table = compare(cell.finals("regret"), alpha, family)
    if cell.measure == "regret":
        return table
    return table.join(compare(cell.finals(), alpha, family).iloc[:, 2:].add_prefix("pseudo_regret_"))


def _frames(cells: list[_Cell], comparisons: list[pd.DataFrame]) -> dict[str, pd.DataFrame]:
    parts: dict[str, list[pd.DataFrame]] = {
        "summary": [],
        "replications": [],
        "metrics": [],
        "comparisons": [],
    }
    for cell, pairs in zip(cells, comparisons, strict=True):
        swept = cell.record.values
        parts["comparisons"].append(pairs.assign(**swept))
        for name, curves in cell.curves.items():
            parts["summary"].append(pd.DataFrame([{"policy": name, **curves.summary(), **swept}]))
            parts["replications"].append(pd.DataFrame({"policy": name, **curves.totals(), **swept}))
            parts["metrics"].append(pd.DataFrame({"policy": name, **curves.averages(), **swept}))
    return {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}


def _swept(cell: _Cell) -> dict[str, str]:
    return {"setting": describe(cell.record.values)} if cell.record.values else {}


def _summary_table(cells: list[_Cell], measure: str) -> TextTable:
    rows = []
    for cell in cells:
        for name, curves in sorted(cell.curves.items(), key=lambda item: item[1].finals.mean()):
            row = _swept(cell) | {"policy": name}
            row[f"{measure} (95% interval)"] = with_span(*map(float, mean_interval(curves.finals)))
            for other in ("regret", "reward")[measure == "regret" :]:
                row[other] = figure(curves.values[other][:, -1].mean())
            rows.append(row)
    return TextTable(
        "Totals, averaged over replications", pd.DataFrame(rows), labels=1 + len(_swept(cells[0]))
    )


def _comparison_table(cells: list[_Cell], comparisons: list[pd.DataFrame], measure: str) -> list[TextTable]:
    rows = []
    for cell, pairs in zip(cells, comparisons, strict=True):
        best = cell.finals().mean().idxmin()
        for policy, other, *_, gap, low, high, p_value in pairs.itertuples(index=False):
            if best in (policy, other):
                behind = with_span(gap, low, high) if best == other else with_span(-gap, -high, -low)
                shown = "< 0.001" if p_value < 0.001 else figure(p_value)
                names = {"policy": policy if best == other else other, "leader": best}
                rows.append(
                    _swept(cell) | names | {f"extra {measure} (95% interval)": behind, "p-value": shown}
                )
    title = "Paired differences from the leader, corrected for multiple comparisons"
    return (
        [TextTable(title, pd.DataFrame(rows), labels=2 + len(_swept(cells[0])), detail=True)] if rows else []
    )


def _panels_note(cells: list[_Cell]) -> str:
    return f" These are the first {plots.MOST_PANELS} settings." if len(cells) > plots.MOST_PANELS else ""


def _draw(cells: list[_Cell], name: str, label: str) -> Figure:
    panels = {
        describe(cell.record.values): {
            policy: (
                c.rounds.astype(float),
                *mean_interval(c.values[cell.measure if name == "regret" else name]),
            )
            for policy, c in cell.curves.items()
        }
        for cell in cells[: plots.MOST_PANELS]
    }
    return plots.bands(panels, "scored round", f"cumulative {label}")


def _pulls(run: Run) -> pd.DataFrame:
    cell = run.manifest.cells[0]
    counts = [
        np.sum([record.results["pulls"] for record in run.records[key]], axis=0)
        for key in cell.policies.values()
    ]
    return pd.DataFrame(counts, index=list(cell.policies), columns=cell.arms)
