"""Figures and tables for print. tests/latex compiles the tables, and tests/browser looks at the pages."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import cbandit
from cbandit.agents.presets import PRESETS
from cbandit.report import plots
from cbandit.report.findings import TextTable
from cbandit.report.labels import fitted, shortened
from cbandit.report.latex import latex_table
from cbandit.report.panels import Line, Panel, draw_panels
from cbandit.report.styles import styles
from cbandit.runs.appearance import PlotsSpec

WORLD = {"T": 30, "K": 3, "d": 2, "reward": "linear"}


@pytest.fixture
def drawings(monkeypatch):
    found = []
    monkeypatch.setattr(plots, "render", lambda draw: found.append(draw) or plots.Rendered({}, [], 1))
    return found


def tick_labels(axis):
    axis.figure.draw_without_rendering()
    return [label.get_text() for label in axis.get_ticklabels()]


def test_only_the_maths_of_a_display_name_is_typeset():
    name = r"A very long name for $5, with $\alpha_t = \sqrt{\log t}$ as its bonus"
    appearance = PlotsSpec(names={"a": name, "b": "$5 or $10"}, vector=["svg"])
    assert appearance.formulas == [r"$\alpha_t = \sqrt{\log t}$"]
    figure = []
    with plots.rendering_as(appearance):
        rendered = plots.render(
            lambda: figure.append(plots.rows_figure([name, "$x^$ and $y$"])[0]) or figure[-1]
        )
    parsed = {text.get_text() for text in figure[-1].findobj(Text) if text.get_parse_math()}
    assert [" ".join(text.split()) for text in parsed] == [name.replace("$5", r"\$5")]
    assert rendered.files.keys() == {"png", "svg"}
    source = latex_table(TextTable("", pd.DataFrame({"policy": [name, "$y$"]})), appearance.formulas)
    assert name.replace("$5", r"\$5") in source and r"\$y\$" in source


def test_maths_that_cannot_be_typeset_is_refused(run):
    with pytest.raises(cbandit.InputError, match=r"plots\.names.*input.* is not maths"):
        run({"policies": ["lints"], "plots": {"names": {"lints": r"$\input{secret}$"}}})


def test_up_to_ten_policies_never_share_a_colour():
    for names in [
        *itertools.combinations([*PRESETS, "epsilon_greedy", "ucb"], 2),
        [*"abcdefgh", "lints", "auto"],
    ]:
        assert len({style["color"] for style in styles(names).values()}) == len(names)


def test_names_that_differ_only_in_the_middle_get_different_labels():
    names = [
        f"a policy with a long name, {x}, that goes on for long, {y}, and on and on"
        for x in "12"
        for y in "34"
    ]
    for labels in (shortened(names, 16), fitted(names, 18, 44)):
        assert len(set(labels.values())) == 4
    assert max(map(len, shortened(names[:2], 16).values())) < 30


def test_close_numbers_get_different_ticks():
    x = np.array([1, 1 + 1e-7, 1 + 2e-7])
    line = Line("a", styles("a")["a"], x, 50_000 + np.arange(3) / 100)
    (ax,) = draw_panels([Panel("", [line], "", "", marks_points=True)]).axes
    for labels in (tick_labels(ax.xaxis), tick_labels(ax.yaxis)):
        assert len(set(labels)) == len(labels) > 2


def test_a_sweep_that_includes_zero_spreads_its_values(run, drawings):
    sweep = {"policies.linucb.rule.alpha": [0, 0.01, 0.1, 1, 10]}
    run({"replications": 1, "environment": WORLD, "policies": ["linucb"], "sweep": sweep}, report=True)
    (ax,) = drawings[0]().axes
    assert tick_labels(ax.xaxis) == ["0", "0.01", "0.1", "1", "10"]
    gaps = np.diff(ax.xaxis.get_transform().transform(ax.get_xticks()))
    np.testing.assert_allclose(gaps, gaps[0])


def test_a_suite_can_have_one_legend_and_a_transposed_table(run, drawings):
    config = {
        "replications": 2,
        "environments": {"a": WORLD, "b": WORLD | {"K": 2}},
        "policies": ["lints", "random"],
    }
    usual = run(config)._findings.tables[0]
    result = run(config | {"plots": {"legend": "shared", "transpose": True}}, report=True)
    table = result._findings.tables[0]
    assert (
        table.frame.set_index("policy").T.to_numpy().tolist() == usual.frame.iloc[:, 1:].to_numpy().tolist()
    )
    bold = [{cell.text for row in each.cells() for cell in row if cell.is_bold} for each in (usual, table)]
    assert bold[0] == bold[1]
    figure = drawings[0]()
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == ["lints", "random"]
    assert not any(ax.get_tightbbox().overlaps(legend.get_window_extent()) for ax in figure.axes)
    page = (result.folder / "report.html").read_text()
    assert not re.search(r"<th(?! scope=)[ >]", page) and '<th scope="row">lints</th>' in page


def test_the_six_columns_of_the_paper_are_in_markdown_and_latex(run, drawings):
    result = run({"replications": 2, "environment": WORLD, "policies": ["random"]}, report=True)
    curves = result.metrics[["reward", "regret"]]
    expected = [*curves.iloc[-1], *curves.mean(), *curves.std()]
    for name, separator in (("summary.md", "|"), ("summary.tex", "&"), ("table-cumulative.tex", "&")):
        rows = [
            line for line in (result.folder / name).read_text().splitlines() if f"random {separator}" in line
        ]
        assert list(map(float, re.findall(r"-?\d+\.\d+", rows[-1]))) == pytest.approx(expected, abs=0.005)
