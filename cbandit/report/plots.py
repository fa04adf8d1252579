"""Renders figures as PNG and vector files, and draws the simple ones. It avoids pyplot's global state."""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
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
from matplotlib.ticker import Formatter, LogLocator, NullLocator, PercentFormatter
from PIL import Image

from cbandit.core.arrays import Floats
from cbandit.report.fonts import MAIN_FONT, fallback_fonts
from cbandit.report.labels import fitted, has_maths, number_labels, shortened, typesetting
from cbandit.runs.appearance import PlotsSpec

WIDTH = 4.8  # in inches. At this width, 10-point text can be read on a phone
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
    "svg.hashsalt": "cbandit",  # otherwise its ids are random
}
_UNDATED: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_vector_formats: ContextVar[Sequence[str]] = ContextVar("vector_formats", default=("pdf",))


class Tiled(Figure):
    """A figure that is a grid of equal panels, each of which can be cut out and shown alone."""

    grid: tuple[int, int] = (1, 1)  # rows and columns
    titles: Sequence[str] = ()


@dataclass(frozen=True)
class Rendered:
    """A figure as the contents of its files."""

    files: dict[str, bytes]  # by suffix
    tiles: list[tuple[str, bytes]]  # for a page: each panel's title and PNG
    inches: float  # the width of a tile


@contextmanager
def rendering_as(appearance: PlotsSpec) -> Iterator[None]:
    """Make `render` typeset these settings' maths, and write their vector files, inside the block."""
    token = _vector_formats.set(appearance.vector)
    try:
        with typesetting(appearance.formulas):
            yield
    finally:
        _vector_formats.reset(token)


def render(draw: Callable[[], Figure]) -> Rendered:
    """Draw a figure as PNG and vector files. They depend neither on the date nor on the caller's matplotlib style."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw()
        png = io.BytesIO()
        characters = {c for text in figure.findobj(Text) for c in text.get_text() if not c.isascii()}
        if fonts := fallback_fonts(frozenset(characters)):
            # Type 42 can embed only TrueType outlines, which many of these fonts do not have.
            mpl.rcParams.update({"font.family": [MAIN_FONT, *fonts], "pdf.fonttype": 3})
            figure = draw()
        for text in figure.findobj(Text):
            text.set_parse_math(has_maths(text.get_text()))
        figure.savefig(png, format="png", dpi=_DPI, pil_kwargs={"compress_level": 3})
        figure.set_layout_engine("none")  # the layout is done
        files = {"png": png.getvalue()}
        for suffix in _vector_formats.get():
            figure.savefig(vector := io.BytesIO(), format=suffix, metadata=_UNDATED[suffix])
            files[suffix] = vector.getvalue()
    if isinstance(figure, Tiled) and len(figure.titles) > 1:
        return Rendered(files, list(_tiles(figure, png)), figure.get_figwidth() / figure.grid[1])
    return Rendered(files, [("", files["png"])], figure.get_figwidth())


def _tiles(figure: Tiled, png: io.BytesIO) -> Iterator[tuple[str, bytes]]:
    """Cut a figure's PNG into its panels, and yield each one's title and PNG."""
    image = Image.open(png).convert("RGB")
    rows, columns = figure.grid
    width, height = image.width / columns, image.height / rows
    for index, title in enumerate(figure.titles):
        left, top = index % columns * width, index // columns * height
        tile = io.BytesIO()
        image.crop((left, top, left + width, top + height)).save(tile, "png", compress_level=3)
        yield title, tile.getvalue()


class TickFormatter(Formatter):
    """Formats ticks briefly, with one suffix (k, M or G) along the whole axis, and so that no two read alike."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        assert isinstance(self.axis, Axis)
        largest = np.abs(self.axis.get_view_interval()).max()
        plain = number_labels(values)
        for least, scale, suffix in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
            if least <= largest < 1e12:
                smallest = scale if self.axis.get_scale() == "log" else 0
                scaled = number_labels([value / scale for value in values])
                return [
                    short + suffix if value and abs(value) >= smallest else full
                    for value, short, full in zip(values, scaled, plain, strict=True)
                ]
        return plain


def mark_log_axis(axis: Axis) -> None:
    """Tick a log axis at powers of ten, and also at 2 and 5 times them if it spans less than a factor of 100."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(TickFormatter())


def rows_figure(names: Sequence[str]) -> tuple[Figure, Axes]:
    """Make a figure with a labelled row for each name, from the top down."""
    labels = fitted(names, 24, 48)
    most_lines = max((label.count("\n") + 1 for label in labels.values()), default=1)
    figure = Figure(figsize=(WIDTH, 0.9 + 0.15 * max(most_lines, 2) * len(names)))
    ax = figure.add_subplot()
    ax.set_yticks(range(len(names)), [labels[name] for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(axis="y", visible=False)
    ax.locator_params(axis="x", nbins=5)  # more would touch, since the labels of the rows leave little room
    return figure, ax


def scatter_row(ax: Axes, row: int, values: Floats, colour: str) -> None:
    """Draw the first 500 values as dots in one row, jittered by steps of the golden ratio and not at random."""
    dots = values[:500]
    heights = row + 0.5 * (np.arange(len(dots)) * 0.618 + 0.5) % 0.5 - 0.25
    ax.scatter(dots, heights, s=12, color=colour, alpha=0.65, linewidths=0)


def spread(values: pd.DataFrame, x_label: str, colours: Mapping[str, str]) -> Figure:
    """Draw a row for each column (policy) of `values`, with a dot for each value and a bar at their mean."""
    order = list(values.mean().sort_values(kind="stable").index)
    figure, ax = rows_figure(order)
    for row, name in enumerate(order):
        scatter_row(ax, row, values[name].to_numpy(), colours[name])
        ax.vlines(values[name].mean(), row - 0.38, row + 0.38, color="black", linewidth=1.2)
    ax.set_xlabel(x_label)
    return figure


def shares(pulls: pd.DataFrame) -> Figure:
    """Draw a heat map of each arm's share of each policy's pulls, from counts with a row for each policy."""
    share = pulls.div(pulls.sum(axis=1), axis=0).to_numpy()
    figure, ax = rows_figure(list(pulls.index))
    ax.grid(visible=False)
    n_arms = share.shape[1]
    image = ax.imshow(share, cmap="Blues", vmin=0, aspect="auto", interpolation="none")
    marked = range(0, n_arms, 1 if n_arms <= 16 else math.ceil(n_arms / 12))
    labels = shortened(map(str, pulls.columns), 24)
    names = [labels[str(pulls.columns[arm])] for arm in marked]
    crowded = len(names) * max(map(len, names)) > 40
    ax.set_xticks(marked, names, rotation=45 if crowded else 0, ha="right" if crowded else "center")
    figure.set_figheight(figure.get_figheight() + (0.5 if crowded else 0))
    ax.set_xlabel("arm")
    if n_arms > 10:
        figure.colorbar(image, format=PercentFormatter(1), label="share of pulls")
        return figure
    for (row, arm), value in np.ndenumerate(share):
        colour = "white" if value > 0.6 * share.max() else "black"
        ax.text(arm, row, f"{100 * value:.0f}", ha="center", va="center", color=colour, fontsize=8.5)
    return figure
