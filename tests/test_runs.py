"""Runs, their folders and their summaries, in one process."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit.copulas.vine import Vine
from cbandit.models.gp.exact import GaussianProcess

SMALL = {
    "name": "small",
    "replications": 4,
    "environment": {"T": 150, "K": 3, "d": 4, "reward": "linear"},
    "policies": ["lints", "gp_thompson", "random"],
}
FLAKY = """
class Flaky:
    def __init__(self, n_arms, n_features, rng):
        self.round = 0

    def choose(self, context):
        self.round += 1
        context[:] = 0
        return {answer} if self.round == 17 else 0

    def update(self, context, arm, reward):
        pass
"""


def counting(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(1) or original(*arguments))
    return calls


def test_the_folder_holds_what_the_interface_promises(cli, write):
    result = cli("simulate", write("c.yaml", SMALL), "--jobs", 1, "--trace")
    (folder,) = Path("results").iterdir()
    assert result.exit_code == 0
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d_small", folder.name)
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["format"], manifest["status"], manifest["seed"]) == (1, "complete", 1)
    assert " ".join(result.stdout.split()).startswith(manifest["verdict"])
    for name, start in {
        "replications.csv": "policy,replication,reward,regret,pseudo_regret\n",
        "metrics.csv": "policy,round,reward,regret,pseudo_regret,reward_low,",
        "summary.csv": "policy,replications,final_reward,final_regret,mean_cumulative_reward,mean_cumulative_regret,"
        "sd_cumulative_reward,sd_cumulative_regret,final_regret_low,final_regret_high,final_pseudo_regret,",
        "comparisons.csv": "policy,other,difference,low,high,p_value,pseudo_regret_difference,",
        "timings.csv": "policy,replication,seconds,",
        "summary.md": "# small",
        "summary.tex": "%",
        "regret.pdf": "%PDF",
        "reward.png": "\x89PNG",
    }.items():
        assert (folder / name).read_bytes().startswith(start.encode("latin-1")), name
    assert not re.search(r"(src|href)=\"(?!data:)", (folder / "report.html").read_text())

    trace, totals = pd.read_csv(folder / "trace" / "lints_2.csv"), pd.read_csv(folder / "replications.csv")
    assert list(trace) == ["x1", "x2", "x3", "x4", "round", "action", "reward", "propensity"]
    assert trace["reward"].sum() == pytest.approx(totals["reward"][1])
    assert trace["propensity"][0] == pytest.approx(1 / 3)
    curve = pd.read_csv(folder / "metrics.csv").query("policy == 'lints'")["regret"]
    row = pd.read_csv(folder / "summary.csv").iloc[0]
    expected = [totals["regret"][:4].mean(), curve.mean(), curve.std()]
    np.testing.assert_allclose(
        list(row[["final_regret", "mean_cumulative_regret", "sd_cumulative_regret"]]), expected
    )


def test_the_resolved_config_gives_the_same_numbers_in_a_folder_of_its_own(run, write):
    write("sub/policy.py", FLAKY.format(answer=1))
    write("sub/a.csv", "x,y\n" + "".join(f"{i * 0.37 % 1},{'ab'[i % 2]}\n" for i in range(60)))
    config = {"replications": 2, "environment": {"kind": "table", "data": "wine", "target": "y"}}
    config |= {
        "policies": {"own": {"python": "policy:Flaky"}, "lints": "lints"},
        "sweep": {"environment.data": ["a.csv"]},
    }
    first = run(write("sub/c.yaml", config))
    second = run(first.folder / "config.yaml")
    assert first.folder != second.folder
    pd.testing.assert_frame_equal(first.metrics, second.metrics)
    pd.testing.assert_frame_equal(first.metrics, cbandit.load(first.folder).metrics)


def test_other_policies_and_tracing_change_no_number_and_no_global_state(run):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    alone = run(SMALL, policies=["gp_thompson"]).replications
    among = run(SMALL | {"trace": True}, policies=["random", "linucb", "gp_thompson"]).replications
    pd.testing.assert_frame_equal(alone, among[8:].reset_index(drop=True), check_exact=True)
    assert not alone.equals(run(SMALL | {"seed": 2}, policies=["gp_thompson"]).replications)
    np.testing.assert_array_equal(before, np.random.get_state()[1])  # noqa: NPY002


def test_a_sweep_repeats_no_work_and_each_cell_is_the_plain_run(run, monkeypatch):
    vines, predictions = counting(monkeypatch, Vine, "fit"), counting(monkeypatch, GaussianProcess, "predict")
    frozen = {"model": "gp", "transform": "vine"}
    config = SMALL | {"protocol": {"train": 100, "learn": False}}
    config["policies"] = {"eps": frozen | {"rule": "epsilon_greedy"}, "ts": frozen | {"rule": "thompson"}}
    result = run(config | {"sweep": {"policies.eps.rule.epsilon": [0.1, 0.5], "environment.K": [2, 3]}})
    assert len(vines) == len(predictions) == 2 * (4 + 2)
    assert len(result.verdict.splitlines()) == 2
    assert "Picked on 2 tuning replications" in result.verdict
    cell = result.summary.query("`policies.eps.rule.epsilon` == 0.1 and `environment.K` == 3")
    assert list(cell["final_regret"]) == list(run(config).summary["final_regret"])
    job = json.loads(next((result.folder / "jobs").iterdir()).read_text())
    assert all(record["results"]["fitted"]["vine"]["loglik"] > 0 for record in job["policies"].values())


@pytest.mark.parametrize(
    ("answer", "cause"), [("1 / 0", "ZeroDivisionError"), ("3", "from 0 to 2"), ("[1, 1, 1]", "sum to 1")]
)
@pytest.mark.usefixtures("no_plots")
def test_a_failing_policy_is_named_costs_the_others_nothing_and_can_be_mended(answer, cause, cli, write, run):
    write("policy.py", FLAKY.format(answer=answer))
    config = write("c.yaml", SMALL | {"policies": {"mine": {"python": "policy:Flaky"}, "lints": "lints"}})
    with pytest.raises(cbandit.RunError, match=f"mine failed in replication 1, in round 17: .*{cause}"):
        run(config)
    (folder,) = Path("results").iterdir()
    assert "did not fail" in cbandit.load(folder).verdict
    pd.testing.assert_frame_equal(
        cbandit.load(folder).replications, run(SMALL, policies=["lints"], out="alone").replications
    )
    assert "mine failed" in cli("summarize", "results").stdout

    kept = {path: path.stat().st_mtime_ns for path in (folder / "jobs").iterdir()}
    write("policy.py", FLAKY.format(answer=1))
    pd.testing.assert_frame_equal(cbandit.resume(folder, jobs=1).replications, run(config).replications)
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


def test_added_replications_are_those_of_a_longer_run_with_wider_intervals(run):
    extended = cbandit.resume(run(SMALL).folder, replications=6, jobs=1)
    straight = run(SMALL | {"replications": 6})
    pd.testing.assert_frame_equal(extended.replications, straight.replications)
    assert (extended.comparisons["high"] > straight.comparisons["high"]).all()
    assert "look 2" in (extended.folder / "summary.md").read_text()


@pytest.mark.usefixtures("no_plots")
def test_resume_refuses_a_changed_config_or_data_file_and_mends_a_damaged_job(run, write):
    data = write("a.csv", "x,y\n" + "".join(f"{i * 0.37 % 1},{'ab'[i % 2]}\n" for i in range(60)))
    result = run(SMALL | {"environment": {"kind": "table", "data": str(data), "target": "y"}})
    for path, old, new in (
        (data, "0.37", "0.38"),
        (result.folder / "config.yaml", "ridge: 1.0", "ridge: 2.0"),
    ):
        original = path.read_text()
        path.write_text(original.replace(old, new))
        with pytest.raises(cbandit.InputError, match=f"{path.name} has changed"):
            cbandit.resume(result.folder)
        path.write_text(original)
    next((result.folder / "jobs").iterdir()).write_text('{"replication": 1, "pol')
    with pytest.raises(cbandit.InputError, match="missing or damaged"):
        cbandit.load(result.folder)
    pd.testing.assert_frame_equal(cbandit.resume(result.folder, jobs=1).metrics, result.metrics)


def test_summarize_ranks_runs_and_passes_over_what_is_not_one(cli, run, write):
    linear = run(SMALL)
    beta = run(SMALL | {"name": "beta", "environment": {"T": 150, "K": 3}})
    shutil.copytree(beta.folder, "results/cut")
    write("results/cut/replications.csv", "policy,replication,reward,regret\nlints,1,2,3\n")
    write("results/foreign/manifest.json", '{"name": "a web app"}')
    write("results/empty/notes.txt", "")
    for _ in range(2):  # the second time, its own output is there too
        result = cli("summarize", "results")
        assert result.exit_code == 0
        assert [re.search(r"results.(\w+)", line)[1] for line in result.stderr.splitlines()] == [
            "cut",
            "empty",
            "foreign",
        ]
    overview = pd.read_csv("results/cbandit-summary/overview.csv", index_col="policy")
    assert overview["mean_rank"]["random"] == 3
    assert overview["small"]["lints"] == pytest.approx(linear.summary["final_pseudo_regret"][0])
    assert cli("summarize", "results/empty").exit_code == 2


def test_users_text_stays_text_everywhere(cli, write):
    arms = ["=1+1", "$\\bad{$", "[red]x", "<script>"]
    write("t.csv", "x,y\n" + "".join(f"{i % 4 + i * 0.37 % 1},{arms[i % 4]}\n" for i in range(80)))
    policies = dict.fromkeys([*arms, "../../up", "_hidden"], "lints")
    table = {"kind": "table", "data": "t.csv", "target": "y"}
    config = {"name": "../<b>", "replications": 2, "environment": table, "policies": policies, "trace": True}
    result = cli("simulate", write("c.yaml", config), "--jobs", 1)
    (folder,) = Path("results").iterdir()
    assert all(name in result.stdout for name in policies)
    assert "shuffles of this table" in result.stdout
    assert len(list((folder / "trace").iterdir())) == 12
    assert "<script>" not in (folder / "report.html").read_text() + (folder / "summary.md").read_text()
    assert "\\$\\textbackslash{}bad\\{\\$" in (folder / "summary.tex").read_text()
    for path in folder.rglob("*.csv"):
        assert not pd.read_csv(path, dtype=str, header=None).stack().str.startswith("=").any()


def test_init_lists_writes_and_never_overwrites(cli):
    assert re.search(r"^sim +The paper's simulation", cli("init").stdout, re.MULTILINE)
    assert cli("init", "own-reward").exit_code == cli("check", "own-reward.yaml").exit_code == 0
    Path("own-reward.yaml").write_text("edited")
    assert cli("init", "own-reward").exit_code == 2
    assert Path("own-reward.yaml").read_text() == "edited"
    assert cli("--version").stdout == f"cbandit {cbandit.__version__}\n"


@pytest.mark.usefixtures("no_plots")
def test_realdata_caps_the_rounds_and_says_so_unless_they_are_given(cli, write):
    write("big.csv", "x,y\n" + "".join(f"{i * 0.37 % 1},{i * 0.61 % 1}\n" for i in range(6000)))
    common = ["realdata", "big.csv", "--target", "y", "--policy", "random", "--replications", 1]
    capped, full = cli(*common, "--bins", "0.2,0.5"), cli(*common, "--rounds", 6000, "--bins", 4, "--quiet")
    assert "5,000 of the 6,000 rows" in capped.stderr
    assert "3 arms" in capped.stderr
    assert ("6,000 scored rounds" in full.stdout, full.stderr) == (True, "")


def test_long_runs_leave_the_exact_gp_out_of_the_defaults_and_say_so(cli, write):
    result = cli("check", write("c.yaml", {"environment": {"T": 100_000}}))
    assert ("gp_thompson" in result.stderr, "gp_thompson" in result.stdout) == (True, False)
    assert "lints" in result.stdout


@pytest.mark.parametrize("name", ["1/simulation", "1/sweep", "1/log", "2/suite", "2/tallied"])
def test_released_run_folders_still_open(name, cli):
    folder = Path(__file__).parent / f"format-{name}"
    assert cli("summarize", folder, "--out", "again").exit_code == 0
    for path in folder.glob("*.csv"):
        saved = pd.read_csv(path)
        pd.testing.assert_frame_equal(pd.read_csv(Path("again") / path.name)[saved.columns], saved)
