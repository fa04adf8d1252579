"""The findings of a run whose policies played rounds, and so have regret."""

from functools import partial

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.core.conclusion import Conclusion
from cbandit.core.wording import counted, figure, joined, with_span
from cbandit.regret.curves import Curves
from cbandit.regret.paired import mean_interval
from cbandit.regret.standings import Standings
from cbandit.regret.suite import Entrant, with_setting
from cbandit.regret.suite_verdict import judge_suite, picks_sentence, worse_than_random
from cbandit.report import plots
from cbandit.report.curve_pictures import CurvePictures
from cbandit.report.findings import Findings, Picture, TextTable
from cbandit.report.problems import Finals, measure_of, problems_of, uniform_frame
from cbandit.report.regret_frames import cell_comparisons, result_frames
from cbandit.report.styles import styles
from cbandit.report.suite_findings import SCORE, SuiteViews, definitions, scopes, suite_frames, suite_notes
from cbandit.report.sweep_findings import judge_each, sweep_pictures, sweeps_whole_problems
from cbandit.runs.folder import Run
from cbandit.runs.tally import Tally

_MOST_SENTENCES = 8
_MOST_LINES = 12


def _curves(tally: Tally) -> Curves:
    return Curves(
        np.array(tally.rounds),
        {name: total / len(tally) for name, total in tally.sums.items()},
        {name: squares / max(len(tally) - 1, 1) for name, squares in tally.squares.items()},
        {name: np.array(tally.totals[name], dtype=float) for name in tally.sums},
    )


def _uniform(tally: Tally) -> Floats | None:
    recorded = np.array([tally.totals.get(name, []) for name in ("uniform_regret", "uniform_variance")])
    return recorded if recorded.shape[1] == len(tally) else None


def regret_findings(run: Run) -> Findings:
    return _Played(run).findings()


