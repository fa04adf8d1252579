"""Who gets what under a log's winner, and where its gain comes from."""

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
_UNSUPPORTED = "cannot be judged"


@dataclass
class Breakdown:
    tables: list[TextTable] = field(default_factory=list)
    checks: list[TextTable] = field(default_factory=list)  # evidence, where `tables` say who gets what
    pictures: list[Picture] = field(default_factory=list)
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)  # a gain is an improvement in them too


def break_down(pooled: Pooled, winner: str | None, shown: list[str], measure: str) -> Breakdown:
    """Segments are also shown for the candidates, and rules for every tree."""
    found = Breakdown()
    over = f"gain over {'the log' if pooled.baseline is None else arm_name(pooled.baseline) + ' for all'}"
    if winner and len(shares := pooled.shares(winner)):
        found.tables += [_shares(pooled, winner, shares), *_drivers(pooled, winner)]
    for name in pooled.reports:
        if rules := pooled.reports[name][0].get("rules"):
            found.tables.append(_rules(pooled, name, pd.DataFrame(rules), over))
    for name in filter(None, [winner, *pooled.families.candidates]):
        segments = pooled.part(name, "segments", ["column", "segment"])
        for column, own in segments.groupby("column", sort=False) if len(segments) else ():
            found.tables.append(_segments(name, str(column), own, over))
    for name, keys in {"segments": ["column", "segment"], "curve": ["treated"], "future": []}.items():
        if parts := [part for policy in pooled.supported if len(part := pooled.part(policy, name, keys))]:
            found.frames["gain_curve" if name == "curve" else name] = pd.concat(parts, ignore_index=True)
    if "future" in found.frames:
        found.checks.append(_future(pooled, found.frames["future"], shown, over))
    if "gain_curve" in found.frames:
        curves = found.frames["gain_curve"].dropna(subset="gain")
        found.frames["gain_curve"] = found.frames["gain_curve"].filter(regex="^(?!lead)")
        drawn = set(curves["policy"])
        if name := next(
            (str(one) for one in (winner, pooled.default, *curves["policy"]) if one in drawn), ""
        ):
            caption = (
                f"The {over}, in {measure} for each row of the whole list, as more rows are treated in the order "
                f"in which {name} ranks them. The band holds each point's 95% interval."
            )
            draw = partial(_curve, curves[curves["policy"] == name], pooled.budget, over)
            found.pictures.append(Picture("gain_curve", caption, draw))
    return found


def _gains(frame: pd.DataFrame) -> list[str]:
    width = (frame["high"] - frame["low"]).where(frame["high"] > frame["low"]).min()
    ends = frame[["gain", "low", "high"]].itertuples(index=False)
    return [with_interval(gain, low, high, np.nan_to_num(width)) or _UNSUPPORTED for gain, low, high in ends]


def _shares(pooled: Pooled, winner: str, shares: pd.Series[float]) -> TextTable:
    both = pd.concat({f"under {winner}": shares, "in the log": pooled.shares(LOGGED)}, axis=1).fillna(0)
    if len(both) > _ARMS_SHOWN + 1:
        rest = (1 - both.iloc[:_ARMS_SHOWN].sum()).round(9).clip(lower=0).rename("the others")
        both = pd.concat([both.iloc[:_ARMS_SHOWN], rest.to_frame().T])
    return TextTable("Each arm's share of the rows", both.map(percent).reset_index(names="arm"))


def _drivers(pooled: Pooled, winner: str) -> list[TextTable]:
    drivers = pooled.part(winner, "drivers", ["column"])
    if drivers.empty or drivers["change"].max() < _LEAST_CHANGE:
        return []
    top = drivers[drivers["change"] >= _LEAST_CHANGE].nlargest(_DRIVERS_SHOWN, "change")
    columns = {"feature": top["column"], "choices that change if it is shuffled": top["change"].map(percent)}
    return [TextTable(f"What drives {winner}'s choice", pd.DataFrame(columns))]


def _rules(pooled: Pooled, name: str, leaves: pd.DataFrame, over: str) -> TextTable:
    gains = leaves["gain"]
    if pooled.baseline:
        baseline, pairs = (
            arm_of(pooled.baseline),
            zip(leaves["rewards"], leaves["action"], strict=True),
        )
        gains = pd.Series([rewards[arm] - rewards[baseline] for rewards, arm in pairs], dtype=float)
    columns = {
        "where": leaves["conditions"],
        "give": leaves["action"],
        "rows": leaves["rows"].map("{:,}".format),
        over: gains.map(figure),
    }
    before = ", before the budget" * (pooled.budget < 1)
    title = f"The rules of {name}{before}. Their gains are in-sample, and so flatter them"
    return TextTable(title, pd.DataFrame(columns), labels=2)


def _segments(name: str, column: str, own: pd.DataFrame, over: str) -> TextTable:
    given = [f"{arm} ({percent(share)})" for arm, share in zip(own["arm"], own["share"], strict=True)]
    columns = {"segment": own["segment"], "mostly gets": given, "rows": own["rows"].map("{:,.0f}".format)}
    title = f"{name} by {column}, with uncorrected 95% intervals"
    return TextTable(title, pd.DataFrame(columns | {over: _gains(own)}), labels=2)


def _future(pooled: Pooled, gains: pd.DataFrame, shown: list[str], over: str) -> TextTable:
    gains = gains[gains["policy"].isin(shown) & (gains["policy"] != pooled.baseline)]
    title = (
        f"Trained on the rows up to {pooled.logged['past_ends']}, and scored on the "
        f"{gains['rows'].max():,.0f} later ones"
    )
    return TextTable(title, pd.DataFrame({"policy": gains["policy"], over: _gains(gains)}))


def _curve(curve: pd.DataFrame, budget: float, over: str) -> Figure:
    drawing = Figure(figsize=(plots.WIDTH, 3.6))
    ax, treated = drawing.add_subplot(), curve["treated"]
    ax.fill_between(treated, curve["low"], curve["high"], color=BLUE, alpha=0.16, linewidth=0)
    ax.plot(treated, curve["gain"], "o-", color=BLUE, markersize=3, label="those that gain most first")
    ax.plot(treated, curve["random"], "--", color=ORANGE, label="random targeting")
    ax.axhline(0, color=INK, linewidth=0.6)
    if budget < 1:
        ax.axvline(budget, color=INK, linestyle=":", label="budget")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="share of the rows treated", ylabel=over if len(over) < 50 else "gain", xlim=(0, 1))
    drawing.legend(loc="outside upper center", ncols=2)
    return drawing
