"""Figures, drawn without pyplot so that nothing global changes."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from cbandit.core.arrays import Floats

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart, less their yellow.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")
_DASHES = ("-", "--", ":", "-.")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}
MOST_PANELS = 24

Band = tuple[Sequence[Any] | Floats, Floats, Floats, Floats]
"""x, the mean, and the ends of its interval."""


def render(draw: Callable[[], Figure]) -> dict[str, bytes]:
    """The figure as PNG and as PDF, by suffix. The same figure gives the same bytes."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, png, pdf = draw(), io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=200, pil_kwargs={"compress_level": 3})
        figure.set_layout_engine("none")  # the layout is done
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}


def short(name: object, width: int = 30) -> str:
    return text if len(text := str(name)) <= width else f"{text[: width - 9]}…{text[-8:]}"


def styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a dash for each policy, by its place in the config, so that all plots agree."""
    n = len(_COLOURS)
    return {
        name: {"color": _COLOURS[index % n], "linestyle": _DASHES[index // n % len(_DASHES)]}
        for index, name in enumerate(dict.fromkeys(names))
    }


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 12 else 4
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(6.4, 3.6) if count == 1 else (1.6 + 2.7 * columns, 0.5 + 2.4 * rows))
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def bands(panels: Mapping[str, Mapping[str, Band]], x_label: str | None, y_label: str) -> Figure:
    """A line and a band for each policy. Without an x label the panels are swept keys, named along x."""
    figure, axes = _panels(min(len(panels), MOST_PANELS))
    style = styles(name for lines in panels.values() for name in lines)
    for ax, (title, lines) in zip(axes, panels.items(), strict=False):
        for name, (x, mean, low, high) in lines.items():
            ax.fill_between(x, low, high, color=style[name]["color"], alpha=0.16, linewidth=0)
            ax.plot(x, mean, linewidth=1.4, marker="o" if len(x) < 30 else "", markersize=3, **style[name])
        ax.set(xlabel=x_label or title, ylabel=y_label, title=textwrap.fill(title, 44) if x_label else "")
        if x_label:
            ax.margins(x=0)
        else:
            _mark_values(ax, list(x))
    # In the order in which the lines end, from the top.
    ends = {name: band[1][-1] for lines in reversed(list(panels.values())) for name, band in lines.items()}
    names = sorted(style, key=lambda name: -ends[name])
    handles = [Line2D([], [], linewidth=1.8, **style[name]) for name in names]
    figure.legend(handles, map(short, names), loc="outside right upper", ncols=math.ceil(len(names) / 18))
    return figure


def _mark_values(ax: Axes, values: list[Any]) -> None:
    if isinstance(values[0], str):
        ax.set_xticks(values, [short(value, 20) for value in values], rotation=20, ha="right")
    elif min(values) > 0 and max(values) >= 20 * min(values):
        ax.set_xscale("log")
        ax.set_xticks(values, [f"{value:g}" for value in values])
        ax.minorticks_off()


def rows_figure(names: Sequence[str]) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6.4, 1.1 + 0.3 * len(names)))
    ax = figure.add_subplot()
    ax.set_yticks(range(len(names)), map(short, names))
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(axis="y", visible=False)
    return figure, ax


def spread(values: pd.DataFrame, x_label: str) -> Figure:
    """A dot for each row of each policy's column, and a bar at its mean."""
    style, order = styles(values.columns), list(values.mean().sort_values(kind="stable").index)
    figure, ax = rows_figure(order)
    for row, name in enumerate(order):
        dots = values[name].dropna().to_numpy()[:500]
        heights = row + 0.5 * (np.arange(len(dots)) * 0.618 + 0.5) % 0.5 - 0.25
        ax.scatter(dots, heights, s=12, color=style[name]["color"], alpha=0.65, linewidths=0)
        ax.vlines(values[name].mean(), row - 0.38, row + 0.38, color="black", linewidth=1.2)
    ax.set_xlabel(x_label)
    return figure


def shares(pulls: pd.DataFrame) -> Figure:
    """A policy by arm table of counts, as each arm's share of the policy's pulls."""
    share = pulls.div(pulls.sum(axis=1), axis=0).to_numpy()
    figure, ax = rows_figure(list(pulls.index))
    ax.grid(visible=False)
    n_arms = share.shape[1]
    image = ax.imshow(share, cmap="Blues", vmin=0, aspect="auto", interpolation="none")
    marked = range(0, n_arms, 1 if n_arms <= 30 else math.ceil(n_arms / 15))
    names = [short(pulls.columns[arm], 24) for arm in marked]
    crowded = len(names) * max(map(len, names)) > 64
    ax.set_xticks(marked, names, rotation=45 if crowded else 0, ha="right" if crowded else "center")
    figure.set_figheight(figure.get_figheight() + 0.5 * crowded)
    ax.set_xlabel("arm")
    if n_arms > 14:
        figure.colorbar(image, format=PercentFormatter(1), label="share of pulls")
        return figure
    for (row, arm), value in np.ndenumerate(share):
        colour = "white" if value > 0.6 * share.max() else "black"
        ax.text(arm, row, f"{value:.0%}", ha="center", va="center", color=colour, fontsize=8)
    return figure
