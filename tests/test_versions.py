"""Comparing saved versions of a policy, on logs whose files differ."""

from pathlib import Path

import pandas as pd
import pytest
from test_growing import WIDER, later
from test_policy import log, taught

import cbandit
from cbandit import InputError

ROLES = {"action": "action", "reward": "reward", "propensity": "propensity"}
QUICKLY = {"policies": ["greedy"], "jobs": 1, "report": False}


@pytest.fixture
def weeks(cli):
    """Week 2 has one more column and arm than week 1, and lists its arms. v1 has learned week 1, and v2 both."""
    log(300).assign(propensity=1 / 3).to_csv("week1.csv", index=False)
    later(400).assign(available="|".join(WIDER)).to_csv("week2.csv", index=False)
    policy = taught(n=300, explore=0.1)
    policy.save("v1")
    policy.update_many("week2.csv", add_columns=["app"])
    policy.save("v2.cbandit")


def test_a_saved_policy_is_scored_as_its_own_probabilities_would_be(weeks):
    week3 = later(500, seed=9)
    chances = cbandit.Policy.load("v2.cbandit").probabilities(week3)
    candidates = {"old": "v1", "new": Path("v2.cbandit"), "columns": {arm: f"p {arm}" for arm in WIDER}}
    result = cbandit.evaluate(week3.join(chances.add_prefix("p ")), **ROLES, candidates=candidates, **QUICKLY)
    values = result.estimates.query("estimator == 'ips'").set_index("policy").value
    assert values["new"] == pytest.approx(values["columns"]) and values["new"] > values["old"] + 0.4
    assert "flatters" not in result.verdict
    assert any("old does not know these arms, and is not offered them: gift" in note for note in result.notes)


def test_files_may_differ_and_a_candidate_that_learned_them_is_called_out(weeks, cli):
    roles = [word for role, column in ROLES.items() for word in (f"--{role}", column)]
    options = ["--candidate", "old=v1", "--policy", "greedy", "--jobs", 1]
    done = cli("evaluate", "week1.csv", "week2.csv", *roles, *options)
    assert done.exit_code == 0, done.output
    result = cbandit.load(next(Path("results").iterdir()))
    assert "old has learned from 300 of these rows" in " ".join(result.verdict.split())
    assert any(
        "week1.csv: It lacks these columns, which count as missing in its rows: app." in n
        for n in result.notes
    )
    assert "always:gift" not in set(result.estimates.policy)  # week 1 did not offer it
    policy = result.policy("greedy")
    assert policy.choose({"age": 30, "city": "Oslo", "app": "yes"}).action == "gift"


def test_a_candidate_is_advised_only_on_rows_that_it_has_not_learned(weeks):
    keys = ROLES | QUICKLY | {"candidates": {"mine": "v2.cbandit"}, "policies": ["random"]}
    assert "mine" in cbandit.evaluate(later(500, seed=9), **keys).advice
    assert "mine" not in cbandit.evaluate("week2.csv", **keys).advice


def test_a_file_that_lacks_a_role_and_a_missing_policy_are_refused(weeks):
    pd.read_csv("week2.csv").drop(columns="propensity").to_csv("bare.csv", index=False)
    with pytest.raises(InputError, match=r"bare.csv lacks the column 'propensity', which week1.csv has"):
        cbandit.evaluate(["week1.csv", "bare.csv"], **ROLES, **QUICKLY)
    with pytest.raises(InputError, match="there is no file at"):
        cbandit.evaluate("week1.csv", **ROLES, candidates={"v3": "v3.cbandit"}, **QUICKLY)
