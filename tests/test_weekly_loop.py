"""`train`, `update`, and `recommend` from a saved policy."""

import io
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_policy import OSLO, best, log, people, taught

from cbandit import Policy

GUIDE = Path(__file__).parents[1] / "docs" / "weekly-loop.md"


def bought(rows, offers, seed):
    return (np.random.default_rng(seed).random(len(rows)) < np.where(offers == best(rows), 0.6, 0.1)) * 1


def test_the_guide_runs_as_written(cli):
    def shell(block):
        for line in block.splitlines():
            words = [
                str(found)
                for word in shlex.split(line)[1:]
                for found in (Path().glob(word) if "*" in word else [word])
            ]
            done = cli(*words, *["--jobs", 1] * (words[0] == "evaluate"))
            assert done.exit_code == 0, done.output

    first, serve, update, again = re.findall(
        r"```(?:sh|python)\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL
    )
    week1 = log(1200).drop(columns="reward").rename(columns={"action": "offer"})
    week1.assign(bought=bought(week1, week1.offer, 7), day="2026-03-02").to_csv("week1.csv", index=False)
    shell(first)
    Path("week1.csv").unlink()
    exec(serve, server := {})
    for visitor in people(1200, 4).to_dict("records"):
        server["offer_for"](visitor | {"day": "2026-03-09"})
    week2 = pd.DataFrame(server["decisions"])
    assert np.mean(week2.action == best(week2)) > 0.75 and week2.propensity.min() == pytest.approx(
        0.02 / 3, abs=0.001
    )
    week2.assign(bought=bought(week2, week2.action, 8)).to_csv("week2.csv", index=False)
    shell(update + again)
    assert Policy.load("shop.cbandit").rounds == 2400
    values = (
        pd.read_csv(next(Path("week2").glob("*/estimates.csv")))
        .query("estimator == 'dr'")
        .set_index("policy")
    )
    assert values.low["random"] < 0.8 / 3 < values.high["random"] and values.low["logged"] > 0.5
    assert (
        Policy.load("shop.previous.cbandit").rounds == Policy.load("served.previous.cbandit").rounds == 1200
    )


def test_a_list_goes_out_and_its_outcomes_come_back_once(cli):
    taught("greedy", minimize=True, costs={"call": 0.2}).save("v1")
    people(50).assign(action="last week's").to_csv("new.csv", index=False)
    listed = pd.read_csv(io.StringIO(cli("recommend", "v1", "new.csv", "--scores", "--explore", 0.5).stdout))
    in_python = Policy.load("v1")
    scores = in_python.choose_many(people(50), scores=True).filter(like="score:")
    pd.testing.assert_frame_equal(listed.filter(like="score:"), scores)

    listed.assign(cost=listed.age / 8).to_csv("back.csv", index=False, sep=";", decimal=",")
    assert cli("update", "v1", "back.csv", "--reward", "cost", "--output", "v2").exit_code == 0
    in_python.update_many(listed.assign(reward=listed.age / 8), action="new_action")
    assert Policy.load("v2").choose(OSLO).scores == pytest.approx(in_python.choose(OSLO).scores)
    refused = cli("update", "v1", "back.csv", "--reward", "cost", "--output", "v2")
    assert refused.exit_code == 2 and "exists already" in refused.stderr
    repeated = cli("update", "v2", "back.csv", "--reward", "cost", "--output", "v2")
    assert "already learned all of these 50 rows" in repeated.stderr
    assert Policy.load("v2").rounds == in_python.rounds


def test_a_saved_policy_keeps_to_the_arms_that_its_log_could_judge(cli):
    rows = log(3000).query("action != 'mail' or city != 'Lima'")
    rows.assign(reward=rows.reward + (rows.action == "mail")).to_csv("log.csv", index=False)
    cli("evaluate", "log.csv", "--action", "action", "--reward", "reward", "--policy", "greedy", "--jobs", 1)
    assert cli("train", next(Path("results").iterdir()), "--policy", "greedy", "--output", "p").exit_code == 0
    policy, lima = Policy.load("p"), {"age": 70, "city": "Lima"}
    assert policy.choose(OSLO).action == "mail"
    assert list(policy.choose(lima).scores) == ["call", "none"]
    assert policy.choose(lima, available=["mail"])[:2] == ("mail", 1)
    policy.explore = 0.3
    stated = policy.choose_many(pd.DataFrame([lima] * 300)).groupby("action").propensity.mean()
    assert stated.to_dict() == pytest.approx({"call": 0.8, "mail": 0.1, "none": 0.1})


def test_outcomes_pass_over_blank_rows_and_a_folder_of_them_counts_once(cli):
    taught("greedy").save("v1")
    rows, before = people(30).assign(action="call", reward=1), Policy.load("v1").rounds
    Path("back.csv").write_text(rows.to_csv(index=False) + "," * (rows.shape[1] - 1) + "\n")
    Path("parts").mkdir()
    rows.assign(reward=0).to_parquet("parts/1.parquet")
    for source in ("back.csv", "parts"):
        assert cli("update", "v1", source, "--reward", "reward", "--output", "v1").exit_code == 0
    assert Policy.load("v1").rounds == before + 60
    assert "already learned" in cli("update", "v1", "parts", "--reward", "reward", "--output", "v1").stderr
