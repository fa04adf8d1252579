"""Draws a policy's gain as it treats more rows or spends more, beside the gain from doing so at random."""

import pandas as pd
from matplotlib.figure import Figure

from cbandit.report import plots
from cbandit.report.styles import BLUE, INK, ORANGE


def draw_gains(
    curve: pd.DataFrame,
    *,
    along: str,
    labels: tuple[str, str],
    limit: tuple[float, str] | None,
    xlabel: str,
    gain_label: str,
) -> Figure:
    """Plot the curve's `gain`, with its band from `low` to `high`, and its `random`, against the column `along`.

    `labels` name those two lines. `limit` holds the position and the label of a vertical line, if one is wanted.
    """
    drawing = Figure(figsize=(plots.WIDTH, 3.6))
    ax = drawing.add_subplot()
    x = curve[along]
    ax.fill_between(x, curve["low"], curve["high"], color=BLUE, alpha=0.16, linewidth=0)
    ax.plot(x, curve["gain"], "o-", color=BLUE, markersize=3, label=labels[0])
    ax.plot(x, curve["random"], "--", color=ORANGE, label=labels[1])
    ax.axhline(0, color=INK, linewidth=0.6)
    if limit:
        ax.axvline(limit[0], color=INK, linestyle=":", label=limit[1])
    ax.set(xlabel=xlabel, ylabel=gain_label if len(gain_label) < 50 else "gain")
    drawing.legend(loc="outside upper center", ncols=2)
    return drawing
