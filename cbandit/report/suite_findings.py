"""Builds the tables and the plot that compare policies across problems, for a suite, a sweep or a summary of runs."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cbandit.core.arrays import Floats
from cbandit.core.wording import counted, figure, joined, span
from cbandit.regret.scorecard import SIMPLE_REGRET
from cbandit.regret.standings import Standings
from cbandit.regret.suite import EVERY, LEAST_SHARE, Entrant, Problem
from cbandit.report import plots
from cbandit.report.curve_pictures import entrant_label
from cbandit.report.findings import Picture, TextTable
from cbandit.report.problems import measure_of
from cbandit.report.styles import styles
from cbandit.runs.appearance import PlotsSpec
from cbandit.runs.records import CellRecord

_REGRET = (
    "Regret is the reward lost by not choosing the arm that paid most in each round, added up over the rounds. "
    "Lower is better."
)
_PSEUDO_REGRET = (
    "Pseudo-regret is the same for expected rewards, which leaves out the luck of the draws. It is used wherever "
    "they are known."
)
_SIMPLE_REGRET = (
    "Simple regret is the mean regret in a round of the finished policy's greedy choices, on new rounds."
)
FAILED = "failed"
SCORE = (
    "A score is regret as a share of uniform random play's, as a geometric mean over the environments, with each "
    f"share taken as at least {LEAST_SHARE}. Its interval covers the replications, not other environments."
)


def definitions(problems: list[Problem]) -> list[str]:
    """Return the sentences that define the measures of regret that these problems use."""
    has_pseudo_regret = any(problem.measure != "regret" for problem in problems)
    sentences = [_REGRET, _PSEUDO_REGRET] if has_pseudo_regret else [_REGRET]
    if any(SIMPLE_REGRET in problem.measures for problem in problems):
        sentences.append(_SIMPLE_REGRET)
    return sentences


def measure_title(name: str) -> str:
    """Return what tables call simple regret, or one of the user's metrics."""
    return "simple regret" if name == SIMPLE_REGRET else name


def scopes(cells: Sequence[CellRecord], problems: list[Problem]) -> list[str]:
    """Return the distinct sentences on what varies between replications, and so on what the intervals cover."""
    table = "each table" if len(problems) > 1 else "this table"
    return list(dict.fromkeys(cell.scope.replace("this table", table) for cell in cells if cell.scope))


def with_error(values: Floats) -> str:
    """Format the mean ± its standard error, both to the same decimal place."""
    mean = figure(values.mean())
    if len(values) == 1 or not mean:
        return mean
    error = values.std(ddof=1) / np.sqrt(len(values))
    if "e" in mean:
        return f"{mean} ± {figure(error)}"
    return f"{mean} ± {error:,.{len(mean.partition('.')[2])}f}"


def suite_frames(standings: Standings) -> dict[str, pd.DataFrame]:
    """Return scores.csv and wins.csv, and picks.csv if any setting was picked."""
    picks = standings.picks
    return {"scores": standings.scores, "wins": standings.wins} | ({"picks": picks} if len(picks) else {})


def suite_notes(standings: Standings) -> list[str]:
    """Return notes on the policies and environments that the scores leave out or treat differently."""
    notes = []
    problems = standings.problems
    unscored = [entrant.name for entrant in standings.competitors if entrant not in standings.ranked]
    if standings.scored and unscored:
        notes.append(
            f"No score for {joined(unscored)}: a policy needs to have run in every environment. Wins and losses "
            "count the environments that each pair shares."
        )
    if any(entrant.reported != EVERY for entrant in standings.entrants):
        notes.append(
            "An earlier release made this run, with no tuning replications. So tables have a picked setting's even "
            "replications, and curves have all. `cbandit resume` computes it again with one set."
        )
    if flat := [problem.label for problem in problems if not problem.reference_regrets.any()]:
        notes.append(f"Scores leave out {joined(flat)}, where every arm pays the same.")
    if unrecorded := [problem for problem in problems if problem.uniform is None and not problem.at_random]:
        notes.append(
            f"Uniform play's regret was not recorded in {counted(len(unrecorded), 'environment')}, so there a score "
            "is a share of the worst policy's. That changes no policy's place."
        )
    return notes


