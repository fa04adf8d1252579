"""Builds the tables and the plot that show who gets which arm under a log's winner, and where its gain comes from.

Throughout, `gain_label` is a heading such as "gain over the log".
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cbandit.core.policy_names import LOGGED, arm_of
from cbandit.core.wording import figure
from cbandit.logs.phrases import arm_name, percent, with_interval
from cbandit.logs.pooling import Pooled
from cbandit.report import plots
from cbandit.report.findings import Picture, TextTable
from cbandit.report.styles import BLUE, INK, ORANGE

_ARMS_SHOWN = 8
_DRIVERS_SHOWN = 5
_LEAST_CHANGE = 0.01
"""A feature is listed as a driver only if shuffling it changes at least this share of the choices."""
_UNSUPPORTED = "cannot be judged"


@dataclass
class Breakdown:
    """The parts of a log's findings that break the winner's choices and gain down."""

    tables: list[TextTable] = field(default_factory=list)  # who gets what
    checks: list[TextTable] = field(default_factory=list)  # further evidence: the gain in the latest rows
    pictures: list[Picture] = field(default_factory=list)
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)  # for CSV files. A gain is an improvement


def break_down(pooled: Pooled, winner: str | None, shown: list[str], measure: str) -> Breakdown:
    """Break down the winner's choices and gain. Candidates also get their segments, and every tree its rules.

    `shown` names the policies that the main tables list.
    """
    result = Breakdown()
    rival = "the log" if pooled.baseline is None else f"{arm_name(pooled.baseline)} for all"
    gain_label = f"gain over {rival}"
    if winner:
        shares = pooled.shares(winner)
        if len(shares):
            result.tables += [_shares_table(pooled, winner, shares), *_drivers_tables(pooled, winner)]
    for name in pooled.reports:
        if rules := pooled.reports[name][0].get("rules"):
            result.tables.append(_rules_table(pooled, name, pd.DataFrame(rules), gain_label))
    for name in filter(None, [winner, *pooled.families.candidates]):
        segments = pooled.breakdown(name, "segments", ["column", "segment"])
        if len(segments):
            for column, rows in segments.groupby("column", sort=False):
                result.tables.append(_segments_table(name, str(column), rows, gain_label))
    for name, keys in {"segments": ["column", "segment"], "curve": ["treated"], "future": []}.items():
        frames = [pooled.breakdown(policy, name, keys) for policy in pooled.supported]
        if parts := [frame for frame in frames if len(frame)]:
            result.frames["gain_curve" if name == "curve" else name] = pd.concat(parts, ignore_index=True)
    if "future" in result.frames:
        result.checks.append(_future_table(pooled, result.frames["future"], shown, gain_label))
    if "gain_curve" in result.frames:
        curves = result.frames["gain_curve"].dropna(subset="gain")
        result.frames["gain_curve"] = result.frames["gain_curve"].filter(regex="^(?!lead)")
        with_curve = set(curves["policy"])
        preferred = (winner, pooled.default, *curves["policy"])
        name = next((str(policy) for policy in preferred if policy in with_curve), "")
        if name:
            caption = (
                f"The {gain_label}, in {measure} for each row of the whole list, as more rows are treated in the order "
                f"in which {name} ranks them. The band holds each point's 95% interval."
            )
            draw = partial(_draw_gain_curve, curves[curves["policy"] == name], pooled.budget, gain_label)
            result.pictures.append(Picture("gain_curve", caption, draw))
    return result


def _gain_texts(frame: pd.DataFrame) -> list[str]:
    """Format each row's gain and interval, all to the decimal places that the narrowest interval needs."""
    width = (frame["high"] - frame["low"]).where(frame["high"] > frame["low"]).min()
    ends = frame[["gain", "low", "high"]].itertuples(index=False)
    return [with_interval(gain, low, high, np.nan_to_num(width)) or _UNSUPPORTED for gain, low, high in ends]


