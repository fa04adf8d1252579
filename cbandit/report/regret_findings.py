"""Builds the findings of a run whose policies played rounds, and so have regret."""

from functools import partial

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.core.conclusion import Conclusion
from cbandit.core.wording import counted, figure, joined, with_span
from cbandit.regret.paired import mean_interval
from cbandit.regret.standings import Standings
from cbandit.regret.suite import Entrant, with_setting
from cbandit.regret.suite_verdict import judge_suite, picks_sentence, worse_than_random
from cbandit.report import plots
from cbandit.report.curve_pictures import CurvePictures
from cbandit.report.findings import Findings, Picture, TextTable
from cbandit.report.problems import Finals, measure_of, problems_of, tuning_frame, uniform_frame
from cbandit.report.regret_frames import cell_comparisons, curves_of, result_frames
from cbandit.report.styles import styles
from cbandit.report.suite_findings import (
    FAILED,
    SCORE,
    SuiteViews,
    definitions,
    measure_title,
    scopes,
    suite_frames,
    suite_notes,
)
from cbandit.report.sweep_findings import judge_each, sweep_pictures, sweeps_whole_problems
from cbandit.runs.folder import Run
from cbandit.runs.tally import Tally
from cbandit.runs.tuning import tuning_key

_MOST_SENTENCES = 8
"""A sweep with at most this many problems gets a verdict sentence for each."""
_MOST_LINES = 12
"""With more settings than this, the plots show only each policy's picked setting."""
_PAPER_COLUMNS = {
    f"{column}_{amount}": f"{title} {amount}"
    for column, title in (("final", "final"), ("mean_cumulative", "mean"), ("sd_cumulative", "SD"))
    for amount in ("reward", "regret")
}
"""The six columns of the paper's Tables 2, 4 and 5: their names in summary.csv, and their titles."""


def _uniform_regret(tally: Tally) -> Floats | None:
    """Return the mean and the variance of uniform play's regret, (2, replications), or None if any are missing."""
    recorded = np.array([tally.totals.get(name, []) for name in ("uniform_regret", "uniform_variance")])
    return recorded if recorded.shape[1] == len(tally) else None


def _tuning_totals(tally: Tally | None, measure: str) -> Floats | None:
    """Return a result's regret and uniform play's in its tuning replications, (2, replications), if it has any."""
    return np.array([tally.totals[measure], tally.totals["uniform_regret"]]) if tally else None


def _two_decimals(value: float) -> str:
    """Format a number to two decimal places as the paper does, or to three digits if that shows more."""
    return f"{value:,.2f}" if 1 <= abs(value) < 1e12 else figure(value)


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
        self.curves = {key: curves_of(run.tallies[key], self.manifest.measures) for key in self.manifest.keys}
        self.finals = {
            key: Finals(
                curves.measure,
                curves.regrets,
                _uniform_regret(run.tallies[key]),
                _tuning_totals(run.tallies.get(tuning_key(key)), curves.measure),
                curves.measures,
            )
            for key, curves in self.curves.items()
        }
        planned, self.keys = problems_of(run.planned, self.finals)
        self.standings = Standings(planned)
        self.problems = self.standings.problems
        self.measure = measure_of(self.problems)
        self.is_plain = not self.manifest.cells[0].values
        self.is_one_problem = len(planned) == 1 and not self.manifest.suite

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
        if (tuning := tuning_frame(manifest, self.finals)) is not None:
            frames["tuning"] = tuning

        drawn = entrants if len(entrants) <= _MOST_LINES else standings.entrants
        pictures = CurvePictures(
            self.problems,
            drawn,
            lambda result_id: self.curves[self.keys[result_id]].averages(),
            manifest.plots,
        ).pictures(all("optimal_actions" in curves.means for curves in self.curves.values()))
        pictures[:0] = sweep_pictures(manifest, self.finals, self.measure)
        if self.is_one_problem:
            tables = [
                self._totals_table(entrants),
                self._paper_table(entrants),
                *self._gap_tables(frames["comparisons"]),
            ]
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
            return counted(len(self.standings.planned), "environment")
        return counted(len(self.run.planned.cells), "setting")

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
            row = {"policy": self.shown(entrant.policy, entrant.variant)}
            row[f"{self.measure} (95% interval)"] = with_span(*map(float, mean_interval(curves.regrets)))
            for other in other_measures:
                row[other] = figure(curves.finals[other].mean())
            for name, values in curves.measures.items():
                row[f"{measure_title(name)} (95% interval)"] = with_span(*map(float, mean_interval(values)))
            rows.append(row)
        rows += [dict.fromkeys(rows[0], FAILED) | {"policy": name} for name in self._failed_names()]
        lowest = [(row, 1) for row, entrant in enumerate(entrants) if not entrant.is_oracle][:1]
        title = "Totals, averaged over replications"
        return TextTable(title, pd.DataFrame(rows), bold=frozenset(lowest), latex_name="totals")

    def _failed_names(self) -> list[str]:
        """Return the name, with its setting, of each policy that failed in the run's only problem."""
        failed = self.problems[0].failed
        return [with_setting(self.shown(policy), setting) for policy in failed for setting in failed[policy]]

    def _paper_table(self, entrants: list[Entrant]) -> TextTable:
        """Tabulate the paper's six figures: the end, the mean and the SD over rounds of each mean cumulative curve."""
        (problem,) = self.problems
        rows = []
        for entrant in entrants:
            summary = self.curves[
                self.keys[problem.label, entrant.policy, entrant.settings[problem.label]]
            ].summary()
            figures = (_two_decimals(summary[column]) for column in _PAPER_COLUMNS)
            rows.append([self.shown(entrant.policy, entrant.variant), *figures])
        rows += [[name, *[FAILED] * len(_PAPER_COLUMNS)] for name in self._failed_names()]
        title = "Cumulative reward and regret: at the last round, and their mean and standard deviation over the rounds"
        frame = pd.DataFrame(rows, columns=["policy", *_PAPER_COLUMNS.values()])
        return TextTable(title, frame, detail=True, latex_name="cumulative")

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
