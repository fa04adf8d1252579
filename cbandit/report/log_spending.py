"""Builds the plot of the gain against the spend, and the tables of what each policy and each limit would spend."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cbandit.core.wording import figure
from cbandit.logs.phrases import interval_texts
from cbandit.logs.pooling import Pooled
from cbandit.report.findings import Picture, TextTable
from cbandit.report.gain_plot import draw_gains
from cbandit.report.log_page import Section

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
    return draw_gains(
        curve,
        along="spend",
        labels=("where each unit gains most", "on rows at random"),
        limit=(limit, "cost limit") if limit is not None and limit <= 2 * curve["spend"].max() else None,
        xlabel="mean cost for each row",
        gain_label=gain_label,
    )
