"""Plots a twin's fidelity: how closely the simulator that was fitted to a table matches real rows of that table."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cbandit.report.labels import shortened
from cbandit.report.styles import BLUE, ORANGE

MODEL_LABELS = {
    "main": "arms differ\nby a constant",
    "uplift": "uplift",
    "linear": "Linear",
    "gp": "GP",
    "trees": "Trees",
}
HIGHLIGHTS = (ORANGE, BLUE, "#009E73")
FAINT = "#B8B8B8"
LONGEST_NAME = 24


def fidelity_figure(fidelity: dict[str, Any]) -> Figure:
    """Draw four panels from the content of a twin's fidelity.json: margins, dependence, a classifier and rewards."""
    figure = Figure(figsize=(8, 7.6), layout="constrained")
    figure.suptitle(
        f"The twin's contexts are {fidelity['verdict']}, on {fidelity['held_out_rows']:,} held-out rows.\n"
        f"Its reward model explains {max(fidelity['surface']['score'], 0):.0%} of the variance.",
        fontweight="bold",
    )
    for place, draw in enumerate((_margins, _taus, _classifier, _surface), start=1):
        axes = figure.add_subplot(2, 2, place)
        axes.spines[["top", "right"]].set_visible(False)
        draw(axes, fidelity)
    return figure


def _diagonal(axes: Axes, low: float, high: float) -> None:
    axes.plot([low, high], [low, high], color="black", linewidth=0.8, linestyle="--", zorder=1)
    axes.set(xlim=(low, high), ylim=(low, high))


def _margins(axes: Axes, fidelity: dict[str, Any]) -> None:
    """Draw a P-P plot of each column, drawn rows against real ones, and label the columns with the largest gaps."""
    _diagonal(axes, 0, 1)
    margins = sorted(fidelity["margins"], key=lambda margin: -margin["gap"])
    lines = [axes.plot([0, *m["real"]], [0, *m["drawn"]], color=FAINT, linewidth=0.8)[0] for m in margins]
    names = shortened((margin["name"] for margin in margins), LONGEST_NAME)
    labels = []
    for line, margin, color in zip(lines, margins, HIGHLIGHTS, strict=False):
        line.set(color=color, linewidth=1.4, zorder=3)
        labels.append(f"{margin['gap']:.2f}  {' '.join(names[margin['name']].split())}")
    legend = axes.legend(lines[: len(labels)], labels, title="Largest gaps", frameon=False, loc="upper left")
    legend.set_alignment("left")
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize="small")
    axes.set(title="Margins", xlabel="Share of real rows up to a value", ylabel="Share of drawn rows")


def _taus(axes: Axes, fidelity: dict[str, Any]) -> None:
    """Plot Kendall's tau of each pair of columns, in drawn rows against real ones."""
    taus = np.array([(pair["real"], pair["drawn"]) for pair in fidelity["taus"]]).reshape(-1, 2)
    _diagonal(axes, taus.min(initial=0) - 0.1, taus.max(initial=0) + 0.1)
    axes.scatter(taus[:, 0], taus[:, 1], s=14, color=BLUE, alpha=0.6, linewidths=0)
    axes.set(title="Kendall's tau, for pairs of columns", xlabel="Real rows", ylabel="Drawn rows")


def _classifier(axes: Axes, fidelity: dict[str, Any]) -> None:
    """Draw the ROC curve of a classifier that tells real rows from drawn ones."""
    _diagonal(axes, 0, 1)
    axes.plot(np.linspace(0, 1, len(fidelity["roc"])), fidelity["roc"], color=BLUE, clip_on=False)
    axes.text(0.97, 0.05, f"AUC {fidelity['auc']:.2f}\n0.50 is perfect", horizontalalignment="right")
    axes.set(
        title="A classifier: real or drawn?",
        xlabel="Drawn rows taken for real",
        ylabel="Real rows taken for real",
    )


def _surface(axes: Axes, fidelity: dict[str, Any]) -> None:
    """Draw a bar for each candidate reward model's cross-validated score, and highlight the chosen model."""
    scores = fidelity["surface"]["scores"]
    chosen = fidelity["surface"]["model"]
    bars = axes.bar(
        [MODEL_LABELS[name] + ("\n(chosen)" if name == chosen else "") for name in scores],
        np.maximum(list(scores.values()), 0),
        color=[BLUE if name == chosen else FAINT for name in scores],
        width=0.6,
    )
    axes.bar_label(bars, [f"{score:.3f}" for score in scores.values()], padding=2)
    axes.set(ylabel="Share of variance explained", ylim=(0, 1.08), title="Reward surface, cross-validated")
