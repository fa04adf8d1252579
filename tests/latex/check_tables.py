"""The tables under pdflatex. `make latex-test` runs these, and `make test` does not."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit.report import plots

WORLD = {"T": 30, "K": 3, "d": 2, "reward": "linear"}
AWKWARD = [r"50% & #1_a ~^ \x {b}", "[ε]-greedy * <|> $5", "Дa 中 Łódź Þ", r"$\input{secret}$"]
NAMES = {"lints": r"LinTS ($\sigma^2 = \frac{1}{2}$) for $5", "greedy": r"$ε \leq \mathbb{R}_{\text{a}} & é$"}
DOCUMENT = r"\documentclass{article}\usepackage{%s}\begin{document}%s\end{document}"


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(plots, "render", lambda draw: plots.Rendered({"png": b""}, [], 1))


def compile_tables(folder, packages="booktabs"):
    assert shutil.which("pdflatex"), "Install pdflatex and the booktabs package."
    names = sorted(path.name for path in folder.glob("*.tex"))
    assert "summary.tex" in names
    tables = "".join(rf"\begin{{table}}\centering\input{{{name}}}\end{{table}}" for name in names)
    (folder / "paper.tex").write_text(DOCUMENT % (packages, tables))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Missing character" not in (folder / "paper.log").read_text(errors="replace")


def test_a_plain_run_with_awkward_names(run):
    config = {"replications": 2, "environment": WORLD, "policies": dict.fromkeys(AWKWARD, "random")}
    compile_tables(run(config, report=True).folder)


@pytest.mark.parametrize("transpose", [False, True])
def test_a_suite_with_a_grid_and_maths(transpose, run):
    tuned = {"kind": "linucb", "grid": {"rule.alpha": [0.1, 1]}}
    config = {
        "replications": 2,
        "environments": {label: WORLD | {"T": 30 + n} for n, label in enumerate(AWKWARD)},
        "policies": {"lints": "lints", "greedy": "greedy", "tuned": tuned},
        "plots": {"names": NAMES, "transpose": transpose},
    }
    folder = run(config, report=True).folder
    assert r"$\sigma^2 = \frac{1}{2}$" in (folder / "summary.tex").read_text()
    compile_tables(folder, "booktabs,amsmath,amssymb")


def test_a_log_with_awkward_arms(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"x": rng.random(400), "arm": rng.choice(AWKWARD, 400), "y": rng.random(400)})
    result = cbandit.evaluate(
        log, action="arm", reward="y", propensity=0.25, policies=["random"], out=tmp_path, jobs=1
    )
    compile_tables(result.folder)
