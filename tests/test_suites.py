"""Suites from config to folder, and the summaries and sweeps that share their code."""

import gc
import json
import shutil
import weakref
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cbandit
from cbandit.core.offers import Catalogue, Offers, Rounds
from cbandit.experiment import runner
from cbandit.experiment.configs.resolving import RawConfig, resolve
from cbandit.experiment.configs.schema import schema_text
from cbandit.problems.table import loading
from cbandit.regret.scorecard import uniform_regret
from cbandit.report import plots

WORLD = {"T": 60, "K": 3, "d": 2, "reward": "linear"}
POLICIES = {"tuned": {"kind": "linucb", "grid": {"rule.alpha": [0.1, 30]}}, "random": "random"}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(plots, "render", lambda draw: plots.Rendered({}, [], 1))


@pytest.fixture
def tables(write):
    """Three tables of the same name, with a class that the first of 12 columns tells noisily."""
    suite = {}
    for seed, label in enumerate("abc"):
        frame = pd.DataFrame(np.random.default_rng(seed).random((80, 12)).round(3)).add_prefix("x")
        frame["y"] = np.where(frame["x0"] + frame["x1"] > 1, "yes", "no")
        suite[label] = {
            "kind": "table",
            "data": str(write(f"{label}/t.csv", frame.to_csv(index=False))),
            "target": "y",
        }
    return suite


def test_each_result_of_a_suite_is_that_of_the_plain_run_and_has_one_row(run, tables):
    suite = {"replications": 4, "environments": {"a": tables["a"], "sim": WORLD}}
    result = run(suite | {"policies": POLICIES | {"oracle": "oracle"}, "trace": True}, report=True)
    rows = result.summary.set_index(["environment", "policy"])
    assert list(rows.index) == [(e, p) for e in ("a", "sim") for p in ("tuned", "tuned", "random", "oracle")]
    tuned = {"tuned": {"kind": "linucb", "rule": {"alpha": 30}}}
    plain = run({"replications": 4, "environment": WORLD, "policies": tuned}).replications
    own = result.replications.query("environment == 'sim' and `policies.tuned.rule.alpha` == 30")
    assert list(own["pseudo_regret"]) == list(plain["pseudo_regret"])
    assert len(list(result.folder.glob("trace/**/*.csv"))) == 32

    uniform = pd.read_csv(result.folder / "uniform.csv").groupby("environment")["regret"].mean()
    assert uniform["a"] == 40  # half of 80 rows
    regrets = [rows["final_regret"].iloc[2], rows["final_pseudo_regret"].iloc[6]]
    assert result.scores.set_index("policy")["score"]["random"] == pytest.approx(
        stats.gmean(regrets / uniform)
    )
    assert "oracle" not in {*result.scores["policy"], *result.wins["other"], *result.comparisons["other"]}
    assert "oracle" not in result.verdict
    assert (result.folder / "summary.tex").read_text().count(r"\textbf") >= 3
    assert "**" in (markdown := (result.folder / "summary.md").read_text())
    assert all(words in markdown for words in ("x9, x10, x11.", "Ridge regression", "80 rounds", "Regret is"))
    pd.testing.assert_frame_equal(run(result.folder / "config.yaml").scores, result.scores)
    with pytest.raises(cbandit.InputError, match="needs one run"):
        result.policy()


def test_uniform_plays_regret_is_that_of_drawing_among_the_offered():
    rng = np.random.default_rng(0)
    allowed = rng.random((30, 4)) < 0.6
    allowed[:, 0] = True
    offers = Offers(np.zeros((30, 0)), Catalogue(tuple("abcd"))).only(allowed)
    rounds = Rounds(offers, rng.random((30, offers.width)), rng.random((30, offers.width)))
    slots = rng.integers(offers.counts, size=(20_000, 30))
    played = (rounds.best_expected - rounds.expected[np.arange(30), slots]).sum(axis=1)
    np.testing.assert_allclose(uniform_regret(rounds), [played.mean(), played.var()], rtol=0.03)


def test_optimal_actions_are_counted_and_a_policy_worse_than_random_is_named(run, write):
    data = write("t.csv", "x,y\n" + "".join(f"{i * 0.37 % 1},{'abbbb'[i % 5]}\n" for i in range(200)))
    table = {"kind": "table", "data": str(data), "target": "y"}
    result = run({"replications": 3, "environment": table, "policies": ["always:a", "always:b", "oracle"]})
    assert list(result.metrics.query("round == 200")["optimal_actions"]) == [40, 160, 200]
    assert "always:a did worse than random play in 3 of 3 replications, with up to 1.60" in result.verdict
    assert "oracle" not in result.verdict
    assert "95% interval: unbounded" in str(result.gains[0])  # three equal differences prove nothing


