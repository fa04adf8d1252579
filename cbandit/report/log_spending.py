"""Builds the plot of the gain against the spend, and the tables of what each policy and each limit would spend."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cbandit.core.wording import figure
from cbandit.logs.phrases import interval_texts
from cbandit.logs.pooling import Pooled
from cbandit.report import plots
from cbandit.report.findings import Picture, TextTable
from cbandit.report.log_page import Section
from cbandit.report.styles import BLUE, INK, ORANGE

_NOTE = "Costs are means over all rows, treated or not. They are known, and so have no intervals."


def spending_section(
    pooled: Pooled, winner: str | None, shown: list[str], measure: str, gain_label: str
) -> Section | None:
    """Return the page's section on costs, if the log has some and a baseline. `shown` names the policies to list."""
    if "spend" not in pooled.logged:
        return None
    spends = {
        name: figure(float(np.median([report.get("spend", np.nan) for report in pooled.reports[name]])))
        for name in shown
    }
    listed = pd.DataFrame(
        [pair for pair in spends.items() if pair[1]], columns=["policy", "cost for each row"]
    )
    tables = [TextTable("What each policy spends", listed)]
    found = {name: pooled.breakdown(name, "spend_curve", ["step"]) for name in pooled.supported}
    curves = {name: curve.sort_values("spend", kind="stable") for name, curve in found.items() if len(curve)}
    name = next((str(name) for name in (winner, pooled.default, *curves) if name in curves), None)
    if name is None:
        return Section("Costs", _NOTE, tables, [], {})
    curve = curves[name]
    columns = {
        "cost for each row": curve["spend"].map(figure)
        + curve["step"].map({-1: " (within the limit)"}).fillna(""),
        gain_label: interval_texts(curve, "gain").replace("", "cannot be judged"),
    }
    tables.append(TextTable(f"What each level of spending would buy under {name}", pd.DataFrame(columns)))
    caption = (
        f"The {gain_label}, in {measure} for each row, as {name} spends more where it expects each unit to gain most. "
        "The curve ends where it expects no further gain. The band holds each point's 95% interval."
    )
    picture = Picture("spend_curve", caption, partial(_draw, curve, pooled.cost_limit, gain_label))
    frame = pd.concat(curves.values(), ignore_index=True).drop(columns="step")
    return Section("Costs", _NOTE, tables, [picture], {"spend_curve": frame})


def _draw(curve: pd.DataFrame, limit: float | None, gain_label: str) -> Figure:
    drawing = Figure(figsize=(plots.WIDTH, 3.6))
    ax = drawing.add_subplot()
    spend = curve["spend"]
    ax.fill_between(spend, curve["low"], curve["high"], color=BLUE, alpha=0.16, linewidth=0)
    ax.plot(spend, curve["gain"], "o-", color=BLUE, markersize=3, label="where each unit gains most")
    ax.plot(spend, curve["random"], "--", color=ORANGE, label="on rows at random")
    ax.axhline(0, color=INK, linewidth=0.6)
    if limit is not None and limit <= 2 * spend.max():
        ax.axvline(limit, color=INK, linestyle=":", label="cost limit")
    ax.set(xlabel="mean cost for each row", ylabel=gain_label if len(gain_label) < 50 else "gain")
    drawing.legend(loc="outside upper center", ncols=2)
    return drawing