class SuiteViews:
    """Presents the standings as tables and a plot. Ranked policies come first, and oracle baselines last."""

    def __init__(self, standings: Standings, appearance: PlotsSpec) -> None:
        self._standings = standings
        self._appearance = appearance
        self._measure = measure_of(standings.problems)
        if len({problem.measure for problem in standings.problems}) > 1:
            self._measure = "regret (pseudo-regret where it is known)"
        rest = [entrant for entrant in standings.entrants if entrant not in standings.ranked]
        self._order = standings.ranked + sorted(rest, key=lambda entrant: entrant.is_oracle)

    def _name(self, entrant: Entrant) -> str:
        return self._appearance.shown(entrant.policy, entrant.variant)

    def _name_and_setting(self, entrant: Entrant) -> str:
        return entrant_label(entrant, self._appearance)

    def tables(self) -> list[TextTable]:
        return [
            table
            for table in (
                self._regrets_table(),
                self._scores_table(),
                *self._measure_tables(),
                *self._detail_tables(),
            )
            if len(table.frame)
        ]

    def _regrets_table(self) -> TextTable:
        """Tabulate the final regret of each entrant in each environment, with the scores."""
        scores = dict(zip(self._standings.scores["policy"], self._standings.scores["score"], strict=True))
        title = f"Final {self._measure}: mean ± standard error, with the lowest in bold"
        return self._table_by_environment(title, "regret", Entrant.regrets, marks_lowest=True, scores=scores)

    def _measure_tables(self) -> list[TextTable]:
        """Return a table like that of regret for simple regret, and for each of the user's metrics."""

        def values(name: str, entrant: Entrant, problem: Problem) -> Floats:
            result = (entrant.policy, entrant.settings[problem.label])
            return problem.measures.get(name, {}).get(result, np.full(problem.replications, np.nan))

        return [
            self._table_by_environment(
                f"Mean {measure_title(name)} ± standard error",
                name,
                partial(values, name),
                marks_lowest=name == SIMPLE_REGRET,  # a metric may be better high or low
                scores={},
            )
            for name in dict.fromkeys(
                name for problem in self._standings.problems for name in problem.measures
            )
        ]

    def _table_by_environment(
        self,
        title: str,
        latex_name: str,
        values: Callable[[Entrant, Problem], Floats],
        marks_lowest: bool,
        scores: dict[str, float],
    ) -> TextTable:
        """Tabulate the mean of `values` for each environment (row) and entrant (column), or the other way round.

        A picked setting is named at the foot if it is the same everywhere, and otherwise beside each figure.
        """
        standings = self._standings
        shown = self._appearance.shown
        entrants = [*self._order, *(Entrant(name, {}) for name in standings.never_finished)]
        rows = []
        bold = set()
        for row, problem in enumerate(standings.planned):
            cells = [shown(problem.label)]
            means = {}  # of the competitors, by column
            for column, entrant in enumerate(entrants, 1):
                if problem.label not in entrant.settings:
                    cells.append(FAILED if entrant.policy in problem.failed else "")
                    continue
                reported = values(entrant, problem)[entrant.reported]
                setting = "" if entrant.only_setting is not None else entrant.settings[problem.label]
                cells.append(with_error(reported) + (f" ({setting})" if setting else ""))
                if marks_lowest and not entrant.is_oracle and not np.isnan(reported).any():
                    means[column] = reported.mean()
            rows.append(cells)
            bold |= {(row, column) for column, mean in means.items() if mean == min(means.values())}
        if scores:
            bold.add((len(rows), 1))
            rows.append(["score", *(figure(scores.get(entrant.name, np.nan)) for entrant in entrants)])
        if any(entrant.only_setting for entrant in entrants):
            rows.append(["setting", *(entrant.only_setting or "" for entrant in entrants)])
        frame = pd.DataFrame(rows, columns=["environment", *map(self._name, entrants)])
        footer = len(rows) - len(standings.planned)
        table = TextTable(title, frame, bold=frozenset(bold), footer=footer, latex_name=latex_name)
        return table.transposed("policy") if self._appearance.transpose else table

    def _scores_table(self) -> TextTable:
        """Tabulate each competitor's score, and its total wins, losses and ties."""
        standings = self._standings
        rows = []
        scores = standings.scores.set_index("policy").reindex([entrant.name for entrant in self._order])
        counts = ["wins", "losses", "ties"]
        totals = standings.wins.groupby("policy")[counts].sum().reindex(scores.index, fill_value=0)
        for entrant, (score, low, high), record in zip(
            self._order, scores.to_numpy(), totals.to_numpy(), strict=True
        ):
            if not entrant.is_oracle:
                rows.append(
                    [
                        self._name_and_setting(entrant),
                        figure(score),
                        span(low, high),
                        *(f"{n:,}" for n in record),
                    ]
                )
        rows += [[self._appearance.shown(name), FAILED, *[""] * 4] for name in standings.never_finished]
        title = "Score (1 is uniform play, lower is better), and paired tests against the others in each environment"
        return TextTable(title, pd.DataFrame(rows, columns=["policy", "score", "95% interval", *counts]))

    def _detail_tables(self) -> list[TextTable]:
        """Return the table of head-to-head records, and a table of every setting for each policy with a picked one."""
        standings = self._standings
        shown = self._appearance.shown
        rivals = [entrant for entrant in self._order if not entrant.is_oracle]
        records = {(a, b): f"{w}–{lost}–{t}" for a, b, w, lost, t in standings.wins.itertuples(index=False)}
        rows = [[self._name(a), *(records.get((a.name, b.name), "") for b in rivals)] for a in rivals]
        wins = pd.DataFrame(rows if records else [], columns=["policy", *map(self._name, rivals)])
        tables = [
            TextTable(
                "Environments won–lost–tied by the row's policy against the column's", wins, detail=True
            )
        ]
        picked = {entrant.policy: entrant for entrant in standings.entrants if entrant.is_picked}
        for entrant in picked.values():
            grids = {
                p.label: p.regrets[entrant.policy] for p in standings.problems if p.label in entrant.settings
            }
            failed = {p.label: p.failed.get(entrant.policy, []) for p in standings.problems}
            settings = list(dict.fromkeys(s for each in (*grids.values(), *failed.values()) for s in each))
            rows = [
                [
                    shown(label),
                    entrant.settings[label],
                    *(
                        with_error(grid[setting])
                        if setting in grid
                        else FAILED
                        if setting in failed[label]
                        else ""
                        for setting in settings
                    ),
                ]
                for label, grid in grids.items()
            ]
            title = f"Every setting of {shown(entrant.policy)}. The lowest of these flatters it"
            frame = pd.DataFrame(rows, columns=["environment", "picked", *settings])
            tables.append(TextTable(title, frame, labels=2, detail=True))
        return tables

    def pictures(self) -> list[Picture]:
        drawn = [e for e in self._standings.ranked if not self._appearance.hides(e.policy, e.variant)]
        caption = (
            "Each policy's score with its 95% interval. The small dots are its shares in each environment."
        )
        return [Picture("scores", caption, partial(self._draw_scores, drawn))] if drawn else []

    def _draw_scores(self, drawn: list[Entrant]) -> Figure:
        standings = self._standings
        drawing, ax = plots.rows_figure([self._name_and_setting(entrant) for entrant in drawn])
        style = styles(entrant.name for entrant in standings.entrants)
        scores = standings.scores.set_index("policy")
        uniform = pd.Series({problem.label: problem.reference_regrets.mean() for problem in standings.scored})
        shares = standings.means.loc[uniform.index].div(uniform, axis=0).clip(lower=LEAST_SHARE)
        ax.set_xscale("log")
        ax.axvline(1, color="#555555", linewidth=0.8, linestyle=":")
        for row, entrant in enumerate(drawn):
            score, low, high = np.array(scores.loc[entrant.name], float)
            colour = style[entrant.name]["color"]
            plots.scatter_row(ax, row, shares[entrant.name].to_numpy(), colour)
            ax.plot(score, row, "o", color="black", markersize=5)
            ax.plot([low, high], [row, row], color="black", linewidth=1.4, scalex=False)
        drawn_shares = shares[[entrant.name for entrant in drawn]].to_numpy()
        ax.set_xlim(min(drawn_shares.min(), 1) / 1.5, max(drawn_shares.max(), 1) * 1.5)
        plots.mark_log_axis(ax.xaxis)
        ax.set_xlabel("share of uniform play's regret")
        return drawing
