"""Figures, drawn without pyplot so that nothing global changes."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator, PercentFormatter
from PIL import Image

from cbandit.core.arrays import Floats
from cbandit.report.fonts import MAIN_FONT, fallback_fonts

WIDTH = 4.8  # inches: with 10-point text, that can be read on a phone
_DPI = 200
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "text.usetex": False,
    "font.size": 10,
    "axes.titlesize": 10,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


class Tiled(Figure):
    """Equal panels in a grid, each of which makes sense alone."""

    grid: tuple[int, int] = (1, 1)
    titles: Sequence[str] = ()


@dataclass(frozen=True)
class Rendered:
    files: dict[str, bytes]  # by suffix
    tiles: list[tuple[str, bytes]]  # for a page: each panel's title and PNG
    inches: float  # the width of a tile


def render(draw: Callable[[], Figure]) -> Rendered:
    """Draw a figure as PNG and PDF. The bytes depend neither on the date nor on the caller's matplotlib style."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, png, pdf = draw(), io.BytesIO(), io.BytesIO()
        characters = {c for text in figure.findobj(Text) for c in text.get_text() if not c.isascii()}
        if fonts := fallback_fonts(frozenset(characters)):
            # Type 42 holds only TrueType outlines, and many such fonts have others.
            mpl.rcParams.update({"font.family": [MAIN_FONT, *fonts], "pdf.fonttype": 3})
            figure = draw()
        figure.savefig(png, format="png", dpi=_DPI, pil_kwargs={"compress_level": 3})
        figure.set_layout_engine("none")  # the layout is done
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    files = {"png": png.getvalue(), "pdf": pdf.getvalue()}
    if isinstance(figure, Tiled) and len(figure.titles) > 1:
        return Rendered(files, list(_tiles(figure, png)), figure.get_figwidth() / figure.grid[1])
    return Rendered(files, [("", files["png"])], figure.get_figwidth())


def _tiles(figure: Tiled, png: io.BytesIO) -> Iterator[tuple[str, bytes]]:
    image, (rows, columns) = Image.open(png).convert("RGB"), figure.grid
    width, height = image.width / columns, image.height / rows
    for index, title in enumerate(figure.titles):
        left, top, tile = index % columns * width, index // columns * height, io.BytesIO()
        image.crop((left, top, left + width, top + height)).save(tile, "png", compress_level=3)
        yield title, tile.getvalue()


def short(name: object, width: int = 30) -> str:
    return text if len(text := str(name)) <= width else f"{text[: width - 9]}…{text[-8:]}"


def wrapped(name: object, width: int) -> str:
    """On a few lines, broken after a space or an underscore where there is one."""
    lines = [""]
    for word in re.findall(rf"[^ _]{{1,{width - 1}}}[ _]?|[ _]", short(name, 44)):
        if lines[-1] and len(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(line.rstrip() for line in lines)


def mark_log_axis(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def rows_figure(names: Sequence[str]) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH, 0.9 + 0.3 * len(names)))
    ax = figure.add_subplot()
    ax.set_yticks(range(len(names)), [wrapped(name, 24) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(axis="y", visible=False)
    return figure, ax


def scatter_row(ax: Axes, row: int, values: Floats, colour: str) -> None:
    dots = values[:500]
    heights = row + 0.5 * (np.arange(len(dots)) * 0.618 + 0.5) % 0.5 - 0.25
    ax.scatter(dots, heights, s=12, color=colour, alpha=0.65, linewidths=0)


def spread(values: pd.DataFrame, x_label: str, colours: Mapping[str, str]) -> Figure:
    """A dot for each row of each policy's column, and a bar at its mean."""
    order = list(values.mean().sort_values(kind="stable").index)
    figure, ax = rows_figure(order)
    for row, name in enumerate(order):
        scatter_row(ax, row, values[name].to_numpy(), colours[name])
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
    marked = range(0, n_arms, 1 if n_arms <= 16 else math.ceil(n_arms / 12))
    names = [short(pulls.columns[arm], 24) for arm in marked]
    crowded = len(names) * max(map(len, names)) > 40
    ax.set_xticks(marked, names, rotation=45 if crowded else 0, ha="right" if crowded else "center")
    figure.set_figheight(figure.get_figheight() + 0.5 * crowded)
    ax.set_xlabel("arm")
    if n_arms > 10:
        figure.colorbar(image, format=PercentFormatter(1), label="share of pulls")
        return figure
    for (row, arm), value in np.ndenumerate(share):
        colour = "white" if value > 0.6 * share.max() else "black"
        ax.text(arm, row, f"{100 * value:.0f}", ha="center", va="center", color=colour, fontsize=8.5)
    return figure
