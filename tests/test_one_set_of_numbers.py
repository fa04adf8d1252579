"""Grids, failures, summaries and added policies: every table and curve reports the same replications."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit.experiment import runner
from cbandit.experiment.summaries import summarize
from cbandit.problems.twin.fidelity import caveats
from cbandit.report import plots

WORLD = {"T": 40, "K": 3, "d": 2, "reward": "linear"}
SUITE = {"name": "bench", "replications": 4, "environments": {"one": WORLD, "two": WORLD | {"K": 5}}}
TUNED = {"kind": "linucb", "grid": {"rule.alpha": [0.1, 30]}}
FRAGILE = """
class Fragile:
    def __init__(self, n_arms, step=1):
        self.breaks = step > 0.5 and n_arms == 5
    def choose(self, context):
        return 1 / 0 if self.breaks else 0
    def update(self, context, arm, reward):
        pass
"""


@pytest.fixture(autouse=True)
def drawings(monkeypatch):
    """Each picture's function. None is drawn."""
    found = []
    monkeypatch.setattr(plots, "render", lambda draw: found.append(draw) or plots.Rendered({}, [], 1))
    return found


@pytest.fixture
def summary(tmp_path):
    return lambda **settings: summarize([tmp_path / "results"], tmp_path / "all", print, settings)[0]


def main_table(findings):
    return findings.tables[0].frame.set_index("environment")


def test_a_picked_setting_has_the_figures_of_its_plain_run_and_is_named(run, drawings):
    result = run(SUITE | {"policies": {"tuned": TUNED, "lints": "lints"}}, report=True)
    tuning = pd.read_csv(result.folder / "tuning.csv")
    assert (set(tuning["policy"]), set(tuning["replication"])) == ({"tuned"}, {1, 2})
    assert not set(tuning["regret"]) & set(result.replications["pseudo_regret"])
    totals = tuning.groupby(["policies.tuned.rule.alpha", "environment"])[["regret", "uniform"]].sum()
    alpha = np.log(totals["regret"] / totals["uniform"]).groupby(level=0).sum().idxmin()
    plain = run(
        SUITE | {"policies": {"tuned": {"kind": "linucb", "rule": {"alpha": alpha}}, "lints": "lints"}}
    )
    for frame in ("scores", "wins", "comparisons"):
        pd.testing.assert_frame_equal(getattr(result, frame), getattr(plain, frame))
    table = main_table(result._findings)
    pd.testing.assert_frame_equal(table.drop("setting"), main_table(plain._findings))
    assert table["tuned"]["setting"] == f"alpha={alpha:g}"
    ends = sorted(line.get_ydata()[-1] for ax in drawings[0]().axes for line in ax.lines)
    assert ends == pytest.approx(sorted(plain.summary["final_pseudo_regret"]))
    assert json.loads((result.folder / "manifest.json").read_text())["format"] == 3


def test_a_second_entry_comes_only_when_asked_for_and_can_be_renamed_and_hidden(run, drawings):
    config = SUITE | {"policies": {"tuned": TUNED}, "tuning": {"pick": "both", "replications": 1}}
    second = "tuned (per environment)"
    result = run(config | {"plots": {"names": {second: "Oracle tuning"}, "hide": second}}, report=True)
    assert set(result.scores["policy"]) == {"tuned", second}
    assert set(main_table(result._findings)) == {"tuned", "Oracle tuning"}
    assert [len(ax.lines) for ax in drawings[0]().axes] == [1, 1]
    assert set(pd.read_csv(result.folder / "tuning.csv")["replication"]) == {1}


def test_a_setting_for_each_environment_stands_beside_its_figure(run):
    arms = {
        name: {"T": 5, "d": 0, "reward": {"kind": "arms", "means": means}}
        for name, means in (("a", [1, 0]), ("b", [0, 1]))
    }
    policies = {"fixed": {"kind": "always", "grid": {"arm": ["0", "1"]}}}
    result = run(
        {"replications": 2, "environments": arms, "policies": policies, "tuning": {"pick": "per_environment"}}
    )
    assert list(main_table(result._findings)["fixed"][:2]) == ["0 ± 0 (arm=0)", "0 ± 0 (arm=1)"]


