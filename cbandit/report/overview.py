"""Many runs side by side, as one suite."""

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
from cbandit.report.problems import Finals, Place, describe, problems_of
from cbandit.report.suite_findings import SCORE, SuiteViews, definitions, scopes, suite_frames, suite_notes
from cbandit.runs.appearance import PlotsSpec
from cbandit.runs.folder import MANIFEST, RunFolder
from cbandit.runs.records import Manifest

OVERVIEW_FOLDER = "cbandit-summary"
_MOST_PANELS = 24  # beyond this, drawing would take most of the time, and each run's own page has its curves


def find_runs(path: Path) -> Iterator[Path]:
    """The folders at or under a path that should be runs: those with a manifest, or with no run below."""
    children = [] if (path / MANIFEST).exists() else sorted(path.iterdir())
    folders = [c for c in children if c.is_dir() and c.name != OVERVIEW_FOLDER and not c.name.startswith(".")]
    if not folders:
        yield path
    for folder in folders:
        holds_runs = not folder.is_symlink() and any(folder.rglob(MANIFEST))
        yield from find_runs(folder) if holds_runs else [folder]


@dataclass(frozen=True)
class Digest:
    """The little of a run that an overview needs. It reads the CSV files, and not the jobs, which are large."""

    path: Path
    manifest: Manifest
    finals: dict[str, Finals]  # by key

    @classmethod
    def read(cls, path: Path) -> Digest:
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
        """By key. Raises OSError, KeyError or ValueError if metrics.csv is missing or damaged."""
        metrics = pd.read_csv(self.path / "metrics.csv")
        starts = ~(metrics["round"].diff() > 0)
        keys = [key for *_, key in self.manifest.results()]
        return dict(zip(keys, (rows for _, rows in metrics.groupby(starts.cumsum())), strict=True))


def _read_finals(path: Path, manifest: Manifest) -> dict[str, Finals]:
    """Rows are in the manifest's order, and then by replication."""

    def blocks(name: str, wanted: list[str], count: int) -> dict[str, Any]:
        frame = pd.read_csv(path / name, usecols=lambda column: column in wanted, dtype=float)
        return {
            str(k): column.to_numpy().reshape(count, manifest.replications) for k, column in frame.items()
        }

    results, uniform, finals = manifest.results(), {}, {}
    totals = blocks("replications.csv", ["regret", "pseudo_regret"], len(results))
    if (path / "uniform.csv").exists():
        labels = dict.fromkeys(describe(cell.setting) for cell in manifest.cells)
        found = blocks("uniform.csv", ["regret", "variance"], len(labels))
        uniform = dict(zip(labels, np.stack([found["regret"], found["variance"]], axis=1), strict=True))
    for row, (cell, _, key) in enumerate(results):
        is_known = "pseudo_regret" in totals and not np.isnan(totals["pseudo_regret"][row]).all()
        measure = "pseudo_regret" if is_known else "regret"
        finals[key] = Finals(measure, totals[measure][row], uniform.get(describe(cell.setting)))
        if np.isnan(finals[key].regrets).any():
            raise ValueError("a total is missing")
    return finals


def _labelled(digests: Sequence[Digest]) -> dict[str, Digest]:
    names, seen, labelled = Counter(digest.manifest.name for digest in digests), Counter[str](), {}
    for digest in digests:
        label = name = digest.manifest.name
        while label in labelled or (names[name] > 1 and label == name):
            seen[name] += 1
            label = f"{name} #{seen[name]}"
        labelled[label] = digest
    return labelled


def _runs_table(runs: dict[str, Digest], out: Path, detail: bool) -> TextTable:
    rows = [[label, run.path.name, run.manifest.verdict or ""] for label, run in runs.items()]
    pages = {(row, 0): (run.path / "report.html").resolve() for row, run in enumerate(runs.values())}
    links = {
        spot: Path(os.path.relpath(page, out.resolve())).as_posix()
        for spot, page in pages.items()
        if page.is_file() and page.anchor == out.resolve().anchor
    }
    frame = pd.DataFrame(rows, columns=["run", "folder", "verdict"])
    return TextTable("Each run's verdict", frame, labels=3, detail=detail, links=links)


def _caveats(runs: dict[str, Digest]) -> list[str]:
    return [f"{label}: {caveat}" for label, run in runs.items() for caveat in run.manifest.caveats]


def overview_notes(digests: Sequence[Digest]) -> list[str]:
    """Each run's rows, and what was done to its columns."""
    runs = _labelled(digests).items()
    return [f"{label}: {note}" for label, run in runs for note in run.manifest.rows_used + run.manifest.notes]


def _policy_lines(runs: dict[str, Digest]) -> dict[str, str]:
    lines: dict[str, dict[str, None]] = {}
    for run in runs.values():
        for name, line in run.manifest.descriptions.items():
            lines.setdefault(name, {})[line] = None
    return {name: " In other runs: ".join(own) for name, own in lines.items()}


def overview_findings(digests: Sequence[Digest], out: Path, appearance: PlotsSpec) -> Findings:
    runs, title = _labelled(digests), f"Summary of {counted(len(digests), 'run')}"
    problems: list[Problem] = []
    places: dict[Place, tuple[str, str]] = {}  # the run and the key
    for label, run in runs.items():
        if not run.manifest.is_log:
            own, keys = problems_of(run.manifest, run.finals, label)
            problems += own
            places |= {place: (label, key) for place, key in keys.items()}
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
    overall, views = judge_suite(standings), SuiteViews(standings, appearance)
    lines = [overall.verdict, picks_sentence(standings), worse_than_random(problems, standings.competitors)]
    # With no overall comparison, the runs' own verdicts are the news.
    tables, listed = views.tables(), _runs_table(runs, out, detail=len(standings.ranked) > 1)
    return Findings(
        title,
        Conclusion("\n".join([*filter(None, lines), *_caveats(runs)]), overall.winner),
        [*scopes([c for run in digests for c in run.manifest.cells], problems), *suite_notes(standings)],
        [*tables[:2], listed, *tables[2:]],
        {"overview": _overview(standings)} | suite_frames(standings),
        views.pictures() + _curve_pictures(standings, runs, places, appearance),
        definitions=[*definitions(problems), SCORE],
        policies=_policy_lines(runs),
    )


def _overview(standings: Standings) -> pd.DataFrame:
    """Ranks are among the policies that ran everywhere, so that each is against the same line-up."""
    scores = standings.scores.set_index("policy")["score"]
    ranks = standings.means[scores.index].rank(axis=1).mean().rename("mean_rank")
    order = [*scores.index, *standings.means.columns.drop(scores.index)]
    table = pd.concat([standings.means.T, ranks, scores], axis=1).loc[order]
    return table.reset_index(names="policy", allow_duplicates=True)


def _curve_pictures(
    standings: Standings, runs: dict[str, Digest], places: dict[Place, tuple[str, str]], appearance: PlotsSpec
) -> list[Picture]:
    if len(standings.problems) > _MOST_PANELS:
        return []
    try:
        curves = {label: run.curves() for label, run in runs.items() if run.finals}
    except OSError, KeyError, ValueError:
        return []  # the tables need no curves
    averages = {place: curves[label][key] for place, (label, key) in places.items()}
    return CurvePictures(standings.problems, standings.entrants, averages.__getitem__, appearance).pictures(
        False
    )[:1]
