"""Draws curves in a grid of equal panels, with each curve labelled at its right end or in one legend.

Each panel lies wholly in its own tile of the figure, so without a legend a page can also show the panels one by one.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter
from scipy.optimize import isotonic_regression

from cbandit.core.arrays import Floats
from cbandit.report.labels import fitted, has_maths, number_labels, shortened
from cbandit.report.plots import WIDTH, TickFormatter, Tiled, mark_log_axis
from cbandit.report.styles import Style

_LABEL_POINTS = 9
_LINE_INCHES = 0.15  # the height of a line of a label
_LEFT, _BOTTOM = 0.72, 0.48  # a panel's margins, in inches
_LEADER = 0.16  # the gap, in inches, for the leader line from the end of a curve to its label
_LEGEND_KEY = 0.65  # the inches that a legend's column takes besides its label
_BAND_MARGIN = 0.2  # how far past the means a band may stretch the axis, as a share of their range


@dataclass(frozen=True)
class Line:
    """One policy's mean curve, with the (low, high) ends of its interval if it has a band."""

    label: str
    style: Style
    x: Floats | Sequence[str]
    mean: Floats
    band: tuple[Floats, Floats] | None = None


@dataclass(frozen=True)
class Panel:
    """One set of axes and the lines on it."""

    title: str
    lines: list[Line]
    x_label: str
    y_label: str
    log_x: bool = False
    log_y: bool = False
    is_share: bool = False  # y runs from 0 to 1, and is shown in percent
    marks_points: bool = False  # x has only a few values, and each gets a tick


def suits_log_axis(values: Sequence[float]) -> bool:
    """Return whether swept values span a factor of 20 or more, and none is negative. A panel makes room for 0."""
    return any(values) and min(values) >= 0 and 20 * min(filter(None, values)) <= max(values)


def _inches_wide(labels: Iterable[str]) -> float:
    """Return the width of the widest line among these labels."""
    font = FontProperties(size=_LABEL_POINTS)
    texts = {text for label in labels for text in label.splitlines()}
    return (
        max((text_to_path.get_text_width_height_descent(t, font, has_maths(t))[0] for t in texts), default=0)
        / 72
    )