def test_a_grid_is_the_same_when_resumed_or_tallied(run, monkeypatch):
    config = {"replications": 9, "environment": WORLD, "policies": {"tuned": TUNED}}
    whole = run(config).folder
    for module in ("cbandit.runs.records", "cbandit.experiment.runner"):
        monkeypatch.setattr(f"{module}.MOST_CURVES", 4)
    folder = run(config | {"replications": 4}).folder
    totals = []
    runner.resume(
        folder, 9, runner.Options(jobs=1, report=False, progress=lambda _, total: totals.append(total))
    )
    assert totals[0] == 5 + 3
    for name in ("tuning.csv", "metrics.csv", "picks.csv"):
        assert (folder / name).read_bytes() == (whole / name).read_bytes()


def test_a_failure_names_its_setting_and_environment_and_its_cells_say_so(run, write, summary, tmp_path):
    mine = {"python": f"{write('mine.py', FRAGILE)}:Fragile"}
    policies = {"lints": "lints", "mine": mine, "grid": mine | {"grid": {"params.step": [0.25, 0.75]}}}
    with pytest.raises(cbandit.RunError, match=r"grid with step=0\.75 failed on two in replication 1"):
        run(SUITE | {"policies": policies})
    with pytest.raises(cbandit.RunError):
        run(
            {
                "name": "plain",
                "replications": 2,
                "environment": WORLD | {"K": 5, "T": 9},
                "policies": {"lints": "lints", "mine": mine},
            }
        )
    suite, plain = (
        cbandit.load(next(tmp_path.glob(f"results/*{name}")))._findings for name in ("bench", "plain")
    )
    assert (main_table(suite)["mine"]["two"], main_table(suite)["grid"]["setting"]) == ("failed", "step=0.25")
    assert list(plain.tables[0].frame.iloc[-1]) == ["mine", "failed", "failed", "failed"]
    (tmp_path / "results" / "stray").mkdir()
    both = summary()
    assert list(main_table(both)["mine"][["bench (two)", "plain"]]) == ["failed", "failed"]
    notes = " ".join(both.notes)
    assert "plain: Left out: the policy mine failed" in notes and "Passed over: stray" in notes
    assert str(tmp_path) not in notes


def test_runs_of_the_same_rounds_join_on_the_replications_that_they_share(run, summary, drawings, tmp_path):
    baselines = {"lints": "lints", "random": "random"}
    whole = run(SUITE | {"policies": baselines | {"tuned": TUNED}}, out=tmp_path / "whole")
    run(SUITE | {"policies": baselines, "replications": 6, "plots": {"names": {"lints": "LinTS"}}})
    run(SUITE | {"policies": {"tuned": TUNED, "random": "random"}})
    findings = summary()
    pd.testing.assert_frame_equal(findings.frames["scores"], whole.scores)
    assert list(main_table(findings)["LinTS"][:2]) == list(main_table(whole._findings)["lints"][:2])
    assert "first 4 replications" in findings.notes[0]
    ends = sorted(line.get_ydata()[-1] for ax in drawings[-1]().axes for line in ax.lines)
    assert ends == pytest.approx(sorted(findings.frames["overview"].filter(like="bench").to_numpy().ravel()))
    run(SUITE | {"policies": baselines, "seed": 2})
    assert len(summary().frames["overview"].filter(like="bench").columns) == 4