def _shares_table(pooled: Pooled, winner: str, shares: pd.Series[float]) -> TextTable:
    both = pd.concat({f"under {winner}": shares, "in the log": pooled.shares(LOGGED)}, axis=1).fillna(0)
    if len(both) > _ARMS_SHOWN + 1:
        rest = (1 - both.iloc[:_ARMS_SHOWN].sum()).round(9).clip(lower=0).rename("the others")
        both = pd.concat([both.iloc[:_ARMS_SHOWN], rest.to_frame().T])
    return TextTable("Each arm's share of the rows", both.map(percent).reset_index(names="arm"))


def _drivers_tables(pooled: Pooled, winner: str) -> list[TextTable]:
    """Return a table of the features that most affect the winner's choices, or no table if none matters."""
    drivers = pooled.breakdown(winner, "drivers", ["column"])
    if drivers.empty or drivers["change"].max() < _LEAST_CHANGE:
        return []
    top = drivers[drivers["change"] >= _LEAST_CHANGE].nlargest(_DRIVERS_SHOWN, "change")
    columns = {"feature": top["column"], "choices that change if it is shuffled": top["change"].map(percent)}
    return [TextTable(f"What drives {winner}'s choice", pd.DataFrame(columns))]


def _rules_table(pooled: Pooled, name: str, leaves: pd.DataFrame, gain_label: str) -> TextTable:
    """Tabulate a tree's leaves, with each leaf's gain over the baseline if there is one."""
    gains = leaves["gain"]
    if pooled.baseline:
        baseline = arm_of(pooled.baseline)
        pairs = zip(leaves["rewards"], leaves["action"], strict=True)
        gains = pd.Series([rewards[arm] - rewards[baseline] for rewards, arm in pairs], dtype=float)
    columns = {
        "where": leaves["conditions"],
        "give": leaves["action"],
        "rows": leaves["rows"].map("{:,}".format),
        gain_label: gains.map(figure),
    }
    before = ", before the budget" if pooled.budget < 1 else ""
    title = f"The rules of {name}{before}. Their gains are in-sample, and so flatter them"
    return TextTable(title, pd.DataFrame(columns), labels=2)


def _segments_table(name: str, column: str, segments: pd.DataFrame, gain_label: str) -> TextTable:
    given = [
        f"{arm} ({percent(share)})" for arm, share in zip(segments["arm"], segments["share"], strict=True)
    ]
    columns = {
        "segment": segments["segment"],
        "mostly gets": given,
        "rows": segments["rows"].map("{:,.0f}".format),
    }
    title = f"{name} by {column}, with uncorrected 95% intervals"
    return TextTable(title, pd.DataFrame(columns | {gain_label: _gain_texts(segments)}), labels=2)


def _future_table(pooled: Pooled, gains: pd.DataFrame, shown: list[str], gain_label: str) -> TextTable:
    """Tabulate each policy's gain in the latest rows, when it is trained only on the earlier ones."""
    gains = gains[gains["policy"].isin(shown) & (gains["policy"] != pooled.baseline)]
    title = (
        f"Trained on the rows up to {pooled.logged['past_ends']}, and scored on the "
        f"{gains['rows'].max():,.0f} later ones"
    )
    return TextTable(title, pd.DataFrame({"policy": gains["policy"], gain_label: _gain_texts(gains)}))


def _draw_gain_curve(curve: pd.DataFrame, budget: float, gain_label: str) -> Figure:
    drawing = Figure(figsize=(plots.WIDTH, 3.6))
    ax = drawing.add_subplot()
    treated = curve["treated"]
    ax.fill_between(treated, curve["low"], curve["high"], color=BLUE, alpha=0.16, linewidth=0)
    ax.plot(treated, curve["gain"], "o-", color=BLUE, markersize=3, label="those that gain most first")
    ax.plot(treated, curve["random"], "--", color=ORANGE, label="random targeting")
    ax.axhline(0, color=INK, linewidth=0.6)
    if budget < 1:
        ax.axvline(budget, color=INK, linestyle=":", label="budget")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(
        xlabel="share of the rows treated", ylabel=gain_label if len(gain_label) < 50 else "gain", xlim=(0, 1)
    )
    drawing.legend(loc="outside upper center", ncols=2)
    return drawing