def test_a_process_holds_one_table_at_a_time_and_notices_an_edit(run, tables, monkeypatch):
    held, most, load = weakref.WeakValueDictionary(), [], loading.load_table

    def watched(*arguments):
        held[len(most)] = table = load(*arguments)
        most.append(len(held))
        return table

    monkeypatch.setattr(loading, "load_table", watched)
    gc.disable()  # as good as in the command, which seldom looks for cycles
    try:
        folder = run({"replications": 3, "environments": tables, "policies": ["random"]}).folder
    finally:
        gc.enable()
    assert most == [1] * 6  # each is read to check it, and again to play it

    def edit(done, total):
        path = Path(tables["c"]["data"])
        path.write_text(path.read_text().replace("yes", "no", 1))

    with pytest.raises(cbandit.InputError, match=r"t\.csv has changed since the run began"):
        runner.resume(folder, 4, runner.Options(jobs=1, progress=edit))


@pytest.mark.parametrize("how", ["suite", "sweep"])
def test_shared_outputs_hold_no_full_path(how, run, tables, tmp_path):
    keys = {"environments": tables} if how == "suite" else {"sweep": {"environment": list(tables.values())}}
    result = run(
        {"replications": 2, "policies": ["lints", "random"]} | keys, out=tmp_path / "a" / "b", report=True
    )
    assert len(set(result.summary["environment"])) == 3
    assert "over 3 environments" in result.verdict
    for path in result.folder.glob("*.*"):
        if path.suffix in (".csv", ".md", ".tex", ".html"):
            assert tmp_path.name not in (text := path.read_text()) and "../" not in text, path


def test_many_replications_are_tallied_with_the_same_results_however_the_run_goes(run, monkeypatch):
    config = {"replications": 9, "environment": WORLD, "policies": ["lints", "random"]}
    whole = run(config)
    for module in ("cbandit.runs.records", "cbandit.experiment.runner"):
        monkeypatch.setattr(f"{module}.MOST_CURVES", 4)

    def interrupt(done, total):
        if done == 7:
            raise KeyboardInterrupt

    folder = run(config | {"replications": 5}).folder
    with pytest.raises(KeyboardInterrupt):
        runner.resume(folder, 50, runner.Options(jobs=1, progress=interrupt))
    totals = []
    runner.resume(folder, 9, runner.Options(jobs=1, progress=lambda done, total: totals.append(total)))
    assert (totals[0], list(folder.glob("jobs/0000*"))) == (4, [])
    for name in ("metrics.csv", "replications.csv", "summary.csv", "uniform.csv"):
        assert (folder / name).read_bytes() == (whole.folder / name).read_bytes()
    row = whole.metrics.iloc[59]
    finals = whole.replications["regret"][:9]
    np.testing.assert_allclose(
        list(row[["regret_low", "regret_high"]]), stats.ttest_1samp(finals, 0).confidence_interval()
    )

    tally = next(folder.glob("tallies/*/9.json"))
    tally.write_text(tally.read_text().replace('"rounds":[1,', '"rounds":[7,'))
    with pytest.raises(cbandit.InputError, match="missing or damaged"):
        cbandit.load(folder)
    pd.testing.assert_frame_equal(cbandit.resume(folder, jobs=1).metrics, whole.metrics)


def test_a_summary_is_the_suite_of_its_runs_and_scores_no_policy_that_missed_one(run, tables, cli):
    common = {"replications": 4, "policies": ["lints", "random"]}
    suite = run(common | {"environments": {"a": tables["a"], "sim": WORLD}}, out="suite")
    first = run(
        common | {"name": "a", "environment": tables["a"]},
        policies=["lints", "random", "greedy"],
        report=True,
    )
    run(common | {"name": "sim", "environment": WORLD})
    manifest = json.loads((first.folder / "manifest.json").read_text())
    (first.folder / "manifest.json").write_text(json.dumps(manifest | {"caveats": ["Beware."]}))
    shown = cli("summarize", "results").stdout
    pd.testing.assert_frame_equal(pd.read_csv("results/cbandit-summary/scores.csv"), suite.scores)
    assert "No score for greedy" in shown
    assert "a: Beware." in shown
    assert (
        f'href="./../{first.folder.name}/report.html"'
        in Path("results/cbandit-summary/report.html").read_text()
    )


