"""Builds the findings of a summary of many runs, treating their environments as one suite."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.conclusion import Conclusion
from cbandit.core.errors import InputError
from cbandit.core.wording import counted
from cbandit.regret.standings import Standings
from cbandit.regret.suite import Problem
from cbandit.regret.suite_verdict import judge_suite, picks_sentence, worse_than_random
from cbandit.report.curve_pictures import CurvePictures
from cbandit.report.findings import Findings, Picture, TextTable
from cbandit.report.problems import Finals, ResultId, describe, problems_of
from cbandit.report.suite_findings import SCORE, SuiteViews, definitions, scopes, suite_frames, suite_notes
from cbandit.runs.appearance import PlotsSpec
from cbandit.runs.folder import MANIFEST, RunFolder
from cbandit.runs.records import Manifest

OVERVIEW_FOLDER = "cbandit-summary"
_MOST_PANELS = 24
"""With more problems, no curves are drawn. They would take most of the time, and each run's own page has them."""


def find_runs(path: Path) -> Iterator[Path]:
    """Yield the folders at or under a path that should be runs: those with a manifest, or with no run below them.

    The second kind are yielded so that the caller can report them.
    """
    children = [] if (path / MANIFEST).exists() else sorted(path.iterdir())
    folders = [c for c in children if c.is_dir() and c.name != OVERVIEW_FOLDER and not c.name.startswith(".")]
    if not folders:
        yield path
    for folder in folders:
        holds_runs = not folder.is_symlink() and any(folder.rglob(MANIFEST))
        yield from find_runs(folder) if holds_runs else [folder]


@dataclass(frozen=True)
class RunSummary:
    """The small part of a run that a summary needs. It comes from the CSV files, since the job files are large."""

    path: Path
    manifest: Manifest
    finals: dict[str, Finals]  # by key

    @classmethod
    def read(cls, path: Path) -> RunSummary:
        manifest = RunFolder(path).finished_manifest()
        if manifest.failures:
            raise InputError(
                f"{path} is incomplete, as a policy failed. Summarize it alone to see the others."
            )
        try:
            return cls(path, manifest, {} if manifest.is_log else _read_finals(path, manifest))
        except (OSError, KeyError, ValueError) as error:
            raise InputError(
                f"{path} has a replications.csv or a uniform.csv that is missing or damaged."
            ) from error

    def curves(self) -> dict[str, pd.DataFrame]:
        """Return each key's rows of metrics.csv. Raises OSError, KeyError or ValueError if it is missing or damaged."""
        metrics = pd.read_csv(self.path / "metrics.csv")
        starts = ~(metrics["round"].diff() > 0)  # a new result begins wherever the round does not rise
        keys = [key for *_, key in self.manifest.results()]
        return dict(zip(keys, (rows for _, rows in metrics.groupby(starts.cumsum())), strict=True))


def _read_finals(path: Path, manifest: Manifest) -> dict[str, Finals]:
    """Read each key's final regrets from replications.csv, with uniform play's from uniform.csv if it exists.

    The rows of these files are in the manifest's order, and then by replication.
    """

    def blocks(name: str, wanted: list[str], count: int) -> dict[str, Any]:
        """Read each wanted column of a file as an array of shape (count, replications)."""
        frame = pd.read_csv(path / name, usecols=lambda column: column in wanted, dtype=float)
        return {
            str(k): column.to_numpy().reshape(count, manifest.replications) for k, column in frame.items()
        }

    results = manifest.results()
    uniform, finals = {}, {}
    totals = blocks("replications.csv", ["regret", "pseudo_regret"], len(results))
    if (path / "uniform.csv").exists():
        labels = dict.fromkeys(describe(cell.setting) for cell in manifest.cells)
        found = blocks("uniform.csv", ["regret", "variance"], len(labels))
        uniform = dict(zip(labels, np.stack([found["regret"], found["variance"]], axis=1), strict=True))
    for row, (cell, _, key) in enumerate(results):
        has_pseudo_regret = "pseudo_regret" in totals and not np.isnan(totals["pseudo_regret"][row]).all()
        measure = "pseudo_regret" if has_pseudo_regret else "regret"
        finals[key] = Finals(measure, totals[measure][row], uniform.get(describe(cell.setting)))
        if np.isnan(finals[key].regrets).any():
            raise ValueError("a total is missing")
    return finals


def _labelled(digests: Sequence[RunSummary]) -> dict[str, RunSummary]:
    """Label each run with its name. Runs that share a name are numbered: "name #1", "name #2"."""
    name_counts = Counter(digest.manifest.name for digest in digests)
    last_number = Counter[str]()
    labelled = {}
    for digest in digests:
        label = name = digest.manifest.name
        while label in labelled or (name_counts[name] > 1 and label == name):
            last_number[name] += 1
            label = f"{name} #{last_number[name]}"
        labelled[label] = digest
    return labelled


