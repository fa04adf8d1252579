"""Plots how a served policy has done in each batch that it learned, for `cbandit inspect --plot`."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cbandit.core.errors import InputError, note
from cbandit.core.files import write_file
from cbandit.report.labels import short
from cbandit.report.plots import WIDTH, render
from cbandit.report.styles import BLUE, INK, ORANGE


def save_history_plot(history: pd.DataFrame, name: str, path: Path) -> None:
    """Plot a policy's `history` in a new PNG or PDF file."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("png", "pdf"):
        raise InputError(f"--plot {path}: the name must end in .png or .pdf.")
    if path.exists():
        raise InputError(f"--plot {path}: it exists already. Remove it, or name another file.")
    if history[["expected", "gain"]].isna().all(axis=None):
        raise InputError(
            "--plot: the policy has had no update of 20 rows or more, so there is nothing to plot."
        )
    write_file(path, render(lambda: history_figure(history, name)).files[kind])
    note(f"Saved the plot in {path}")


def history_figure(history: pd.DataFrame, name: str) -> Figure:
    """Draw the rewards, the gain over random choice and the changed choices, one above the other."""
    figure = Figure(figsize=(WIDTH, 5.4))
    rewards, gains, choices = figure.subplots(3, sharex=True, height_ratios=(3, 3, 2))
    batches = history.index + 1
    rewards.set_title(short(name))
    rewards.plot(batches, history.earned, "o-", color=BLUE, markersize=4, label="earned")
    rewards.plot(batches, history.expected, "s--", color=INK, markersize=3, linewidth=1, label="expected")
    rewards.set_ylabel("mean reward")
    gains.axhline(0, color=INK, linewidth=0.8)
    gains.vlines(batches, history.gain_low, history.gain_high, color=BLUE, alpha=0.5)
    gains.plot(batches, history.gain, "o", color=BLUE, markersize=4)
    gains.set_ylabel("gain over random\n(95% interval)")
    choices.bar(batches, history.choices_changed.fillna(0), color=BLUE, width=0.6)
    choices.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    choices.xaxis.set_major_locator(MaxNLocator(integer=True))
    choices.set_ylabel("choices\nchanged")
    choices.set_xlabel("batch")
    for number, batch in enumerate(batches[history.change == "arms"]):
        for ax in (rewards, gains, choices):
            label = "the arms changed" if ax is rewards and not number else None
            ax.axvspan(batch - 0.5, batch + 0.5, color=ORANGE, alpha=0.15, linewidth=0, zorder=0, label=label)
    figure.legend(loc="outside lower center", ncols=3)
    return figure
