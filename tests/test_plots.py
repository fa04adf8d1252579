"""What the figures draw. tests/browser looks at the pages."""

import itertools
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager

from cbandit.agents.presets import DEFAULT_POLICIES, PRESETS
from cbandit.report import fonts, plots
from cbandit.report.curve_pictures import per_round
from cbandit.report.findings import TextTable
from cbandit.report.latex import latex_table
from cbandit.report.panels import Line, Panel, draw_panels
from cbandit.report.styles import styles

CONFIG = {
    "replications": 2,
    "environment": {"T": 60, "K": 3, "d": 2, "reward": "linear"},
    "policies": ["lints", "greedy", "random"],
}


@pytest.fixture
def drawings(monkeypatch):
    """Each picture's function, in the page's order. None is drawn."""
    found = []
    monkeypatch.setattr(plots, "render", lambda draw: found.append(draw) or plots.Rendered({}, [], 1))
    return found


def labels(ax):
    return {text.get_text() for text in ax.texts} - {""}


def test_every_setting_of_the_plots_reaches_them_and_can_be_changed_afterwards(run, cli, drawings):
    settings = {"size": [7, 5], "log_x": True, "log_y": True, "hide": "random", "names": {"lints": "LinTS"}}
    folder = run(CONFIG | {"plots": settings}, report=True).folder
    (ax,) = (figure := drawings[0]()).axes
    assert (tuple(figure.get_size_inches()), ax.get_xscale(), ax.get_yscale()) == ((7, 5), "log", "log")
    assert labels(ax) == {"LinTS", "greedy"}
    drawings.clear()
    shown = cli("summarize", folder, "--set", "plots.log_y=false", "--set", "plots.hide=[]").stdout
    (ax,) = drawings[0]().axes
    assert (ax.get_yscale(), labels(ax)) == ("linear", {"LinTS", "greedy", "random"})
    assert "LinTS" in shown
    for setting in ("seed=2", "plots.hide=nobody", "plots.size=3"):
        assert cli("summarize", folder, "--set", setting).exit_code == 2


def test_every_environment_has_a_panel(run, drawings):
    suite = {f"world {n}": CONFIG["environment"] | {"T": 5 + n} for n in range(26)}
    run({"replications": 1, "environments": suite, "policies": ["random"]}, report=True)
    assert [title for draw in drawings[:2] for title in draw().titles] == list(suite)


def test_a_wide_band_flattens_nothing_and_labels_do_not_overlap():
    x, style = np.arange(1.0, 41), styles("abcdefgh")
    lines = [Line(name, style[name], x, x * (1 + n / 1000)) for n, name in enumerate("abcdefg")]
    lines.append(Line("h", style["h"], x, 2 * x, (-100 * x, 100 * x)))
    (ax,) = draw_panels([Panel("", lines, "round", "regret")]).axes
    assert -20 < ax.get_ylim()[0] < 1 and 80 < ax.get_ylim()[1] < 100
    boxes = [text.get_window_extent() for text in ax.texts if text.get_text()]
    assert len(boxes) == 8
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_a_policy_keeps_its_style_and_no_two_look_alike_in_grey():
    many = styles([*PRESETS, *(f"mine {n}" for n in range(30))])
    assert len({(style["linestyle"], style["marker"]) for style in many.values()}) == len(many)
    assert all(styles([name, "other"])[name] == many[name] for name in DEFAULT_POLICIES)
    assert styles(["mine", "lints", "yours"]) == styles(["yours", "mine", "lints"])


def test_reward_per_round_is_the_slope():
    rounds = np.arange(1.0, 101)
    for replications, points in ((2000, 100), (2, 10)):
        x, slope = per_round(rounds, rounds.cumsum(), replications)  # round t pays t
        assert len(x) == points
        np.testing.assert_allclose(slope, x)


def test_a_font_is_found_for_characters_that_the_main_one_lacks(monkeypatch):
    """matplotlib's STIX fonts stand in for a Chinese one: they have a script letter that DejaVu Sans lacks."""
    monkeypatch.setattr(
        font_manager,
        "findSystemFonts",
        lambda: [str(Path(mpl.get_data_path()) / "fonts/ttf/STIXGeneral.ttf")],
    )
    fonts.fallback_fonts.cache_clear()
    assert fonts.fallback_fonts(frozenset("é我")) == []
    pdf = plots.render(lambda: plots.rows_figure(["\N{MATHEMATICAL BOLD CAPITAL A}"])[0]).files["pdf"]
    assert b"STIXGeneral" in pdf
    fonts.fallback_fonts.cache_clear()


def test_a_curve_of_no_regret_is_left_off_log_axes():
    x, style = np.arange(1.0, 41), styles(["oracle", "ucb1"])
    lines = [Line("oracle", style["oracle"], x, 0 * x), Line("ucb1", style["ucb1"], x, np.maximum(x - 38, 0))]
    figure = draw_panels([Panel("", some, "round", "regret", True, True) for some in (lines, lines[:1])])
    figure.draw_without_rendering()
    assert [labels(ax) for ax in figure.axes] == [{"ucb1"}, {"oracle"}]


def test_the_caller_s_style_neither_reaches_the_plots_nor_is_changed():
    def files():
        return plots.render(lambda: plots.rows_figure(["a", "b"])[0]).files

    plain = files()
    with mpl.style.context(["dark_background", {"font.family": "serif", "savefig.bbox": "tight"}]):
        own = dict(mpl.rcParams.find_all("^(?!backend)"))
        assert files() == plain
        assert dict(mpl.rcParams.find_all("^(?!backend)")) == own


def test_latex_has_a_stand_in_for_what_pdflatex_cannot_print():
    def table(*names):
        return latex_table(TextTable("", pd.DataFrame({"policy": names})))

    assert "cbanditname" not in table("Köln ± 1", "Łódź")
    lines = table("ε-greedy", "Дa_1", "中", "Việt").splitlines()
    assert lines[3].startswith(r"\providecommand{\cbanditname}")
    assert lines[-6:-2] == [
        r"\cbanditname{ε}{$\varepsilon$}-greedy \\",
        r"\cbanditname{Д}{{[U+0414]}}a\_1 \\",
        r"\cbanditname{中}{{[U+4E2D]}} \\",
        r"Vi\cbanditname{ệ}{e}t \\",
    ]