def draw_panels(
    panels: Sequence[Panel], size: tuple[float, float] | None = None, shared_legend: bool = False
) -> Figure:
    """Draw the panels in a grid. `size` is the width and height of each in inches, and grows if labels need it.

    Each line is labelled at its end, or with `shared_legend` once below the grid. Margins are set in inches, which is
    quicker than a layout engine and keeps every panel in its own tile.
    """
    count = len(panels)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 12 else 4
    rows = math.ceil(count / columns)
    styles = {line.label: line.style for panel in panels for line in panel.lines}
    labels = fitted(styles, 36 if shared_legend else 18)
    end_labels = {} if shared_legend else labels
    right = _LEADER + _inches_wide(end_labels.values()) + 0.12
    width, height = size or ((WIDTH, 3.1) if count == 1 else (min(3.0 + right, WIDTH), 2.6))
    width = max(width, _LEFT + right + 0.8)
    titles = fitted((panel.title for panel in panels), int(width * 10), 130)
    top = 0.12 + 0.18 * max(len(title.splitlines()) for title in titles.values())
    has_text_ticks = any(isinstance(line.x[0], str) for panel in panels for line in panel.lines)
    bottom = _BOTTOM + (0.35 if has_text_ticks else 0)
    most_label_lines = max(
        sum(len(end_labels.get(line.label, "").splitlines()) for line in panel.lines) for panel in panels
    )
    height = max(height, top + bottom + max(most_label_lines * _LINE_INCHES, 0.8))
    legend_columns, legend_height = (
        _legend_size(labels.values(), columns * width) if shared_legend else (0, 0.0)
    )

    figure = Tiled(figsize=(columns * width, rows * height + legend_height))
    figure.set_layout_engine("none")
    figure.grid = (rows, columns)
    figure.titles = [] if shared_legend else [panel.title for panel in panels]
    inner = width - _LEFT - right, height - top - bottom
    for index, panel in enumerate(panels):
        x, y = index % columns * width, (rows - 1 - index // columns) * height
        box = np.array([x + _LEFT, y + bottom + legend_height, *inner]) / np.tile(figure.get_size_inches(), 2)
        ax = figure.add_axes(tuple(box))
        ax.text(0, 1 + 0.05 / inner[1], titles[panel.title], transform=ax.transAxes, va="bottom")
        if panel.log_y and (visible := [line for line in panel.lines if (line.mean > 0).any()]):
            # A line with no regret, such as an oracle's, cannot be shown on a log axis.
            panel = replace(panel, lines=visible)
        _draw_panel(ax, panel, inner[0])
        if not shared_legend:
            _label_ends(ax, panel.lines, labels, *inner)
    if shared_legend and styles:
        keys = [Line2D([], [], linewidth=1.3, markersize=3.5, **style) for style in styles.values()]
        figure.legend(
            keys,
            list(labels.values()),
            loc="lower center",
            ncols=legend_columns,
            fontsize=_LABEL_POINTS,
            handlelength=2.8,
            columnspacing=1.2,
            borderaxespad=0.1,
        )
    return figure


def _legend_size(labels: Collection[str], width: float) -> tuple[int, float]:
    """Return the number of columns and the height of a legend that is at most `width` inches wide."""
    most_columns = max(int(width / (_inches_wide(labels) + _LEGEND_KEY)), 1)
    rows = max(math.ceil(len(labels) / most_columns), 1)
    most_lines = max((len(label.splitlines()) for label in labels), default=0)
    return math.ceil(len(labels) / rows), 0.1 + rows * (most_lines * _LINE_INCHES + 0.06)


def _marker_indices(points: int, index: int, log_x: bool) -> list[int]:
    """Return the indices of five points to put markers on. They are staggered by the line's `index`."""
    shares = (np.arange(5) + (index % 5 + 0.5) / 5) / 5
    return [int(place) for place in (points**shares - 1 if log_x else points * shares)]


def _draw_panel(ax: Axes, panel: Panel, inches: float) -> None:
    """Draw a panel's lines, bands and ticks on axes that are `inches` wide."""
    means = np.concatenate([[], *(line.mean for line in panel.lines)])
    log_y = panel.log_y and bool((means > 0).any())
    x_values = list(dict.fromkeys(x for line in panel.lines for x in line.x)) if panel.marks_points else []
    if panel.log_x and 0 in x_values:
        # The axis is linear from 0 to the smallest positive value, which takes as much room as a factor of ten.
        ax.set_xscale("symlog", linthresh=min(filter(None, x_values), default=1), linscale=0.9)
    elif panel.log_x:
        ax.set_xscale("log")
    if log_y:
        ax.set_yscale("log", nonpositive="mask")
    alpha = 0.7 / max(len(panel.lines), 5)  # fainter when many bands overlap
    for index, line in enumerate(panel.lines):
        style: Style = line.style | {
            "markevery": _marker_indices(len(line.x), index, panel.log_x),
            "markersize": 3.5,
        }
        if len(line.x) < 30:
            style |= {"marker": line.style["marker"] or ".", "markevery": None}
        if line.band is not None:
            low = np.maximum(line.band[0], means[means > 0].min() / 100) if log_y else line.band[0]
            ax.fill_between(line.x, low, line.band[1], color=style["color"], alpha=alpha, linewidth=0)
        ax.plot(line.x, line.mean, linewidth=1.3, **style)
    ax.set(xlabel=panel.x_label, ylabel=panel.y_label)
    ax.margins(x=0.04 if panel.marks_points else 0.0)
    for axis, is_log, ticks in ((ax.xaxis, panel.log_x, max(int(inches * 1.8), 2)), (ax.yaxis, log_y, 5)):
        axis.set_major_locator(LogLocator(numticks=6) if is_log else MaxNLocator(ticks, steps=[1, 2, 5, 10]))
        axis.set_minor_locator(NullLocator())
    if panel.lines:
        _fit_to_means(ax, means[means > 0] if log_y else means)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(TickFormatter())
    if panel.is_share:
        ax.set_ylim(0, 1.02)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    if x_values:
        _mark_values(ax, x_values, inches)


def _fit_to_means(ax: Axes, means: Floats) -> None:
    """Limit the y axis to the means and a margin, so that one wide band is cut off and does not flatten the rest."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array([means.min(), means.max()]))
    bottom, top = scale.transform(np.array(ax.get_ylim()))
    margin = _BAND_MARGIN * (high - low)
    if margin:
        floor = low - (margin if means.min() else margin / 6)
        ax.set_ylim(*scale.inverted().transform(np.array([max(bottom, floor), min(top, high + margin)])))
    if ax.get_yscale() == "log":
        mark_log_axis(ax.yaxis)


def _mark_values(ax: Axes, values: list[Any], inches: float) -> None:
    """Put a tick at each value of x on axes that are `inches` wide. A number that would touch the last has no label."""
    if isinstance(values[0], str):
        labels = shortened(values, 16)
        ax.set_xticks(values, [labels[value] for value in values], rotation=30, ha="right", fontsize=8.5)
        return
    values = sorted(values)
    texts = number_labels(values)
    scale = ax.xaxis.get_transform()
    left, right = scale.transform(np.array(ax.get_xlim()))
    centres = inches * (scale.transform(np.array(values)) - left) / (right - left)
    taken = -np.inf  # where the last label ends
    for index, centre in enumerate(centres):
        half = _inches_wide([texts[index]]) / 2 + 0.03
        if centre - half < taken:
            texts[index] = ""
        else:
            taken = centre + half
    ax.set_xticks(values, texts)


def spread_labels(wanted: Floats, heights: Floats) -> Floats:
    """Return centres for labels of these heights, as near to the ascending `wanted` as they can be without overlap.

    Positions are shares of the axis, from 0 to 1. Once the heights below each label are subtracted, not overlapping
    means not decreasing, so the least-squares solution is an isotonic regression.
    """
    stacked = heights.cumsum() - heights / 2
    offsets = isotonic_regression(wanted - stacked).x
    return np.asarray(stacked + np.clip(offsets, -heights[0] / 2, max(1 - heights.sum(), 0)))


def _label_ends(ax: Axes, lines: list[Line], texts: Mapping[str, str], width: float, height: float) -> None:
    """Label each line to the right of the axes, with a leader line from its end. `width` and `height` are in inches."""
    if not lines:
        return
    scale = ax.yaxis.get_transform()
    bottom, top = scale.transform(np.array(ax.get_ylim()))
    lines = sorted(lines, key=lambda line: line.mean[-1])
    finals = scale.transform(np.array([line.mean[-1] for line in lines]))
    ends = np.clip(np.nan_to_num((finals - bottom) / (top - bottom)), 0, 1)
    labels = [texts[line.label] for line in lines]
    places = spread_labels(
        ends, np.array([len(label.splitlines()) for label in labels]) * _LINE_INCHES / height
    )
    edge = 1 + _LEADER / width
    colours = [line.style["color"] for line in lines]
    leaders = [[(1 + 0.02 / width, a), (edge - 0.03 / width, b)] for a, b in zip(ends, places, strict=True)]
    outside: Style = {"transform": ax.transAxes, "clip_on": False}
    ax.add_collection(LineCollection(leaders, colors=colours, linewidths=0.6, **outside), autolim=False)
    for label, place, colour in zip(labels, places, colours, strict=True):
        ax.text(
            edge, place, label, color=colour, fontsize=_LABEL_POINTS, va="center", linespacing=1.0, **outside
        )
