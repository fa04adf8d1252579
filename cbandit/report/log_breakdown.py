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
from cbandit.logs.phrases import arm_name, interval_texts, percent
from cbandit.logs.pooling import Pooled
from cbandit.report.findings import Picture, TextTable
from cbandit.report.gain_plot import draw_gains

_ARMS_SHOWN = 8
_DRIVERS_SHOWN = 5
_LEAST_CHANGE = 0.01
"""A feature is listed as a driver only if shuffling it changes at least this share of the choices."""
_LEAST_GAP = 0.15
"""A trait is listed only if the treated differ from the others in it by this many standard deviations."""
_UNSUPPORTED = "cannot be judged"


@dataclass
class Breakdown:
    """The parts of a log's findings that break the winner's choices and gain down."""

    tables: list[TextTable] = field(default_factory=list)  # who gets what
    checks: list[TextTable] = field(default_factory=list)  # further evidence: the gain in the latest rows
    budgets: list[TextTable] = field(default_factory=list)  # what other budgets would buy
    segments: TextTable | None = None  # the first of `tables` that the setting `by` asked for
    pictures: list[Picture] = field(default_factory=list)
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)  # for CSV files. A gain is an improvement


def break_down(
    pooled: Pooled, whole: Pooled, winner: str | None, shown: list[str], measure: str
) -> Breakdown:
    """Break down the winner's choices and gain. Candidates also get their segments, and every tree its rules.

    `pooled` has the results that the advice follows, and `whole` those of the whole log. `shown` names the
    policies that the main tables list.
    """
    result = Breakdown()
    gain_label = gain_heading(pooled)
    if winner:
        shares = pooled.shares(winner)
        if len(shares):
            result.tables += [
                _shares_table(pooled, winner, shares),
                *_profile_tables(pooled, winner),
                *_drivers_tables(pooled, winner),
            ]
    for name in pooled.reports:
        if rules := pooled.reports[name][0].get("rules"):
            result.tables.append(_rules_table(pooled, name, pd.DataFrame(rules), gain_label))
    for name in filter(None, [winner, *pooled.families.candidates]):
        segments = pooled.breakdown(name, "segments", ["column", "segment"])
        if len(segments):
            for column, rows in segments.groupby("column", sort=False):
                result.tables.append(_segments_table(name, str(column), rows, gain_label))
                result.segments = result.segments or result.tables[-1]
    for name, keys in {"segments": ["column", "segment"], "curve": ["treated"], "future": []}.items():
        source = whole if name == "future" else pooled
        frames = [source.breakdown(policy, name, keys) for policy in source.supported]
        if parts := [frame for frame in frames if len(frame)]:
            result.frames["gain_curve" if name == "curve" else name] = pd.concat(parts, ignore_index=True)
    if "future" in result.frames:
        result.checks.append(_future_table(whole, result.frames["future"], shown, gain_label))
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
            result.budgets.append(
                _budgets_table(name, curves[curves["policy"] == name], pooled.budget, gain_label)
            )
    return result


def gain_heading(pooled: Pooled) -> str:
    return (
        "gain over the log" if pooled.baseline is None else f"gain over {arm_name(pooled.baseline)} for all"
    )


def _gain_texts(frame: pd.DataFrame) -> list[str]:
    return interval_texts(frame, "gain").replace("", _UNSUPPORTED).tolist()


def _profile_tables(pooled: Pooled, winner: str) -> list[TextTable]:
    """Return a table of the traits that set the treated rows apart most, or no table if none does."""
    traits = pooled.breakdown(winner, "profile", ["trait"])
    if traits.empty or traits["gap"].max() < _LEAST_GAP:
        return []
    top = traits[traits["gap"] >= _LEAST_GAP].nlargest(_DRIVERS_SHOWN, "gap")
    columns = {"trait": top["trait"].mask(top["is_share"] == 0, "mean " + top["trait"])}
    for key, heading in {"treated": "the treated", "others": "the others"}.items():
        columns[heading] = top[key].map(figure).mask(top["is_share"] > 0, top[key].map("{:z.0%}".format))
    return [TextTable(f"Whom {winner} treats", pd.DataFrame(columns))]


def _budgets_table(name: str, curve: pd.DataFrame, budget: float, gain_label: str) -> TextTable:
    """Tabulate the gain curve: what each share of treated rows gains, in the policy's order and at random."""
    curve = curve[curve["treated"] > 0]
    gains = _gain_texts(curve)
    places = max((len(text.split()[0].partition(".")[2]) for text in gains), default=0)
    columns = {
        "treated": [percent(share) + " (the budget)" * (share == budget < 1) for share in curve["treated"]],
        gain_label: gains,
        "at random": ["" if np.isnan(gain) else f"{gain:z,.{places}f}" for gain in curve["random"]],
    }
    title = f"What each budget would buy for each row of the whole list, in the order of {name}"
    return TextTable(title, pd.DataFrame(columns))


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
    """Tabulate a tree's leaves, with each leaf's gain where the log has the rows to tell."""
    # Runs of versions before 0.3 have no interval for a leaf, and so nothing to show which gains are sound.
    gains = pd.Series(_gain_texts(leaves) if "low" in leaves else "", leaves.index)
    if pooled.baseline:
        gains = gains.mask(leaves["action"] == arm_of(pooled.baseline), "")
    columns = {
        "where": leaves["conditions"],
        "give": leaves["action"],
        "rows": leaves["rows"].map("{:,}".format),
        gain_label: gains,
    }
    before = ", before the budget" if pooled.is_rationed else ""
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
    drawing = draw_gains(
        curve,
        along="treated",
        labels=("those that gain most first", "random targeting"),
        limit=(budget, "budget") if budget < 1 else None,
        xlabel="share of the rows treated",
        gain_label=gain_label,
    )
    (ax,) = drawing.axes
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlim(0, 1)
    return drawing
