"""Builds the plot and the tables that set the user's rankings beside a trained policy's."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cbandit.core.wording import figure
from cbandit.logs.phrases import interval_texts, p_text
from cbandit.logs.pooling import Pooled
from cbandit.logs.ranking_verdicts import Rankings
from cbandit.report import plots
from cbandit.report.findings import Picture, TextTable
from cbandit.report.labels import shortened
from cbandit.report.log_page import Section
from cbandit.report.styles import INK, styles

_UNSUPPORTED = "cannot be judged"
_NOTE = (
    "The area is the gain curve less random targeting, averaged over all shares. Each interval stands alone, and is "
    "not corrected for the others. Scores from a model that was trained on this log's rewards look better here than "
    "they are: use held-out scores."
)


def rankings_section(pooled: Pooled, curves: pd.DataFrame | None, gain_label: str) -> Section | None:
    """Return the page's section on the user's rankings, if there are any. `curves` are the trained policies' curves."""
    rankings = Rankings(pooled)
    if not rankings.names:
        return None
    own_curves = rankings.curves.filter(regex="^(?!lead)")
    curves = own_curves if curves is None else pd.concat([curves, own_curves], ignore_index=True)
    shown = [*rankings.names, *filter(None, [rankings.rival])]
    deciles = rankings.deciles
    caption = (
        f"The {gain_label} for each row of the whole list, as more rows are treated in each order. The bands hold each "
        "point's 95% interval."
    )
    frames = {
        "gain_curve": curves,
        "rankings": rankings.areas,
        "ranking_comparisons": rankings.comparisons,
        "deciles": deciles,
    }
    tables = [_areas_table(rankings, shown)]
    tables += [
        _deciles_table(str(name), rows, gain_label)
        for name, rows in deciles[deciles["policy"].isin(shown)].groupby("policy", sort=False)
    ]
    picture = Picture("rankings", caption, partial(_draw_curves, curves, shown, gain_label))
    return Section("Your rankings", _NOTE, tables, [picture], frames)


def _areas_table(rankings: Rankings, shown: list[str]) -> TextTable:
    areas = rankings.areas.set_index("policy").loc[shown]
    columns = {"area": interval_texts(areas, "area").replace({"": _UNSUPPORTED, "the same": "0"})}
    if rankings.rival:
        pairs = rankings.comparisons.dropna()
        pairs = pairs[pairs["policy"] == rankings.rival].set_index("other")
        columns[f"{rankings.rival}'s lead over it"] = interval_texts(pairs, "difference")
        columns["paired test"] = pairs["p_value"].map(p_text)
    table = pd.DataFrame(columns).reindex(shown).fillna("").reset_index(names="ranking")
    return TextTable("The area under each gain curve, with 95% intervals", table)


def _deciles_table(name: str, deciles: pd.DataFrame, gain_label: str) -> TextTable:
    columns = {
        "decile": deciles["decile"].map(str).replace({"1": "1 (top)"}),
        "rows": deciles["rows"].map("{:,.0f}".format),
        "mean score": deciles["score"].map(figure),
        gain_label: interval_texts(deciles, "gain").replace("", _UNSUPPORTED),
    }
    return TextTable(f"The gain for each treated row, by decile of {name}", pd.DataFrame(columns))


def _draw_curves(curves: pd.DataFrame, names: list[str], gain_label: str) -> Figure:
    drawing = Figure(figsize=(plots.WIDTH, 3.8))
    ax = drawing.add_subplot()
    style_of = styles(names)
    lines = []
    for name in names:
        curve = curves[curves["policy"] == name]
        colour = style_of[name]["color"]
        ax.fill_between(curve["treated"], curve["low"], curve["high"], color=colour, alpha=0.13, linewidth=0)
        lines += ax.plot(curve["treated"], curve["gain"], **{**style_of[name], "markersize": 3})
        # Orders that give different treatments end at different gains, so each has a random line of its own.
        (at_random,) = ax.plot(curve["treated"], curve["random"], ":", color=INK, linewidth=0.9)
    ax.axhline(0, color=INK, linewidth=0.6)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(
        xlabel="share of the rows treated", ylabel=gain_label if len(gain_label) < 50 else "gain", xlim=(0, 1)
    )
    labels = [*shortened(names, 24).values(), "random targeting"]
    drawing.legend([*lines, at_random], labels, loc="outside upper center", ncols=2)
    return drawing