def test_released_runs_are_summarized_beside_new_ones(run, cli):
    shutil.copytree(Path(__file__).parent / "format-1", "results")
    run({"replications": 3, "environment": WORLD, "policies": ["linucb", "random"]})
    assert cli("summarize", "results").exit_code == 0
    assert "random" in set(pd.read_csv("results/cbandit-summary/scores.csv")["policy"])


def test_set_reaches_a_grid_every_environment_and_the_folder_of_data(tables, tmp_path):
    table = tables["a"] | {"data": "t.csv"}
    raw_config = RawConfig({"environments": {"one": table, "two": "wheel"}, "policies": POLICIES})
    settings = {
        "data_folder": str(tmp_path / "b"),
        "environment.T": 40,
        "policies.tuned.grid.rule.alpha": [1, 2, 3],
    }
    config, cells = resolve(raw_config.changed(settings))
    assert config.environments["one"].data == Path(tables["b"]["data"])
    assert {cell.config.environment.T for cell in cells} == {40}
    assert [cell.config.policies["tuned"].rule.alpha for cell in cells[:3]] == [1, 2, 3]
    assert resolve(raw_config.changed(settings | {"policies.tuned.rule.alpha": 5}))[0].grids == {}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"environments": {}}, "environments = {}: it should not be empty"),
        ({"environments": ["wheel"], "environment": {}}, "not both"),
        ({"environments": ["weel"]}, "weel.*Did you mean 'wheel'"),
        ({"environments": {"w": {"kind": "wheel", "T": 0}}}, "environments.w.T = 0"),
        ({"environments": ["wheel"], "protocol": {"train": 10**6}}, "in wheel: protocol.train"),
        (
            {"policies": {"p": {"kind": "linucb", "grid": {"rule.alpha": 1}}}},
            "policies.p.grid.*a list of values",
        ),
        ({"policies": {"p": {"kind": "linucb", "grid": {"rule.alfa": [1]}}}}, "Did you mean 'alpha'"),
        ({"policies": {"p": {"kind": "linucb", "grid": {"rule.alpha": [1, -1]}}}}, "in a grid: .*alpha = -1"),
        ({"policies": {"p": {"kind": "linucb", "grid": {"rule.alpha": [1, 1]}}}}, "listed twice"),
        ({"policies": ["lints", "random"], "plots": {"hide": "lint"}}, "plots.hide.*Did you mean 'lints'"),
        ({"policies": ["lints", "random"], "plots": {"names": {"lints": "random"}}}, "the same name"),
    ],
)
def test_bad_suites_are_refused_by_name(keys, words, run):
    with pytest.raises(cbandit.InputError, match=words):
        run(keys)


def test_notes_on_defaults_and_arm_features_outlive_a_resume(run, tables, monkeypatch):
    monkeypatch.setattr("cbandit.experiment.planning.defaults.EXACT_GP_ROUNDS", 10)
    monkeypatch.setattr("cbandit.experiment.configs.config.DEFAULT_POLICIES", ["gp_thompson", "random"])
    with pytest.warns(UserWarning, match="leave out gp_thompson"):
        by_default = run({"replications": 1, "environment": WORLD})
    model = {"kind": "linear", "features": "interaction", "arm_features": [[0], [1]]}
    config = {
        "replications": 1,
        "environment": tables["a"],
        "policies": {"p": {"model": model, "rule": "greedy"}},
    }
    for result, words in ((by_default, "leave out gp_thompson"), (run(config), "by position")):
        for again in (result, cbandit.resume(result.folder, replications=2, jobs=1)):
            assert sum(words in note for note in again.notes) == 1


def test_an_editor_admits_named_problems_and_grids():
    policies = {"mine": {"python": "a:B", "grid": {"params.x": [1, 2]}}} | POLICIES
    config = {"environments": {"w": {"kind": "wheel", "T": 5}}, "policies": policies}
    jsonschema.validate(config, json.loads(schema_text()))


def test_a_cluster_gets_each_table_from_the_main_process(run, tables):
    from distributed import LocalCluster

    config = {"replications": 2, "environments": tables | {"sim": WORLD}, "policies": ["lints"]}
    alone = run(config)
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
    ) as cluster:
        pd.testing.assert_frame_equal(run(config, scheduler=cluster.scheduler_address).metrics, alone.metrics)