def test_different_policies_of_one_name_are_kept_apart(run, write, summary):
    for name, arms, policy in (("plain", 2, "linucb"), ("tuning", 3, TUNED)):
        mine = {"python": f"{write('mine.py', FRAGILE + f'# {name}')}:Fragile"}
        policies = {"linucb": policy, "mine": mine, "lints": "lints"}
        result = run(
            {"name": name, "replications": 4, "environment": WORLD | {"K": arms}, "policies": policies}
        )
        if name == "plain":
            own = result.summary["final_pseudo_regret"][0]
    findings = summary()
    assert list(findings.frames["scores"]["policy"]) == ["lints"]
    assert findings.frames["overview"].set_index("policy")["plain"]["linucb [plain]"] == pytest.approx(own)
    assert "grid is none in plain" in findings.notes[0] and "code is" in findings.notes[1]


def test_resume_adds_policies_and_plays_no_other_again(run, cli, write):
    write("mine.py", FRAGILE)
    mine = {"python": "mine.py:Fragile", "params": {"step": 0}}
    whole = run(SUITE | {"policies": {"lints": "lints", "greedy": "greedy", "mine": mine, "tuned": TUNED}})
    folder = run(SUITE | {"policies": ["lints"]}).folder
    before = {path: path.stat().st_mtime_ns for path in folder.glob("jobs/*")}
    for refused in (
        ["--policy", "nobody"],
        ["--set", "seed=2"],
        ["--policy", "lints", "--set", "policies.lints=random"],
    ):
        assert cli("resume", folder, *refused).exit_code == 2
    adding = ["resume", folder, "--jobs", 1, "--policy", "greedy", "--policy", "mine", "--set"]
    assert cli(*adding, "policies.mine={python: mine.py:Fragile}").exit_code == 1
    mended = cli("resume", folder, "--jobs", 1, "--policy", "mine", "--set", "policies.mine.params.step=0")
    assert mended.exit_code == 0
    result = cbandit.resume(folder, jobs=1, policies={"tuned": TUNED})
    pd.testing.assert_frame_equal(result.summary, whole.summary)
    assert before == {path: path.stat().st_mtime_ns for path in before}
    played = [
        record["name"]
        for path in folder.glob("jobs/*")
        for record in json.loads(path.read_text())["policies"].values()
    ]
    assert played.count("lints") == 8


def test_a_grid_of_format_2_keeps_its_figures_until_it_is_resumed(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format-2" / "suite", tmp_path / "old")
    old = cbandit.load(folder)
    pd.testing.assert_frame_equal(old.scores, pd.read_csv(folder / "scores.csv"))
    assert any("no tuning replications" in note for note in old.notes)
    new = cbandit.resume(folder, jobs=1)
    assert "separate tuning replications" in new.verdict and len(new.scores) == 2


def test_a_sorted_table_in_order_is_refused_on_one_class_and_doubted_on_more(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=100), "kind": np.repeat(["gamma", "hadron"], [60, 40])})

    def play(data, **keys):
        environment = {"kind": "table", "data": data, "target": "kind", "shuffle": False} | keys
        return run({"replications": 2, "environment": environment, "policies": ["greedy", "random"]}).verdict

    with pytest.raises(cbandit.InputError, match="'gamma' in 60 of the 62 rows"):
        play(table, T=62)
    assert "changes only 1 time: gamma (60), hadron (40)" in play(table)
    assert "sorted" not in play(table.sample(frac=1, random_state=0), T=3)


def test_a_twin_is_poor_by_its_contexts_or_by_its_rewards():
    def said(verdict, score):
        return " ".join(caveats({"verdict": verdict, "auc": 0.9, "surface": {"score": score}}))

    assert said("fair", 0.3) == ""
    assert "AUC of 0.90" in said("poor", 0.3) and "explains 0%" in said("good", -0.1)


def test_a_named_argument_overrides_the_same_key_in_settings_as_an_option_does(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"arm": rng.choice(["a", "b"], 60), "y": rng.random(60)})
    keys = {"policies": ["random"], "out": tmp_path, "jobs": 1, "report": False, "propensity": 0.5}
    folder = cbandit.evaluate(log, action="arm", reward="y", seed=3, settings={"seed": 4}, **keys).folder
    assert json.loads((folder / "manifest.json").read_text())["seed"] == 3
