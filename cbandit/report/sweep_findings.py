"""Gives a sweep's verdict on each of its problems, and plots final regret against each swept key."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cbandit.core.arrays import Floats
from cbandit.core.conclusion import Conclusion
from cbandit.regret.paired import alpha_at_look, count_pairs, mean_interval
from cbandit.regret.suite import Problem
from cbandit.regret.verdict import judge, pick_setting
from cbandit.report.findings import Picture
from cbandit.report.panels import Line, Panel, draw_panels, suits_log_axis
from cbandit.report.problems import Finals
from cbandit.report.styles import styles
from cbandit.runs.records import ENVIRONMENT, Label, Manifest, short_key

_WHOLE_PROBLEMS = (ENVIRONMENT, "environment.data")
"""Sweeping one of these keys replaces the environment or its data, and does not just vary a setting."""


def judge_each(problems: list[Problem], measure: str) -> dict[str, Conclusion]:
    """Return each problem's verdict by its label, corrected for the number of problems."""
    tables = {problem.label: pd.DataFrame(problem.candidates()) for problem in problems}
    look = problems[0].look
    has_choices = any(len(by_setting) > 1 for problem in problems for by_setting in problem.regrets.values())
    if has_choices and all(table.shape[1] > 1 for table in tables.values()):
        alpha = alpha_at_look(look) / len(tables)
        reported = next(iter(problems[0].picking.values())).reported
        return {
            p.label: pick_setting(
                tables[p.label].iloc[reported], measure, alpha, pd.DataFrame(p.candidates(tuning=True))
            )
            for p in problems
        }
    family = sum(count_pairs(table.shape[1]) for table in tables.values())
    return {label: judge(table, measure, look, family) for label, table in tables.items()}


def sweeps_whole_problems(manifest: Manifest) -> bool:
    """Return whether the sweep replaces the environment or its data. Such a sweep is judged as a suite."""
    return any(key in manifest.cells[0].values for key in _WHOLE_PROBLEMS)


def sweep_pictures(manifest: Manifest, finals: Mapping[str, Finals], measure: str) -> list[Picture]:
    """Return the picture of final regret against each swept key, if there is such a key.

    A suite of several environments gets none: their regrets have no common scale, so they cannot be averaged.
    """
    keys = list(dict.fromkeys(key for cell in manifest.cells for key in cell.values))
    if manifest.suite:
        keys.remove(ENVIRONMENT)
        if len({cell.values[ENVIRONMENT] for cell in manifest.cells}) > 1:
            return []
    averaged = ", averaged over the other keys" if len(keys) > 1 else ""
    caption = f"Final {measure} against each swept key{averaged}, with 95% intervals."
    return [Picture("sweep", caption, partial(_draw, manifest, finals, keys, measure))] if keys else []


def _draw(manifest: Manifest, finals: Mapping[str, Finals], keys: list[str], measure: str) -> Figure:
    """Draw a panel for each key, with a line for each policy. The other keys are averaged over."""
    appearance = manifest.plots
    panels = []
    style = styles(name for cell in manifest.cells for name in cell.policies)
    for key in keys:
        cells = [cell for cell in manifest.cells if key in cell.values]
        numeric = not any(isinstance(cell.values[key], str | bool) for cell in cells)
        groups: dict[str, dict[Label, list[Floats]]] = defaultdict(lambda: defaultdict(list))
        for cell in cells:
            for name in (name for name in cell.policies if name not in appearance.hide):
                value = cell.values[key] if numeric else str(cell.values[key])
                groups[name][value].append(finals[cell.policies[name]].regrets)
        lines = []
        for name, by_value in groups.items():
            values = sorted(by_value, key=float) if numeric else list(by_value)
            mean, low, high = mean_interval(np.column_stack([np.mean(by_value[v], axis=0) for v in values]))
            x = np.array(values, dtype=float) if numeric else list(map(str, values))
            lines.append(Line(appearance.shown(name), style[name], x, mean, (low, high)))
        log_x = numeric and suits_log_axis([float(cell.values[key]) for cell in cells])
        x_label = short_key(key, dict.fromkeys(keys))
        if lines:
            panels.append(
                Panel("", lines, x_label, f"final {measure}", log_x, appearance.log_y, marks_points=True)
            )
    return draw_panels(
        panels or [Panel("", [], "", f"final {measure}")], appearance.size, appearance.legend == "shared"
    )
