"""Builds the findings of a run whose policies played rounds, and so have regret."""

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
"""A sweep with at most this many problems gets a verdict sentence for each."""
_MOST_LINES = 12
"""With more settings than this, the plots show only each policy's picked setting."""


def _curves(tally: Tally) -> Curves:
    """Turn a tally's sums into the mean and the variance of each curve, with each replication's total."""
    return Curves(
        np.array(tally.rounds),
        {name: total / len(tally) for name, total in tally.sums.items()},
        {name: squares / max(len(tally) - 1, 1) for name, squares in tally.squares.items()},
        {name: np.array(tally.totals[name], dtype=float) for name in tally.sums},
    )


def _uniform_regret(tally: Tally) -> Floats | None:
    """Return the mean and the variance of uniform play's regret, (2, replications), or None if any are missing."""
    recorded = np.array([tally.totals.get(name, []) for name in ("uniform_regret", "uniform_variance")])
    return recorded if recorded.shape[1] == len(tally) else None


def regret_findings(run: Run) -> Findings:
    return _RegretReport(run).findings()


class _RegretReport:
    """Builds the findings of one run.

    A plain run, which has no sweep and no suite, is one problem. A sweep or a suite may be several problems, and may
    have settings of a policy to choose among.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.manifest = run.manifest
        self.shown = run.manifest.plots.shown
        self.curves = {key: _curves(tally) for key, tally in run.tallies.items()}
        self.finals = {
            key: Finals(curves.measure, curves.regrets, _uniform_regret(run.tallies[key]))
            for key, curves in self.curves.items()
        }
        self.problems, self.keys = problems_of(self.manifest, self.finals)
        self.measure = measure_of(self.problems)
        self.standings = Standings(self.problems)
        self.is_plain = not self.manifest.cells[0].values
        self.is_one_problem = len(self.problems) == 1 and not self.manifest.suite

    def findings(self) -> Findings:
        manifest = self.manifest
        standings = self.standings
        verdict, verdict_tables = self._verdict()
        entrants = self._every_setting() if self.is_one_problem else standings.entrants
        warning = worse_than_random(self.problems, [entrant for entrant in entrants if not entrant.is_oracle])
        frames = result_frames(manifest, self.curves) | suite_frames(standings)
        frames["comparisons"] = (
            standings.comparisons if manifest.suite else cell_comparisons(manifest, self.curves)
        )
        if (uniform := uniform_frame(manifest, self.finals)) is not None:
            frames["uniform"] = uniform

        drawn = entrants if len(entrants) <= _MOST_LINES else standings.entrants
        pictures = CurvePictures(
            self.problems,
            drawn,
            lambda result_id: self.curves[self.keys[result_id]].averages(),
            manifest.plots,
        ).pictures(all("optimal_actions" in curves.means for curves in self.curves.values()))
        pictures[:0] = sweep_pictures(manifest, self.finals, self.measure)
        if self.is_one_problem:
            tables = [self._totals_table(entrants), *self._gap_tables(frames["comparisons"])]
            if self.is_plain:
                pictures += self._plain_pictures()
        else:
            views = SuiteViews(standings, manifest.plots)
            tables = views.tables()
            pictures += views.pictures()
        return Findings(
            f"{manifest.name}: {self._extent()}, {counted(manifest.replications, 'replication')}",
            Conclusion("\n".join(filter(None, [verdict.verdict, warning])), verdict.winner, self._best()),
            self._notes(),
            tables + verdict_tables,
            frames,
            pictures,
            definitions=definitions(self.problems) + ([] if self.is_one_problem else [SCORE]),
        )

    def _extent(self) -> str:
        """Describe the size of the run for its title, in rounds, environments or settings."""
        if self.is_plain:
            return counted(self.manifest.cells[0].rounds, "scored round")
        if self.manifest.suite:
            return counted(len(self.problems), "environment")
        return counted(len(self.manifest.cells), "setting")

    def _best(self) -> str | None:
        """Return the policy with the best score or the lowest mean regret, whether or not its lead is significant."""
        if self.standings.ranked and not self.is_plain:
            return self.standings.ranked[0].policy
        regrets = self.problems[0].candidates()
        return min(regrets, key=lambda name: regrets[name].mean(), default=None)

    def _verdict(self) -> tuple[Conclusion, list[TextTable]]:
        """Return the verdict, and any tables that go with it.

        A sweep over a few variants of one problem gets a sentence for each. Otherwise one leader is sought over all
        the problems.
        """
        manifest = self.manifest
        tables = []
        if not manifest.suite:
            by_problem = judge_each(self.problems, self.measure)
            if self.is_one_problem:
                return by_problem[self.problems[0].label], []
            if (
                len(by_problem) <= _MOST_SENTENCES
                and not sweeps_whole_problems(manifest)
                and manifest.replications > 1
            ):
                winners = {verdict.winner for verdict in by_problem.values()}
                lines = [f"{label}: {verdict.verdict}" for label, verdict in by_problem.items()]
                return Conclusion("\n".join(lines), winners.pop() if len(winners) == 1 else None), []
            frame = pd.DataFrame(
                {"problem": list(by_problem), "verdict": [v.verdict for v in by_problem.values()]}
            )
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
        if oracles := list(dict.fromkeys(e.policy for e in self.standings.entrants if e.is_oracle)):
            notes.append(f"Shown for reference, and left out of the verdict: {joined(oracles)}.")
        return notes if self.is_one_problem else notes + suite_notes(self.standings)

    def _every_setting(self) -> list[Entrant]:
        """Return an entrant for every setting of every policy in the run's only problem, with no setting picked."""
        oracles = self.problems[0].oracles
        return [
            Entrant(policy, {label: setting}, with_setting("", setting), is_oracle=policy in oracles)
            for label, policy, setting in self.keys
        ]

    def _totals_table(self, entrants: list[Entrant]) -> TextTable:
        """Tabulate each entrant's mean final regret and reward, with the lowest regret of any competitor in bold."""
        (problem,) = self.problems
        rows = []
        other_measures = ("reward",) if self.measure == "regret" else ("regret", "reward")
        entrants = sorted(entrants, key=lambda entrant: entrant.regrets(problem).mean())
        for entrant in entrants:
            curves = self.curves[self.keys[problem.label, entrant.policy, entrant.settings[problem.label]]]
            row = {"policy": self.shown(entrant.policy) + entrant.variant}
            row[f"{self.measure} (95% interval)"] = with_span(*map(float, mean_interval(curves.regrets)))
            for other in other_measures:
                row[other] = figure(curves.finals[other].mean())
            rows.append(row)
        lowest = [(row, 1) for row, entrant in enumerate(entrants) if not entrant.is_oracle][:1]
        return TextTable("Totals, averaged over replications", pd.DataFrame(rows), bold=frozenset(lowest))

    def _gap_tables(self, comparisons: pd.DataFrame) -> list[TextTable]:
        """Return a table of each policy's paired difference from the leader. Only a plain run has one."""
        if not self.is_plain:
            return []
        best = self._best()
        rows = []
        for policy, other, *_, gap, low, high, p_value in comparisons.itertuples(index=False):
            if best in (policy, other):
                behind = with_span(gap, low, high) if best == other else with_span(-gap, -high, -low)
                p_text = "< 0.001" if p_value < 0.001 else figure(p_value)
                rows.append(
                    [self.shown(policy if best == other else other), self.shown(str(best)), behind, p_text]
                )
        frame = pd.DataFrame(
            rows, columns=["policy", "leader", f"extra {self.measure} (95% interval)", "p-value"]
        )
        title = "Paired differences from the leader, corrected for multiple comparisons"
        return [TextTable(title, frame, labels=2, detail=True)] if rows else []

    def _plain_pictures(self) -> list[Picture]:
        """Return the pictures that only a plain run has: the spread of final regrets, and the arms' shares of pulls."""
        cell = self.manifest.cells[0]
        label = f"final {self.measure}"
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
        if all(len(by_arm) == len(cell.arms) and by_arm.any() for by_arm in counts):
            pulls = pd.DataFrame(counts, index=finals.columns, columns=cell.arms)
            pictures.append(
                Picture(
                    "pulls", "Each arm's share of a policy's pulls, in percent.", partial(plots.shares, pulls)
                )
            )
        return pictures
