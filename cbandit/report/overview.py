"""Builds the findings of a summary of many runs, treating their environments as one suite."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd

from cbandit.core.conclusion import Conclusion
from cbandit.core.errors import InputError
from cbandit.core.wording import counted
from cbandit.regret.standings import Standings
from cbandit.regret.suite_verdict import judge_suite, picks_sentence, worse_than_random
from cbandit.report.curve_pictures import CurvePictures
from cbandit.report.findings import Findings, Picture, TextTable
from cbandit.report.joining import Joined, join_runs
from cbandit.report.run_findings import failure_notes
from cbandit.report.run_summary import RunSummary
from cbandit.report.suite_findings import SCORE, SuiteViews, definitions, scopes, suite_frames, suite_notes
from cbandit.runs.appearance import PlotsSpec
from cbandit.runs.folder import MANIFEST
from cbandit.runs.tuning import PER_ENVIRONMENT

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


class Overview:
    """Several runs, joined into one suite. Runs on logs only list their verdicts."""

    def __init__(self, summaries: Sequence[RunSummary], passed_over: Sequence[str] = ()) -> None:
        """`passed_over` has a sentence on each folder that could not be read."""
        self._runs = _labelled(summaries)
        self._passed_over = passed_over
        self._joined = join_runs({label: run for label, run in self._runs.items() if run.finals})

    def appearance(self) -> PlotsSpec:
        """Return plot settings with the names that the runs give their policies and environments.

        Where two things would get one name, each keeps its own.
        """
        names: dict[str, str] = {}
        for (label, name), joined_name in self._joined.names.items():
            if shown := self._runs[label].manifest.plots.names.get(name):
                names.setdefault(joined_name, shown)
        for (label, name), joined_label in self._joined.labels.items():
            if shown := self._runs[label].manifest.plots.names.get(name):
                names.setdefault(joined_label, shown)
        policies, environments, _ = self.known_names()
        uses = Counter(names.get(name, name) for name in [*policies, *environments])
        return PlotsSpec(names={name: shown for name, shown in names.items() if uses[shown] == 1})

    def known_names(self) -> tuple[list[str], list[str], list[str]]:
        """Return the arguments of `PlotsSpec.check`: the summary's policies, environments and second entries."""
        policies = list(dict.fromkeys(self._joined.names.values()))
        environments = [problem.label for problem in self._joined.problems]
        return policies, environments, [name + PER_ENVIRONMENT for name in policies]

    def data_notes(self) -> list[str]:
        """Return every run's notes on the rows used and on what was done to its columns, each with its label."""
        runs = self._runs.items()
        return [
            f"{label}: {note}" for label, run in runs for note in run.manifest.rows_used + run.manifest.notes
        ]

    def _policy_lines(self) -> dict[str, str]:
        return {
            self._joined.names.get((label, name), name): line
            for label, run in self._runs.items()
            for name, line in run.manifest.descriptions.items()
        }

    def findings(self, out: Path, appearance: PlotsSpec) -> Findings:
        """Compare the policies across the runs, for a page in the folder `out`."""
        runs = self._runs
        failures = [f"{label}: {note}" for label, run in runs.items() for note in failure_notes(run.manifest)]
        verdict = "These runs evaluate logs, which have no regret to compare."
        findings = Findings(
            f"Summary of {counted(len(runs), 'run')}",
            Conclusion("\n".join([verdict, *_caveats(runs)])),
            [*self._joined.notes, *failures, *self._passed_over],
            [_runs_table(runs, out, detail=False)],
            policies=self._policy_lines(),
            appearance=appearance,
        )
        if not self._joined.problems:
            return findings

        standings = Standings(self._joined.problems)
        problems = standings.problems
        overall = judge_suite(standings)
        views = SuiteViews(standings, appearance)
        lines = [
            overall.verdict,
            picks_sentence(standings),
            worse_than_random(problems, standings.competitors),
        ]
        cells = [cell for run in runs.values() for cell in run.manifest.cells]
        tables = views.tables()
        # If no policies can be compared overall, the runs' own verdicts are the main result and not a detail.
        runs_table = _runs_table(runs, out, detail=len(standings.ranked) > 1)
        return replace(
            findings,
            conclusion=Conclusion("\n".join([*filter(None, lines), *_caveats(runs)]), overall.winner),
            notes=[*findings.notes, *scopes(cells, problems), *suite_notes(standings)],
            tables=[*(t for t in tables if not t.detail), runs_table, *(t for t in tables if t.detail)],
            frames={"overview": _overview(standings)} | suite_frames(standings),
            pictures=views.pictures() + _curve_pictures(standings, runs, self._joined, appearance),
            definitions=[*definitions(problems), SCORE],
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
    standings: Standings, runs: Mapping[str, RunSummary], joined: Joined, appearance: PlotsSpec
) -> list[Picture]:
    """Return the picture of cumulative regret, or none if there are too many problems or the curves cannot be read."""
    if len(standings.problems) > _MOST_PANELS:
        return []
    curves = cache(lambda label, replications: runs[label].curves(replications))
    try:
        averages = {result: curves(label, n)[key] for result, (label, key, n) in joined.sources.items()}
    except OSError, KeyError, ValueError, InputError:
        return []  # the tables need no curves
    pictures = CurvePictures(standings.problems, standings.entrants, averages.__getitem__, appearance)
    return pictures.pictures(has_optimal=False)[:1]
