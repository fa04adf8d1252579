"""Plots the policies' curves over the rounds: a picture for each view, such as regret, and a panel per problem."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cbandit.core.arrays import Floats, Ints
from cbandit.regret.suite import Entrant, Problem
from cbandit.report.findings import Picture
from cbandit.report.panels import Line, Panel, draw_panels
from cbandit.report.problems import ResultId, measure_of
from cbandit.report.styles import styles
from cbandit.runs.appearance import PlotsSpec

_PANELS_IN_A_FILE = 24
_MOST_PANELS = 240
_MOST_WITH_EVERY_VIEW = 12
"""With more problems than this, only cumulative regret is drawn."""
_DRAWS_IN_A_POINT = 500
"""The rounds times replications averaged in one point, so that a share's standard error is about 2%."""


def per_round(rounds: Floats, cumulative: Floats, replications: int) -> tuple[Floats, Floats]:
    """Turn a cumulative curve into a rate per round. Returns the centres of windows of rounds, and the rate in each.

    The more replications there are, the shorter the windows.
    """
    windows = min(max(int(rounds[-1] * replications / _DRAWS_IN_A_POINT), 10), len(rounds))
    ends = np.arange(1, windows + 1) * len(rounds) // windows - 1
    lengths = np.diff(rounds[ends], prepend=0)
    return rounds[ends] - (lengths - 1) / 2, np.diff(cumulative[ends], prepend=0) / lengths


def entrant_label(entrant: Entrant, plots: PlotsSpec, problem: Problem | None = None) -> str:
    """Return an entrant's name with the setting that was picked for it: in one problem, or else in all."""
    name = plots.shown(entrant.policy, entrant.variant)
    setting = entrant.settings[problem.label] if problem else entrant.only_setting
    if setting is None and not entrant.variant:
        setting = "tuned in each"
    return f"{name} ({setting})" if entrant.is_picked and setting else name


@dataclass(frozen=True)
class CurvePictures:
    """Draws the mean curves of these entrants on these problems."""

    problems: list[Problem]
    entrants: Sequence[Entrant]
    # A result's columns of metrics.csv.
    averages: Callable[[ResultId], Mapping[str, Floats | Ints] | pd.DataFrame]
    plots: PlotsSpec

    def pictures(self, has_optimal: bool) -> list[Picture]:
        """Return a picture for each view and batch of panels. The view of optimal actions needs `has_optimal`."""
        measure = measure_of(self.problems)
        captions = {
            "regret": f"Cumulative {measure}, with 95% intervals.",
            "regret-log-log": f"Cumulative {measure} on log axes. A slope of 1 is no learning, and 1/2 is √t.",
            "reward-per-round": "Mean reward in a round, averaged over short windows.",
            "optimal-actions": "The share of rounds in which the best arm was chosen.",
            "reward": "Cumulative reward, with 95% intervals.",
        }
        if not has_optimal:
            del captions["optimal-actions"]
        if len(self.problems) > _MOST_PANELS:
            captions["regret"] += f" These are the first {_MOST_PANELS} problems. metrics.csv has all."
        if len(self.problems) > _MOST_WITH_EVERY_VIEW:
            captions = {"regret": captions["regret"]}
        starts = range(0, min(len(self.problems), _MOST_PANELS), _PANELS_IN_A_FILE)
        return [
            Picture(f"{view}-{number}" if start else view, caption, partial(self._draw, view, start))
            for view, caption in captions.items()
            for number, start in enumerate(starts, 1)
        ]

    def _draw(self, view: str, start: int) -> Figure:
        problems = self.problems[start : start + _PANELS_IN_A_FILE]
        panels = [self._panel(view, problem) for problem in problems]
        return draw_panels(panels, self.plots.size, self.plots.legend == "shared")

    def _panel(self, view: str, problem: Problem) -> Panel:
        column, y_label = {
            "reward": ("reward", "cumulative reward"),
            "reward-per-round": ("reward", "reward per round"),
            "optimal-actions": ("optimal_actions", "optimal actions"),
        }.get(view, (problem.measure, f"cumulative {problem.measure.replace('_', '-')}"))
        lines = []
        style = styles(entrant.name for entrant in self.entrants)
        for entrant in self.entrants:
            if self.plots.hides(entrant.policy, entrant.variant) or problem.label not in entrant.settings:
                continue
            curves = self.averages((problem.label, entrant.policy, entrant.settings[problem.label]))
            x, mean = (np.asarray(curves[name], dtype=float) for name in ("round", column))
            label = entrant_label(entrant, self.plots, None if self.plots.legend == "shared" else problem)
            line = partial(Line, label, style[entrant.name])
            if view in ("reward-per-round", "optimal-actions"):
                lines.append(line(*per_round(x, mean, problem.replications)))
            elif view == "regret-log-log":  # no band: one that reaches zero would fill a log axis
                lines.append(line(x, mean))
            else:
                band = np.asarray(curves[f"{column}_low"]), np.asarray(curves[f"{column}_high"])
                lines.append(line(x, mean, band))
        return Panel(
            self.plots.shown(problem.label) if len(self.problems) > 1 else "",
            lines,
            "scored round",
            y_label,
            log_x=self.plots.log_x or view == "regret-log-log",
            log_y=view == "regret-log-log" or (self.plots.log_y and view == "regret"),
            is_share=view == "optimal-actions",
        )