def _runs_table(runs: dict[str, RunSummary], out: Path, detail: bool) -> TextTable:
    """Tabulate each run's verdict, with a link to its page wherever a relative path from `out` can reach it."""
    rows = [[label, run.path.name, run.manifest.verdict or ""] for label, run in runs.items()]
    pages = {(row, 0): (run.path / "report.html").resolve() for row, run in enumerate(runs.values())}
    links = {
        position: Path(os.path.relpath(page, out.resolve())).as_posix()
        for position, page in pages.items()
        if page.is_file() and page.anchor == out.resolve().anchor
    }
    frame = pd.DataFrame(rows, columns=["run", "folder", "verdict"])
    return TextTable("Each run's verdict", frame, labels=3, detail=detail, links=links)


def _caveats(runs: dict[str, RunSummary]) -> list[str]:
    return [f"{label}: {caveat}" for label, run in runs.items() for caveat in run.manifest.caveats]


def overview_notes(digests: Sequence[RunSummary]) -> list[str]:
    """Return every run's notes on the rows used and on what was done to its columns, each with the run's label."""
    runs = _labelled(digests).items()
    return [f"{label}: {note}" for label, run in runs for note in run.manifest.rows_used + run.manifest.notes]


def _policy_lines(runs: dict[str, RunSummary]) -> dict[str, str]:
    """Return a line on each policy. If runs describe one name differently, the line holds every description."""
    lines: dict[str, dict[str, None]] = {}
    for run in runs.values():
        for name, line in run.manifest.descriptions.items():
            lines.setdefault(name, {})[line] = None
    return {name: " In other runs: ".join(variants) for name, variants in lines.items()}


def overview_findings(digests: Sequence[RunSummary], out: Path, appearance: PlotsSpec) -> Findings:
    """Compare the policies across runs, for a page in the folder `out`. Runs on logs just list their verdicts."""
    runs = _labelled(digests)
    title = f"Summary of {counted(len(digests), 'run')}"
    problems: list[Problem] = []
    sources: dict[ResultId, tuple[str, str]] = {}  # each result's run label and key
    for label, run in runs.items():
        if not run.manifest.is_log:
            run_problems, keys = problems_of(run.manifest, run.finals, label)
            problems += run_problems
            sources |= {result_id: (label, key) for result_id, key in keys.items()}
    if not problems:
        verdict = "These runs evaluate logs, which have no regret to compare."
        return Findings(
            title,
            Conclusion("\n".join([verdict, *_caveats(runs)])),
            [],
            [_runs_table(runs, out, False)],
            policies=_policy_lines(runs),
        )

    standings = Standings(problems)
    overall = judge_suite(standings)
    views = SuiteViews(standings, appearance)
    lines = [overall.verdict, picks_sentence(standings), worse_than_random(problems, standings.competitors)]
    tables = views.tables()
    # If no policies can be compared overall, the runs' own verdicts are the main result and not a detail.
    runs_table = _runs_table(runs, out, detail=len(standings.ranked) > 1)
    return Findings(
        title,
        Conclusion("\n".join([*filter(None, lines), *_caveats(runs)]), overall.winner),
        [*scopes([c for run in digests for c in run.manifest.cells], problems), *suite_notes(standings)],
        [*tables[:2], runs_table, *tables[2:]],
        {"overview": _overview(standings)} | suite_frames(standings),
        views.pictures() + _curve_pictures(standings, runs, sources, appearance),
        definitions=[*definitions(problems), SCORE],
        policies=_policy_lines(runs),
    )


def _overview(standings: Standings) -> pd.DataFrame:
    """Build overview.csv: each policy's mean regret in each environment, its mean rank and its score.

    Only the policies that ran everywhere are ranked, so that every rank is among the same policies.
    """
    scores = standings.scores.set_index("policy")["score"]
    ranks = standings.means[scores.index].rank(axis=1).mean().rename("mean_rank")
    order = [*scores.index, *standings.means.columns.drop(scores.index)]
    table = pd.concat([standings.means.T, ranks, scores], axis=1).loc[order]
    return table.reset_index(names="policy", allow_duplicates=True)


def _curve_pictures(
    standings: Standings,
    runs: dict[str, RunSummary],
    sources: dict[ResultId, tuple[str, str]],
    appearance: PlotsSpec,
) -> list[Picture]:
    """Return the picture of cumulative regret, or none if there are too many problems or the curves cannot be read."""
    if len(standings.problems) > _MOST_PANELS:
        return []
    try:
        curves = {label: run.curves() for label, run in runs.items() if run.finals}
    except OSError, KeyError, ValueError:
        return []  # the tables need no curves
    averages = {result_id: curves[label][key] for result_id, (label, key) in sources.items()}
    pictures = CurvePictures(standings.problems, standings.entrants, averages.__getitem__, appearance)
    return pictures.pictures(has_optimal=False)[:1]
