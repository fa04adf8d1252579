"""Lists from `recommend`: the policy behind them, and the command from end to end."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cbandit

LOUD = """
import os
print("imported")

class Loud:
    def __init__(self, n_arms, n_features, rng):
        pass

    def choose(self, context):
        print("choosing")
        os.write(1, b"from compiled code")
        return [0.25, 0.75]

    def update(self, context, arm, reward):
        pass
"""


def rows_of(result):
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout))


def table_of(path):
    rng = np.random.default_rng(0)
    x = rng.random(200).round(3)
    frame = pd.DataFrame({"x": x, "shop": rng.choice(["u", "v"], 200), "y": np.where(x > 0.5, "high", "low")})
    frame.to_csv(path, index=False)
    return {"kind": "table", "data": str(path), "target": "y"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("table")
    config = {"replications": 3, "environment": table_of(home / "t.csv"), "policies": ["random", "linucb"]}
    return cbandit.run(config, out=home, jobs=1, report=False).folder


@pytest.fixture
def new(write):
    return write("new.csv", "id,Shop,x\n007,unseen,0.95\n=A1,u,0.05\n")


@pytest.fixture
def evaluate(run, tmp_path):
    def folder_of(frame, policies=("greedy",), **keys):
        frame.to_csv(tmp_path / "log.csv", index=False)
        log = {"kind": "log", "data": str(tmp_path / "log.csv"), "action": "offer", "reward": "bought"}
        return run({"environment": log | {"propensity": "p"} | keys, "policies": policies}).folder

    return folder_of


def by_sign(n=600):
    """A sells where x is positive, and B elsewhere."""
    rng = np.random.default_rng(0)
    x, offer = rng.normal(size=n).round(3), rng.choice(["A", "B"], n)
    return pd.DataFrame({"x": x, "offer": offer, "bought": 1 * ((x > 0) == (offer == "A")), "p": 0.5})


def test_the_best_policy_acts_on_reordered_columns_and_unseen_categories(folder, new, cli):
    result = cli("recommend", folder, new)
    assert result.stdout == "id,Shop,x,action,propensity\n007,unseen,0.95,high,1.0\n'=A1,u,0.05,low,1.0\n"
    assert "an unseen level in shop: 1 of 2" in result.stderr


def test_exploring_gives_true_propensities(folder, cli, write):
    write("many.csv", "x,shop\n" + "0.9,u\n" * 4000)
    rows = rows_of(
        cli("recommend", folder, "many.csv", "--policy", "always:low", "--explore", 0.4, "--seed", 1)
    )
    assert rows.groupby("action")["propensity"].mean().to_dict() == pytest.approx({"low": 0.8, "high": 0.2})
    assert (rows["action"] == "low").mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("drawing", [("--explore", 0.9), ("--policy", "random")])
def test_each_list_has_its_own_draws_unless_its_seed_is_given(drawing, folder, cli, write):
    command = ("recommend", folder, write("many.csv", "x,shop\n" + "0.9,u\n" * 100), *drawing)
    first = cli(*command)
    assert cli(*command).stdout != first.stdout
    assert cli(*command, "--seed", re.search(r"--seed (\d+)", first.stderr)[1]).stdout == first.stdout


def test_chunks_keep_each_action_with_its_row(folder, cli, monkeypatch):
    monkeypatch.setattr("cbandit.serving.options._VALUES_AT_ONCE", 35)
    x = np.random.default_rng(0).choice([0.05, 0.95], 50)
    pd.DataFrame({"x": x, "shop": "u"}).to_csv("new.csv", index=False)
    assert list(rows_of(cli("recommend", folder, "new.csv"))["action"] == "high") == list(x > 0.5)


def test_refusals(folder, new, cli, write):
    assert "Did you mean 'linucb'" in cli("recommend", folder, new, "--policy", "linuc").stderr
    assert "exists already" in cli("recommend", folder, new, "--output", new).stderr
    assert "'x'" in cli("recommend", folder, write("short.csv", "shop,z\nu,1\n")).stderr
    command = ("recommend", folder, write("other.csv", "shop,x\n" + "w,0.5\n" * 20))
    assert (cli(*command).exit_code, cli(*command, "--allow-new", "Shop").exit_code) == (2, 0)


def test_an_edited_table_or_policy_is_noticed(run, new, cli, write):
    policy = write("loud.py", LOUD)
    table = table_of(new.with_name("t.csv"))
    own = run({"replications": 1, "environment": table, "policies": {"own": {"python": f"{policy}:Loud"}}})
    for path, line in ((Path("t.csv"), "0.1,u,low\n"), (policy, "EDITED = True\n")):
        before = path.read_text()
        path.write_text(before + line)
        result = cli("recommend", own.folder, new, "--policy", "own")
        assert (result.exit_code, f"{path.name} has changed" in result.stderr) == (2, True)
        path.write_text(before)


def test_what_a_policy_prints_stays_out_of_the_list_and_a_short_write_fails(run, new, write):
    policies = {"own": {"python": f"{write('loud.py', LOUD)}:Loud"}}
    own = run({"replications": 1, "environment": table_of(new.with_name("t.csv")), "policies": policies})
    command = [sys.executable, "-u", "-m", "cbandit", "recommend", own.folder, new, "--policy", "own"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert pd.read_csv(io.StringIO(done.stdout))["id"].tolist() == ["007", "'=A1"]
    assert all(words in done.stderr for words in ("imported", "choosing", "from compiled code"))
    if os.name == "posix":
        import resource

        with new.with_name("list.csv").open("wb") as file:
            done = subprocess.run(
                command,
                stdout=file,
                stderr=subprocess.PIPE,
                text=True,
                env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40)),
            )
        assert (done.returncode, "File too large" in done.stderr, "Traceback" in done.stderr) == (
            1,
            True,
            False,
        )


@pytest.mark.parametrize(("minimize", "expected"), [(False, ["A", "B"]), (True, ["B", "A"])])
def test_a_log_is_learned_in_the_direction_of_its_reward(minimize, expected, evaluate, cli, write):
    result = cli("recommend", evaluate(by_sign(), minimize=minimize), write("new.csv", "x\n1.5\n-1.5\n"))
    assert rows_of(result)["action"].tolist() == expected


@pytest.mark.parametrize(("model", "time"), [({"window": 200}, None), ({"discount": 0.99}, "day")])
def test_a_model_that_forgets_keeps_the_latest_rows(model, time, evaluate, cli, write):
    log = by_sign(1500)
    log.loc[1100:, "bought"] = 1 - log["bought"]
    if time:
        log = log.assign(day=pd.date_range("2020-01-01", periods=len(log)))[::-1]
    folder = evaluate(log, {"recent": {"kind": "greedy", "model": model}}, time=time)
    result = cli("recommend", folder, write("new.csv", "x\n1.5\n-1.5\n"), "--policy", "recent")
    assert rows_of(result)["action"].tolist() == ["B", "A"]


def test_a_row_is_learned_as_often_as_its_weight(evaluate, cli, write):
    """A earns 0.5 and B 0.09, though most of A's rows pay nothing and most of B's pay 1."""
    cells = [("A", 1, 90)] + [("A", 0, 10)] * 9 + [("B", 0, 180)] + [("B", 1, 2)] * 9
    log = pd.DataFrame(cells * 2, columns=["offer", "bought", "n"]).assign(x=[0] * 20 + [1] * 20, p=0.5)
    result = cli("recommend", evaluate(log, weight="n"), write("new.csv", "x\n0\n1\n"), "--policy", "greedy")
    assert rows_of(result)["action"].tolist() == ["A", "A"]


def test_only_exploring_and_fixed_policies_give_an_arm_where_the_log_never_did(evaluate, cli, write):
    rng = np.random.default_rng(0)
    member = rng.random(1500) < 0.5
    arm = rng.integers(np.where(member, 3, 2))
    log = pd.DataFrame({"member": member, "offer": np.array(["none", "basic", "premium"])[arm]})
    log = log.assign(
        p=np.where(member, 1 / 3, 0.5), bought=1 * (rng.random(1500) < np.array([0, 0.3, 0.8])[arm])
    )
    command = ("recommend", evaluate(log), write("new.csv", "member\nyes\n" + "no\n" * 300), "--seed", 1)

    def others(*options):
        return rows_of(cli(*command, *options))[1:].groupby("action")["propensity"].mean().to_dict()

    assert rows_of(cli(*command))["action"][0] == "premium"
    assert others() == {"basic": 1}
    assert others("--explore", 0.3) == pytest.approx({"basic": 0.8, "none": 0.1, "premium": 0.1})
    assert others("--policy", "always:premium") == {"premium": 1}


def test_a_winner_that_is_worse_than_the_log_must_be_asked_for(evaluate, cli, write):
    log = by_sign(1500)
    followed = np.random.default_rng(1).random(1500) < 0.8  # the logger knew what the log does not hold
    folder = evaluate(log.assign(p=np.where(followed, 0.8, 0.2), bought=1 * followed))
    refused = cli("recommend", folder, write("new.csv", "x\n0.5\n"))
    assert (refused.exit_code, refused.stdout, "--policy" in refused.stderr) == (2, "", True)
    assert " ".join(cbandit.load(folder).verdict.split()) in refused.stderr
    assert len(rows_of(cli("recommend", folder, "new.csv", "--policy", "greedy"))) == 1


def test_the_run_s_way_of_reading_carries_over(run, cli, write):
    rows = "".join(f"{country};{1 + i % 9}.000;{country}\n" for i in range(30) for country in ("NA", "US"))
    read = {"categories": ["country"], "decimal": ",", "missing": ["-1"]}
    table = {
        "kind": "table",
        "data": str(write("t.csv", "country;pay;y\n" + rows)),
        "target": "y",
        "read": read,
    }
    folder = run({"replications": 2, "environment": table, "policies": ["linucb"]}).folder
    result = cli("recommend", folder, write("new.csv", "country,pay\nNA,2.000\nUS,-1\n"))
    assert result.stdout.splitlines()[1:] == ["NA,2.000,NA,1.0", "US,-1,US,1.0"]
    assert ("far-out" in result.stderr, "no value for pay: 1 of 2" in result.stderr) == (False, True)