class _Played:
    """A plain run is one problem. A sweep or a suite may be several, with settings to choose among."""

    def __init__(self, run: Run) -> None:
        self.run, self.manifest, self.shown = run, run.manifest, run.manifest.plots.shown
        self.curves = {key: _curves(tally) for key, tally in run.tallies.items()}
        self.finals = {
            key: Finals(own.measure, own.regrets, _uniform(run.tallies[key]))
            for key, own in self.curves.items()
        }
        self.problems, self.keys = problems_of(self.manifest, self.finals)
        self.measure, self.standings = measure_of(self.problems), Standings(self.problems)
        self.is_plain = not self.manifest.cells[0].values
        self.is_one_problem = len(self.problems) == 1 and not self.manifest.suite

    def findings(self) -> Findings:
        manifest, standings = self.manifest, self.standings
        verdict, verdict_tables = self._verdict()
        entrants = self._every_setting() if self.is_one_problem else standings.entrants
        warning = worse_than_random(self.problems, [entrant for entrant in entrants if not entrant.is_mark])
        frames = result_frames(manifest, self.curves) | suite_frames(standings)
        frames["comparisons"] = (
            standings.comparisons if manifest.suite else cell_comparisons(manifest, self.curves)
        )
        if (uniform := uniform_frame(manifest, self.finals)) is not None:
            frames["uniform"] = uniform

        drawn = entrants if len(entrants) <= _MOST_LINES else standings.entrants
        pictures = CurvePictures(
            self.problems, drawn, lambda place: self.curves[self.keys[place]].averages(), manifest.plots
        ).pictures(all("optimal_actions" in own.means for own in self.curves.values()))
        pictures[:0] = sweep_pictures(manifest, self.finals, self.measure)
        if self.is_one_problem:
            tables = [self._totals(entrants), *self._gaps(frames["comparisons"])]
            pictures += self._plain_pictures() if self.is_plain else []
        else:
            views = SuiteViews(standings, manifest.plots)
            tables, pictures = views.tables(), pictures + views.pictures()
        return Findings(
            f"{manifest.name}: {self._extent()}, {counted(manifest.replications, 'replication')}",
            Conclusion("\n".join(filter(None, [verdict.verdict, warning])), verdict.winner, self._best()),
            self._notes(),
            tables + verdict_tables,
            frames,
            pictures,
            definitions=definitions(self.problems) + [SCORE] * (not self.is_one_problem),
        )

    def _extent(self) -> str:
        if self.is_plain:
            return counted(self.manifest.cells[0].rounds, "scored round")
        if self.manifest.suite:
            return counted(len(self.problems), "environment")
        return counted(len(self.manifest.cells), "setting")

    def _best(self) -> str | None:
        if self.standings.ranked and not self.is_plain:
            return self.standings.ranked[0].policy
        regrets = self.problems[0].candidates()
        return min(regrets, key=lambda name: regrets[name].mean(), default=None)

    def _verdict(self) -> tuple[Conclusion, list[TextTable]]:
        """A few problems that differ in a key get a sentence each. Otherwise one leader is sought over all."""
        manifest, tables = self.manifest, []
        if not manifest.suite:
            each = judge_each(self.problems, self.measure)
            if self.is_one_problem:
                return each[self.problems[0].label], []
            if (
                len(each) <= _MOST_SENTENCES
                and not sweeps_whole_problems(manifest)
                and manifest.replications > 1
            ):
                winners = {verdict.winner for verdict in each.values()}
                lines = [f"{label}: {verdict.verdict}" for label, verdict in each.items()]
                return Conclusion("\n".join(lines), winners.pop() if len(winners) == 1 else None), []
            frame = pd.DataFrame({"problem": list(each), "verdict": [v.verdict for v in each.values()]})
            tables = [TextTable("Each problem's verdict", frame, labels=2, detail=True)]
        overall = judge_suite(self.standings)
        lines = [overall.verdict, picks_sentence(self.standings)]
        return Conclusion("\n".join(filter(None, lines)), overall.winner), tables

    def _notes(self) -> list[str]:
        manifest = self.manifest
        notes = scopes(manifest.cells, self.problems) if manifest.replications > 1 else []
        if manifest.look > 1:
            notes.append(
                f"Replications were added, so this is look {manifest.look} at the results. "
                "The verdict allows for that."
            )
        if marks := list(dict.fromkeys(e.policy for e in self.standings.entrants if e.is_mark)):
            notes.append(f"Shown for reference, and left out of the verdict: {joined(marks)}.")
        return notes if self.is_one_problem else notes + suite_notes(self.standings)

    def _every_setting(self) -> list[Entrant]:
        """Of the one problem, with none picked."""
        marks = self.problems[0].marks
        return [Entrant(p, {label: s}, with_setting("", s), is_mark=p in marks) for label, p, s in self.keys]

    def _totals(self, entrants: list[Entrant]) -> TextTable:
        (problem,), rows = self.problems, []
        entrants = sorted(entrants, key=lambda entrant: entrant.regrets(problem).mean())
        for entrant in entrants:
            own = self.curves[self.keys[problem.label, entrant.policy, entrant.settings[problem.label]]]
            row = {"policy": self.shown(entrant.policy) + entrant.variant}
            row[f"{self.measure} (95% interval)"] = with_span(*map(float, mean_interval(own.regrets)))
            for other in ("regret", "reward")[self.measure == "regret" :]:
                row[other] = figure(own.finals[other].mean())
            rows.append(row)
        lowest = [(row, 1) for row, entrant in enumerate(entrants) if not entrant.is_mark][:1]
        return TextTable("Totals, averaged over replications", pd.DataFrame(rows), bold=frozenset(lowest))

    def _gaps(self, comparisons: pd.DataFrame) -> list[TextTable]:
        best, rows = self._best(), []
        for policy, other, *_, gap, low, high, p_value in (
            comparisons.itertuples(index=False) if self.is_plain else ()
        ):
            if best in (policy, other):
                behind = with_span(gap, low, high) if best == other else with_span(-gap, -high, -low)
                shown = "< 0.001" if p_value < 0.001 else figure(p_value)
                rows.append(
                    [self.shown(policy if best == other else other), self.shown(str(best)), behind, shown]
                )
        frame = pd.DataFrame(
            rows, columns=["policy", "leader", f"extra {self.measure} (95% interval)", "p-value"]
        )
        title = "Paired differences from the leader, corrected for multiple comparisons"
        return [TextTable(title, frame, labels=2, detail=True)] if rows else []

    def _plain_pictures(self) -> list[Picture]:
        cell, label = self.manifest.cells[0], f"final {self.measure}"
        style = styles(cell.policies)
        drawn = {name: key for name, key in cell.policies.items() if name not in self.manifest.plots.hide}
        if not drawn:
            return []
        finals = pd.DataFrame({self.shown(name): self.finals[key].regrets for name, key in drawn.items()})
        draw = partial(
            plots.spread, finals, label, {self.shown(name): style[name]["color"] for name in drawn}
        )
        pictures = [
            Picture("spread", f"Final {self.measure} in each replication. The bar is the mean.", draw)
        ]
        counts = [self.run.tallies[key].pulls for key in drawn.values()]
        if all(len(own) == len(cell.arms) and own.any() for own in counts):
            pulls = pd.DataFrame(counts, index=finals.columns, columns=cell.arms)
            pictures.append(
                Picture(
                    "pulls", "Each arm's share of a policy's pulls, in percent.", partial(plots.shares, pulls)
                )
            )
        return pictures
